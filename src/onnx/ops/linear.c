// Matrix products.
#include <math.h>

#include "onnx/lower/call.h"

static ab_value *lower_matmul(ab_graph *g, ab_call *c) { return ab_matmul(g, c->in[0], c->in[1]); }

static ab_value *gemm_operand(ab_graph *g, ab_call *c, int index, const char *transposed) {
    ab_value *x = c->in[index];
    int rank = x->type.rank;
    if (ab_int_attr(c, transposed, 0) == 0 || rank < 2) return x;
    return ab_move_axis(g, x, rank - 1, rank - 2);
}

static ab_value *gemm_scale(ab_graph *g, ab_value *x, double factor) {
    if (!ab_is_float(x->type.dtype) && factor != trunc(factor))
        ab_raise(g, ABELE_UNSUPPORTED, "a factor of %g is not supported for %s", factor,
                 abele_dtype_name(x->type.dtype));
    return factor == 1 ? x : ab_scale(g, x, factor);
}

static ab_value *lower_gemm(ab_graph *g, ab_call *c) {
    bool any_rank = c->opset >= 29;
    ab_expect_rank(g, c->in[0], any_rank ? 1 : 2, any_rank ? AB_MAX_RANK : 2, "A");
    ab_expect_rank(g, c->in[1], 2, 2, "B");
    ab_value *a = gemm_operand(g, c, 0, "transA"), *b = gemm_operand(g, c, 1, "transB");
    ab_value *y = gemm_scale(g, ab_matmul(g, a, b), ab_float_attr(c, "alpha", 1));
    double beta = ab_float_attr(c, "beta", 1);
    if (!c->in[2]) return y;
    ab_expect_fits(g, c->in[2], &y->type, "C");
    return beta == 0 ? y : ab_add(g, y, gemm_scale(g, c->in[2], beta));
}

const ab_operator ab_linear_operators[] = {
    {"Gemm", 7, 2, 3, 1, AB_NUMBERS | AB_ALIKE | AB_WIDENS, lower_gemm, 0},
    {"MatMul", 1, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_matmul, 0},
    {0},
};
