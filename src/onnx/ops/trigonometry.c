// Circular and hyperbolic functions and their inverses, in forms that do not cancel near zero or
// the ends of the domain, and do not overflow before the result does.
#include <math.h>

#include "onnx/ops/arithmetic.h"

static ab_value *root(ab_graph *g, ab_value *x) { return ab_unary(g, AB_OP_SQRT, x); }

// ---- Circular ----

static ab_value *lower_tan(ab_graph *g, ab_call *c) {
    ab_value *sine = ab_unary(g, AB_OP_SIN, c->in[0]);
    return ab_div(g, sine, ab_unary(g, AB_OP_COS, c->in[0]));
}

// sqrt(1 - x * x)
static ab_value *other_leg(ab_graph *g, ab_value *x) {
    ab_value *below = root(g, ab_one_minus(g, x));
    return ab_mul(g, below, root(g, ab_shift(g, x, 1)));
}

static ab_value *lower_asin(ab_graph *g, ab_call *c) {
    return ab_binary(g, AB_OP_ATAN2, c->in[0], other_leg(g, c->in[0]));
}

static ab_value *lower_acos(ab_graph *g, ab_call *c) {
    return ab_binary(g, AB_OP_ATAN2, other_leg(g, c->in[0]), c->in[0]);
}

static ab_value *lower_atan(ab_graph *g, ab_call *c) {
    return ab_binary(g, AB_OP_ATAN2, c->in[0], ab_number(g, c->in[0], 1));
}

// ---- Hyperbolic ----

typedef struct {
    ab_value *sinh, *cosh;
} half_angle;

static half_angle halve(ab_graph *g, ab_value *x) {
    ab_value *up = ab_unary(g, AB_OP_EXPM1, ab_scale(g, x, 0.5));
    ab_value *down = ab_unary(g, AB_OP_EXPM1, ab_scale(g, x, -0.5));
    ab_value *odd = ab_scale(g, ab_sub(g, up, down), 0.5);
    return (half_angle){odd, ab_shift(g, ab_scale(g, ab_add(g, up, down), 0.5), 1)};
}

static ab_value *lower_sinh(ab_graph *g, ab_call *c) {
    half_angle h = halve(g, c->in[0]);
    return ab_mul(g, ab_scale(g, h.sinh, 2), h.cosh);
}

static ab_value *lower_cosh(ab_graph *g, ab_call *c) {
    half_angle h = halve(g, c->in[0]);
    return ab_shift(g, ab_mul(g, ab_scale(g, h.sinh, 2), h.sinh), 1);
}

// log(1 + excess(x)), or log(2 x) where that is the same in every type and x * x may overflow.
static ab_value *area(ab_graph *g, ab_value *x, ab_value *(*excess)(ab_graph *g, ab_value *x)) {
    ab_value *far = ab_binary(g, AB_OP_LT, ab_number(g, x, 0x1p28), x);
    ab_value *near = ab_unary(g, AB_OP_LOG1P, excess(g, ab_fill_where(g, far, 2, x)));
    ab_value *large = ab_where(g, far, x, ab_number(g, x, 1));
    return ab_where(g, far, ab_shift(g, ab_unary(g, AB_OP_LOG, large), M_LN2), near);
}

// x + sqrt(x * x + 1) - 1
static ab_value *asinh_excess(ab_graph *g, ab_value *x) {
    ab_value *square = ab_mul(g, x, x);
    return ab_add(g, x, ab_div(g, square, ab_shift(g, root(g, ab_shift(g, square, 1)), 1)));
}

// x + sqrt(x * x - 1) - 1
static ab_value *acosh_excess(ab_graph *g, ab_value *x) {
    ab_value *above = ab_shift(g, x, -1), *factor = root(g, above);
    return ab_add(g, above, ab_mul(g, factor, root(g, ab_shift(g, x, 1))));
}

static ab_value *lower_asinh(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *sign = ab_fill_where(g, ab_is_negative(g, x), -1, ab_number(g, x, 1));
    return ab_mul(g, sign, area(g, ab_mul(g, sign, x), asinh_excess));
}

static ab_value *lower_acosh(ab_graph *g, ab_call *c) { return area(g, c->in[0], acosh_excess); }

static ab_value *lower_atanh(ab_graph *g, ab_call *c) {
    ab_value *up = ab_unary(g, AB_OP_LOG1P, c->in[0]);
    return ab_scale(g, ab_sub(g, up, ab_unary(g, AB_OP_LOG1P, ab_neg(g, c->in[0]))), 0.5);
}

const ab_operator ab_trigonometry_operators[] = {
    {"Acos", 7, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_acos, 0},
    {"Acosh", 9, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_acosh, 0},
    {"Asin", 7, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_asin, 0},
    {"Asinh", 9, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_asinh, 0},
    {"Atan", 7, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_atan, 0},
    {"Atanh", 9, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_atanh, 0},
    {"Cos", 7, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_COS},
    {"Cosh", 9, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_cosh, 0},
    {"Sin", 7, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_SIN},
    {"Sinh", 9, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_sinh, 0},
    {"Tan", 7, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_tan, 0},
    {0},
};
