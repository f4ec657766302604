// ONNX Runtime's layer norms. A simplified one subtracts no mean and adds no bias.
#include "onnx/lower/standard.h"

#define DEFAULT_EPSILON 1e-12F

static ab_value *inverse_root_mean_square(ab_graph *g, ab_value *x, int axis, double epsilon) {
    x = ab_widen(g, x);
    ab_value *power = ab_mean(g, ab_mul(g, x, x), AB_AXES(axis, x->type.rank));
    return ab_inverse_deviation(g, power, epsilon);
}

static ab_value *lower_simplified(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *y = ab_lower_as(c, "RMSNormalization", 23);
    if (c->out_count == 1) return y;
    int axis = ab_axis_attr(c, -1, x->type.rank);
    ab_value *inverse = inverse_root_mean_square(g, x, axis, ab_float_attr(c, "epsilon", 1e-5F));
    c->out[1] = ab_cast(g, inverse, ab_dtype_attr(c, "stash_type", ABELE_FLOAT32));
    return y;
}

// An operand with a number for each element of the last axis of x, in its type. It may be omitted.
static ab_value *per_feature(ab_graph *g, ab_call *c, int index, const ab_value *x) {
    ab_value *vector = c->in[index];
    if (!vector) return NULL;
    ab_expect_kind(g, vector, AB_FLOATS, c->node->inputs[index]);
    ab_expect_vector(g, vector, x->type.dim[x->type.rank - 1], c->node->inputs[index]);
    return ab_cast(g, vector, x->type.dtype);
}

// ---- A norm after a residual connection ----

enum { MEAN = 1, INVERSE_DEVIATION, SUM };

static ab_value *residual_sum(ab_graph *g, ab_call *c, int bias_index) {
    ab_expect_rank(g, c->in[0], 2, 3, "input");
    ab_expect_fits(g, c->in[1], &c->in[0]->type, "skip");
    ab_value *x = ab_widen(g, c->in[0]), *bias = per_feature(g, c, bias_index, x);
    if (bias) x = ab_add(g, x, bias); // first, so that it can finish the product before it
    x = ab_add(g, x, ab_widen(g, c->in[1]));
    c->out[SUM] = ab_cast(g, x, c->in[0]->type.dtype);
    return x;
}

static ab_value *lower_skip(ab_graph *g, ab_call *c) {
    ab_value *x = residual_sum(g, c, 4);
    ab_value *scale = per_feature(g, c, 2, x), *shift = per_feature(g, c, 3, x);
    double epsilon = ab_float_attr(c, "epsilon", DEFAULT_EPSILON);
    ab_normalized norm = ab_norm(g, x, scale, shift, AB_AXIS(x->type.rank - 1), epsilon, false);
    c->out[MEAN] = ab_cast(g, norm.mean, ABELE_FLOAT32);
    c->out[INVERSE_DEVIATION] =
        ab_cast(g, ab_inverse_deviation(g, norm.variance, epsilon), ABELE_FLOAT32);
    return ab_cast(g, norm.y, c->in[0]->type.dtype);
}

static ab_value *lower_skip_simplified(ab_graph *g, ab_call *c) {
    ab_value *x = residual_sum(g, c, 3);
    float epsilon = (float)ab_float_attr(c, "epsilon", DEFAULT_EPSILON);
    ab_value *inverse = inverse_root_mean_square(g, x, x->type.rank - 1, epsilon);
    c->out[INVERSE_DEVIATION] = ab_cast(g, inverse, ABELE_FLOAT32);
    c->out[MEAN] = ab_full(g, &c->out[INVERSE_DEVIATION]->type, 0);
    ab_standard norm = {"RMSNormalization", 23, .in = {x, per_feature(g, c, 2, x)},
                        .attrs = {ab_with_float("epsilon", epsilon)}};
    return ab_cast(g, *ab_lower_standard(c, &norm), c->in[0]->type.dtype);
}

// ---- BERT's embeddings and their norm ----

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

// Integers for each token. All samples may share one row.
static ab_value *per_token(ab_graph *g, ab_call *c, int index) {
    const char *name = c->node->inputs[index];
    ab_expect_rank(g, c->in[index], 2, 2, name);
    ab_expect_fits(g, c->in[index], &c->in[WORD_IDS]->type, name);
    return ab_index_input(c, index, name);
}

static ab_value *embed(ab_graph *g, ab_call *c, int index, ab_value *ids) {
    const ab_type *table = &c->in[index]->type, *words = &c->in[WORDS]->type;
    ab_expect_kind(g, c->in[index], AB_FLOATS, c->node->inputs[index]);
    AB_EXPECT(g, table->rank == 2 && table->dtype == words->dtype && table->dim[1] == words->dim[1],
              "'%s' is %s, but must be a matrix with rows like those of %s", c->node->inputs[index],
              ab_type_text(table).text, ab_type_text(words).text);
    return ab_widen(g, ab_gather(g, c->in[index], ids, 0));
}

// The second output is the number of tokens in each sample that the mask keeps.
static ab_value *lower_embed(ab_graph *g, ab_call *c) {
    AB_EXPECT(g, c->in[WORD_IDS] && c->in[WORDS] && c->in[POSITIONS] && c->in[GAMMA],
              "the input ids, the word and position embeddings and gamma are not optional");
    AB_EXPECT(g, !c->in[SEGMENT_IDS] == !c->in[SEGMENTS],
              "'segment_ids' and 'segment_embedding' come together");
    ab_value *x = embed(g, c, WORDS, per_token(g, c, WORD_IDS));
    const ab_type *tokens = &c->in[WORD_IDS]->type;
    ab_value *positions =
        c->in[POSITION_IDS] ? per_token(g, c, POSITION_IDS) : ab_positions(g, tokens, 1);
    x = ab_add(g, x, embed(g, c, POSITIONS, positions));
    if (c->in[SEGMENTS]) x = ab_add(g, x, embed(g, c, SEGMENTS, per_token(g, c, SEGMENT_IDS)));

    ab_find_attr(c, "mask_index_type", ABELE_ATTR_INT); // it serves shape inference alone
    ab_value *kept =
        c->in[MASK] ? ab_equals(g, per_token(g, c, MASK), 1) : ab_scalar(g, ABELE_BOOL, 0);
    kept = ab_cast(g, ab_broadcast(g, kept, tokens), ABELE_INT32);
    c->out[1] = ab_as_vector(g, ab_sum(g, kept, AB_AXIS(1)));
    c->out[2] = ab_cast(g, x, c->in[WORDS]->type.dtype);

    ab_value *scale = per_feature(g, c, GAMMA, x), *shift = per_feature(g, c, BETA, x);
    double epsilon = ab_float_attr(c, "epsilon", DEFAULT_EPSILON);
    ab_value *y = ab_norm(g, x, scale, shift, AB_AXIS(2), epsilon, false).y;
    return ab_cast(g, y, c->in[WORDS]->type.dtype);
}

const ab_operator ab_microsoft_norm_operators[] = {
    {"SimplifiedLayerNormalization", 1, 2, 2, 2, AB_FLOATS, lower_simplified, 0},
    {"com.microsoft.EmbedLayerNormalization", 0, 7, 9, 3, AB_INTEGERS | AB_OMITS_ANY, lower_embed,
     0},
    {"com.microsoft.SkipLayerNormalization", 0, 3, 5, 4, AB_FLOATS, lower_skip, 0},
    {"com.microsoft.SkipSimplifiedLayerNormalization", 0, 3, 4, 4, AB_FLOATS, lower_skip_simplified,
     0},
    {0},
};
