// LinearAttention: a recurrence on one matrix for each head.
#include <math.h>

#include "onnx/lower/recurrence.h"

enum { QUERY, KEY, VALUE, PAST_STATE, DECAY, BETA };
enum { GATED_DELTA, LINEAR, GATED, DELTA };

// The operands and results of a step. The state is [B, heads, keys, values], and each of the others
// is a row or rows for each head.
enum { STATE, QUERIES, KEYS, VALUES, DECAYS, RATES, OPERAND_COUNT };
enum { NEXT_STATE, OUTPUT, SNAPSHOT };

static void step(ab_graph *g, const void *context, ab_value *const *in, ab_value **out) {
    const bool *keeps_states = context;
    ab_value *state = in[STATE], *change = in[VALUES];
    if (in[DECAYS]) state = ab_mul(g, state, ab_move_axis(g, in[DECAYS], 2, 3));
    if (in[RATES]) change = ab_mul(g, in[RATES], ab_sub(g, change, ab_matmul(g, in[KEYS], state)));
    state = ab_add(g, state, ab_mul(g, ab_move_axis(g, in[KEYS], 2, 3), change));
    out[NEXT_STATE] = state;
    out[OUTPUT] = ab_matmul(g, in[QUERIES], state);
    if (*keeps_states) out[SNAPSHOT] = state;
}

// The size of the last axis of an input, which is checked against the query.
static int64_t packed_size(ab_graph *g, const ab_call *c, int index, const char *what) {
    const ab_type *query = &c->in[QUERY]->type, *own = &c->in[index]->type;
    ab_expect_rank(g, c->in[index], 3, 3, what);
    AB_EXPECT(g,
              own->dtype == query->dtype && own->dim[0] == query->dim[0] &&
                  own->dim[1] == query->dim[1],
              "'%s' is %s, which does not suit the query of %s", what, ab_type_text(own).text,
              ab_type_text(query).text);
    return own->dim[2];
}

static int64_t head_size(ab_graph *g, const ab_call *c, int index, const char *what,
                         int64_t heads) {
    int64_t size = packed_size(g, c, index, what);
    AB_EXPECT(g, size > 0 && size % heads == 0, "'%s' is %s, which cannot form %" PRId64 " heads",
              what, ab_type_text(&c->in[index]->type).text, heads);
    return size / heads;
}

// [B, T, heads * rows * width] as [T, B, heads * copies, rows, width].
static ab_value *by_step(ab_graph *g, ab_value *x, int64_t heads, int64_t rows, int64_t copies) {
    const int64_t *dim = x->type.dim, width = dim[2] / heads / rows;
    ab_type shape = {.rank = 6, .dim = {dim[0], dim[1], heads, 1, rows, width}};
    x = ab_reshape(g, ab_widen(g, x), &shape);
    shape.dim[3] = copies;
    x = ab_broadcast(g, x, &shape);
    shape = (ab_type){.rank = 5, .dim = {dim[0], dim[1], heads * copies, rows, width}};
    return ab_move_axis(g, ab_reshape(g, x, &shape), 1, 0);
}

// An input that a rule needs, with `heads` or `other` numbers for each token.
static ab_value *gate(ab_graph *g, const ab_call *c, int index, const char *what, bool needed,
                      int64_t heads, int64_t other) {
    AB_EXPECT(g, (c->in[index] != NULL) == needed, "the 'update_rule' %s the input '%s'",
              needed ? "needs" : "does not take", what);
    if (!needed) return NULL;
    int64_t size = packed_size(g, c, index, what);
    AB_EXPECT(g, size == heads || size == other,
              "'%s' is %s, but its last axis must be %" PRId64 " or %" PRId64, what,
              ab_type_text(&c->in[index]->type).text, heads, other);
    return by_step(g, c->in[index], ab_min64(size, heads), 1, 1);
}

static ab_value *lower_linear_attention(ab_graph *g, ab_call *c) {
    int rule = ab_choice_attr(c, "update_rule", "gated_delta, linear, gated, delta");
    ab_int_attr(c, "chunk_size", 0); // a hint
    int64_t queries = ab_count_attr(c, "q_num_heads", 0),
            keys = ab_count_attr(c, "kv_num_heads", 0);
    bool repeats = c->opset >= 29 && ab_int_attr(c, "v_num_heads", 0);
    int64_t heads = repeats ? ab_count_attr(c, "v_num_heads", 0) : keys;
    AB_EXPECT(g, repeats ? queries == keys && heads % keys == 0 : queries % keys == 0,
              "%" PRId64 " heads of queries, %" PRId64 " of keys and %" PRId64
              " of values cannot be paired",
              queries, keys, heads);
    int64_t depth = head_size(g, c, QUERY, "query", queries);
    AB_EXPECT(g, head_size(g, c, KEY, "key", keys) == depth,
              "'key' is %s, but its heads must be %" PRId64 " wide, as the query's are",
              ab_type_text(&c->in[KEY]->type).text, depth);
    int64_t width = head_size(g, c, VALUE, "value", heads);
    const ab_type *query = &c->in[QUERY]->type;
    double scale = ab_float_attr(c, "scale", 0);

    ab_value *in[OPERAND_COUNT], *past = c->in[PAST_STATE];
    in[QUERIES] = by_step(g, c->in[QUERY], keys, queries / keys, heads / keys);
    in[KEYS] = by_step(g, c->in[KEY], keys, 1, heads / keys);
    in[VALUES] = by_step(g, c->in[VALUE], heads, 1, 1);
    ab_type state = {in[KEYS]->type.dtype, 4, {query->dim[0], heads, depth, width}};
    ab_expect_valid(g, &state);
    if (past) {
        ab_expect_kind(g, past, AB_FLOATS, "past_state");
        ab_expect_dims(g, past, &state, "past_state");
    }
    in[STATE] = past ? ab_cast(g, past, state.dtype) : ab_full(g, &state, 0);
    in[DECAYS] =
        gate(g, c, DECAY, "decay", rule == GATED || rule == GATED_DELTA, heads, heads * depth);
    if (in[DECAYS]) in[DECAYS] = ab_unary(g, AB_OP_EXP, in[DECAYS]);
    in[RATES] = gate(g, c, BETA, "beta", rule == DELTA || rule == GATED_DELTA, heads, 1);

    bool keeps_states = c->out_count > 2;
    ab_steps steps = {step,
                      &keeps_states,
                      in,
                      OPERAND_COUNT,
                      .carried = 1,
                      .scanned = OPERAND_COUNT - 1,
                      .results = SNAPSHOT + keeps_states};
    ab_value **out = ab_take_steps(g, &steps);
    abele_dtype kept = past ? past->type.dtype : query->dtype;
    c->out[1] = ab_cast(g, out[NEXT_STATE], kept);
    if (keeps_states) c->out[2] = ab_cast(g, ab_move_axis(g, out[SNAPSHOT], 0, 1), kept);
    ab_value *y = ab_move_axis(g, out[OUTPUT], 0, 1);
    ab_type packed = *query;
    packed.dim[2] = ab_dim_product(&y->type, 2, y->type.rank);
    y = ab_scale(g, y, scale != 0 ? scale : 1 / sqrt((double)depth));
    return ab_cast(g, ab_reshape(g, y, &packed), query->dtype);
}

const ab_operator ab_linear_attention_operators[] = {
    {"LinearAttention", 27, 3, 6, 3, AB_FLOATS, lower_linear_attention, 0},
    {0},
};
