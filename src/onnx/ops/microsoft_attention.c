// Attention and MultiHeadAttention of the domain com.microsoft.
#include <math.h>

#include "onnx/ops/microsoft.h"

double ab_score_scale_attr(ab_call *c, const ab_value *q) {
    double scale = ab_float_attr(c, "scale", 0);
    return scale != 0 ? scale : 1 / sqrt((double)ab_max64(q->type.dim[WIDTH], 1));
}

ab_type ab_score_type(ab_graph *g, ab_heads x) {
    const ab_type *q = &x.q->type, *k = &x.k->type, *v = &x.v->type;
    bool fit = q->dtype == k->dtype && q->dtype == v->dtype && q->dim[BATCH] == k->dim[BATCH] &&
               q->dim[WIDTH] == k->dim[WIDTH];
    for (int axis = BATCH; axis < WIDTH; axis++) fit &= k->dim[axis] == v->dim[axis];
    AB_EXPECT(g, fit, "queries %s, keys %s and values %s do not fit together", ab_type_text(q).text,
              ab_type_text(k).text, ab_type_text(v).text);
    ab_type scores = *q;
    scores.dim[3] = k->dim[POSITIONS];
    if (ab_is_half(scores.dtype)) scores.dtype = ABELE_FLOAT32;
    return scores;
}

void ab_expect_cache(ab_graph *g, const ab_value *cache, const ab_value *now, const char *what) {
    ab_type alike = now->type;
    alike.dim[POSITIONS] = cache->type.dim[POSITIONS];
    AB_EXPECT(g, ab_same_type(&alike, &cache->type), "'%s' is %s, which %s cannot follow", what,
              ab_type_text(&cache->type).text, ab_type_text(&now->type).text);
}

ab_value *ab_score_bias_input(ab_call *c, int index, const ab_type *scores) {
    if (!c->in[index]) return NULL;
    ab_expect_kind(c->g, c->in[index], AB_FLOATS, "attention_bias");
    ab_expect_fits(c->g, c->in[index], scores, "attention_bias");
    return ab_cast(c->g, c->in[index], scores->dtype);
}

// ---- Masks ----

// A vector holds each sample's end, and if it is twice as long, then each sample's start. The form
// of 3 * batch + 2 elements adds offsets that only kernels without padding read.
static ab_value *keys_between(ab_graph *g, ab_value *mask, const ab_type *scores) {
    int64_t batch = scores->dim[BATCH], size = mask->type.dim[0];
    AB_EXPECT(g, size == batch || size == 2 * batch || size == 3 * batch + 2,
              "a mask of %" PRId64 " positions does not fit a batch of %" PRId64, size, batch);
    mask = ab_along(g, ab_cast(g, mask, ABELE_INT64), BATCH, 4);
    ab_value *keys = ab_positions(g, scores, 3);
    ab_value *seen = ab_binary(g, AB_OP_LT, keys, ab_slice_axis(g, mask, 0, 0, batch));
    if (size != 2 * batch) return seen;
    return ab_both(g, seen, ab_binary(g, AB_OP_LE, ab_slice_axis(g, mask, 0, batch, batch), keys));
}

// Whether each query may see each key. Of rank 4, the mask covers the longest sequence.
static ab_value *visible_keys(ab_graph *g, ab_value *mask, const ab_type *scores, int64_t past) {
    ab_expect_rank(g, mask, 1, 4, "the mask");
    if (mask->type.rank == 1) return keys_between(g, mask, scores);
    const int64_t *dim = mask->type.dim;
    if (mask->type.rank == 4 && dim[2] >= past + scores->dim[2] && dim[3] >= scores->dim[3]) {
        mask = ab_slice_axis(g, mask, 2, past, scores->dim[2]);
        mask = ab_slice_axis(g, mask, 3, 0, scores->dim[3]);
    }
    while (mask->type.rank < 4) mask = ab_unsqueeze(g, mask, 1);
    ab_expect_fits(g, mask, scores, "the mask");
    return ab_binary(g, AB_OP_LT, ab_number(g, mask, 0), mask);
}

// The mask adds a finite number to the scores that it hides, so no row is without keys.
static ab_scoring read_scoring(ab_graph *g, ab_call *c, ab_heads x, int64_t past, int mask_index) {
    enum { BIAS = 5 };
    ab_type scores = ab_score_type(g, x);
    ab_scoring how = {.scale = ab_score_scale_attr(c, x.q),
                      .bias = ab_score_bias_input(c, BIAS, &scores),
                      .causal = ab_flag_attr(c, "unidirectional", false) && scores.dim[2] > 1,
                      .past = past};
    ab_value *hidden = ab_scalar(g, scores.dtype, ab_float_attr(c, "mask_filter_value", -10000));
    if (!c->in[mask_index]) return how;
    ab_value *seen = visible_keys(g, ab_index_input(c, mask_index, "the mask"), &scores, past);
    ab_value *penalty = ab_fill_where(g, seen, 0, hidden);
    how.bias = how.bias ? ab_add(g, how.bias, penalty) : penalty;
    return how;
}

// ---- The past ----

// How much of a cache is filled: all of it, unless the input `index` says less.
static int64_t past_length(ab_call *c, const ab_value *cache, int index) {
    int64_t room = cache->type.dim[POSITIONS];
    if (!c->in[index]) return room;
    int64_t length = ab_known_int(c, index, "past_sequence_length");
    AB_EXPECT(c->g, length >= 0 && length <= room,
              "'past_sequence_length' is %" PRId64 ", but the past has %" PRId64 " positions",
              length, room);
    return length;
}

// Puts the past before `*now`, and returns the cache with both. It keeps any room that is left.
static ab_value *append(ab_graph *g, ab_value *cache, int64_t past, ab_value **now) {
    ab_expect_cache(g, cache, *now, "past");
    ab_value *parts[] = {ab_slice_axis(g, cache, POSITIONS, 0, past), *now};
    parts[0] = *now = ab_concat(g, parts, 2, POSITIONS);
    int64_t used = parts[0]->type.dim[POSITIONS], left = cache->type.dim[POSITIONS] - used;
    if (left <= 0) return *now;
    parts[1] = ab_slice_axis(g, cache, POSITIONS, used, left);
    return ab_concat(g, parts, 2, POSITIONS);
}

// ---- Attention, which projects its own queries, keys and values ----

static ab_heads project(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *weights = c->in[1], *bias = c->in[2];
    ab_expect_rank(g, x, 3, 3, "input");
    ab_expect_rank(g, weights, 2, 2, "weights");
    int64_t heads = ab_count_attr(c, "num_heads", 0), total = weights->type.dim[1];
    const int64_t thirds[] = {total / 3, total / 3, total / 3};
    ab_ints sizes = ab_ints_attr(c, "qkv_hidden_sizes");
    if (!sizes.count) sizes = (ab_ints){true, 3, thirds};
    bool fit = sizes.count == 3;
    for (int i = 0; fit && i < 3; i++) fit = sizes.at[i] > 0 && sizes.at[i] <= total;
    AB_EXPECT(g, fit && sizes.at[0] + sizes.at[1] + sizes.at[2] == total,
              "weights of shape %s do not hold queries, keys and values of the sizes %s",
              ab_shape_text(&weights->type).text, ab_list_text(sizes).text);
    ab_value *all = ab_matmul(g, x, weights), *parts[3];
    if (bias) {
        ab_expect_vector(g, bias, total, "bias");
        all = ab_add(g, all, bias);
    }
    for (int64_t i = 0, start = 0; i < 3; start += sizes.at[i++])
        parts[i] = ab_split_heads(g, ab_slice_axis(g, all, 2, start, sizes.at[i]), heads);
    return (ab_heads){parts[0], parts[1], parts[2]};
}

// GPT-NeoX's embedding: halves turn by angles that fall with the powers of 10000.
static void rotate(ab_graph *g, ab_call *c, ab_heads *x, int64_t past) {
    int64_t width = x->q->type.dim[WIDTH], turned = ab_int_attr(c, "rotary_embedding_dim", 0);
    if (!ab_flag_attr(c, "do_rotary", false)) return;
    if (turned == 0) turned = width;
    AB_EXPECT(g, turned > 0 && turned <= width && turned % 2 == 0,
              "%" PRId64 " elements of a head of %" PRId64 " cannot turn in pairs", turned, width);
    ab_value *pairs = ab_iota(g, ABELE_FLOAT64, turned / 2);
    ab_value *rates = ab_unary(g, AB_OP_EXP, ab_scale(g, pairs, -2 * log(10000) / (double)turned));
    ab_value *positions = ab_iota(g, ABELE_FLOAT64, x->q->type.dim[POSITIONS]);
    ab_value *angles = ab_mul(g, ab_unsqueeze(g, ab_shift(g, positions, (double)past), 1), rates);
    ab_value *cos = ab_cast(g, ab_unary(g, AB_OP_COS, angles), x->q->type.dtype);
    ab_value *sin = ab_cast(g, ab_unary(g, AB_OP_SIN, angles), x->q->type.dtype);
    x->q = ab_rotate_pairs(g, x->q, cos, sin, false);
    x->k = ab_rotate_pairs(g, x->k, cos, sin, false);
}

static ab_value *lower_attention(ab_graph *g, ab_call *c) {
    enum { MASK = 3, PAST = 4, PAST_LENGTH = 6 };
    ab_heads x = project(g, c);
    ab_value *cache[2] = {0};
    bool shared = ab_flag_attr(c, "past_present_share_buffer", false);
    AB_EXPECT(g, !shared || (c->in[PAST] && c->in[PAST_LENGTH]),
              "'past_present_share_buffer' needs 'past' and 'past_sequence_length'");
    int64_t past = 0;
    if (c->in[PAST]) {
        const ab_type *type = &c->in[PAST]->type;
        AB_EXPECT(g, type->rank == 5 && type->dim[0] == 2,
                  "'past' has shape %s, but must be [2, batch, heads, positions, width]",
                  ab_shape_text(type).text);
        for (int i = 0; i < 2; i++) cache[i] = ab_unstack(g, c->in[PAST], i);
        past = shared ? past_length(c, cache[0], PAST_LENGTH) : type->dim[3];
    }
    rotate(g, c, &x, past);
    cache[0] = cache[0] ? append(g, cache[0], past, &x.k) : x.k;
    cache[1] = cache[1] ? append(g, cache[1], past, &x.v) : x.v;
    if (c->out_count > 1) c->out[1] = ab_stack(g, cache, 2, &cache[0]->type);
    ab_scoring how = read_scoring(g, c, x, past, MASK);
    return ab_merge_heads(g, ab_attention(g, x.q, x.k, x.v, &how));
}

// ---- MultiHeadAttention ----

// Part `index` of [batch, positions, heads, parts, width].
static ab_value *unpack(ab_graph *g, ab_value *packed, int index, int parts) {
    AB_EXPECT(g, packed->type.rank == 5 && packed->type.dim[3] == parts,
              "a packed input has shape %s, but must be [batch, positions, heads, %d, width]",
              ab_shape_text(&packed->type).text, parts);
    ab_value *part = ab_squeeze(g, ab_slice_axis(g, packed, 3, index, 1), AB_AXIS(3));
    return ab_move_axis(g, part, 2, HEADS);
}

// Keys and values of rank 4 come from a cache, and are in heads already.
static ab_value *as_heads(ab_graph *g, ab_value *x, int64_t heads, const char *what) {
    ab_expect_rank(g, x, 3, 4, what);
    if (x->type.rank == 3) return ab_split_heads(g, x, heads);
    AB_EXPECT(g, x->type.dim[HEADS] == heads, "'%s' has %" PRId64 " heads, and not %" PRId64, what,
              x->type.dim[HEADS], heads);
    return x;
}

static ab_value *add_head_bias(ab_graph *g, ab_value *x, ab_value *bias, int64_t start) {
    ab_type shape = {.rank = 3, .dim = {x->type.dim[HEADS], 1, x->type.dim[WIDTH]}};
    return ab_add(g, x,
                  ab_reshape(g, ab_slice_axis(g, bias, 0, start, ab_elements(&shape)), &shape));
}

// What comes from a cache has its bias.
static ab_heads read_heads(ab_graph *g, ab_call *c) {
    ab_value *q = c->in[0], *k = c->in[1], *v = c->in[2], *bias = c->in[3];
    AB_EXPECT(g, k || !v, "'value' is given without 'key'");
    bool cached = v && k->type.rank == 4;
    if (!v) {
        v = k ? unpack(g, k, 1, 2) : unpack(g, q, 2, 3);
        k = k ? unpack(g, k, 0, 2) : unpack(g, q, 1, 3);
    }
    if (c->in[1]) ab_expect_rank(g, q, 3, 3, "query");
    int64_t heads = ab_count_attr(c, "num_heads", 0);
    ab_heads x = {.q = as_heads(g, c->in[1] ? q : unpack(g, q, 0, 3), heads, "query")};
    x.k = as_heads(g, k, heads, "key");
    x.v = as_heads(g, v, heads, "value");
    ab_score_type(g, x);
    if (!bias) return x;
    int64_t size = heads * x.q->type.dim[WIDTH];
    ab_expect_vector(g, bias, 2 * size + heads * x.v->type.dim[WIDTH], "bias");
    x.q = add_head_bias(g, x.q, bias, 0);
    if (cached) return x;
    x.k = add_head_bias(g, x.k, bias, size);
    x.v = add_head_bias(g, x.v, bias, 2 * size);
    return x;
}

static ab_value *lower_multi_head(ab_graph *g, ab_call *c) {
    enum { MASK = 4, PAST_KEY = 6, PAST_VALUE, PAST_LENGTH, BEAMS };
    if (c->in[BEAMS]) ab_raise(g, ABELE_UNSUPPORTED, "'cache_indirection' is not supported");
    AB_EXPECT(g, !c->in[PAST_KEY] == !c->in[PAST_VALUE],
              "'past_key' and 'past_value' come together");
    ab_heads x = read_heads(g, c);
    int64_t past = 0;
    c->out[1] = x.k;
    c->out[2] = x.v;
    if (c->in[PAST_KEY]) {
        ab_expect_cache(g, c->in[PAST_KEY], x.k, "past_key");
        past = past_length(c, c->in[PAST_KEY], PAST_LENGTH);
        c->out[1] = append(g, c->in[PAST_KEY], past, &x.k);
        c->out[2] = append(g, c->in[PAST_VALUE], past, &x.v);
    }
    ab_scoring how = read_scoring(g, c, x, past, MASK);
    if (c->out_count > 3) {
        ab_value *products = ab_attention_products(g, x.q, x.k, how.scale);
        c->out[3] = ab_cast(g, ab_attention_scores(g, products, &how), x.q->type.dtype);
    }
    return ab_merge_heads(g, ab_attention(g, x.q, x.k, x.v, &how));
}

const ab_operator ab_microsoft_attention_operators[] = {
    {"com.microsoft.Attention", 0, 2, 7, 2, AB_FLOATS, lower_attention, 0},
    {"com.microsoft.MultiHeadAttention", 0, 1, 10, 4, AB_FLOATS, lower_multi_head, 0},
    {0},
};
