// Attention and rotary embeddings. Within this file tensors are [batch, heads, positions, width].
#include <math.h>

#include "ir/attention.h"
#include "onnx/lower/call.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, LENGTHS };
enum { BATCH, HEADS, POSITIONS, WIDTH };

// The stages of the scores that the fourth output can show.
enum { SCALED, CAPPED, BIASED, PROBABILITIES, STAGES };

// An input has four axes, or three and an attribute that counts its heads.
static ab_value *split_heads(ab_graph *g, ab_call *c, int index, const char *what,
                             const char *heads_attr) {
    ab_value *x = c->in[index];
    int rank = c->in[0]->type.rank;
    ab_expect_rank(g, x, index ? rank : 3, index ? rank : 4, what);
    const int64_t *dim = x->type.dim;
    int64_t heads = rank == 3 ? ab_required_attr(c, heads_attr, ABELE_ATTR_INT)->i
                              : ab_int_attr(c, heads_attr, 0);
    if (rank == 4 && heads == 0) heads = dim[HEADS];
    AB_EXPECT(g, heads > 0 && (rank == 3 ? dim[2] % heads == 0 : dim[HEADS] == heads),
              "'%s' has shape %s, which does not fit %" PRId64 " heads", what,
              ab_shape_text(&x->type).text, heads);
    return rank == 4 ? x : ab_split_heads(g, x, heads);
}

static double scale_attr(ab_call *c, const ab_value *q) {
    return ab_float_attr(c, "scale", 1 / sqrt((double)ab_max64(q->type.dim[WIDTH], 1)));
}

static abele_dtype precision_attr(ab_call *c, abele_dtype fallback) {
    abele_dtype dtype = ab_dtype_attr(c, "softmax_precision", fallback);
    AB_EXPECT(c->g, ab_is_float(dtype),
              "attribute 'softmax_precision' must be floating-point, but is %s",
              abele_dtype_name(dtype));
    return dtype;
}

// ---- Attention ----

// The keys or the values, after those of the past.
static ab_value *with_past(ab_graph *g, ab_call *c, int index, int past) {
    ab_value *parts[] = {c->in[past],
                         split_heads(g, c, index, index == KEY ? "K" : "V", "kv_num_heads")};
    if (!parts[0]) return parts[1];
    ab_expect_rank(g, parts[0], 4, 4, c->node->inputs[past]);
    return ab_concat(g, parts, 2, POSITIONS);
}

// A bias is added to the scores, with -inf for a key that a query may not see. NULL stands for
// zero.
static ab_value *restrict_to(ab_graph *g, ab_value *bias, ab_value *allowed, abele_dtype dtype) {
    if (!bias) bias = ab_scalar(g, dtype, 0);
    return ab_where(g, allowed, bias, ab_scalar(g, dtype, -INFINITY));
}

// A mask that is short of keys hides the rest. In opset 23 a mask of one key broadcasts instead.
static ab_value *mask_bias(ab_graph *g, ab_call *c, const ab_type *scores) {
    ab_value *mask = c->in[MASK];
    if (!mask) return NULL;
    ab_expect_rank(g, mask, 1, 4, "attn_mask");
    ab_value *bias = mask->type.dtype == ABELE_BOOL ? restrict_to(g, NULL, mask, scores->dtype)
                                                    : ab_cast(g, mask, scores->dtype);
    ab_type rest = bias->type;
    int last = rest.rank - 1;
    bool broadcasts = c->opset < 24 && rest.dim[last] == 1;
    rest.dim[last] = scores->dim[3] - rest.dim[last];
    if (rest.dim[last] > 0 && !broadcasts)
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

static ab_scoring read_scoring(ab_graph *g, ab_call *c, const ab_value *q, const ab_type *scores) {
    ab_scoring how = {.scale = scale_attr(c, q),
                      .bias = mask_bias(g, c, scores),
                      .causal = ab_flag_attr(c, "is_causal", false),
                      .past = c->in[PAST_KEY] ? c->in[PAST_KEY]->type.dim[POSITIONS] : 0,
                      .zeroed = AB_ZERO_BLIND_ROWS};
    int64_t left = reach_attr(c, "left_window_size"), right = reach_attr(c, "right_window_size");
    if (!c->in[LENGTHS] && left < 0 && right < 0) return how;
    ab_value *queries = ab_shift(g, ab_positions(g, scores, 2), (double)how.past);
    ab_value *keys = ab_positions(g, scores, 3);
    if (c->in[LENGTHS]) { // each sample's queries are its last keys
        ab_expect_vector(g, c->in[LENGTHS], scores->dim[BATCH], "nonpad_kv_seqlen");
        ab_value *lengths = ab_cast(g, ab_index_input(c, LENGTHS, "nonpad_kv_seqlen"), ABELE_INT64);
        lengths = ab_along(g, lengths, BATCH, 4);
        how.bias = restrict_to(g, how.bias, ab_binary(g, AB_OP_LT, keys, lengths), scores->dtype);
        queries = ab_add(g, queries, ab_shift(g, lengths, (double)-scores->dim[2]));
        if (how.causal) right = 0;
        how.causal = false;
    }
    how.bias = limit_reach(g, how.bias, ab_sub(g, queries, keys), left, scores->dtype);
    how.bias = limit_reach(g, how.bias, ab_sub(g, keys, queries), right, scores->dtype);
    return how;
}

static ab_value *weigh_values(ab_graph *g, ab_value *weights, ab_value *v) {
    v = ab_cast(g, v, weights->type.dtype);
    return ab_matmul(g, weights, ab_share_heads(g, v, weights->type.dim[HEADS]));
}

static ab_value *lower_attention(ab_graph *g, ab_call *c) {
    AB_EXPECT(g, !c->in[PAST_KEY] == !c->in[PAST_VALUE] && !(c->in[PAST_KEY] && c->in[LENGTHS]),
              "'past_key' and 'past_value' come together, and without 'nonpad_kv_seqlen'");
    ab_value *q = split_heads(g, c, QUERY, "Q", "q_num_heads");
    ab_value *k = c->out[1] = with_past(g, c, KEY, PAST_KEY);
    ab_value *v = c->out[2] = with_past(g, c, VALUE, PAST_VALUE);
    ab_expect_kind(g, v, AB_FLOATS, "V");
    abele_dtype dtype = q->type.dtype;
    AB_EXPECT(g, k->type.dtype == dtype, "'Q' is %s, but 'K' is %s", ab_type_text(&q->type).text,
              ab_type_text(&k->type).text);
    int64_t shown = ab_int_attr(c, "qk_matmul_output_mode", SCALED);
    AB_EXPECT(g, shown >= 0 && shown < STAGES,
              "attribute 'qk_matmul_output_mode' must be from 0 to 3, but is %" PRId64, shown);
    bool exact = precision_attr(c, dtype) == ABELE_FLOAT64 || dtype == ABELE_FLOAT64;
    q = ab_cast(g, q, exact ? ABELE_FLOAT64 : ABELE_FLOAT32);
    k = ab_cast(g, k, q->type.dtype);

    ab_type scores = ab_scores_type(g, &q->type, &k->type, &v->type);
    ab_scoring how = read_scoring(g, c, q, &scores);
    double cap = ab_float_attr(c, "softcap", 0);
    bool capped = cap > 0;
    ab_value *stage[STAGES] = {0};
    if (capped || c->out_count > 3) {
        ab_value *x = stage[SCALED] = ab_attention_products(g, q, k, how.scale);
        stage[CAPPED] =
            capped ? ab_scale(g, ab_unary(g, AB_OP_TANH, ab_scale(g, x, 1 / cap)), cap) : x;
        stage[BIASED] = ab_attention_scores(g, stage[CAPPED], &how);
        stage[PROBABILITIES] = ab_attention_weights(g, stage[BIASED], how.zeroed);
        c->out[3] = ab_cast(g, stage[shown], dtype);
    }
    ab_value *y =
        capped ? weigh_values(g, stage[PROBABILITIES], v) : ab_attention(g, q, k, v, &how);
    y = ab_cast(g, y, dtype);
    return c->in[QUERY]->type.rank == 3 ? ab_merge_heads(g, y) : y;
}

// ---- FlexAttention ----

static ab_value *modified(ab_graph *g, ab_call *c, const char *name, ab_value *x) {
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_GRAPH);
    if (!attr) return x;
    AB_EXPECT(g, attr->graph->input_count == 1 && attr->graph->output_count == 1,
              "'%s' must have 1 input and 1 output, but has %zu and %zu", name,
              attr->graph->input_count, attr->graph->output_count);
    ab_value *y = *ab_lower_subgraph(c, attr->graph, &x);
    AB_EXPECT(g, ab_is_tensor(y) && ab_same_type(&y->type, &x->type), "'%s' takes %s, but gives %s",
              name, ab_type_text(&x->type).text, ab_value_text(y).text);
    return y;
}

// Where the subgraphs only bias or mask the scores, ab_recognize makes it whole.
static ab_value *lower_flex_attention(ab_graph *g, ab_call *c) {
    ab_value *q = ab_widen(g, c->in[QUERY]), *k = c->in[KEY], *v = c->in[VALUE];
    ab_scores_type(g, &q->type, &k->type, &v->type);
    abele_dtype precision = precision_attr(c, q->type.dtype);
    ab_value *scores = ab_cast(g, ab_attention_products(g, q, k, scale_attr(c, q)), precision);
    ab_value *weights = ab_softmax(g, AB_OP_SOFTMAX, modified(g, c, "score_mod", scores), 3);
    weights = ab_widen(g, modified(g, c, "prob_mod", weights));
    return ab_cast(g, weigh_values(g, weights, v), v->type.dtype);
}

// ---- RotaryEmbedding ----

enum { COSINES = 1, SINES, POSITION_IDS };

// A cache as [batch, 1, positions, pairs].
static ab_value *angles(ab_graph *g, ab_call *c, int index, const char *what,
                        const ab_type *pairs) {
    ab_value *cache = c->in[index];
    ab_expect_kind(g, cache, AB_FLOATS, what);
    int rank = c->in[POSITION_IDS] ? 2 : 3;
    ab_expect_rank(g, cache, rank, rank, what);
    AB_EXPECT(g, cache->type.dim[rank - 1] == pairs->dim[2],
              "'%s' has shape %s, but %" PRId64 " pairs are rotated", what,
              ab_shape_text(&cache->type).text, pairs->dim[2]);
    if (c->in[POSITION_IDS]) {
        ab_expect_rank(g, c->in[POSITION_IDS], 2, 2, "position_ids");
        cache = ab_gather(g, cache, ab_index_input(c, POSITION_IDS, "position_ids"), 0);
    }
    ab_expect_fits(g, cache, pairs, c->in[POSITION_IDS] ? "position_ids" : what);
    return ab_unsqueeze(g, ab_cast(g, cache, pairs->dtype), HEADS);
}

static ab_value *lower_rotary_embedding(ab_graph *g, ab_call *c) {
    ab_value *x = split_heads(g, c, 0, "X", "num_heads");
    const int64_t *dim = x->type.dim;
    int64_t turned = ab_int_attr(c, "rotary_embedding_dim", 0);
    if (turned == 0) turned = dim[WIDTH];
    AB_EXPECT(g, turned >= 0 && turned <= dim[WIDTH] && turned % 2 == 0,
              "%" PRId64 " elements of heads of width %" PRId64 " cannot be rotated in pairs",
              turned, dim[WIDTH]);
    ab_type pairs = {x->type.dtype, 3, {dim[BATCH], dim[POSITIONS], turned / 2}};
    ab_value *cos = angles(g, c, COSINES, "cos_cache", &pairs);
    ab_value *sin = angles(g, c, SINES, "sin_cache", &pairs);
    ab_value *y = ab_rotate_pairs(g, x, cos, sin, ab_flag_attr(c, "interleaved", false));
    return c->in[0]->type.rank == 3 ? ab_merge_heads(g, y) : y;
}

const ab_operator ab_attention_operators[] = {
    {"Attention", 23, 3, 7, 4, AB_FLOATS, lower_attention, 0},
    {"RotaryEmbedding", 23, 3, 4, 1, AB_FLOATS | AB_WIDENS, lower_rotary_embedding, 0},
    {"ai.onnx.preview.FlexAttention", 0, 3, 3, 1, AB_FLOATS | AB_ALIKE, lower_flex_attention, 0},
    {0},
};
