// Elementwise arithmetic and casts.
#include "onnx/ops/arithmetic.h"

#include "onnx/ops/quantize.h"

ab_value *ab_second_operand(ab_graph *g, ab_call *c) {
    const ab_type *first = &c->in[0]->type;
    ab_value *y = c->in[1];
    if (c->opset >= 7) return y;
    int spare = first->rank - y->type.rank;
    int64_t axis = ab_int_attr(c, "axis", spare);
    if (!ab_int_attr(c, "broadcast", 0)) {
        AB_EXPECT(g, ab_same_shape(first, &y->type),
                  "the shapes %s and %s differ, and attribute 'broadcast' is not set",
                  ab_shape_text(first).text, ab_shape_text(&y->type).text);
        return y;
    }
    if (ab_elements(&y->type) == 1) return ab_reshape(g, y, &(ab_type){0});
    int64_t start = axis < 0 ? axis + first->rank : axis;
    AB_EXPECT(g, start >= 0 && start <= spare, "shape %s does not fit %s from axis %" PRId64 " on",
              ab_shape_text(&y->type).text, ab_shape_text(first).text, axis);
    for (int64_t i = start; i < spare; i++) y = ab_unsqueeze(g, y, y->type.rank);
    ab_expect_fits(g, y, first, c->node->inputs[1]);
    return y;
}

// It adds the sum of none of the elements of x.
ab_value *ab_with_zero_gradient(ab_graph *g, ab_value *y, ab_value *x) {
    if (!ab_is_float(y->type.dtype)) return y;
    ab_value *none = ab_slice_axis(g, x->type.rank ? x : ab_as_vector(g, x), 0, 0, 0);
    return ab_add(g, y, ab_total(g, ab_cast(g, none, y->type.dtype)));
}

ab_value *ab_lower_unary(ab_graph *g, ab_call *c) {
    return ab_unary(g, (ab_op)c->variant, c->in[0]);
}

static ab_value *lower_binary(ab_graph *g, ab_call *c) {
    return ab_binary(g, (ab_op)c->variant, c->in[0], ab_second_operand(g, c));
}

// Applies a binary primitive from left to right.
static ab_value *lower_chain(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0];
    for (int i = 1; i < c->in_count; i++) {
        AB_EXPECT(g, c->opset >= 8 || ab_same_shape(&y->type, &c->in[i]->type),
                  "the shapes %s and %s differ, and broadcast only since opset 8",
                  ab_shape_text(&y->type).text, ab_shape_text(&c->in[i]->type).text);
        y = ab_binary(g, (ab_op)c->variant, y, c->in[i]);
    }
    return y;
}

static ab_value *lower_mean(ab_graph *g, ab_call *c) {
    ab_value *sum = lower_chain(g, c);
    return ab_div(g, sum, ab_number(g, sum, c->in_count));
}

ab_value *ab_ceil(ab_graph *g, ab_value *x) {
    return ab_neg(g, ab_unary(g, AB_OP_FLOOR, ab_neg(g, x)));
}

static ab_value *lower_ceil(ab_graph *g, ab_call *c) { return ab_ceil(g, c->in[0]); }

static ab_value *lower_reciprocal(ab_graph *g, ab_call *c) {
    return ab_div(g, ab_number(g, c->in[0], 1), c->in[0]);
}

// Adding a half and truncating would round up the number just below a half.
ab_value *ab_round_away(ab_graph *g, ab_value *x) {
    ab_value *wide = ab_widen(g, x), *size = ab_unary(g, AB_OP_ABS, wide);
    ab_value *whole = ab_unary(g, AB_OP_FLOOR, size);
    ab_value *up = ab_binary(g, AB_OP_LE, ab_number(g, size, 0.5), ab_sub(g, size, whole));
    ab_value *rounded = ab_add(g, whole, ab_cast(g, up, whole->type.dtype));
    return ab_cast(g, ab_mul(g, rounded, ab_unary(g, AB_OP_SIGN, wide)), x->type.dtype);
}

static ab_value *lower_round(ab_graph *g, ab_call *c) {
    bool away = c->shared->lowering->dialect & AB_ROUNDS_AWAY;
    return away ? ab_round_away(g, c->in[0]) : ab_unary(g, AB_OP_ROUND, c->in[0]);
}

// Opset 9 defines it for integers too.
static ab_value *lower_erf(ab_graph *g, ab_call *c) {
    abele_dtype dtype = c->in[0]->type.dtype;
    ab_value *x = ab_is_float(dtype) ? c->in[0] : ab_cast(g, c->in[0], ABELE_FLOAT64);
    return ab_cast(g, ab_unary(g, AB_OP_ERF, x), dtype);
}

static ab_value *lower_pow(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *exponent = ab_second_operand(g, c);
    ab_expect_kind(g, exponent, AB_NUMBERS, "Y");
    abele_dtype dtype = x->type.dtype;
    if (ab_is_integer(dtype) && ab_is_float(exponent->type.dtype)) x = ab_cast(g, x, ABELE_FLOAT64);
    return ab_cast(g, ab_binary(g, AB_OP_POW, x, ab_cast(g, exponent, x->type.dtype)), dtype);
}

// Mirrored so that the divisor is positive, which also gives a zero the divisor's sign.
ab_value *ab_floor_mod(ab_graph *g, ab_value *x, ab_value *y) {
    ab_value *rest = ab_binary(g, AB_OP_REM, x, y);
    if (ab_is_unsigned(rest->type.dtype)) return rest;
    ab_value *sign = ab_fill_where(g, ab_is_negative(g, y), -1, ab_number(g, y, 1));
    rest = ab_mul(g, rest, sign);
    ab_value *short_of_zero = ab_is_negative(g, rest);
    return ab_mul(g, ab_add(g, rest, ab_mask(g, short_of_zero, ab_mul(g, y, sign))), sign);
}

static ab_value *lower_mod(ab_graph *g, ab_call *c) {
    abele_dtype dtype = c->in[0]->type.dtype;
    if (ab_flag_attr(c, "fmod", false)) return ab_binary(g, AB_OP_REM, c->in[0], c->in[1]);
    AB_EXPECT(g, c->opset >= 28 || ab_is_integer(dtype),
              "attribute 'fmod' must be 1 for %s in opset %d", abele_dtype_name(dtype), c->opset);
    return ab_floor_mod(g, c->in[0], c->in[1]);
}

static ab_value *lower_cast(ab_graph *g, ab_call *c) {
    // These two concern only the 8-bit floats, which are refused.
    if (c->opset >= 19) ab_find_attr(c, "saturate", ABELE_ATTR_INT);
    if (c->opset >= 24) ab_find_attr(c, "round_mode", ABELE_ATTR_STRING);
    if (c->in_count == 1) ab_required_attr(c, "to", ABELE_ATTR_INT);
    abele_dtype to =
        c->in_count == 1 ? ab_dtype_attr(c, "to", ABELE_NO_TYPE) : c->in[1]->type.dtype;
    bool may_dequantize = ab_is_integer(c->in[0]->type.dtype) && ab_is_float(to);
    return may_dequantize ? ab_levels(g, c->in[0], NULL, to) : ab_cast(g, c->in[0], to);
}

const ab_operator ab_arithmetic_operators[] = {
    {"Abs", 6, 1, 1, 1, AB_NUMBERS, ab_lower_unary, AB_OP_ABS},
    {"Add", 6, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_binary, AB_OP_ADD},
    {"Cast", 6, 1, 1, 1, AB_ANY_TYPE, lower_cast, 0},
    {"CastLike", 15, 2, 2, 1, AB_ANY_TYPE, lower_cast, 0},
    {"Ceil", 6, 1, 1, 1, AB_FLOATS, lower_ceil, 0},
    {"Div", 6, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_binary, AB_OP_DIV},
    {"Erf", 9, 1, 1, 1, AB_NUMBERS, lower_erf, 0},
    {"Exp", 6, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_EXP},
    {"Expm1", 29, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_EXPM1},
    {"Floor", 6, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_FLOOR},
    {"Log", 6, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_LOG},
    {"Log1p", 29, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_LOG1P},
    {"Max", 6, 1, AB_MANY, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_MAX},
    {"Mean", 6, 1, AB_MANY, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_mean, AB_OP_ADD},
    {"Min", 6, 1, AB_MANY, 1, AB_NUMBERS | AB_ALIKE, lower_chain, AB_OP_MIN},
    {"Mod", 10, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_mod, 0},
    {"Mul", 6, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_binary, AB_OP_MUL},
    {"Neg", 6, 1, 1, 1, AB_NUMBERS, ab_lower_unary, AB_OP_NEG},
    {"Pow", 1, 2, 2, 1, AB_NUMBERS | AB_WIDENS, lower_pow, 0},
    {"Reciprocal", 6, 1, 1, 1, AB_FLOATS, lower_reciprocal, 0},
    {"Round", 11, 1, 1, 1, AB_FLOATS, lower_round, 0},
    {"Sign", 9, 1, 1, 1, AB_NUMBERS, ab_lower_unary, AB_OP_SIGN},
    {"Sqrt", 6, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_SQRT},
    {"Sub", 6, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_binary, AB_OP_SUB},
    {"Sum", 6, 1, AB_MANY, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_chain, AB_OP_ADD},
    {0},
};
