// RotaryEmbedding and GroupQueryAttention of the domain com.microsoft, which decoders use.
#include <math.h>

#include "onnx/lower/standard.h"
#include "onnx/ops/microsoft.h"

// ---- Rotary embedding ----

// `tables` are the cosines and the sines by position, and `positions` is [batch or 1, positions].
static ab_value *rotate(ab_graph *g, ab_value *x, ab_value *const *tables, ab_value *positions,
                        bool interleaved) {
    const ab_type *cos = &tables[0]->type, *sin = &tables[1]->type;
    AB_EXPECT(g,
              ab_is_float(cos->dtype) && cos->rank == 2 && ab_same_type(cos, sin) &&
                  2 * cos->dim[1] <= x->type.dim[WIDTH],
              "cosines %s and sines %s do not suit heads of width %" PRId64, ab_type_text(cos).text,
              ab_type_text(sin).text, x->type.dim[WIDTH]);
    ab_guard_range(g, positions, 0, (double)(cos->dim[0] - 1), "position_ids");
    ab_value *rows[2];
    for (int i = 0; i < 2; i++) {
        rows[i] = ab_cast(g, ab_gather(g, tables[i], positions, 0), x->type.dtype);
        rows[i] = ab_unsqueeze(g, rows[i], HEADS);
    }
    return ab_rotate_pairs(g, x, rows[0], rows[1], interleaved);
}

// The positions of x's tokens, counted from the first of `ids` or else listed there.
static ab_value *read_positions(ab_graph *g, ab_call *c, int index, const ab_value *x,
                                bool counted) {
    ab_value *ids = ab_cast(g, ab_index_input(c, index, "position_ids"), ABELE_INT64);
    ab_type tokens = {.rank = 2, .dim = {x->type.dim[BATCH], x->type.dim[POSITIONS]}};
    if (counted && ab_elements(&ids->type) > 0) {
        ab_value *first = ab_slice_axis(g, ab_flatten(g, ids, 0), 1, 0, 1);
        return ab_add(g, first, ab_positions(g, &tokens, 1));
    }
    ab_expect_rank(g, ids, 2, 2, "position_ids");
    ab_expect_fits(g, ids, &tokens, "position_ids");
    return ids;
}

static ab_value *lower_rotary(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 3, 4, "input");
    ab_expect_rank(g, c->in[2], 2, 2, "cos_cache");
    // ONNX Runtime's own kernel reads neither of these.
    ab_find_attr(c, "scale", ABELE_ATTR_FLOAT);
    ab_find_attr(c, "is_packed_batching", ABELE_ATTR_INT);
    int64_t turned = 2 * c->in[2]->type.dim[1], heads = ab_int_attr(c, "num_heads", 0);
    int64_t declared = ab_int_attr(c, "rotary_embedding_dim", 0);
    if (x->type.rank == 3)
        x = ab_split_heads(g, x, heads ? heads : x->type.dim[2] / ab_max64(turned, 1));
    if (declared == 0) declared = x->type.dim[WIDTH];
    AB_EXPECT(g, turned == declared,
              "'cos_cache' turns %" PRId64 " elements of each head, but %" PRId64 " are to turn",
              turned, declared);
    bool counted = c->in[1]->type.rank < 2 && ab_elements(&c->in[1]->type) == 1;
    ab_value *positions = read_positions(g, c, 1, x, counted);
    ab_value *y = rotate(g, x, c->in + 2, positions, ab_flag_attr(c, "interleaved", false));
    return c->in[0]->type.rank == 3 ? ab_merge_heads(g, y) : y;
}

// ---- GroupQueryAttention. Each sample has its own length, which one program serves. ----

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITION_IDS,
    BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_LENGTHS,
    INPUT_COUNT
};

static void refuse_special_caches(ab_graph *g, ab_call *c) {
    static const char *const kinds = "NONE, PER_TENSOR, PER_CHANNEL";
    ab_find_attr(c, "kv_cache_bit_width", ABELE_ATTR_INT);
    if (ab_choice_attr(c, "k_quant_type", kinds) || ab_choice_attr(c, "v_quant_type", kinds) ||
        ab_flag_attr(c, "sliding_window_cache", false) || c->in[QUERY_LENGTHS])
        ab_raise(g, ABELE_UNSUPPORTED,
                 "a quantized cache, 'sliding_window_cache' and 'query_seqlens' are not supported");
}

// Without keys and values, the query holds all three side by side.
static ab_heads read_heads(ab_graph *g, ab_call *c) {
    int64_t heads = ab_count_attr(c, "num_heads", 0);
    int64_t shared = ab_count_attr(c, "kv_num_heads", 0);
    AB_EXPECT(g, heads % shared == 0, "%" PRId64 " heads cannot share %" PRId64, heads, shared);
    AB_EXPECT(g, !c->in[KEY] == !c->in[VALUE], "'key' and 'value' come together");
    for (int i = QUERY; i <= VALUE; i++)
        if (c->in[i]) ab_expect_rank(g, c->in[i], 3, 3, c->node->inputs[i]);
    ab_value *all = ab_split_heads(g, c->in[QUERY], c->in[KEY] ? heads : heads + 2 * shared);
    ab_value *parts[3] = {ab_slice_axis(g, all, HEADS, 0, heads)};
    for (int i = KEY; i <= VALUE; i++)
        parts[i] = c->in[i] ? ab_split_heads(g, c->in[i], shared)
                            : ab_slice_axis(g, all, HEADS, heads + (i - KEY) * shared, shared);
    return (ab_heads){parts[QUERY], parts[KEY], parts[VALUE]};
}

static ab_value *normalized(ab_call *c, ab_value *x, int index, const char *epsilon_attr) {
    double epsilon = ab_float_attr(c, epsilon_attr, ab_float_attr(c, "qk_norm_epsilon", 1e-6F));
    if (!c->in[index]) return x;
    ab_standard norm = {"RMSNormalization", 23, .in = {x, c->in[index]},
                        .attrs = {ab_with_float("epsilon", (float)epsilon)}};
    return *ab_lower_standard(c, &norm);
}

// Where the new tokens go. A prompt begins at 0 and is padded at its end.
typedef struct {
    int64_t total;
    bool is_prompt;
    ab_value *starts, *ends; // [batch, 1]
    ab_value *positions;     // [batch, new tokens]
} placing;

static placing place_tokens(ab_graph *g, ab_call *c, const ab_value *q) {
    int64_t batch = q->type.dim[BATCH], count = q->type.dim[POSITIONS];
    int64_t room = c->in[PAST_KEY] ? c->in[PAST_KEY]->type.dim[POSITIONS] : 0;
    placing p = {.total = ab_known_int(c, TOTAL_LENGTH, "total_sequence_length")};
    AB_EXPECT(g, p.total >= count && p.total <= room + count,
              "'total_sequence_length' is %" PRId64 ", but there are %" PRId64
              " new tokens and %" PRId64 " past ones",
              p.total, count, room);
    p.is_prompt = p.total == count;
    ab_value *last = ab_as_vector(g, ab_index_input(c, LAST_POSITIONS, "seqlens_k"));
    ab_expect_vector(g, last, batch, "seqlens_k");
    last = ab_cast(g, last, ABELE_INT64);
    ab_guard_range(g, last, p.is_prompt ? 0 : (double)(count - 1), (double)(p.total - 1),
                   "seqlens_k");
    p.ends = ab_unsqueeze(g, ab_shift(g, last, 1), 1);
    p.starts = p.is_prompt ? ab_full(g, &p.ends->type, 0) : ab_shift(g, p.ends, (double)-count);
    p.positions = ab_add(g, p.starts, ab_iota(g, ABELE_INT64, count));
    return p;
}

// Each sample's past, then `now`, then zeros.
static ab_value *updated_cache(ab_graph *g, ab_value *cache, ab_value *now, const placing *p) {
    if (!cache) return now;
    ab_expect_cache(g, cache, now, "the past");
    int64_t room = cache->type.dim[POSITIONS], count = now->type.dim[POSITIONS];
    ab_type present = cache->type;
    present.dim[POSITIONS] = ab_max64(room, p->total);
    ab_value *slots = ab_positions(g, &present, POSITIONS);
    ab_value *depth = ab_sub(g, slots, ab_along(g, ab_as_vector(g, p->starts), BATCH, 4));
    ab_value *used = ab_binary(g, AB_OP_LT, depth, ab_number(g, depth, (double)count));
    ab_value *sources =
        ab_where(g, ab_is_negative(g, depth), slots, ab_shift(g, depth, (double)room));

    // One gather of whole rows, from those of all samples and heads.
    ab_value *rows = ab_flatten(g, ab_concat(g, (ab_value *[]){cache, now}, 2, POSITIONS), 3);
    ab_value *firsts = ab_iota(g, ABELE_INT64, ab_dim_product(&present, 0, 2));
    firsts = ab_reshape(g, ab_scale(g, firsts, (double)(room + count)),
                        &(ab_type){.rank = 4, .dim = {present.dim[0], present.dim[1], 1, 1}});
    sources = ab_squeeze(g, ab_add(g, firsts, ab_mask(g, used, sources)), AB_AXIS(3));
    return ab_mask(g, used, ab_gather(g, rows, sources, 0));
}

static ab_value *read_bias(ab_graph *g, ab_call *c, const placing *p, const ab_type *scores) {
    ab_value *keys = ab_positions(g, scores, 3);
    ab_value *seen = ab_binary(g, AB_OP_LT, keys, ab_along(g, ab_as_vector(g, p->ends), 0, 4));
    ab_value *age = ab_sub(g, ab_unsqueeze(g, ab_unsqueeze(g, p->positions, 1), 3), keys);
    if (ab_flag_attr(c, "causal", true)) seen = ab_both(g, seen, ab_not(g, ab_is_negative(g, age)));
    int64_t window = ab_int_attr(c, "local_window_size", -1);
    if (window >= 0)
        seen = ab_both(g, seen, ab_binary(g, AB_OP_LT, age, ab_int_scalar(g, ABELE_INT64, window)));
    ab_value *bias = ab_score_bias_input(c, BIAS, scores);
    return ab_where(g, seen, bias ? bias : ab_scalar(g, scores->dtype, 0),
                    ab_scalar(g, scores->dtype, -INFINITY));
}

// A sink is one more score in each row, which takes weight and has no value.
static ab_value *weights_with_sinks(ab_graph *g, ab_value *scores, ab_value *sinks) {
    if (!sinks) return ab_attention_weights(g, scores, AB_ZERO_BLIND_ROWS);
    ab_type column = scores->type;
    column.dim[3] = 1;
    ab_value *parts[] = {scores, ab_broadcast(g, ab_cast(g, sinks, column.dtype), &column)};
    ab_value *weights = ab_attention_weights(g, ab_concat(g, parts, 2, 3), AB_ZERO_BLIND_ROWS);
    return ab_slice_axis(g, weights, 3, 0, scores->type.dim[3]);
}

static ab_value *attend(ab_graph *g, ab_call *c, ab_heads x, const placing *p) {
    enum { NOT_SHOWN, SCORES, WEIGHTS };
    ab_type type = ab_score_type(g, x);
    ab_scoring how = {.scale = ab_score_scale_attr(c, x.q),
                      .bias = read_bias(g, c, p, &type),
                      .zeroed = AB_ZERO_BLIND_ROWS};
    double cap = ab_float_attr(c, "softcap", 0);
    int64_t shown = ab_int_attr(c, "qk_output", NOT_SHOWN);
    ab_value *sinks = ab_flag_attr(c, "smooth_softmax", false) ? ab_number(g, x.q, 0) : NULL;
    if (c->in[SINKS]) {
        ab_expect_vector(g, c->in[SINKS], type.dim[HEADS], "head_sink");
        sinks = ab_along(g, c->in[SINKS], HEADS, 4);
    }
    if (cap <= 0 && !sinks && shown == NOT_SHOWN) return ab_attention(g, x.q, x.k, x.v, &how);

    ab_value *scores = ab_attention_products(g, x.q, x.k, how.scale);
    if (cap > 0) scores = ab_scale(g, ab_unary(g, AB_OP_TANH, ab_scale(g, scores, 1 / cap)), cap);
    scores = ab_attention_scores(g, scores, &how);
    ab_value *weights = weights_with_sinks(g, scores, sinks);
    if (shown == SCORES) scores = ab_fill_where(g, ab_equals(g, how.bias, -INFINITY), 0, scores);
    if (shown == SCORES || shown == WEIGHTS)
        c->out[3] = ab_cast(g, shown == SCORES ? scores : weights, x.q->type.dtype);
    ab_value *values = ab_share_heads(g, ab_widen(g, x.v), type.dim[HEADS]);
    return ab_cast(g, ab_matmul(g, weights, values), x.q->type.dtype);
}

static ab_value *lower_group_query(ab_graph *g, ab_call *c) {
    AB_EXPECT(g, c->in[QUERY] && c->in[LAST_POSITIONS] && c->in[TOTAL_LENGTH],
              "'query', 'seqlens_k' and 'total_sequence_length' are not optional");
    AB_EXPECT(g, !c->in[PAST_KEY] == !c->in[PAST_VALUE],
              "'past_key' and 'past_value' come together");
    refuse_special_caches(g, c);
    ab_heads x = read_heads(g, c);
    AB_EXPECT(g, ab_score_type(g, x).dim[3] == x.q->type.dim[POSITIONS],
              "there are %" PRId64 " new queries, but %" PRId64 " new keys",
              x.q->type.dim[POSITIONS], x.k->type.dim[POSITIONS]);
    x.q = normalized(c, x.q, QUERY_NORM, "q_norm_epsilon");
    x.k = normalized(c, x.k, KEY_NORM, "k_norm_epsilon");
    placing p = place_tokens(g, c, x.q);
    bool interleaved = ab_flag_attr(c, "rotary_interleaved", false);
    if (ab_flag_attr(c, "do_rotary", false)) {
        AB_EXPECT(g, c->in[COSINES] && c->in[SINES],
                  "'do_rotary' needs 'cos_cache' and 'sin_cache'");
        ab_value *positions = c->in[POSITION_IDS]
                                  ? read_positions(g, c, POSITION_IDS, x.q, p.is_prompt)
                                  : p.positions;
        x.q = rotate(g, x.q, c->in + COSINES, positions, interleaved);
        x.k = rotate(g, x.k, c->in + COSINES, positions, interleaved);
    }
    c->out[1] = updated_cache(g, c->in[PAST_KEY], x.k, &p);
    c->out[2] = updated_cache(g, c->in[PAST_VALUE], x.v, &p);
    x.k = ab_slice_axis(g, c->out[1], POSITIONS, 0, p.total);
    x.v = ab_slice_axis(g, c->out[2], POSITIONS, 0, p.total);
    return ab_merge_heads(g, attend(g, c, x, &p));
}

const ab_operator ab_microsoft_decoder_operators[] = {
    {"com.microsoft.GroupQueryAttention", 0, 7, INPUT_COUNT, 4, AB_FLOATS | AB_OMITS_ANY,
     lower_group_query, 0},
    {"com.microsoft.RotaryEmbedding", 0, 4, 4, 1, AB_FLOATS | AB_WIDENS, lower_rotary, 0},
    {0},
};
