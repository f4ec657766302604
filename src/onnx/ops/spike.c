// The spike functions of the domain custom.ops: steps, each with a gradient that stands in for its
// true one of zero.
#include "onnx/lower/call.h"

enum { HEAVISIDE, STRAIGHT_THROUGH, FAST_SIGMOID };

static ab_value *lower_spike(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *zero = ab_number(g, x, 0), *stand_in = x;
    ab_value *fires = ab_binary(g, c->variant == STRAIGHT_THROUGH ? AB_OP_LT : AB_OP_LE, zero, x);
    if (c->variant == HEAVISIDE) stand_in = ab_mask(g, fires, x);
    if (c->variant == FAST_SIGMOID) {
        ab_value *root = ab_shift(g, ab_unary(g, AB_OP_ABS, ab_unary(g, AB_OP_DETACH, x)), 1);
        stand_in = ab_div(g, x, ab_mul(g, root, root));
    }
    return ab_surrogate(g, ab_cast(g, fires, x->type.dtype), stand_in);
}

const ab_operator ab_spike_operators[] = {
    {"custom.ops.FastSigmoid", 0, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_spike, FAST_SIGMOID},
    {"custom.ops.Heaviside", 0, 1, 1, 1, AB_FLOATS, lower_spike, HEAVISIDE},
    {"custom.ops.StraightThroughEstimator", 0, 1, 1, 1, AB_FLOATS, lower_spike, STRAIGHT_THROUGH},
    {0},
};
