// Matrix products.
#include <math.h>

#include "onnx/ops/arithmetic.h"

static ab_value *lower_matmul(ab_graph *g, ab_call *c) { return ab_matmul(g, c->in[0], c->in[1]); }

static ab_value *gemm_operand(ab_graph *g, ab_call *c, int index, const char *transposed) {
    ab_value *x = c->in[index];
    if (ab_int_attr(c, transposed, 0) == 0 || x->type.rank < 2) return x;
    return ab_transpose_matrices(g, x);
}

static ab_value *gemm_scale(ab_graph *g, ab_value *x, double factor) {
    return factor == 1 ? x : ab_scale(g, x, factor);
}

static void check_gemm_term(ab_graph *g, ab_call *c, const ab_type *product) {
    bool broadcasts = c->opset >= 7 || ab_int_attr(c, "broadcast", 0);
    AB_EXPECT(g, c->in[2] || c->opset >= 11, "'C' is optional only since opset 11");
    if (!c->in[2]) return;
    ab_expect_fits(g, c->in[2], product, "C");
    AB_EXPECT(g, broadcasts || ab_same_shape(&c->in[2]->type, product),
              "'C' has shape %s and the product %s, and attribute 'broadcast' is not set",
              ab_shape_text(&c->in[2]->type).text, ab_shape_text(product).text);
}

static ab_value *lower_gemm(ab_graph *g, ab_call *c) {
    bool any_rank = c->opset >= 29;
    ab_expect_rank(g, c->in[0], any_rank ? 1 : 2, any_rank ? AB_MAX_RANK : 2, "A");
    ab_expect_rank(g, c->in[1], 2, 2, "B");
    ab_value *a = gemm_operand(g, c, 0, "transA"), *b = gemm_operand(g, c, 1, "transB");
    ab_value *y = ab_matmul(g, a, b);
    check_gemm_term(g, c, &y->type);
    double alpha = ab_float_attr(c, "alpha", 1), beta = ab_float_attr(c, "beta", 1);
    // Integers are scaled by fractions in float64, and AB_WIDENS truncates the result.
    if (ab_is_integer(y->type.dtype) && (alpha != trunc(alpha) || beta != trunc(beta)))
        y = ab_cast(g, y, ABELE_FLOAT64);
    y = gemm_scale(g, y, alpha);
    if (!c->in[2] || beta == 0) return y;
    return ab_add(g, y, gemm_scale(g, ab_cast(g, c->in[2], y->type.dtype), beta));
}

// ---- GroupedMatMul ----

static ab_value *sum_before(ab_graph *g, ab_value *x) { return ab_sub(g, ab_cumsum(g, x, 0), x); }

// A row for each choice of a group, such that no block of `height` rows has two groups.
static ab_value *place_in_blocks(ab_graph *g, ab_value *choices, int64_t groups, int64_t height) {
    ab_value *none = ab_full(g, &(ab_type){ABELE_INT64, 1, {groups}}, 0);
    ab_value *sizes = ab_scatter(g, none, choices, ab_number(g, none, 1), 0, AB_SCATTER_ADD);
    ab_value *block = ab_number(g, sizes, (double)height);
    ab_value *padded = ab_mul(g, ab_div(g, ab_shift(g, sizes, (double)height - 1), block), block);
    ab_value *gaps = sum_before(g, ab_sub(g, padded, sizes));
    ab_value *ranks = ab_argsort(g, ab_argsort(g, choices, 0, false), 0, false);
    return ab_add(g, ranks, ab_gather(g, gaps, choices, 0));
}

// Multiplies each row of x by the matrix of its choice. Blocks are as high as the average group,
// so however the choices fall, the work and the copied weights are at most twice what is needed.
static ab_value *multiply_in_blocks(ab_graph *g, ab_value *x, ab_value *w, ab_value *choices) {
    int64_t count = x->type.dim[0], width = x->type.dim[1], groups = ab_max64(w->type.dim[0], 1);
    int64_t height = ab_max64(ab_ceil_div(count, groups), 1);
    int64_t blocks = (count + ab_min64(groups, count) * (height - 1)) / height;
    ab_value *slots = place_in_blocks(g, choices, groups, height);
    ab_value *owners = ab_full(g, &(ab_type){ABELE_INT64, 1, {blocks}}, 0);
    ab_value *block = ab_div(g, slots, ab_number(g, slots, (double)height));
    owners = ab_scatter(g, owners, block, choices, 0, AB_SCATTER_SET);
    ab_value *rows = ab_full(g, &(ab_type){x->type.dtype, 2, {blocks * height, width}}, 0);
    rows = ab_scatter(g, rows, slots, x, 0, AB_SCATTER_ADD);
    rows = ab_reshape(g, rows, &(ab_type){.rank = 3, .dim = {blocks, height, width}});
    return ab_gather(g, ab_flatten(g, ab_matmul(g, rows, ab_gather(g, w, owners, 0)), 2), slots, 0);
}

static ab_value *lower_grouped_matmul(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *bias = c->in[3], *choices = ab_index_input(c, 2, "group_indices");
    ab_expect_rank(g, x, 2, 2, "input");
    ab_expect_rank(g, c->in[1], 3, 3, "weights");
    ab_expect_rank(g, choices, 2, 2, "group_indices");
    ab_value *w = gemm_operand(g, c, 1, "transB");
    AB_EXPECT(g, w->type.dim[1] == x->type.dim[1] && choices->type.dim[0] == x->type.dim[0],
              "'input' of shape %s, 'weights' of %s and 'group_indices' of %s do not fit together",
              ab_shape_text(&x->type).text, ab_shape_text(&c->in[1]->type).text,
              ab_shape_text(&choices->type).text);
    ab_type biases = {x->type.dtype, 2, {w->type.dim[0], w->type.dim[2]}};
    AB_EXPECT(g, !bias || ab_same_type(&bias->type, &biases), "'bias' must be %s, but is %s",
              ab_type_text(&biases).text, ab_type_text(&bias->type).text);
    choices = ab_cast(g, choices, ABELE_INT64);
    ab_guard_range(g, choices, 0, (double)w->type.dim[0] - 1, "group_indices");

    ab_type shape = ab_insert_dim(g, &x->type, 1, choices->type.dim[1]);
    ab_value *rows = ab_flatten(g, ab_broadcast(g, ab_unsqueeze(g, x, 1), &shape), 2);
    shape.dim[2] = w->type.dim[2];
    ab_value *y = ab_reshape(g, multiply_in_blocks(g, rows, w, ab_as_vector(g, choices)), &shape);
    if (ab_elements(&choices->type) == 0) y = ab_with_zero_gradient(g, y, x);
    return bias ? ab_add(g, y, ab_gather(g, bias, choices, 0)) : y;
}

const ab_operator ab_linear_operators[] = {
    {"Gemm", 6, 2, 3, 1, AB_NUMBERS | AB_ALIKE | AB_WIDENS, lower_gemm, 0},
    {"GroupedMatMul", 29, 3, 4, 1, AB_FLOATS | AB_WIDENS, lower_grouped_matmul, 0},
    {"MatMul", 1, 2, 2, 1, AB_NUMBERS | AB_ALIKE, lower_matmul, 0},
    {0},
};
