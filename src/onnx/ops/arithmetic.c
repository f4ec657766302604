// Elementwise arithmetic and casts.
#include "onnx/lower/call.h"

static ab_value *lower_unary(ab_graph *g, ab_call *c) {
    return ab_unary(g, (ab_op)c->variant, c->in[0]);
}

// Applies a binary primitive from left to right.
static ab_value *lower_chain(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0];
    for (int i = 1; i < c->in_count; i++) y = ab_binary(g, (ab_op)c->variant, y, c->in[i]);
    return y;
}

static ab_value *lower_mean(ab_graph *g, ab_call *c) {
    ab_value *sum = lower_chain(g, c);
    return ab_div(g, sum, ab_number(g, sum, c->in_count));
}

static ab_value *lower_ceil(ab_graph *g, ab_call *c) {
    return ab_neg(g, ab_unary(g, AB_OP_FLOOR, ab_neg(g, c->in[0])));
}

static ab_value *lower_reciprocal(ab_graph *g, ab_call *c) {
    return ab_div(g, ab_number(g, c->in[0], 1), c->in[0]);
}

// exp(x) - 1 = tanh(x / 2) * (exp(x) + 1), in which nothing cancels near zero.
static ab_value *lower_expm1(ab_graph *g, ab_call *c) {
    ab_value *tangent = ab_unary(g, AB_OP_TANH, ab_scale(g, c->in[0], 0.5));
    return ab_mul(g, tangent, ab_shift(g, ab_unary(g, AB_OP_EXP, c->in[0]), 1));
}

static ab_value *lower_pow(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *exponent = c->in[1];
    ab_expect_kind(g, exponent, AB_NUMBERS, "Y");
    abele_dtype dtype = x->type.dtype;
    if (ab_is_integer(dtype) && ab_is_float(exponent->type.dtype)) x = ab_cast(g, x, ABELE_FLOAT64);
    return ab_cast(g, ab_binary(g, AB_OP_POW, x, ab_cast(g, exponent, x->type.dtype)), dtype);
}

static ab_value *lower_mod(ab_graph *g, ab_call *c) {
    ab_value *divisor = c->in[1], *rest = ab_binary(g, AB_OP_REM, c->in[0], divisor);
    if (ab_flag_attr(c, "fmod", false)) return rest;
    AB_EXPECT(g, c->opset >= 28 || ab_is_integer(rest->type.dtype),
              "attribute 'fmod' must be 1 for %s in opset %d", abele_dtype_name(rest->type.dtype),
              c->opset);
    ab_value *rest_sign = ab_is_negative(g, rest);
    ab_value *same_sign = ab_binary(g, AB_OP_EQ, rest_sign, ab_is_negative(g, divisor));
    ab_value *stands = ab_binary(g, AB_OP_MAX, same_sign, ab_equals(g, rest, 0));
    return ab_where(g, stands, rest, ab_add(g, rest, divisor));
}

static ab_value *lower_cast(ab_graph *g, ab_call *c) {
    // These two concern only the 8-bit floats, which are refused.
    ab_find_attr(c, "saturate", ABELE_ATTR_INT);
    ab_find_attr(c, "round_mode", ABELE_ATTR_STRING);
    if (c->in_count == 2) return ab_cast(g, c->in[0], c->in[1]->type.dtype);
    ab_required_attr(c, "to", ABELE_ATTR_INT);
    return ab_cast(g, c->in[0], ab_dtype_attr(c, "to", ABELE_NO_TYPE));
}

const ab_operator ab_arithmetic_operators[] = {
    {"Abs", 6, 1, 1, 1, AB_NUMBERS, lower_unary, AB_OP_ABS},
    {"Add", 7, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_ADD},
    {"Cast", 6, 1, 1, 1, AB_ANY_TYPE, lower_cast, 0},
    {"CastLike", 15, 2, 2, 1, AB_ANY_TYPE, lower_cast, 0},
    {"Ceil", 6, 1, 1, 1, AB_FLOATS, lower_ceil, 0},
    {"Cos", 7, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_COS},
    {"Div", 7, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_DIV},
    {"Erf", 9, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_ERF},
    {"Exp", 6, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_EXP},
    {"Expm1", 29, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_expm1, 0},
    {"Floor", 6, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_FLOOR},
    {"Log", 6, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_LOG},
    {"Log1p", 29, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_LOG1P},
    {"Max", 6, 1, AB_MANY, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_MAX},
    {"Mean", 6, 1, AB_MANY, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_mean, AB_OP_ADD},
    {"Min", 6, 1, AB_MANY, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_MIN},
    {"Mod", 10, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_mod, 0},
    {"Mul", 7, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_MUL},
    {"Neg", 6, 1, 1, 1, AB_NUMBERS, lower_unary, AB_OP_NEG},
    {"Pow", 7, 2, 2, 1, AB_NUMBERS | AB_WIDENS, lower_pow, 0},
    {"Reciprocal", 6, 1, 1, 1, AB_FLOATS, lower_reciprocal, 0},
    {"Round", 11, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_ROUND},
    {"Sign", 9, 1, 1, 1, AB_NUMBERS, lower_unary, AB_OP_SIGN},
    {"Sin", 7, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_SIN},
    {"Sqrt", 6, 1, 1, 1, AB_FLOATS, lower_unary, AB_OP_SQRT},
    {"Sub", 7, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_SUB},
    {"Sum", 6, 1, AB_MANY, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_chain, AB_OP_ADD},
    {0},
};
