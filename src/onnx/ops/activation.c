// Activations. Each is written so that its gradient is PyTorch's, at the kinks too.
#include <math.h>

#include "base/element.h"
#include "onnx/lower/call.h"

static ab_value *exceeds(ab_graph *g, ab_value *x, double number) {
    return ab_binary(g, AB_OP_LT, ab_number(g, x, number), x);
}

static ab_value *lower_primitive(ab_graph *g, ab_call *c) {
    return ab_unary(g, (ab_op)c->variant, c->in[0]);
}

// ---- Piecewise linear ----

static ab_value *leaky(ab_graph *g, ab_value *x, ab_value *slope) {
    ab_value *positive = exceeds(g, x, 0);
    return ab_where(g, positive, x, ab_mul(g, x, slope));
}

static ab_value *lower_leaky_relu(ab_graph *g, ab_call *c) {
    return leaky(g, c->in[0], ab_number(g, c->in[0], ab_float_attr(c, "alpha", 0.01F)));
}

static ab_value *lower_prelu(ab_graph *g, ab_call *c) {
    ab_expect_fits(g, c->in[1], &c->in[0]->type, "slope");
    return leaky(g, c->in[0], c->in[1]);
}

static ab_value *lower_thresholded_relu(ab_graph *g, ab_call *c) {
    return ab_mask(g, exceeds(g, c->in[0], ab_float_attr(c, "alpha", 1)), c->in[0]);
}

// x held to [0, top], with no gradient at either end.
static ab_value *capped_relu(ab_graph *g, ab_value *x, double top) {
    ab_value *y = ab_unary(g, AB_OP_RELU, x);
    return ab_fill_where(g, ab_binary(g, AB_OP_LE, ab_number(g, y, top), y), top, y);
}

static ab_value *clip_bound(ab_graph *g, ab_call *c, int index, const char *name) {
    if (c->opset >= 11) return ab_scalar_input(c, index, name);
    AB_EXPECT(g, !c->in[index], "'%s' is an attribute in opset %d", name, c->opset);
    const ab_onnx_attr *attr = ab_find_attr(c, name, ABELE_ATTR_FLOAT);
    return attr ? ab_number(g, c->in[0], attr->f) : NULL;
}

static bool is_constant(ab_graph *g, ab_value *scalar, double number) {
    const void *data = scalar ? ab_known(g, scalar) : NULL;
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

static ab_value *lower_hard_sigmoid(ab_graph *g, ab_call *c) {
    ab_value *scaled = ab_scale(g, c->in[0], ab_float_attr(c, "alpha", 0.2F));
    return capped_relu(g, ab_shift(g, scaled, ab_float_attr(c, "beta", 0.5)), 1);
}

static ab_value *lower_hard_swish(ab_graph *g, ab_call *c) {
    ab_value *gate = ab_scale(g, capped_relu(g, ab_shift(g, c->in[0], 3), 6), 1.0 / 6);
    return ab_mul(g, c->in[0], gate);
}

// ---- Smooth ----

// x if it is positive, and alpha * (exp(x * rate) - 1) if not.
static ab_value *elu(ab_graph *g, ab_value *x, double alpha, double rate) {
    ab_value *positive = exceeds(g, x, 0);
    // An overflow on the side that is not taken would still make the gradient NaN.
    ab_value *power = ab_unary(g, AB_OP_EXP, ab_scale(g, ab_fill_where(g, positive, 0, x), rate));
    return ab_where(g, positive, x, ab_scale(g, ab_shift(g, power, -1), alpha));
}

static ab_value *lower_elu(ab_graph *g, ab_call *c) {
    return elu(g, c->in[0], ab_float_attr(c, "alpha", 1), 1);
}

static ab_value *lower_selu(ab_graph *g, ab_call *c) {
    ab_value *y = elu(g, c->in[0], ab_float_attr(c, "alpha", 1.67326319217681884765625), 1);
    return ab_scale(g, y, ab_float_attr(c, "gamma", 1.05070102214813232421875));
}

static ab_value *lower_celu(ab_graph *g, ab_call *c) {
    double alpha = ab_float_attr(c, "alpha", 1);
    AB_EXPECT(g, alpha != 0, "attribute 'alpha' must not be 0");
    return elu(g, c->in[0], alpha, 1 / alpha);
}

// max(x, 0) + log(1 + exp(-|x|)). At zero the maximum gives the whole slope of a half.
static ab_value *lower_softplus(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_value *tail = ab_unary(g, AB_OP_EXP, ab_neg(g, ab_unary(g, AB_OP_ABS, x)));
    ab_value *ramp = ab_binary(g, AB_OP_MAX, x, ab_number(g, x, 0));
    return ab_add(g, ramp, ab_unary(g, AB_OP_LOG1P, tail));
}

static ab_value *lower_mish(ab_graph *g, ab_call *c) {
    return ab_mul(g, c->in[0], ab_unary(g, AB_OP_TANH, lower_softplus(g, c)));
}

static ab_value *lower_softsign(ab_graph *g, ab_call *c) {
    return ab_div(g, c->in[0], ab_shift(g, ab_unary(g, AB_OP_ABS, c->in[0]), 1));
}

static ab_value *lower_swish(ab_graph *g, ab_call *c) {
    ab_value *scaled = ab_scale(g, c->in[0], ab_float_attr(c, "alpha", 1));
    return ab_mul(g, c->in[0], ab_unary(g, AB_OP_SIGMOID, scaled));
}

static ab_value *lower_gelu(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *curve;
    if (ab_choice_attr(c, "approximate", "none, tanh") == 0) {
        curve = ab_unary(g, AB_OP_ERF, ab_scale(g, x, M_SQRT1_2));
    } else {
        ab_value *cubic = ab_mul(g, x, ab_shift(g, ab_scale(g, ab_mul(g, x, x), 0.044715), 1));
        curve = ab_unary(g, AB_OP_TANH, ab_scale(g, cubic, sqrt(M_2_PI)));
    }
    return ab_mul(g, x, ab_shift(g, ab_scale(g, curve, 0.5), 0.5));
}

// Before opset 13 it spans all the axes from `axis` on.
static ab_value *lower_softmax(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_op op = (ab_op)c->variant;
    int axis = ab_axis_attr(c, c->opset < 13 ? 1 : -1, x->type.rank);
    if (c->opset >= 13 || ab_dim_product(&x->type, axis + 1, x->type.rank) == 1)
        return ab_softmax(g, op, x, axis);
    return ab_reshape(g, ab_softmax(g, op, ab_flatten(g, x, axis), 1), &x->type);
}

const ab_operator ab_activation_operators[] = {
    {"Celu", 12, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_celu, 0},
    {"Clip", 6, 1, 3, 1, AB_NUMBERS | AB_ALIKE, lower_clip, 0},
    {"Elu", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_elu, 0},
    {"Gelu", 20, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_gelu, 0},
    {"HardSigmoid", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_hard_sigmoid, 0},
    {"HardSwish", 14, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_hard_swish, 0},
    {"LeakyRelu", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_leaky_relu, 0},
    {"LogSoftmax", 1, 1, 1, 1, AB_FLOATS, lower_softmax, AB_OP_LOG_SOFTMAX},
    {"Mish", 18, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_mish, 0},
    {"PRelu", 7, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_prelu, 0},
    {"Relu", 6, 1, 1, 1, AB_NUMBERS, lower_primitive, AB_OP_RELU},
    {"Selu", 6, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_selu, 0},
    {"Sigmoid", 6, 1, 1, 1, AB_FLOATS, lower_primitive, AB_OP_SIGMOID},
    {"Softmax", 1, 1, 1, 1, AB_FLOATS, lower_softmax, AB_OP_SOFTMAX},
    {"Softplus", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_softplus, 0},
    {"Softsign", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_softsign, 0},
    {"Swish", 24, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_swish, 0},
    {"Tanh", 6, 1, 1, 1, AB_FLOATS, lower_primitive, AB_OP_TANH},
    {"ThresholdedRelu", 10, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_thresholded_relu, 0},
    {0},
};
