// Linear quantization. Gradients cannot flow through integers, so a quantizer computes its levels
// as floats and ends in a marked cast, and whatever turns levels into floats reads past that cast.
#include "onnx/ops/quantize.h"

#include <math.h>

// The `index` of such a cast, whose operand has the same values as its result.
#define EXACT_CAST 1

// The search for a quantizer gives up after this many nodes.
#define SEARCH_LIMIT 256

#define LARGEST_PRODUCT ((int64_t)255 * 255)
#define EXACT_FLOAT32_TERMS ((1 << 24) / LARGEST_PRODUCT)

// A longer sum of products is not cut into pieces for float32.
#define MOST_PIECES 128

static ab_value *exact_cast(ab_graph *g, ab_value *levels, abele_dtype dtype) {
    return AB_EMIT(g, AB_OP_CAST, (&(ab_attr){.type.dtype = dtype, .index = EXACT_CAST}), levels);
}

// Whether operand `i` is among the elements that a node moves, selects or clips.
static bool passes_on(const ab_node *n, int i) {
    switch (n->op) {
    case AB_OP_CAST:
        return ab_is_integer(n->in[0]->type.dtype) && !ab_is_unsigned(n->out->type.dtype) &&
               abele_dtype_size(n->in[0]->type.dtype) < abele_dtype_size(n->out->type.dtype);
    case AB_OP_WHERE: return i > 0;
    case AB_OP_GATHER: return i == 0;
    case AB_OP_COPY:
    case AB_OP_CONCAT:
    case AB_OP_UNSLICE:
    case AB_OP_RELU:
    case AB_OP_MAX:
    case AB_OP_MIN: return true;
    default: return ab_has(n, AB_VIEW);
    }
}

// q as floats, by the same steps from the levels of quantizers. NULL if it comes from none.
static ab_value *real_twin(ab_graph *g, const ab_value *q, abele_dtype dtype, int *budget) {
    const ab_node *n = q->node;
    if (n->op == AB_OP_CAST && n->attr->index == EXACT_CAST) return ab_cast(g, n->in[0], dtype);
    if (--*budget < 0) return NULL;
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    bool found = false;
    for (int i = 0; i < n->in_count; i++) {
        if (passes_on(n, i)) in[i] = real_twin(g, n->in[i], dtype, budget);
        found = found || in[i];
    }
    if (!found || n->op == AB_OP_CAST) return found ? in[0] : NULL;
    for (int i = 0; i < n->in_count; i++)
        if (!in[i]) in[i] = passes_on(n, i) ? ab_cast(g, n->in[i], dtype) : n->in[i];
    return ab_emit_like(g, n, in)->out;
}

ab_value *ab_levels(ab_graph *g, ab_value *q, ab_value *zero_point, abele_dtype dtype) {
    ab_value *levels = real_twin(g, q, dtype, &(int){SEARCH_LIMIT});
    if (!levels) levels = ab_cast(g, q, dtype);
    return zero_point ? ab_sub(g, levels, ab_cast(g, zero_point, dtype)) : levels;
}

ab_value *ab_quantize(ab_graph *g, ab_value *ratio, ab_value *zero_point) {
    abele_dtype dtype = zero_point->type.dtype;
    AB_EXPECT(g, ab_is_integer(dtype) && abele_dtype_size(dtype) <= 2,
              "quantized values must be integers of 8 or 16 bits, but would be %s",
              abele_dtype_name(dtype));
    double count = ldexp(1, 8 * (int)abele_dtype_size(dtype));
    double low = ab_is_unsigned(dtype) ? 0 : -count / 2, high = low + count - 1;
    ratio = ab_widen(g, ratio);
    ab_value *zero = ab_cast(g, zero_point, ratio->type.dtype);
    ab_value *levels = ab_add(g, ab_unary(g, AB_OP_ROUND, ratio), zero);
    ab_value *inside = ab_is_within(g, levels, low, high);
    ab_value *end =
        ab_fill_where(g, ab_is_within(g, levels, high, INFINITY), high, ab_number(g, ratio, low));
    levels = ab_surrogate(g, levels, ab_add(g, ratio, zero));
    return exact_cast(g, ab_where(g, inside, levels, end), dtype);
}

abele_dtype ab_exact_sum_type(int64_t terms) {
    return terms <= EXACT_FLOAT32_TERMS ? ABELE_FLOAT32 : ABELE_FLOAT64;
}

ab_value *ab_integer_result(ab_graph *g, ab_value *sums, int64_t terms) {
    bool may_wrap = terms > INT32_MAX / LARGEST_PRODUCT;
    return may_wrap ? ab_cast(g, sums, ABELE_INT32) : exact_cast(g, sums, ABELE_INT32);
}

// ---- QuantizeLinear and DequantizeLinear ----

// An attribute of a newer opset that holds an element type, or 0 for `fallback`.
static abele_dtype optional_dtype(ab_call *c, const char *name, int opset, abele_dtype fallback) {
    return c->opset >= opset && ab_int_attr(c, name, 0) ? ab_dtype_attr(c, name, fallback)
                                                        : fallback;
}

static ab_value *spread_blocks(ab_graph *g, ab_value *p, const ab_type *shape, int axis,
                               int64_t block, const char *what) {
    ab_type blocks = *shape;
    block = ab_min64(block, ab_max64(shape->dim[axis], 1));
    blocks.dim[axis] = ab_ceil_div(shape->dim[axis], block);
    AB_EXPECT(g, ab_same_shape(&p->type, &blocks),
              "'%s' has shape %s, but blocks of %" PRId64 " along axis %d of %s need %s", what,
              ab_shape_text(&p->type).text, block, axis, ab_shape_text(shape).text,
              ab_shape_text(&blocks).text);
    ab_type repeated = ab_insert_dim(g, &blocks, axis + 1, block);
    blocks.dim[axis] *= block;
    p = ab_reshape(g, ab_broadcast(g, ab_unsqueeze(g, p, axis + 1), &repeated), &blocks);
    return ab_slice_axis(g, p, axis, 0, shape->dim[axis]);
}

// A scale or zero point for the tensor, for each slice or for each block, as it broadcasts to x.
static ab_value *parameter(ab_graph *g, ab_call *c, int index, const char *what) {
    const ab_type *shape = &c->in[0]->type;
    int64_t axis = c->opset >= 13 ? ab_int_attr(c, "axis", 1) : 1;
    int64_t block = c->opset >= 21 ? ab_int_attr(c, "block_size", 0) : 0;
    AB_EXPECT(g, block >= 0, "'block_size' is %" PRId64 ", but must not be negative", block);
    ab_value *p = c->in[index];
    if (!p || c->opset < 13 || ab_elements(&p->type) == 1) return ab_scalar_input(c, index, what);
    int along = ab_wrap_axis(g, axis, shape->rank);
    if (block) return spread_blocks(g, p, shape, along, block, what);
    ab_expect_vector(g, p, shape->dim[along], what);
    return ab_along(g, p, along, shape->rank);
}

static void expect_zero_point(ab_graph *g, const ab_value *zero, abele_dtype dtype,
                              const char *what) {
    AB_EXPECT(g, !zero || zero->type.dtype == dtype, "'%s' is %s, but the quantized values are %s",
              what, ab_type_text(&zero->type).text, abele_dtype_name(dtype));
}

static ab_value *lower_quantize(ab_graph *g, ab_call *c) {
    ab_expect_kind(g, c->in[1], AB_NUMBERS, "y_scale");
    ab_value *scale = parameter(g, c, 1, "y_scale"), *zero = parameter(g, c, 2, "y_zero_point");
    abele_dtype dtype =
        optional_dtype(c, "output_dtype", 21, zero ? zero->type.dtype : ABELE_UINT8);
    expect_zero_point(g, c->in[2], dtype, "y_zero_point");
    if (c->opset >= 19) ab_flag_attr(c, "saturate", true); // it concerns only the 8-bit floats
    abele_dtype precision = optional_dtype(c, "precision", 23, scale->type.dtype);
    if (!ab_is_float(precision)) precision = ABELE_FLOAT64;
    ab_value *x = ab_widen(g, ab_cast(g, c->in[0], precision));
    ab_value *ratio = ab_div(g, x, ab_widen(g, ab_cast(g, scale, precision)));
    return ab_quantize(g, ab_cast(g, ratio, precision), zero ? zero : ab_scalar(g, dtype, 0));
}

static ab_value *lower_dequantize(ab_graph *g, ab_call *c) {
    ab_expect_kind(g, c->in[1], AB_FLOATS, "x_scale");
    expect_zero_point(g, c->in[2], c->in[0]->type.dtype, "x_zero_point");
    ab_value *scale = parameter(g, c, 1, "x_scale"), *zero = parameter(g, c, 2, "x_zero_point");
    abele_dtype dtype = optional_dtype(c, "output_dtype", 23, scale->type.dtype);
    AB_EXPECT(g, ab_is_float(dtype), "'output_dtype' must be floating-point, but is %s",
              abele_dtype_name(dtype));
    abele_dtype wide = ab_is_half(dtype) ? ABELE_FLOAT32 : dtype;
    ab_value *levels = ab_levels(g, c->in[0], zero, wide);
    return ab_cast(g, ab_mul(g, levels, ab_cast(g, scale, wide)), dtype);
}

// max(0, max(x)), as a scalar.
static ab_value *reach(ab_graph *g, ab_value *x) {
    ab_axes all = AB_AXES(0, x->type.rank);
    return ab_unary(g, AB_OP_RELU, ab_squeeze(g, ab_reduce(g, AB_OP_LARGEST, x, all), all));
}

static ab_value *lower_dynamic_quantize(ab_graph *g, ab_call *c) {
    ab_value *x = ab_widen(g, c->in[0]), *below = reach(g, ab_neg(g, x));
    ab_value *range = ab_add(g, reach(g, x), below);
    ab_value *scale = ab_div(g, range, ab_number(g, x, 255));
    scale = ab_fill_where(g, ab_equals(g, scale, 0), 1, scale);
    c->out[1] = ab_cast(g, scale, c->in[0]->type.dtype);
    c->out[2] = ab_quantize(g, ab_div(g, below, scale), ab_scalar(g, ABELE_UINT8, 0));
    return ab_quantize(g, ab_div(g, x, scale), c->out[2]);
}

// ---- Matrix products ----

// A scale or zero point of the matrices x: for all, or for each row or column. It does not vary
// along the axis that is summed, which is the last of the left operand.
static ab_value *matrix_parameter(ab_graph *g, ab_call *c, int index, const ab_value *x,
                                  bool left) {
    const char *what = c->node->inputs[index];
    ab_value *p = c->in[index];
    if (ab_elements(&p->type) == 1 || x->type.rank < 2) return ab_scalar_input(c, index, what);
    ab_type lines = x->type;
    lines.dim[lines.rank - (left ? 1 : 2)] = 1;
    if (left && p->type.rank == 1) p = ab_unsqueeze(g, p, 1);
    ab_expect_fits(g, p, &lines, what);
    return p;
}

static ab_value *matrix_levels(ab_graph *g, ab_call *c, int index, int zero) {
    ab_value *x = c->in[index];
    AB_EXPECT(g, x->type.dtype == ABELE_INT8 || x->type.dtype == ABELE_UINT8,
              "'%s' must be int8 or uint8, but is %s", c->node->inputs[index],
              ab_type_text(&x->type).text);
    ab_expect_rank(g, x, 1, AB_MAX_RANK, c->node->inputs[index]);
    if (!c->in[zero]) return ab_levels(g, x, NULL, ABELE_FLOAT32);
    expect_zero_point(g, c->in[zero], x->type.dtype, c->node->inputs[zero]);
    return ab_levels(g, x, matrix_parameter(g, c, zero, x, index == 0), ABELE_FLOAT32);
}

// The exact product of float32 levels. Only float32 has a fast kernel, so a long sum is made of
// pieces that are exact in it.
static ab_value *exact_product(ab_graph *g, ab_value *a, ab_value *b) {
    int across = a->type.rank - 1, down = b->type.rank > 1 ? b->type.rank - 2 : 0;
    int64_t terms = a->type.dim[across], pieces = ab_ceil_div(terms, EXACT_FLOAT32_TERMS);
    if (pieces <= 1 || terms != b->type.dim[down]) return ab_matmul(g, a, b);
    ab_value *sum = ab_scalar(g, ABELE_FLOAT64, 0);
    if (pieces > MOST_PIECES) {
        a = ab_cast(g, a, ABELE_FLOAT64);
        return ab_matmul(g, a, ab_cast(g, b, ABELE_FLOAT64));
    }
    for (int64_t start = 0; start < terms; start += EXACT_FLOAT32_TERMS) {
        int64_t count = ab_min64(EXACT_FLOAT32_TERMS, terms - start);
        ab_value *left = ab_slice_axis(g, a, across, start, count);
        ab_value *piece = ab_matmul(g, left, ab_slice_axis(g, b, down, start, count));
        sum = ab_add(g, sum, ab_cast(g, piece, ABELE_FLOAT64));
    }
    return sum;
}

static ab_value *lower_matmul_integer(ab_graph *g, ab_call *c) {
    ab_value *a = matrix_levels(g, c, 0, 2), *b = matrix_levels(g, c, 1, 3);
    return ab_integer_result(g, exact_product(g, a, b), a->type.dim[a->type.rank - 1]);
}

static ab_value *lower_qlinear_matmul(ab_graph *g, ab_call *c) {
    enum { A, A_SCALE, A_ZERO, B, B_SCALE, B_ZERO, Y_SCALE, Y_ZERO };
    ab_value *a = matrix_levels(g, c, A, A_ZERO), *b = matrix_levels(g, c, B, B_ZERO);
    ab_value *scales[3] = {matrix_parameter(g, c, A_SCALE, a, true)};
    scales[1] = matrix_parameter(g, c, B_SCALE, b, false);
    scales[2] = ab_scalar_input(c, Y_SCALE, "y_scale");
    for (int i = 0; i < 3; i++) {
        ab_expect_kind(g, scales[i], AB_FLOATS,
                       i == 0   ? "a_scale"
                       : i == 1 ? "b_scale"
                                : "y_scale");
        scales[i] = ab_widen(g, scales[i]);
    }
    ab_value *gain = ab_div(g, ab_mul(g, scales[0], scales[1]), scales[2]);

    // Vectors count as matrices until the gain, which may differ by row or column, is applied.
    bool row = a->type.rank == 1, column = b->type.rank == 1;
    if (row) a = ab_unsqueeze(g, a, 0);
    ab_value *sums =
        ab_cast(g, exact_product(g, a, column ? ab_unsqueeze(g, b, 1) : b), ABELE_FLOAT64);
    ab_value *ratio = ab_mul(g, sums, ab_cast(g, gain, ABELE_FLOAT64));
    int rank = ratio->type.rank;
    ratio = ab_squeeze(g, ratio, (row ? AB_AXIS(rank - 2) : 0) | (column ? AB_AXIS(rank - 1) : 0));
    return ab_quantize(g, ratio, ab_scalar_input(c, Y_ZERO, "y_zero_point"));
}

const ab_operator ab_quantize_operators[] = {
    {"DequantizeLinear", 10, 2, 3, 1, AB_INTEGERS, lower_dequantize, 0},
    {"DynamicQuantizeLinear", 11, 1, 1, 3, AB_FLOATS, lower_dynamic_quantize, 0},
    {"MatMulInteger", 10, 2, 4, 1, AB_INTEGERS, lower_matmul_integer, 0},
    {"QLinearMatMul", 10, 8, 8, 1, AB_INTEGERS, lower_qlinear_matmul, 0},
    {"QuantizeLinear", 10, 2, 3, 1, AB_NUMBERS, lower_quantize, 0},
    {0},
};
