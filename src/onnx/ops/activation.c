// Activations. Each is written so that its gradient is PyTorch's, at the kinks too.
#include "onnx/ops/activation.h"

#include <math.h>

#include "base/element.h"
#include "onnx/ops/arithmetic.h"

static ab_value *exceeds(ab_graph *g, ab_value *x, double number) {
    return ab_binary(g, AB_OP_LT, ab_number(g, x, number), x);
}

// ---- Piecewise linear ----

ab_value *ab_leaky(ab_graph *g, ab_value *x, ab_value *slope) {
    ab_value *positive = exceeds(g, x, 0);
    return ab_where(g, positive, x, ab_mul(g, x, slope));
}

static ab_value *lower_leaky_relu(ab_graph *g, ab_call *c) {
    return ab_leaky(g, c->in[0], ab_number(g, c->in[0], ab_float_attr(c, "alpha", 0.01F)));
}

// Before opset 7 a vector of slopes has one for each channel.
static ab_value *lower_prelu(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *slope = c->in[1];
    if (c->opset < 7 && slope->type.rank == 1 && x->type.rank > 1 &&
        slope->type.dim[0] == x->type.dim[1])
        slope = ab_along(g, slope, 1, x->type.rank);
    ab_expect_fits(g, slope, &x->type, "slope");
    return ab_leaky(g, x, slope);
}

ab_value *ab_thresholded(ab_graph *g, ab_value *x, double alpha) {
    return ab_mask(g, exceeds(g, x, alpha), x);
}

static ab_value *lower_thresholded_relu(ab_graph *g, ab_call *c) {
    return ab_thresholded(g, c->in[0], ab_float_attr(c, "alpha", 1));
}

// Integers are compared as float64, and are moved as such only by a bias that is not whole.
static ab_value *lower_shrink(ab_graph *g, ab_call *c) {
    double bias = ab_float_attr(c, "bias", 0), limit = ab_float_attr(c, "lambd", 0.5);
    ab_value *x = c->in[0], *real = ab_is_float(x->type.dtype) ? x : ab_cast(g, x, ABELE_FLOAT64);
    if (bias != trunc(bias)) x = real;
    ab_value *low = ab_binary(g, AB_OP_LT, real, ab_number(g, real, -limit));
    ab_value *upper = ab_mask(g, exceeds(g, real, limit), ab_shift(g, x, -bias));
    return ab_where(g, low, ab_shift(g, x, bias), upper);
}

// x held to [0, top], with no gradient at either end.
static ab_value *capped_relu(ab_graph *g, ab_value *x, int top) {
    if (ab_is_float(x->type.dtype)) return AB_EMIT(g, AB_OP_RELU, &(ab_attr){.index = top}, x);
    return ab_binary(g, AB_OP_MIN, ab_unary(g, AB_OP_RELU, x), ab_number(g, x, top));
}

static ab_value *clip_bound(ab_graph *g, ab_call *c, int index, const char *name) {
    if (c->opset >= 11) return ab_scalar_input(c, index, name);
    AB_EXPECT(g, !c->in[index], "'%s' is an attribute in opset %d", name, c->opset);
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_FLOAT);
    return attr ? ab_number(g, c->in[0], attr->f) : NULL;
}

static bool is_constant(ab_graph *g, ab_value *scalar, double number) {
    const void *data = scalar ? ab_known_and_unwanted(g, scalar) : NULL;
    return data && ab_load_real(data, scalar->type.dtype, 0) == number;
}

// torch.clamp passes the gradient at its bounds and ReLU6 does not. Both are exported as Clip.
static ab_value *lower_clip(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0], *low = clip_bound(g, c, 1, "min"), *high = clip_bound(g, c, 2, "max");
    if (is_constant(g, low, 0) && is_constant(g, high, 6)) return capped_relu(g, y, 6);
    if (low) y = ab_where(g, ab_binary(g, AB_OP_LT, y, low), low, y);
    if (high) y = ab_where(g, ab_binary(g, AB_OP_LT, high, y), high, y);
    return y;
}

ab_value *ab_hard_sigmoid(ab_graph *g, ab_value *x, double alpha, double beta) {
    return capped_relu(g, ab_shift(g, ab_scale(g, x, alpha), beta), 1);
}

static ab_value *lower_hard_sigmoid(ab_graph *g, ab_call *c) {
    double alpha = ab_float_attr(c, "alpha", 0.2F);
    return ab_hard_sigmoid(g, c->in[0], alpha, ab_float_attr(c, "beta", 0.5));
}

static ab_value *lower_hard_swish(ab_graph *g, ab_call *c) {
    ab_value *gate = ab_scale(g, capped_relu(g, ab_shift(g, c->in[0], 3), 6), 1.0 / 6);
    return ab_mul(g, c->in[0], gate);
}

// ---- Smooth ----

ab_value *ab_elu(ab_graph *g, ab_value *x, double alpha, double rate) {
    ab_value *positive = exceeds(g, x, 0);
    // An overflow on the side that is not taken would still make the gradient NaN.
    ab_value *power = ab_unary(g, AB_OP_EXPM1, ab_scale(g, ab_fill_where(g, positive, 0, x), rate));
    return ab_where(g, positive, x, ab_scale(g, power, alpha));
}

static ab_value *lower_elu(ab_graph *g, ab_call *c) {
    return ab_elu(g, c->in[0], ab_float_attr(c, "alpha", 1), 1);
}

static ab_value *lower_selu(ab_graph *g, ab_call *c) {
    ab_value *y = ab_elu(g, c->in[0], ab_float_attr(c, "alpha", 1.67326319217681884765625), 1);
    return ab_scale(g, y, ab_float_attr(c, "gamma", 1.05070102214813232421875));
}

static ab_value *lower_celu(ab_graph *g, ab_call *c) {
    double alpha = ab_float_attr(c, "alpha", 1);
    AB_EXPECT(g, alpha != 0, "attribute 'alpha' must not be 0");
    return ab_elu(g, c->in[0], alpha, 1 / alpha);
}

// max(x, 0) + log(1 + exp(-|x|)). At zero the maximum gives the whole slope of a half.
ab_value *ab_softplus(ab_graph *g, ab_value *x) {
    ab_value *tail = ab_unary(g, AB_OP_EXP, ab_neg(g, ab_unary(g, AB_OP_ABS, x)));
    ab_value *ramp = ab_binary(g, AB_OP_MAX, x, ab_number(g, x, 0));
    return ab_add(g, ramp, ab_unary(g, AB_OP_LOG1P, tail));
}

static ab_value *lower_softplus(ab_graph *g, ab_call *c) { return ab_softplus(g, c->in[0]); }

static ab_value *lower_mish(ab_graph *g, ab_call *c) {
    return ab_mul(g, c->in[0], ab_unary(g, AB_OP_TANH, ab_softplus(g, c->in[0])));
}

ab_value *ab_softsign(ab_graph *g, ab_value *x) {
    return ab_div(g, x, ab_shift(g, ab_unary(g, AB_OP_ABS, x), 1));
}

static ab_value *lower_softsign(ab_graph *g, ab_call *c) { return ab_softsign(g, c->in[0]); }

ab_value *ab_swish(ab_graph *g, ab_value *x, double alpha) {
    return ab_mul(g, x, ab_unary(g, AB_OP_SIGMOID, ab_scale(g, x, alpha)));
}

// GeGLU and SwiGLU multiply the activation by their second input.
static ab_value *gated(ab_graph *g, const ab_call *c, ab_value *gate) {
    if (c->in_count == 1) return gate;
    AB_EXPECT(g, ab_same_shape(&gate->type, &c->in[1]->type),
              "'A' has shape %s and 'B' has shape %s, but they must have one shape",
              ab_shape_text(&gate->type).text, ab_shape_text(&c->in[1]->type).text);
    return ab_mul(g, gate, c->in[1]);
}

static ab_value *lower_swish(ab_graph *g, ab_call *c) {
    return gated(g, c, ab_swish(g, c->in[0], ab_float_attr(c, "alpha", 1)));
}

static ab_value *lower_gelu(ab_graph *g, ab_call *c) {
    ab_gelu_form form = (ab_gelu_form)ab_choice_attr(c, "approximate", "none, tanh");
    return gated(g, c, ab_gelu(g, c->in[0], form));
}

// ---- Over an axis ----

static ab_value *over_axis(ab_graph *g, ab_op op, ab_value *x, int axis) {
    if (op != AB_OP_ARGMAX) return ab_softmax(g, op, x, axis);
    if (x->type.dim[axis] == 0) return x;
    ab_value *best = ab_argmax(g, x, axis);
    ab_value *hot = ab_binary(g, AB_OP_EQ, best, ab_positions(g, &x->type, axis));
    return ab_with_zero_gradient(g, ab_cast(g, hot, x->type.dtype), x);
}

// Before opset 13 it spans all the axes from `axis` on.
static ab_value *lower_softmax(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_op op = (ab_op)c->variant;
    int axis = ab_axis_attr(c, c->opset < 13 ? 1 : -1, x->type.rank);
    if (c->opset >= 13 || ab_dim_product(&x->type, axis + 1, x->type.rank) == 1)
        return over_axis(g, op, x, axis);
    return ab_reshape(g, over_axis(g, op, ab_flatten(g, x, axis), 1), &x->type);
}

const ab_operator ab_activation_operators[] = {
    {"Celu", 12, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_celu, 0},
    {"Clip", 6, 1, 3, 1, AB_NUMBERS | AB_ALIKE, lower_clip, 0},
    {"Elu", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_elu, 0},
    {"GeGLU", 29, 2, 2, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_gelu, 0},
    {"Gelu", 20, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_gelu, 0},
    {"HardSigmoid", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_hard_sigmoid, 0},
    {"HardSwish", 14, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_hard_swish, 0},
    {"Hardmax", 1, 1, 1, 1, AB_FLOATS, lower_softmax, AB_OP_ARGMAX},
    {"LeakyRelu", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_leaky_relu, 0},
    {"LogSoftmax", 1, 1, 1, 1, AB_FLOATS, lower_softmax, AB_OP_LOG_SOFTMAX},
    {"Mish", 18, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_mish, 0},
    {"PRelu", 6, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_prelu, 0},
    {"Relu", 6, 1, 1, 1, AB_NUMBERS, ab_lower_unary, AB_OP_RELU},
    {"Selu", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_selu, 0},
    {"Shrink", 9, 1, 1, 1, AB_NUMBERS | AB_WIDENS, lower_shrink, 0},
    {"Sigmoid", 6, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_SIGMOID},
    {"Softmax", 1, 1, 1, 1, AB_FLOATS, lower_softmax, AB_OP_SOFTMAX},
    {"Softplus", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_softplus, 0},
    {"Softsign", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_softsign, 0},
    {"SwiGLU", 28, 2, 2, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_swish, 0},
    {"Swish", 24, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_swish, 0},
    {"Tanh", 6, 1, 1, 1, AB_FLOATS, ab_lower_unary, AB_OP_TANH},
    {"ThresholdedRelu", 10, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_thresholded_relu, 0},
    {0},
};
