// Reductions and running sums.
#include <math.h>

#include "onnx/lower/call.h"

typedef enum {
    SUM,
    MEAN,
    LARGEST,
    SMALLEST,
    PRODUCT,
    L1,
    SUM_SQUARE,
    L2,
    LOG_SUM,
    LOG_SUM_EXP
} kind;

// A map that reverses the order of a type's values and is its own inverse. For integers it is
// -1 - x, which unlike -x holds for the lowest value and for unsigned types.
static ab_value *reverse_order(ab_graph *g, ab_value *x) {
    if (ab_is_float(x->type.dtype)) return ab_neg(g, x);
    if (x->type.dtype == ABELE_BOOL) return ab_not(g, x);
    return ab_sub(g, ab_int_scalar(g, x->type.dtype, -1), x);
}

static ab_value *log_sum_exp(ab_graph *g, ab_value *x, ab_axes axes) {
    // The shift keeps exp finite and cancels out, so it needs no gradient.
    ab_value *shift = ab_reduce(g, AB_OP_LARGEST, ab_unary(g, AB_OP_DETACH, x), axes);
    shift = ab_fill_where(g, ab_equals(g, ab_unary(g, AB_OP_ABS, shift), INFINITY), 0, shift);
    ab_value *sum = ab_sum(g, ab_unary(g, AB_OP_EXP, ab_sub(g, x, shift)), axes);
    return ab_add(g, ab_unary(g, AB_OP_LOG, sum), shift);
}

static ab_value *as_real(ab_graph *g, ab_value *x) {
    return ab_is_float(x->type.dtype) ? x : ab_cast(g, x, ABELE_FLOAT64);
}

static ab_value *reduce(ab_graph *g, kind which, ab_value *x, ab_axes axes) {
    switch (which) {
    case SUM: return ab_sum(g, x, axes);
    case MEAN: return ab_mean(g, x, axes);
    case LARGEST: return ab_reduce(g, AB_OP_LARGEST, x, axes);
    case SMALLEST: return reverse_order(g, ab_reduce(g, AB_OP_LARGEST, reverse_order(g, x), axes));
    case PRODUCT: return ab_reduce(g, AB_OP_PRODUCT, x, axes);
    case L1: return ab_sum(g, ab_unary(g, AB_OP_ABS, x), axes);
    case SUM_SQUARE: return ab_sum(g, ab_mul(g, x, x), axes);
    case L2: return ab_l2_norm(g, as_real(g, x), axes);
    case LOG_SUM: return ab_unary(g, AB_OP_LOG, ab_sum(g, as_real(g, x), axes));
    default: return log_sum_exp(g, as_real(g, x), axes);
    }
}

static ab_value *apply_keepdims(ab_graph *g, ab_call *c, ab_value *y, ab_axes axes) {
    return ab_flag_attr(c, "keepdims", true) ? y : ab_squeeze(g, y, axes);
}

// AB_WIDENS in each row brings the result back to the input's type.
static ab_value *lower_reduce(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_ints listed = ab_moved_ints(c, c->variant == SUM ? 13 : 18, 1, "axes");
    bool empty_means_none = ab_flag_attr(c, "noop_with_empty_axes", false);
    ab_axes axes = listed.count || empty_means_none ? ab_wrap_axes(g, listed, x->type.rank)
                                                    : AB_AXES(0, x->type.rank);
    return apply_keepdims(g, c, reduce(g, (kind)c->variant, x, axes), axes);
}

static ab_value *lower_global_pool(ab_graph *g, ab_call *c) {
    ab_expect_rank(g, c->in[0], 2, AB_MAX_RANK, "X");
    return reduce(g, (kind)c->variant, c->in[0], AB_AXES(2, c->in[0]->type.rank));
}

static ab_value *lower_arg(ab_graph *g, ab_call *c) {
    ab_value *x = c->variant == SMALLEST ? reverse_order(g, c->in[0]) : c->in[0], *at;
    int axis = ab_axis_attr(c, 0, x->type.rank);
    int64_t size = x->type.dim[axis];
    AB_EXPECT(g, size > 0, "axis %d of shape %s is empty", axis, ab_shape_text(&x->type).text);
    if (ab_flag_attr(c, "select_last_index", false)) {
        ab_value *from_end = ab_argmax(g, ab_flip(g, x, axis), axis);
        at = ab_sub(g, ab_int_scalar(g, ABELE_INT64, size - 1), from_end);
    } else {
        at = ab_argmax(g, x, axis);
    }
    return apply_keepdims(g, c, at, AB_AXIS(axis));
}

// Moves the elements one place on along an axis, and puts zeros first.
static ab_value *delay(ab_graph *g, ab_value *x, int axis) {
    if (x->type.dim[axis] == 0) return x;
    ab_type first = x->type;
    first.dim[axis] = 1;
    ab_value *parts[2] = {ab_full(g, &first, 0)};
    parts[1] = ab_slice_axis(g, x, axis, 0, x->type.dim[axis] - 1);
    return ab_concat(g, parts, 2, axis);
}

static ab_value *lower_cum_sum(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0];
    ab_index_input(c, 1, "axis");
    int axis = ab_wrap_axis(g, ab_known_int(c, 1, "axis"), y->type.rank);
    bool reverse = ab_flag_attr(c, "reverse", false);
    if (reverse) y = ab_flip(g, y, axis);
    if (ab_flag_attr(c, "exclusive", false)) y = delay(g, y, axis);
    y = ab_cumsum(g, y, axis);
    return reverse ? ab_flip(g, y, axis) : y;
}

const ab_operator ab_reduce_operators[] = {
    {"ArgMax", 1, 1, 1, 1, AB_NUMBERS, lower_arg, LARGEST},
    {"ArgMin", 1, 1, 1, 1, AB_NUMBERS, lower_arg, SMALLEST},
    {"CumSum", 11, 2, 2, 1, AB_NUMBERS | AB_WIDENS, lower_cum_sum, 0},
    {"GlobalAveragePool", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_global_pool, MEAN},
    {"GlobalMaxPool", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_global_pool, LARGEST},
    {"ReduceL1", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, L1},
    {"ReduceL2", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, L2},
    {"ReduceLogSum", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, LOG_SUM},
    {"ReduceLogSumExp", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, LOG_SUM_EXP},
    {"ReduceMax", 1, 1, 2, 1, AB_ANY_TYPE | AB_WIDENS, lower_reduce, LARGEST},
    {"ReduceMean", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, MEAN},
    {"ReduceMin", 1, 1, 2, 1, AB_ANY_TYPE | AB_WIDENS, lower_reduce, SMALLEST},
    {"ReduceProd", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, PRODUCT},
    {"ReduceSum", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, SUM},
    {"ReduceSumSquare", 1, 1, 2, 1, AB_NUMBERS | AB_WIDENS, lower_reduce, SUM_SQUARE},
    {0},
};
