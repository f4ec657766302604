#include "ir/attention.h"

#include <math.h>

#include "ir/build.h"

enum { BATCH, HEADS, POSITIONS, WIDTH };

ab_value *ab_share_heads(ab_graph *g, ab_value *x, int64_t heads) {
    if (x->type.dim[HEADS] == heads) return x;
    ab_type repeated = ab_insert_dim(g, &x->type, 2, heads / x->type.dim[HEADS]), shape = x->type;
    shape.dim[HEADS] = heads;
    return ab_reshape(g, ab_broadcast(g, ab_unsqueeze(g, x, 2), &repeated), &shape);
}

ab_value *ab_attention_products(ab_graph *g, ab_value *q, ab_value *k, double scale) {
    k = ab_share_heads(g, ab_widen(g, k), q->type.dim[HEADS]);
    return ab_scale(g, ab_matmul(g, ab_widen(g, q), ab_transpose_matrices(g, k)), scale);
}

static ab_value *causal_mask(ab_graph *g, const ab_type *scores, int64_t past) {
    ab_value *queries = ab_unsqueeze(g, ab_iota(g, ABELE_INT64, scores->dim[2]), 1);
    ab_value *last = ab_add(g, queries, ab_int_scalar(g, ABELE_INT64, past));
    return ab_binary(g, AB_OP_LE, ab_iota(g, ABELE_INT64, scores->dim[3]), last);
}

ab_value *ab_attention_scores(ab_graph *g, ab_value *products, const ab_scoring *how) {
    ab_value *scores = how->gate ? ab_mask(g, how->gate, products) : products;
    if (how->bias) scores = ab_add(g, scores, ab_cast(g, how->bias, scores->type.dtype));
    if (!how->causal) return scores;
    ab_value *seen = causal_mask(g, &scores->type, how->past);
    return ab_where(g, seen, scores, ab_number(g, scores, -INFINITY));
}

ab_value *ab_attention_weights(ab_graph *g, ab_value *scores, ab_zeroed_rows zeroed) {
    if (zeroed == AB_ZERO_NO_ROWS) return ab_softmax(g, AB_OP_SOFTMAX, scores, 3);
    ab_value *peak = ab_reduce(g, AB_OP_LARGEST, scores, AB_AXIS(3));
    ab_value *kept =
        zeroed == AB_ZERO_BLIND_ROWS
            ? ab_not(g, ab_equals(g, peak, -INFINITY))
            : ab_binary(g, AB_OP_LT, ab_unary(g, AB_OP_ABS, peak), ab_number(g, peak, INFINITY));
    return ab_mask(g, kept, ab_softmax(g, AB_OP_SOFTMAX, ab_mask(g, kept, scores), 3));
}

// ---- The primitives. An operand that is left out is a scalar that changes nothing. ----

enum { CAUSAL = 1, HAS_BIAS = 2, HAS_GATE = 4, HAS_KEPT = 8, ZEROED_SHIFT = 4 };

ab_value *ab_attention(ab_graph *g, ab_value *q, ab_value *k, ab_value *v, const ab_scoring *how) {
    ab_value *wide = ab_widen(g, q), *yes = ab_scalar(g, ABELE_BOOL, 1);
    abele_dtype dtype = wide->type.dtype;
    ab_value *in[AB_ATTENTION_DY] = {wide, ab_widen(g, k)};
    in[AB_ATTENTION_V] = ab_cast(g, v, dtype);
    in[AB_ATTENTION_BIAS] = how->bias ? ab_cast(g, how->bias, dtype) : ab_scalar(g, dtype, 0);
    in[AB_ATTENTION_GATE] = how->gate ? how->gate : yes;
    in[AB_ATTENTION_KEPT] = how->kept ? how->kept : yes;
    ab_attr attr = {.real = how->scale,
                    .index = (how->causal ? CAUSAL : 0) | (how->bias ? HAS_BIAS : 0) |
                             (how->gate ? HAS_GATE : 0) | (how->kept ? HAS_KEPT : 0) |
                             (int)how->zeroed << ZEROED_SHIFT,
                    .start = {how->causal ? how->past : 0}};
    return ab_cast(g, ab_emit(g, AB_OP_ATTENTION, in, AB_LEN(in), &attr)->out, q->type.dtype);
}

ab_scoring ab_scoring_of(const ab_node *n) {
    int64_t flags = n->attr->index;
    return (ab_scoring){.scale = n->attr->real,
                        .bias = flags & HAS_BIAS ? n->in[AB_ATTENTION_BIAS] : NULL,
                        .gate = flags & HAS_GATE ? n->in[AB_ATTENTION_GATE] : NULL,
                        .kept = flags & HAS_KEPT ? n->in[AB_ATTENTION_KEPT] : NULL,
                        .causal = flags & CAUSAL,
                        .past = n->attr->start[0],
                        .zeroed = (ab_zeroed_rows)(flags >> ZEROED_SHIFT)};
}

ab_type ab_scores_type(ab_graph *g, const ab_type *q, const ab_type *k, const ab_type *v) {
    bool fit = q->rank == 4 && k->rank == 4 && v->rank == 4 && q->dim[BATCH] == k->dim[BATCH] &&
               q->dim[WIDTH] == k->dim[WIDTH] &&
               (k->dim[HEADS] ? q->dim[HEADS] % k->dim[HEADS] == 0 : q->dim[HEADS] == 0);
    for (int axis = BATCH; axis < WIDTH; axis++) fit &= k->dim[axis] == v->dim[axis];
    AB_EXPECT(g, fit, "queries %s, keys %s and values %s do not fit together",
              ab_shape_text(q).text, ab_shape_text(k).text, ab_shape_text(v).text);
    ab_type scores = *q;
    scores.dim[3] = k->dim[POSITIONS];
    ab_expect_valid(g, &scores);
    return scores;
}

void ab_check_attention(ab_graph *g, const ab_node *n, ab_type *out) {
    const ab_type *q = &n->in[AB_ATTENTION_Q]->type, *v = &n->in[AB_ATTENTION_V]->type;
    ab_type scores = ab_scores_type(g, q, &n->in[AB_ATTENTION_K]->type, v), y = *q;
    y.dim[WIDTH] = v->dim[WIDTH];
    AB_EXPECT(g, ab_is_float(q->dtype), "a floating-point operand is needed, not %s",
              ab_type_text(q).text);
    for (int i = AB_ATTENTION_K; i < n->in_count; i++) {
        const ab_type *given = &n->in[i]->type;
        ab_type wanted = i == AB_ATTENTION_DY ? y : *given;
        wanted.dtype = i == AB_ATTENTION_GATE || i == AB_ATTENTION_KEPT ? ABELE_BOOL : q->dtype;
        AB_EXPECT(g, ab_same_type(given, &wanted), "%s is needed, not %s",
                  ab_type_text(&wanted).text, ab_type_text(given).text);
        if (!ab_is_attention_mask(i)) continue;
        ab_type joint = ab_broadcast_type(g, &scores, given);
        AB_EXPECT(g, ab_same_shape(&joint, &scores), "%s does not broadcast to scores of shape %s",
                  ab_type_text(given).text, ab_shape_text(&scores).text);
    }
    out[0] = y;
    if (n->op == AB_OP_ATTENTION) return;
    for (int i = 0; i < AB_ATTENTION_BIAS; i++) out[i] = n->in[i]->type;
    out[AB_ATTENTION_BIAS] = scores;
}

// The transpose of ab_share_heads.
static ab_value *sum_heads(ab_graph *g, ab_value *x, const ab_type *shape) {
    if (ab_same_shape(&x->type, shape)) return x;
    ab_type grouped = ab_insert_dim(g, shape, 2, x->type.dim[HEADS] / shape->dim[HEADS]);
    return ab_reshape(g, ab_sum(g, ab_reshape(g, x, &grouped), AB_AXIS(2)), shape);
}

static ab_value *mask_if_any(ab_graph *g, ab_value *mask, ab_value *x) {
    return mask ? ab_mask(g, mask, x) : x;
}

void ab_write_out_attention(ab_graph *g, const ab_node *n, ab_value **results) {
    ab_value *q = n->in[AB_ATTENTION_Q], *k = n->in[AB_ATTENTION_K], *v = n->in[AB_ATTENTION_V];
    ab_scoring how = ab_scoring_of(n);
    ab_value *scores = ab_attention_scores(g, ab_attention_products(g, q, k, how.scale), &how);
    ab_value *weights = ab_attention_weights(g, scores, how.zeroed);
    ab_value *dropped = mask_if_any(g, how.kept, weights);
    ab_value *values = ab_share_heads(g, v, q->type.dim[HEADS]);
    if (n->op == AB_OP_ATTENTION) {
        results[0] = ab_matmul(g, dropped, values);
        return;
    }
    ab_value *dy = n->in[AB_ATTENTION_DY];
    ab_value *d = mask_if_any(g, how.kept, ab_matmul(g, dy, ab_transpose_matrices(g, values)));
    d = ab_softmax_gradient(g, weights, d);
    if (how.causal) d = ab_mask(g, causal_mask(g, &d->type, how.past), d);
    results[AB_ATTENTION_BIAS] = d;
    d = ab_scale(g, mask_if_any(g, how.gate, d), how.scale);
    results[AB_ATTENTION_Q] = ab_matmul(g, d, ab_share_heads(g, k, q->type.dim[HEADS]));
    results[AB_ATTENTION_K] = sum_heads(g, ab_matmul(g, ab_transpose_matrices(g, d), q), &k->type);
    results[AB_ATTENTION_V] =
        sum_heads(g, ab_matmul(g, ab_transpose_matrices(g, dropped), dy), &v->type);
}

// ---- Heads ----

ab_value *ab_split_heads(ab_graph *g, ab_value *x, int64_t heads) {
    const int64_t *dim = x->type.dim;
    AB_EXPECT(g, x->type.rank == 3 && heads > 0 && dim[2] % heads == 0,
              "%s cannot be split into %" PRId64 " heads", ab_type_text(&x->type).text, heads);
    ab_type split = {.rank = 4, .dim = {dim[0], dim[1], heads, dim[2] / heads}};
    return ab_move_axis(g, ab_reshape(g, x, &split), 2, HEADS);
}

ab_value *ab_merge_heads(ab_graph *g, ab_value *x) {
    const int64_t *dim = x->type.dim;
    ab_type merged = {.rank = 3, .dim = {dim[BATCH], dim[POSITIONS], dim[HEADS] * dim[WIDTH]}};
    return ab_reshape(g, ab_move_axis(g, x, HEADS, 2), &merged);
}

ab_value *ab_rotate_pairs(ab_graph *g, ab_value *x, ab_value *cos, ab_value *sin,
                          bool interleaved) {
    int last = x->type.rank - 1;
    int64_t pairs = cos->type.dim[cos->type.rank - 1], rest = x->type.dim[last] - 2 * pairs;
    ab_value *turned = ab_slice_axis(g, x, last, 0, 2 * pairs);
    int side = last + interleaved; // the axis along which the two of a pair lie
    ab_type shape = x->type;
    shape.dim[last] = pairs;
    ab_type paired = ab_insert_dim(g, &shape, side, 2);
    ab_value *both = ab_reshape(g, turned, &paired);
    ab_value *a = ab_reshape(g, ab_slice_axis(g, both, side, 0, 1), &shape);
    ab_value *b = ab_reshape(g, ab_slice_axis(g, both, side, 1, 1), &shape);
    ab_value *parts[] = {
        ab_unsqueeze(g, ab_sub(g, ab_mul(g, a, cos), ab_mul(g, b, sin)), side),
        ab_unsqueeze(g, ab_add(g, ab_mul(g, a, sin), ab_mul(g, b, cos)), side),
    };
    turned = ab_reshape(g, ab_concat(g, parts, 2, side), &turned->type);
    if (rest == 0) return turned;
    return ab_concat(g, (ab_value *[]){turned, ab_slice_axis(g, x, last, 2 * pairs, rest)}, 2,
                     last);
}
