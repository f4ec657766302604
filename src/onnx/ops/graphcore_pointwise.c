// The elementwise operators of the domain ai.graphcore.
#include <math.h>

#include "onnx/ops/activation.h"
#include "onnx/ops/arithmetic.h"

static ab_value *lower_binary(ab_graph *g, ab_call *c) {
    return ab_binary(g, (ab_op)c->variant, c->in[0], c->in[1]);
}

static ab_value *lower_gelu(ab_graph *g, ab_call *c) {
    return ab_gelu(g, c->in[0], (ab_gelu_form)c->variant);
}

static ab_value *lower_swish(ab_graph *g, ab_call *c) { return ab_swish(g, c->in[0], 1); }

// Integers are scaled as real numbers, and then truncated.
static ab_value *lower_scale(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    if (ab_is_integer(x->type.dtype)) x = ab_cast(g, x, ABELE_FLOAT64);
    return ab_scale(g, x, ab_required_attr(c, "scale", ABELE_ATTR_FLOAT)->f);
}

static ab_value *scaled_term(ab_graph *g, ab_call *c, int index, const char *name) {
    ab_value *x = ab_widen(g, c->in[index]), *factor = ab_scalar_input(c, index + 2, name);
    double number = ab_float_attr(c, name, 1);
    return factor ? ab_mul(g, x, ab_cast(g, factor, x->type.dtype)) : ab_scale(g, x, number);
}

static ab_value *lower_scaled_add(ab_graph *g, ab_call *c) {
    const ab_type *a = &c->in[0]->type, *b = &c->in[1]->type;
    AB_EXPECT(g, a->dtype == b->dtype, "the operands %s and %s differ in element type",
              ab_type_text(a).text, ab_type_text(b).text);
    ab_value *first = scaled_term(g, c, 0, "scale0");
    return ab_cast(g, ab_add(g, first, scaled_term(g, c, 1, "scale1")), a->dtype);
}

static ab_value *lower_remainder(ab_graph *g, ab_call *c) {
    return ab_floor_mod(g, c->in[0], c->in[1]);
}

static ab_value *lower_increment_mod(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    if (ab_is_integer(x->type.dtype)) x = ab_cast(g, x, ABELE_INT64);
    double increment = ab_required_attr(c, "increment", ABELE_ATTR_FLOAT)->f;
    double modulus = ab_required_attr(c, "modulus", ABELE_ATTR_FLOAT)->f;
    AB_EXPECT(g, modulus != 0, "attribute 'modulus' must not be 0");
    AB_EXPECT(g,
              ab_is_float(x->type.dtype) ||
                  (increment == trunc(increment) && modulus == trunc(modulus)),
              "the increment %g and the modulus %g must be whole numbers for %s", increment,
              modulus, abele_dtype_name(c->in[0]->type.dtype));
    ab_value *sum = ab_shift(g, x, increment);
    return ab_floor_mod(g, sum, ab_number(g, x, modulus));
}

static ab_value *lower_round(ab_graph *g, ab_call *c) { return ab_round_away(g, c->in[0]); }

static ab_value *lower_inverted(ab_graph *g, ab_call *c) {
    ab_value *x = c->in_count == 2 ? ab_binary(g, AB_OP_XOR, c->in[0], c->in[1]) : c->in[0];
    return ab_binary(g, AB_OP_XOR, x, ab_int_scalar(g, x->type.dtype, -1));
}

static ab_value *lower_shaped_dropout(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_type shape = ab_listed_shape(g, ABELE_FLOAT32, ab_required_ints(c, "shape"));
    ab_expect_valid(g, &shape);
    ab_expect_fits(g, ab_full(g, &shape, 0), &x->type, "shape");
    double ratio = ab_float_attr(c, "ratio", 0.5);
    AB_EXPECT(g, ratio >= 0 && ratio < 1, "'ratio' must be in [0, 1), but is %g", ratio);
    if (c->shared->lowering->mode != AB_TRAINING || ratio == 0) return x;
    ab_value *draws = ab_draw(c, &shape);
    ab_value *kept = ab_binary(g, AB_OP_LE, ab_number(g, draws, ratio), draws);
    return ab_mask(g, kept, ab_scale(g, x, 1 / (1 - ratio)));
}

// The result has the type of the offsets, and a fourth channel of zeros.
static ab_value *lower_normalize_image(ab_graph *g, ab_call *c) {
    ab_value *image = c->in[0], *offsets = c->in[1], *scales = c->in[2];
    ab_type padded = image->type;
    AB_EXPECT(g, padded.rank > 0 && padded.dim[padded.rank - 1] == 3,
              "the image must have 3 channels on its last axis, but is %s",
              ab_type_text(&padded).text);
    for (int i = 1; i <= 2; i++) {
        ab_expect_kind(g, c->in[i], AB_FLOATS, c->node->inputs[i]);
        ab_expect_fits(g, c->in[i], &padded, c->node->inputs[i]);
    }
    ab_value *wide = ab_widen(g, offsets);
    ab_value *y = ab_scale(g, ab_cast(g, image, wide->type.dtype), ab_float_attr(c, "scale", 1));
    y = ab_sub(g, y, wide);
    y = ab_cast(g, ab_mul(g, y, ab_cast(g, scales, wide->type.dtype)), offsets->type.dtype);
    padded.dtype = y->type.dtype;
    padded.dim[padded.rank - 1] = 1;
    return ab_concat(g, (ab_value *[]){y, ab_full(g, &padded, 0)}, 2, padded.rank - 1);
}

enum { REAL = AB_FLOATS | AB_WIDENS, BITS = AB_INTEGERS | AB_ALIKE };

const ab_operator ab_graphcore_pointwise_operators[] = {
    {"ai.graphcore.Atan2", 0, 2, 2, 1, REAL | AB_ALIKE, lower_binary, AB_OP_ATAN2},
    {"ai.graphcore.BitwiseAnd", 0, 2, 2, 1, BITS, lower_binary, AB_OP_AND},
    {"ai.graphcore.BitwiseNot", 0, 1, 1, 1, BITS, lower_inverted, 0},
    {"ai.graphcore.BitwiseOr", 0, 2, 2, 1, BITS, lower_binary, AB_OP_OR},
    {"ai.graphcore.BitwiseXnor", 0, 2, 2, 1, BITS, lower_inverted, 0},
    {"ai.graphcore.BitwiseXor", 0, 2, 2, 1, BITS, lower_binary, AB_OP_XOR},
    {"ai.graphcore.Expm1", 0, 1, 1, 1, REAL, ab_lower_unary, AB_OP_EXPM1},
    {"ai.graphcore.Fmod", 0, 2, 2, 1, REAL | AB_INTEGERS | AB_ALIKE, lower_binary, AB_OP_REM},
    {"ai.graphcore.Gelu", 0, 1, 1, 1, REAL, lower_gelu, AB_GELU_TANH},
    {"ai.graphcore.GeluErf", 0, 1, 1, 1, REAL, lower_gelu, AB_GELU_ERF},
    {"ai.graphcore.IncrementMod", 0, 1, 1, 1, REAL | AB_INTEGERS, lower_increment_mod, 0},
    {"ai.graphcore.Log1p", 0, 1, 1, 1, REAL, ab_lower_unary, AB_OP_LOG1P},
    {"ai.graphcore.NearbyInt", 0, 1, 1, 1, REAL, ab_lower_unary, AB_OP_ROUND},
    {"ai.graphcore.NormalizeImage", 0, 3, 3, 1, AB_NUMBERS, lower_normalize_image, 0},
    {"ai.graphcore.Remainder", 0, 2, 2, 1, REAL | AB_INTEGERS | AB_ALIKE, lower_remainder, 0},
    {"ai.graphcore.Round", 0, 1, 1, 1, REAL, lower_round, 0},
    {"ai.graphcore.Scale", 0, 1, 1, 1, REAL | AB_INTEGERS, lower_scale, 0},
    {"ai.graphcore.ScaledAdd", 0, 2, 4, 1, AB_FLOATS, lower_scaled_add, 0},
    {"ai.graphcore.ShapedDropout", 0, 1, 1, 1, REAL, lower_shaped_dropout, 0},
    {"ai.graphcore.Swish", 0, 1, 1, 1, REAL, lower_swish, 0},
    {0},
};
