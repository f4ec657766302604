// Scaled dot-product attention. Within this file tensors are [batch, heads, positions, width].
#include <math.h>

#include "onnx/lower/call.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
enum { BATCH, HEADS, POSITIONS, WIDTH };

// The stages of the scores that the fourth output can show.
enum { SCALED, CAPPED, BIASED, PROBABILITIES, STAGES };

static ab_value *split_heads(ab_graph *g, ab_call *c, int index, const char *heads_attr) {
    static const char *const names[] = {"Q", "K", "V"};
    ab_value *x = c->in[index];
    int rank = c->in[QUERY]->type.rank == 3 ? 3 : 4;
    ab_expect_rank(g, x, rank, rank, names[index]);
    const int64_t *dim = x->type.dim;
    int64_t heads = rank == 3 ? ab_required_attr(c, heads_attr, ABELE_ATTR_INT)->i
                              : ab_int_attr(c, heads_attr, dim[HEADS]);
    AB_EXPECT(g, heads > 0 && (rank == 3 ? dim[2] % heads == 0 : dim[HEADS] == heads),
              "'%s' has shape %s, which does not fit %" PRId64 " heads", names[index],
              ab_shape_text(&x->type).text, heads);
    if (rank == 4) return x;
    ab_type split = {.rank = 4, .dim = {dim[0], dim[1], heads, dim[2] / heads}};
    return ab_move_axis(g, ab_reshape(g, x, &split), 2, HEADS);
}

static ab_value *merge_heads(ab_graph *g, ab_value *y) {
    const int64_t *dim = y->type.dim;
    ab_type merged = {.rank = 3, .dim = {dim[BATCH], dim[POSITIONS], dim[HEADS] * dim[WIDTH]}};
    return ab_reshape(g, ab_move_axis(g, y, HEADS, 2), &merged);
}

// The keys or the values, after those of the past.
static ab_value *with_past(ab_graph *g, ab_call *c, int index, int past) {
    ab_value *parts[] = {c->in[past], split_heads(g, c, index, "kv_num_heads")};
    if (!parts[0]) return parts[1];
    ab_expect_rank(g, parts[0], 4, 4, c->node->inputs[past]);
    return ab_concat(g, parts, 2, POSITIONS);
}

// Repeats each head for the query heads that share it.
static ab_value *share_heads(ab_graph *g, ab_value *x, int64_t heads) {
    if (x->type.dim[HEADS] == heads) return x;
    ab_type repeated = ab_insert_dim(g, &x->type, 2, heads / x->type.dim[HEADS]), shape = x->type;
    shape.dim[HEADS] = heads;
    return ab_reshape(g, ab_broadcast(g, ab_unsqueeze(g, x, 2), &repeated), &shape);
}

static void check_shapes(ab_graph *g, const ab_type *q, const ab_type *k, const ab_type *v) {
    bool fit = q->dim[BATCH] == k->dim[BATCH] && q->dim[WIDTH] == k->dim[WIDTH] &&
               q->dim[HEADS] % k->dim[HEADS] == 0;
    for (int axis = BATCH; axis < WIDTH; axis++) fit &= k->dim[axis] == v->dim[axis];
    AB_EXPECT(g, fit, "queries %s, keys %s and values %s do not fit together",
              ab_shape_text(q).text, ab_shape_text(k).text, ab_shape_text(v).text);
}

// ---- The bias: what is added to the scores, with -inf for a key that a query may not see ----

// `bias` may be NULL, for zero.
static ab_value *restrict_to(ab_graph *g, ab_value *bias, ab_value *allowed, abele_dtype dtype) {
    if (!bias) bias = ab_scalar(g, dtype, 0);
    return ab_where(g, allowed, bias, ab_scalar(g, dtype, -INFINITY));
}

static ab_value *mask_bias(ab_graph *g, ab_value *mask, const ab_type *scores) {
    if (!mask) return NULL;
    ab_expect_rank(g, mask, 1, 4, "attn_mask");
    ab_value *bias = mask->type.dtype == ABELE_BOOL ? restrict_to(g, NULL, mask, scores->dtype)
                                                    : ab_cast(g, mask, scores->dtype);
    ab_type rest = bias->type;
    int last = rest.rank - 1;
    rest.dim[last] = scores->dim[3] - rest.dim[last];
    if (rest.dim[last] > 0)
        bias = ab_concat(g, (ab_value *[]){bias, ab_full(g, &rest, -INFINITY)}, 2, last);
    ab_expect_fits(g, bias, scores, "attn_mask");
    return bias;
}

// How far a query may look to one side, or -1 for no limit.
static int64_t reach_attr(ab_call *c, const char *name) {
    int64_t reach = ab_int_attr(c, name, -1);
    AB_EXPECT(c->g, reach >= -1, "attribute '%s' must be -1 or more, but is %" PRId64, name, reach);
    return reach;
}

static ab_value *limit_reach(ab_graph *g, ab_value *bias, ab_value *distance, int64_t reach,
                             abele_dtype dtype) {
    if (reach < 0) return bias;
    ab_value *within = ab_binary(g, AB_OP_LE, distance, ab_int_scalar(g, ABELE_INT64, reach));
    return restrict_to(g, bias, within, dtype);
}

// NULL if there is none.
static ab_value *attention_bias(ab_graph *g, ab_call *c, const ab_type *scores) {
    ab_value *bias = mask_bias(g, c->in[MASK], scores);
    ab_value *queries = ab_positions(g, scores, 2), *keys = ab_positions(g, scores, 3);
    if (c->in[LENGTHS]) {
        ab_expect_vector(g, c->in[LENGTHS], scores->dim[BATCH], "nonpad_kv_seqlen");
        ab_value *lengths = ab_cast(g, ab_index_input(c, LENGTHS, "nonpad_kv_seqlen"), ABELE_INT64);
        lengths = ab_along(g, lengths, BATCH, 4);
        bias = restrict_to(g, bias, ab_binary(g, AB_OP_LT, keys, lengths), scores->dtype);
        queries = ab_add(g, queries, ab_shift(g, lengths, (double)-scores->dim[2]));
    } else if (c->in[PAST_KEY]) {
        queries = ab_shift(g, queries, (double)c->in[PAST_KEY]->type.dim[POSITIONS]);
    }
    int64_t left = reach_attr(c, "left_window_size"), right = reach_attr(c, "right_window_size");
    if (ab_flag_attr(c, "is_causal", false)) right = 0;
    bias = limit_reach(g, bias, ab_sub(g, queries, keys), left, scores->dtype);
    return limit_reach(g, bias, ab_sub(g, keys, queries), right, scores->dtype);
}

// Fills in the stages after SCALED, and weighs the values. A query that may see no key gets zeros.
static ab_value *attend(ab_graph *g, ab_call *c, ab_value **stage, ab_value *values) {
    ab_value *scores = stage[SCALED];
    double cap = ab_float_attr(c, "softcap", 0);
    if (cap > 0) scores = ab_scale(g, ab_unary(g, AB_OP_TANH, ab_scale(g, scores, 1 / cap)), cap);
    stage[CAPPED] = stage[BIASED] = scores;

    ab_value *bias = attention_bias(g, c, &scores->type), *blind = NULL;
    if (bias) {
        stage[BIASED] = ab_add(g, scores, bias);
        ab_value *best = ab_reduce(g, AB_OP_LARGEST, bias, AB_AXIS(bias->type.rank - 1));
        blind = ab_equals(g, best, -INFINITY);
        scores = ab_add(g, scores, ab_fill_where(g, blind, 0, bias));
    }
    abele_dtype dtype = scores->type.dtype;
    if (ab_dtype_attr(c, "softmax_precision", dtype) == ABELE_FLOAT64)
        scores = ab_cast(g, scores, ABELE_FLOAT64);
    ab_value *weights = ab_cast(g, ab_softmax(g, AB_OP_SOFTMAX, scores, 3), dtype);
    ab_value *y = ab_matmul(g, weights, ab_cast(g, values, dtype));
    stage[PROBABILITIES] = blind ? ab_fill_where(g, blind, 0, weights) : weights;
    return blind ? ab_fill_where(g, blind, 0, y) : y;
}

static ab_value *lower_attention(ab_graph *g, ab_call *c) {
    AB_EXPECT(g, !c->in[PAST_KEY] == !c->in[PAST_VALUE] && !(c->in[PAST_KEY] && c->in[LENGTHS]),
              "'past_key' and 'past_value' come together, and without 'nonpad_kv_seqlen'");
    ab_value *q = split_heads(g, c, QUERY, "q_num_heads");
    ab_value *k = c->out[1] = with_past(g, c, KEY, PAST_KEY);
    ab_value *v = c->out[2] = with_past(g, c, VALUE, PAST_VALUE);
    ab_expect_kind(g, v, AB_FLOATS, "V");
    check_shapes(g, &q->type, &k->type, &v->type);
    abele_dtype dtype = q->type.dtype;
    int64_t heads = q->type.dim[HEADS], shown = ab_int_attr(c, "qk_matmul_output_mode", SCALED);
    AB_EXPECT(g, shown >= 0 && shown < STAGES,
              "attribute 'qk_matmul_output_mode' must be from 0 to 3, but is %" PRId64, shown);

    double scale = ab_float_attr(c, "scale", 1 / sqrt((double)ab_max64(q->type.dim[WIDTH], 1)));
    k = ab_move_axis(g, share_heads(g, ab_widen(g, k), heads), WIDTH, POSITIONS);
    ab_value *stage[STAGES] = {ab_scale(g, ab_matmul(g, ab_widen(g, q), k), scale)};
    ab_value *y = ab_cast(g, attend(g, c, stage, share_heads(g, v, heads)), dtype);
    c->out[3] = ab_cast(g, stage[shown], dtype);
    return c->in[QUERY]->type.rank == 3 ? merge_heads(g, y) : y;
}

const ab_operator ab_attention_operators[] = {
    {"Attention", 23, 3, 7, 4, AB_FLOATS, lower_attention, 0},
    {0},
};
