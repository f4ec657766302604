// Comparisons, boolean operators and selection.
#include <math.h>

#include "onnx/ops/arithmetic.h"

static ab_value *lower_in_order(ab_graph *g, ab_call *c) {
    return ab_binary(g, (ab_op)c->variant, c->in[0], ab_second_operand(g, c));
}

static ab_value *lower_swapped(ab_graph *g, ab_call *c) {
    return ab_binary(g, (ab_op)c->variant, ab_second_operand(g, c), c->in[0]);
}

static ab_value *lower_not(ab_graph *g, ab_call *c) { return ab_not(g, c->in[0]); }

static ab_value *lower_xor(ab_graph *g, ab_call *c) {
    return ab_not(g, ab_binary(g, AB_OP_EQ, c->in[0], ab_second_operand(g, c)));
}

static ab_value *lower_is_nan(ab_graph *g, ab_call *c) {
    return ab_not(g, ab_binary(g, AB_OP_EQ, c->in[0], c->in[0]));
}

static ab_value *lower_is_inf(ab_graph *g, ab_call *c) {
    // Nothing equals NaN, so it stands for an end that is not looked for.
    double low = ab_flag_attr(c, "detect_negative", true) ? -INFINITY : NAN;
    double high = ab_flag_attr(c, "detect_positive", true) ? INFINITY : NAN;
    ab_value *is_low = ab_equals(g, c->in[0], low);
    return ab_either(g, is_low, ab_equals(g, c->in[0], high));
}

static ab_value *lower_where(ab_graph *g, ab_call *c) {
    return ab_where(g, c->in[0], c->in[1], c->in[2]);
}

const ab_operator ab_logic_operators[] = {
    {"And", 1, 2, 2, 1, AB_BOOLS | AB_ALIKE, lower_in_order, AB_OP_MIN},
    {"Equal", 1, 2, 2, 1, AB_ANY_TYPE | AB_ALIKE, lower_in_order, AB_OP_EQ},
    {"Greater", 1, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_swapped, AB_OP_LT},
    {"GreaterOrEqual", 12, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_swapped, AB_OP_LE},
    {"IsInf", 10, 1, 1, 1, AB_FLOATS, lower_is_inf, 0},
    {"IsNaN", 9, 1, 1, 1, AB_FLOATS, lower_is_nan, 0},
    {"Less", 1, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_in_order, AB_OP_LT},
    {"LessOrEqual", 12, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_in_order, AB_OP_LE},
    {"Not", 1, 1, 1, 1, AB_BOOLS, lower_not, 0},
    {"Or", 1, 2, 2, 1, AB_BOOLS | AB_ALIKE, lower_in_order, AB_OP_MAX},
    {"Where", 9, 3, 3, 1, AB_BOOLS, lower_where, 0},
    {"Xor", 1, 2, 2, 1, AB_BOOLS | AB_ALIKE, lower_xor, 0},
    {0},
};
