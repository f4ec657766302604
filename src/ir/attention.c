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
    return ab_scale(g, ab_matmul(g, ab_widen(g, q), ab_move_axis(g, k, WIDTH, POSITIONS)), scale);
}

ab_value *ab_attention_scores(ab_graph *g, ab_value *products, const ab_scoring *how) {
    ab_value *scores = how->gate ? ab_mask(g, how->gate, products) : products;
    if (how->bias) scores = ab_add(g, scores, ab_cast(g, how->bias, scores->type.dtype));
    if (!how->causal) return scores;
    ab_value *queries = ab_unsqueeze(g, ab_iota(g, ABELE_INT64, scores->type.dim[2]), 1);
    ab_value *last = ab_add(g, queries, ab_int_scalar(g, ABELE_INT64, how->past));
    ab_value *seen = ab_binary(g, AB_OP_LE, ab_iota(g, ABELE_INT64, scores->type.dim[3]), last);
    return ab_where(g, seen, scores, ab_number(g, scores, -INFINITY));
}

ab_value *ab_attention_weights(ab_graph *g, ab_value *scores, ab_zeroed_rows zeroed) {
    if (zeroed == AB_ZERO_NO_ROWS) return ab_softmax(g, AB_OP_SOFTMAX, scores, 3);
    ab_value *peak = ab_reduce(g, AB_OP_LARGEST, scores, AB_AXIS(3));
    ab_value *kept =
        zeroed == AB_ZERO_BLIND_ROWS
            ? ab_not(g, ab_binary(g, AB_OP_EQ, peak, ab_number(g, peak, -INFINITY)))
            : ab_binary(g, AB_OP_LT, ab_unary(g, AB_OP_ABS, peak), ab_number(g, peak, INFINITY));
    return ab_mask(g, kept, ab_softmax(g, AB_OP_SOFTMAX, ab_mask(g, kept, scores), 3));
}

static void expect_fit(ab_graph *g, const ab_type *q, const ab_type *k, const ab_type *v) {
    bool fit = q->rank == 4 && k->rank == 4 && v->rank == 4 && q->dim[BATCH] == k->dim[BATCH] &&
               q->dim[WIDTH] == k->dim[WIDTH] &&
               (k->dim[HEADS] ? q->dim[HEADS] % k->dim[HEADS] == 0 : q->dim[HEADS] == 0);
    for (int axis = BATCH; axis < WIDTH; axis++) fit &= k->dim[axis] == v->dim[axis];
    AB_EXPECT(g, fit, "queries %s, keys %s and values %s do not fit together",
              ab_shape_text(q).text, ab_shape_text(k).text, ab_shape_text(v).text);
}

ab_value *ab_attention(ab_graph *g, ab_value *q, ab_value *k, ab_value *v, const ab_scoring *how) {
    expect_fit(g, &q->type, &k->type, &v->type);
    ab_value *scores = ab_attention_scores(g, ab_attention_products(g, q, k, how->scale), how);
    ab_value *weights = ab_attention_weights(g, scores, how->zeroed);
    v = ab_share_heads(g, ab_cast(g, v, weights->type.dtype), q->type.dim[HEADS]);
    return ab_cast(g, ab_matmul(g, weights, v), q->type.dtype);
}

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
