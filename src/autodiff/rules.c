// Where a function has a kink, the gradient is PyTorch's.
#include "autodiff/rules.h"

#include <math.h>

#include "autodiff/layer_rules.h"
#include "ir/build.h"

#define RULE(name) static AB_RULE(name)
#define X (n->in[0])
#define Y (n->out)

// ---- Pointwise ----

RULE(same_grad) { return *dy; }
RULE(surrogate_grad) { return i == 1 ? *dy : NULL; }
RULE(cast_grad) { return ab_cast(g, *dy, X->type.dtype); }
RULE(neg_grad) { return ab_neg(g, *dy); }
RULE(abs_grad) { return ab_mul(g, *dy, ab_unary(g, AB_OP_SIGN, X)); }
RULE(sqrt_grad) { return ab_div(g, ab_scale(g, *dy, 0.5), Y); }
RULE(exp_grad) { return ab_mul(g, *dy, Y); }
RULE(expm1_grad) { return ab_mul(g, *dy, ab_unary(g, AB_OP_EXP, X)); }
RULE(log_grad) { return ab_div(g, *dy, X); }
RULE(log1p_grad) { return ab_div(g, *dy, ab_shift(g, X, 1)); }
RULE(tanh_grad) { return ab_mul(g, *dy, ab_one_minus(g, ab_mul(g, Y, Y))); }
RULE(sigmoid_grad) { return ab_mul(g, *dy, ab_mul(g, Y, ab_one_minus(g, Y))); }
RULE(sin_grad) { return ab_mul(g, *dy, ab_unary(g, AB_OP_COS, X)); }
RULE(cos_grad) { return ab_neg(g, ab_mul(g, *dy, ab_unary(g, AB_OP_SIN, X))); }
RULE(sub_grad) { return i == 0 ? *dy : ab_neg(g, ab_sum_to(g, *dy, &n->in[1]->type)); }

RULE(relu_grad) {
    ab_value *zero = ab_number(g, Y, 0);
    if (!n->attr->index) return ab_mask(g, ab_binary(g, AB_OP_LT, zero, Y), *dy);
    ab_value *cap = ab_number(g, Y, (double)n->attr->index);
    ab_value *below = ab_where(g, ab_binary(g, AB_OP_LE, cap, Y), zero, *dy);
    return ab_where(g, ab_binary(g, AB_OP_LE, Y, zero), zero, below);
}

// A difference from a mean is taken again, rather than kept.
RULE(mul_grad) {
    ab_value *other = n->in[1 - i];
    const ab_node *maker = other->node;
    if (maker->op == AB_OP_SUB && maker->attr->index > 0)
        other = ab_centred(g, maker->in[0], maker->in[1], -(int)maker->attr->index);
    return ab_mul(g, *dy, other);
}

// A step function has the gradient zero, which is not the same as none: weight decay still acts.
RULE(zero_grad) { return ab_full(g, &(*dy)->type, 0); }

RULE(erf_grad) {
    ab_value *bell = ab_unary(g, AB_OP_EXP, ab_neg(g, ab_mul(g, X, X)));
    return ab_mul(g, *dy, ab_scale(g, bell, M_2_SQRTPI));
}

RULE(gelu_grad) { return ab_mul(g, *dy, AB_EMIT(g, AB_OP_GELU_SLOPE, n->attr, X)); }

RULE(gelu_slope_grad) {
    ab_value *square = ab_mul(g, X, X);
    if (n->attr->index == AB_GELU_ERF) {
        ab_value *bell = ab_unary(g, AB_OP_EXP, ab_scale(g, square, -0.5));
        ab_value *curve = ab_mul(g, bell, ab_shift(g, square, -2));
        return ab_mul(g, *dy, ab_scale(g, curve, -M_2_SQRTPI * M_SQRT1_2 / 2));
    }
    // For x s(u) with a sigmoid s, it is s'(u) (2 u' + x u'' + x u'^2 (1 - 2 s(u))).
    double linear = M_2_SQRTPI * M_SQRT2, cubic = linear * AB_GELU_CUBIC;
    ab_value *u = ab_mul(g, X, ab_shift(g, ab_scale(g, square, cubic), linear));
    ab_value *rate = ab_shift(g, ab_scale(g, square, 3 * cubic), linear);
    ab_value *s = ab_unary(g, AB_OP_SIGMOID, u);
    ab_value *bend =
        ab_mul(g, ab_mul(g, X, ab_mul(g, rate, rate)), ab_one_minus(g, ab_scale(g, s, 2)));
    bend = ab_add(g, bend, ab_shift(g, ab_scale(g, square, 12 * cubic), 2 * linear));
    return ab_mul(g, *dy, ab_mul(g, ab_mul(g, s, ab_one_minus(g, s)), bend));
}

RULE(div_grad) {
    ab_value *scaled = ab_div(g, *dy, n->in[1]);
    return i == 0 ? scaled : ab_neg(g, ab_mul(g, scaled, Y));
}

RULE(rem_grad) {
    if (i == 0) return *dy;
    ab_value *quotient = ab_unary(g, AB_OP_ROUND, ab_div(g, ab_sub(g, X, Y), n->in[1]));
    return ab_neg(g, ab_mul(g, *dy, quotient));
}

// At x = 0 or p = 0 the formulas give 0 * infinity, where the gradient is 0.
RULE(pow_grad) {
    ab_value *p = n->in[1], *zero = ab_number(g, p, 0);
    ab_value *flat =
        i == 0 ? ab_equals(g, p, 0)
               : ab_binary(g, AB_OP_MIN, ab_equals(g, X, 0), ab_binary(g, AB_OP_LE, zero, p));
    ab_value *slope = i == 0 ? ab_mul(g, p, ab_binary(g, AB_OP_POW, X, ab_shift(g, p, -1)))
                             : ab_mul(g, Y, ab_unary(g, AB_OP_LOG, X));
    return ab_mul(g, *dy, ab_where(g, flat, zero, slope));
}

RULE(atan2_grad) {
    ab_value *y = ab_widen(g, n->in[0]), *x = ab_widen(g, n->in[1]);
    ab_value *square = ab_add(g, ab_mul(g, y, y), ab_mul(g, x, x));
    ab_value *slope = ab_div(g, i == 0 ? x : ab_neg(g, y), square);
    slope = ab_where(g, ab_equals(g, square, 0), ab_number(g, x, 0), slope);
    return ab_mul(g, *dy, ab_cast(g, slope, X->type.dtype));
}

RULE(extreme_grad) {
    ab_value *mine = n->in[i], *other = n->in[1 - i];
    ab_value *lost = n->op == AB_OP_MAX ? ab_binary(g, AB_OP_LT, mine, other)
                                        : ab_binary(g, AB_OP_LT, other, mine);
    ab_value *share = ab_where(g, ab_binary(g, AB_OP_EQ, mine, other), ab_scale(g, *dy, 0.5), *dy);
    return ab_where(g, lost, ab_number(g, share, 0), share);
}

RULE(where_grad) {
    ab_value *zero = ab_number(g, *dy, 0);
    return i == 1 ? ab_where(g, X, *dy, zero) : ab_where(g, X, zero, *dy);
}

// ---- Rearranging ----

RULE(reshape_grad) { return ab_reshape(g, *dy, &X->type); }
RULE(transpose_grad) { return ab_untranspose(g, *dy, n->attr->order); }
RULE(slice_grad) { return ab_unslice(g, *dy, &X->type, n->attr->start, n->attr->step); }
RULE(unslice_grad) { return ab_slice(g, *dy, &X->type, n->attr->start, n->attr->step); }

RULE(gather_grad) {
    ab_attr attr = {.type = X->type, .index = n->attr->index};
    ab_value *updates = ab_widen(g, *dy);
    return ab_cast(g, AB_EMIT(g, AB_OP_SCATTER_ADD, &attr, updates, n->in[1]), X->type.dtype);
}

// What a scatter's result has at the place of each update.
static ab_value *at_updates(ab_graph *g, const ab_node *n, ab_value *y) {
    return AB_EMIT(g, AB_OP_GATHER, &(ab_attr){.index = n->attr->index}, y, n->in[1]);
}

// The sum or product of x over the updates that share each update's place.
static ab_value *over_rivals(ab_graph *g, const ab_node *n, ab_op op, ab_value *x) {
    return at_updates(g, n, AB_EMIT(g, op, n->attr, x, n->in[1]));
}

RULE(scatter_grad) { return at_updates(g, n, *dy); }

RULE(scatter_max_grad) {
    ab_value *won = ab_binary(g, AB_OP_EQ, X, at_updates(g, n, ab_own_maximum(g, n->op, n, 2)));
    ab_value *winners = over_rivals(g, n, AB_OP_SCATTER_ADD, ab_cast(g, won, X->type.dtype));
    return ab_mask(g, won, ab_div(g, at_updates(g, n, *dy), winners));
}

// As for a product.
RULE(scatter_mul_grad) {
    ab_value *zero = ab_equals(g, X, 0), *safe = ab_where(g, zero, ab_number(g, X, 1), X);
    ab_value *own_zeros = ab_cast(g, zero, X->type.dtype);
    ab_value *zeros = over_rivals(g, n, AB_OP_SCATTER_ADD, own_zeros);
    ab_value *others = ab_div(g, over_rivals(g, n, AB_OP_SCATTER_MUL, safe), safe);
    return ab_mask(g, ab_binary(g, AB_OP_EQ, zeros, own_zeros),
                   ab_mul(g, at_updates(g, n, *dy), others));
}

// ---- Reductions ----

RULE(sum_grad) { return ab_broadcast(g, *dy, &X->type); }

RULE(largest_grad) {
    ab_value *won = ab_binary(g, AB_OP_EQ, X, ab_own_maximum(g, n->op, n, 1));
    ab_value *winners = ab_sum(g, ab_cast(g, won, X->type.dtype), n->attr->axes);
    return ab_mask(g, won, ab_div(g, *dy, winners));
}

// The product of the other factors: zero if any of them is, and found without dividing by zero.
RULE(product_grad) {
    ab_value *zero = ab_equals(g, X, 0), *safe = ab_where(g, zero, ab_number(g, X, 1), X);
    ab_value *own_zeros = ab_cast(g, zero, X->type.dtype);
    ab_value *no_other = ab_binary(g, AB_OP_EQ, ab_sum(g, own_zeros, n->attr->axes), own_zeros);
    ab_value *others = ab_div(g, ab_reduce(g, AB_OP_PRODUCT, safe, n->attr->axes), safe);
    return ab_mask(g, no_other, ab_mul(g, *dy, others));
}

RULE(cumsum_grad) {
    int axis = (int)n->attr->index;
    return ab_flip(g, ab_cumsum(g, ab_flip(g, *dy, axis), axis), axis);
}

ab_gradient_rule *const ab_gradient_rules[AB_OP_COUNT] = {
    [AB_OP_COPY] = same_grad,
    [AB_OP_SURROGATE] = surrogate_grad,
    [AB_OP_CAST] = cast_grad,
    [AB_OP_NEG] = neg_grad,
    [AB_OP_ABS] = abs_grad,
    [AB_OP_SIGN] = zero_grad,
    [AB_OP_FLOOR] = zero_grad,
    [AB_OP_ROUND] = zero_grad,
    [AB_OP_SQRT] = sqrt_grad,
    [AB_OP_EXP] = exp_grad,
    [AB_OP_EXPM1] = expm1_grad,
    [AB_OP_LOG] = log_grad,
    [AB_OP_LOG1P] = log1p_grad,
    [AB_OP_TANH] = tanh_grad,
    [AB_OP_SIGMOID] = sigmoid_grad,
    [AB_OP_ERF] = erf_grad,
    [AB_OP_SIN] = sin_grad,
    [AB_OP_COS] = cos_grad,
    [AB_OP_RELU] = relu_grad,
    [AB_OP_GELU] = gelu_grad,
    [AB_OP_GELU_SLOPE] = gelu_slope_grad,
    [AB_OP_ADD] = same_grad,
    [AB_OP_SUB] = sub_grad,
    [AB_OP_MUL] = mul_grad,
    [AB_OP_DIV] = div_grad,
    [AB_OP_REM] = rem_grad,
    [AB_OP_POW] = pow_grad,
    [AB_OP_ATAN2] = atan2_grad,
    [AB_OP_MAX] = extreme_grad,
    [AB_OP_MIN] = extreme_grad,
    [AB_OP_WHERE] = where_grad,
    [AB_OP_RESHAPE] = reshape_grad,
    [AB_OP_TRANSPOSE] = transpose_grad,
    [AB_OP_BROADCAST] = same_grad,
    [AB_OP_SLICE] = slice_grad,
    [AB_OP_UNSLICE] = unslice_grad,
    [AB_OP_GATHER] = gather_grad,
    [AB_OP_SCATTER_ADD] = scatter_grad,
    [AB_OP_SCATTER_MAX] = scatter_max_grad,
    [AB_OP_SCATTER_MUL] = scatter_mul_grad,
    [AB_OP_SUM] = sum_grad,
    [AB_OP_LARGEST] = largest_grad,
    [AB_OP_PRODUCT] = product_grad,
    [AB_OP_CUMSUM] = cumsum_grad,
    [AB_OP_MATMUL] = ab_matmul_grad,
    [AB_OP_CONV] = ab_conv_grad,
    [AB_OP_CONV_DX] = ab_conv_dx_grad,
    [AB_OP_CONV_DW] = ab_conv_dw_grad,
    [AB_OP_SUM_POOL] = ab_sum_pool_grad,
    [AB_OP_SUM_POOL_DX] = ab_sum_pool_dx_grad,
    [AB_OP_MAX_POOL] = ab_max_pool_grad,
    [AB_OP_MAX_POOL_DX] = ab_max_pool_dx_grad,
    [AB_OP_SOFTMAX] = ab_softmax_grad,
    [AB_OP_LOG_SOFTMAX] = ab_log_softmax_grad,
    [AB_OP_CROSS_ENTROPY] = ab_cross_entropy_grad,
    [AB_OP_NORM] = ab_norm_grad,
    [AB_OP_ATTENTION] = ab_attention_grad,
    [AB_OP_ATTENTION_GRADIENTS] = ab_attention_gradients_grad,
};
