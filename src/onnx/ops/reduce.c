// Reductions.
#include <math.h>

#include "onnx/ops/sorting.h"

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
    case SMALLEST:
        return ab_reverse_order(g, ab_reduce(g, AB_OP_LARGEST, ab_reverse_order(g, x), axes));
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
    int moved = c->variant == SUM ? 13 : 18;
    ab_ints listed = ab_moved_ints(c, moved, 1, "axes");
    bool empty_means_none = c->opset >= moved && ab_flag_attr(c, "noop_with_empty_axes", false);
    ab_axes axes = listed.count || empty_means_none ? ab_wrap_axes(g, listed, x->type.rank)
                                                    : AB_AXES(0, x->type.rank);
    return apply_keepdims(g, c, reduce(g, (kind)c->variant, x, axes), axes);
}

static ab_value *lower_global_pool(ab_graph *g, ab_call *c) {
    ab_expect_rank(g, c->in[0], 2, AB_MAX_RANK, "X");
    return reduce(g, (kind)c->variant, c->in[0], AB_AXES(2, c->in[0]->type.rank));
}

static ab_value *lower_arg(ab_graph *g, ab_call *c) {
    ab_value *x = c->variant == SMALLEST ? ab_reverse_order(g, c->in[0]) : c->in[0], *at;
    int axis = ab_axis_attr(c, 0, x->type.rank);
    int64_t size = x->type.dim[axis];
    AB_EXPECT(g, size > 0, "axis %d of shape %s is empty", axis, ab_shape_text(&x->type).text);
    if (c->opset >= 12 && ab_flag_attr(c, "select_last_index", false)) {
        ab_value *from_end = ab_argmax(g, ab_flip(g, x, axis), axis);
        at = ab_sub(g, ab_int_scalar(g, ABELE_INT64, size - 1), from_end);
    } else {
        at = ab_argmax(g, x, axis);
    }
    return apply_keepdims(g, c, ab_index_output(c, at), AB_AXIS(axis));
}

const ab_operator ab_reduce_operators[] = {
    {"ArgMax", 1, 1, 1, 1, AB_NUMBERS, lower_arg, LARGEST},
    {"ArgMin", 1, 1, 1, 1, AB_NUMBERS, lower_arg, SMALLEST},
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
