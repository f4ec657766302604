// Running sums, products and log-sum-exps.
#include <math.h>

#include "onnx/lower/call.h"

// Up to this length the steps are written out, so that they fold where shapes are computed.
#define SHORT_AXIS 16

typedef ab_value *combine_fn(ab_graph *g, ab_value *x, ab_value *y);

// Combines the elements in their order, starting from `identity`. The gradient of a product made in
// this way is right where factors are zero too.
static ab_value *running(ab_graph *g, ab_value *x, int axis, combine_fn *combine, double identity) {
    if (ab_elements(&x->type) == 0) return x;
    ab_value *stack = ab_move_axis(g, x, axis, 0);
    ab_type slice = ab_slice_type(&stack->type);
    int64_t length = stack->type.dim[0];
    ab_value *sofar = ab_full(g, &slice, identity);
    if (length <= SHORT_AXIS) {
        ab_value *steps[SHORT_AXIS];
        for (int64_t i = 0; i < length; i++)
            steps[i] = sofar = combine(g, sofar, ab_unstack(g, stack, i));
        return ab_move_axis(g, ab_stack(g, steps, length, &slice), 0, axis);
    }
    ab_draft draft = ab_begin_body(g);
    ab_value *carried = ab_parameter(g, &draft, &slice);
    ab_value *next = combine(g, carried, ab_parameter(g, &draft, &slice));
    ab_loop loop = {ab_end_body(g, &draft, (ab_value *[]){next, next}, 2),
                    (ab_value *[]){sofar, stack}, 2, 1, 1};
    return ab_move_axis(g, ab_scan(g, &loop, length, false)[1], 0, axis);
}

static ab_value *log_add_exp(ab_graph *g, ab_value *x, ab_value *y) {
    ab_value *high = ab_binary(g, AB_OP_MAX, x, y), *low = ab_binary(g, AB_OP_MIN, x, y);
    ab_value *infinite = ab_equals(g, ab_unary(g, AB_OP_ABS, high), INFINITY);
    ab_value *gap = ab_fill_where(g, infinite, -INFINITY, ab_sub(g, low, high));
    return ab_add(g, high, ab_unary(g, AB_OP_LOG1P, ab_unary(g, AB_OP_EXP, gap)));
}

// In float32 the late terms of a long sum would be rounded away.
static ab_value *lower_log_cum_sum_exp(ab_graph *g, ab_call *c) {
    int axis = ab_axis_attr(c, 0, c->in[0]->type.rank);
    return running(g, ab_cast(g, c->in[0], ABELE_FLOAT64), axis, log_add_exp, -INFINITY);
}

// Moves the elements one place on along an axis, and puts a number first.
static ab_value *delay(ab_graph *g, ab_value *x, int axis, double number) {
    if (x->type.dim[axis] == 0) return x;
    ab_type first = x->type;
    first.dim[axis] = 1;
    ab_value *parts[2] = {ab_full(g, &first, number)};
    parts[1] = ab_slice_axis(g, x, axis, 0, x->type.dim[axis] - 1);
    return ab_concat(g, parts, 2, axis);
}

static ab_value *lower_running(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0];
    ab_index_input(c, 1, "axis");
    int axis = ab_wrap_axis(g, ab_known_int(c, 1, "axis"), y->type.rank);
    bool reverse = ab_flag_attr(c, "reverse", false), adds = c->variant == AB_OP_ADD;
    if (reverse) y = ab_flip(g, y, axis);
    if (ab_flag_attr(c, "exclusive", false)) y = delay(g, y, axis, adds ? 0 : 1);
    y = adds ? ab_cumsum(g, y, axis) : running(g, y, axis, ab_mul, 1);
    return reverse ? ab_flip(g, y, axis) : y;
}

const ab_operator ab_cumulative_operators[] = {
    {"CumProd", 26, 2, 2, 1, AB_NUMBERS | AB_WIDENS, lower_running, AB_OP_MUL},
    {"CumSum", 11, 2, 2, 1, AB_NUMBERS | AB_WIDENS, lower_running, AB_OP_ADD},
    {"LogCumSumExp", 29, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_log_cum_sum_exp, 0},
    {0},
};
