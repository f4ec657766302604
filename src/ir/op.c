// The table of primitives and their shape rules.
#include "ir/attention.h"
#include "ir/build.h"
#include "ir/control.h"

#define TYPE(i) (&n->in[i]->type)
#define TEXT(type) ab_type_text(type).text

static void expect_one_dtype(ab_graph *g, const ab_node *n, int first) {
    for (int i = first + 1; i < n->in_count; i++)
        AB_EXPECT(g, TYPE(i)->dtype == TYPE(first)->dtype,
                  "the operands %s and %s differ in element type", TEXT(TYPE(first)),
                  TEXT(TYPE(i)));
}

static void expect_float(ab_graph *g, const ab_type *type) {
    AB_EXPECT(g, ab_is_float(type->dtype), "a floating-point operand is needed, not %s",
              TEXT(type));
}

static void expect_dtype(ab_graph *g, const ab_type *type, abele_dtype dtype) {
    AB_EXPECT(g, type->dtype == dtype, "an operand of type %s is needed, not %s",
              abele_dtype_name(dtype), TEXT(type));
}

static void expect_type(ab_graph *g, const ab_type *type, const ab_type *wanted) {
    AB_EXPECT(g, ab_same_type(type, wanted), "%s is needed, not %s", TEXT(wanted), TEXT(type));
}

static int axis_of(ab_graph *g, const ab_node *n, const ab_type *type) {
    AB_EXPECT(g, n->attr->index >= 0 && n->attr->index < type->rank,
              "axis %" PRId64 " is outside %s", n->attr->index, TEXT(type));
    return (int)n->attr->index;
}

// The shape of the attribute, with the element type of the first operand.
static ab_type given_shape(ab_graph *g, const ab_node *n) {
    ab_type type = n->attr->type;
    if (n->in_count) type.dtype = TYPE(0)->dtype;
    ab_expect_valid(g, &type);
    return type;
}

static void source_shape(ab_graph *g, const ab_node *n, ab_type *out) { *out = given_shape(g, n); }

static void guard_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    (void)out;
    ab_type holds = *TYPE(1);
    holds.dtype = ABELE_BOOL;
    expect_type(g, TYPE(0), &holds);
}

// ---- Pointwise ----

static void any_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    expect_one_dtype(g, n, 0);
    *out = ab_broadcast_type(g, TYPE(0), TYPE(n->in_count - 1));
}

static void number_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    any_shape(g, n, out);
    AB_EXPECT(g, out->dtype != ABELE_BOOL, "a numeric operand is needed, not %s", TEXT(TYPE(0)));
}

static void float_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    any_shape(g, n, out);
    expect_float(g, TYPE(0));
}

static void bits_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    any_shape(g, n, out);
    AB_EXPECT(g, ab_is_integer(out->dtype), "an integer operand is needed, not %s", TEXT(TYPE(0)));
}

static void surrogate_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    float_shape(g, n, out);
    expect_type(g, TYPE(1), TYPE(0));
}

static void dither_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    any_shape(g, n, out);
    expect_dtype(g, out, ABELE_FLOAT32);
}

static void compare_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    any_shape(g, n, out);
    out->dtype = ABELE_BOOL;
}

static void cast_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    any_shape(g, n, out);
    out->dtype = n->attr->type.dtype;
}

static void where_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    expect_dtype(g, TYPE(0), ABELE_BOOL);
    expect_one_dtype(g, n, 1);
    ab_type values = ab_broadcast_type(g, TYPE(1), TYPE(2));
    *out = ab_broadcast_type(g, &values, TYPE(0));
}

static void random_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    expect_type(g, TYPE(0), &(ab_type){.dtype = ABELE_INT64});
    *out = given_shape(g, n);
    out->dtype = ABELE_FLOAT32;
}

// ---- Rearranging ----

static void reshape_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    AB_EXPECT(g, ab_elements(out) == ab_elements(TYPE(0)), "%s cannot be reshaped to %s",
              TEXT(TYPE(0)), ab_shape_text(out).text);
}

static void transpose_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    ab_axes seen = 0;
    for (int i = 0; i < TYPE(0)->rank; i++) {
        int axis = n->attr->order[i];
        AB_EXPECT(g, axis >= 0 && axis < TYPE(0)->rank && !(seen & AB_AXIS(axis)),
                  "axis %d of the permutation is repeated or outside %s", axis, TEXT(TYPE(0)));
        seen |= AB_AXIS(axis);
    }
    *out = ab_type_permuted(TYPE(0), n->attr->order);
}

static void expect_broadcasts(ab_graph *g, const ab_type *from, const ab_type *to) {
    ab_type joint = ab_broadcast_type(g, from, to);
    AB_EXPECT(g, ab_same_shape(&joint, to), "%s does not broadcast to %s", TEXT(from),
              ab_shape_text(to).text);
}

static void broadcast_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    expect_broadcasts(g, TYPE(0), out);
}

static void expect_inside(ab_graph *g, const ab_type *part, const ab_type *whole,
                          const ab_attr *attr) {
    AB_EXPECT(g, part->rank == whole->rank, "a slice of %s cannot have the shape %s", TEXT(whole),
              ab_shape_text(part).text);
    for (int i = 0; i < part->rank; i++) {
        int64_t first = attr->start[i], size = whole->dim[i], span;
        bool inside = attr->step[i] != 0 && first >= 0 && first < size &&
                      !__builtin_mul_overflow(part->dim[i] - 1, attr->step[i], &span) &&
                      span >= -first && span < size - first;
        AB_EXPECT(g, inside || part->dim[i] == 0,
                  "%" PRId64 " elements from %" PRId64 " in steps of %" PRId64
                  " do not fit axis %d of %s",
                  part->dim[i], first, attr->step[i], i, TEXT(whole));
    }
}

static void slice_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    expect_inside(g, out, TYPE(0), n->attr);
}

static void unslice_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    expect_inside(g, TYPE(0), out, n->attr);
}

static void concat_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    AB_EXPECT(g, n->in_count > 0, "there is nothing to concatenate");
    int axis = axis_of(g, n, TYPE(0));
    *out = *TYPE(0);
    for (int i = 1; i < n->in_count; i++) {
        ab_type part = *TYPE(i);
        part.dim[axis] = out->dim[axis];
        AB_EXPECT(g, ab_same_type(&part, out), "%s and %s cannot be joined along axis %d",
                  TEXT(TYPE(0)), TEXT(TYPE(i)), axis);
        out->dim[axis] = ab_min64(out->dim[axis] + TYPE(i)->dim[axis], AB_MAX_ELEMENTS);
    }
}

static void check_index_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    expect_dtype(g, TYPE(0), ABELE_INT64);
    *out = *TYPE(0);
}

static ab_type gathered(ab_graph *g, const ab_node *n, const ab_type *from) {
    expect_dtype(g, TYPE(1), ABELE_INT64);
    int axis = axis_of(g, n, from);
    ab_type type = *from;
    type.rank = axis;
    for (int i = 0; i < TYPE(1)->rank; i++)
        type = ab_insert_dim(g, &type, type.rank, TYPE(1)->dim[i]);
    for (int i = axis + 1; i < from->rank; i++)
        type = ab_insert_dim(g, &type, type.rank, from->dim[i]);
    return type;
}

static void gather_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = gathered(g, n, TYPE(0));
}

static void scatter_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    ab_type updates = gathered(g, n, out);
    expect_type(g, TYPE(0), &updates);
}

static void bitcast_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = *TYPE(0);
    out->dtype = n->attr->type.dtype;
    AB_EXPECT(g, abele_dtype_size(out->dtype) == abele_dtype_size(TYPE(0)->dtype),
              "the elements of %s and %s differ in size", TEXT(TYPE(0)), TEXT(out));
}

// ---- Reductions ----

static void reduce_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = *TYPE(0);
    AB_EXPECT(g, n->attr->axes < AB_AXIS(out->rank), "a reduced axis is outside %s", TEXT(out));
    for (int i = 0; i < out->rank; i++)
        if (n->attr->axes & AB_AXIS(i)) out->dim[i] = 1;
}

static void argmax_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = *TYPE(0);
    int axis = axis_of(g, n, out);
    AB_EXPECT(g, out->dim[axis] > 0, "axis %d of %s is empty", axis, TEXT(out));
    out->dim[axis] = 1;
    out->dtype = ABELE_INT64;
}

static void cumsum_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    axis_of(g, n, TYPE(0));
    number_shape(g, n, out);
}

static void argsort_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = *TYPE(0);
    axis_of(g, n, out);
    out->dtype = ABELE_INT64;
}

// ---- Layers ----

static void matmul_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    const ab_type *a = TYPE(0), *b = TYPE(1);
    expect_one_dtype(g, n, 0);
    bool fits = a->dtype != ABELE_BOOL && a->rank >= 2 && (b->rank == 2 || b->rank == a->rank) &&
                a->dim[a->rank - 1] == b->dim[b->rank - 2];
    for (int i = 0; fits && i < b->rank - 2; i++) fits = a->dim[i] == b->dim[i];
    AB_EXPECT(g, fits, "%s and %s cannot be multiplied as matrices", TEXT(a), TEXT(b));
    *out = *a;
    out->dim[a->rank - 1] = b->dim[b->rank - 1];
}

static ab_type pooled(ab_graph *g, const ab_type *x, const ab_window *w) {
    if (x->rank > AB_MAX_SPATIAL + 2)
        ab_raise(g, ABELE_UNSUPPORTED, "%s has more than %d spatial axes", TEXT(x), AB_MAX_SPATIAL);
    AB_EXPECT(g, x->rank >= 3, "%s has no spatial axis", TEXT(x));
    expect_float(g, x);
    ab_type y = *x;
    for (int i = 0; i < x->rank - 2; i++) {
        const int64_t sizes[] = {w->kernel[i], w->stride[i], w->dilation[i], w->pad_before[i],
                                 w->pad_after[i]};
        for (int k = 0; k < 5; k++)
            AB_EXPECT(g, sizes[k] >= (k < 3) && sizes[k] <= INT32_MAX,
                      "kernel size, stride, dilation and pads of %s are out of range",
                      ab_ints_text(sizes, 5).text);
        int64_t extent = (w->kernel[i] - 1) * w->dilation[i] + 1;
        int64_t padded = x->dim[i + 2] + w->pad_before[i] + w->pad_after[i];
        AB_EXPECT(g, extent <= padded,
                  "a window of %" PRId64 " does not fit axis %d of %s, which is %" PRId64
                  " with its padding",
                  extent, i + 2, TEXT(x), padded);
        y.dim[i + 2] = (padded - extent) / w->stride[i] + 1;
    }
    return y;
}

static ab_type convolved(ab_graph *g, const ab_type *x, const ab_type *w, const ab_window *window) {
    ab_type y = pooled(g, x, window);
    bool fits = w->rank == x->rank && w->dtype == x->dtype;
    for (int i = 0; fits && i < x->rank - 2; i++) fits = w->dim[i] == window->kernel[i];
    AB_EXPECT(g, fits, "filters of %s do not suit %s", TEXT(w), TEXT(x));
    int64_t groups = window->groups, channels = w->dim[w->rank - 2];
    y.dim[1] = w->dim[w->rank - 1];
    AB_EXPECT(g,
              groups > 0 && x->dim[1] % groups == 0 && x->dim[1] / groups == channels &&
                  y.dim[1] % groups == 0,
              "%" PRId64 " filters of %" PRId64 " channels in %" PRId64 " group(s) do not suit %s",
              y.dim[1], channels, groups, TEXT(x));
    return y;
}

static void conv_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = convolved(g, TYPE(0), TYPE(1), &n->attr->window);
}

static void conv_dx_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    ab_type y = convolved(g, out, TYPE(1), &n->attr->window);
    expect_type(g, TYPE(0), &y);
}

static void conv_dw_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    ab_type y = convolved(g, TYPE(0), out, &n->attr->window);
    expect_type(g, TYPE(1), &y);
}

static void pool_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = pooled(g, TYPE(0), &n->attr->window);
}

static void sum_pool_dx_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = given_shape(g, n);
    ab_type y = pooled(g, out, &n->attr->window);
    expect_type(g, TYPE(0), &y);
}

static void max_pool_dx_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    *out = *TYPE(0);
    ab_type y = pooled(g, out, &n->attr->window);
    expect_type(g, TYPE(1), &y);
}

static void softmax_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    expect_float(g, TYPE(0));
    AB_EXPECT(g, TYPE(0)->rank > 0, "a scalar has no axis of classes");
    *out = *TYPE(0);
}

static void cross_entropy_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    softmax_shape(g, n, out);
    out->rank--;
    expect_dtype(g, TYPE(1), ABELE_INT64);
    AB_EXPECT(g, ab_same_shape(TYPE(1), out), "labels of shape %s do not suit logits of %s",
              ab_shape_text(TYPE(1)).text, TEXT(TYPE(0)));
    out[1] = out[2] = out[0];
}

static void norm_shape(ab_graph *g, const ab_node *n, ab_type *out) {
    expect_one_dtype(g, n, 0);
    expect_float(g, TYPE(0));
    expect_broadcasts(g, TYPE(1), TYPE(0));
    expect_broadcasts(g, TYPE(2), TYPE(0));
    out[0] = *TYPE(0);
    reduce_shape(g, n, &out[1]);
    out[2] = out[1];
}

#define UNARY(name, shape) {name, 1, 1, AB_POINTWISE | AB_FOLDS, shape, AB_ANY_STRIDES}
#define BINARY(name, shape, flags)                                                                 \
    {name, 2, 1, AB_POINTWISE | AB_FOLDS | (flags), shape, AB_ANY_STRIDES}

const ab_op_info ab_ops[AB_OP_COUNT] = {
    [AB_OP_CONST] = {"const", 0, 1, AB_SOURCE, source_shape, AB_ROW_MAJOR},
    [AB_OP_INPUT] = {"input", 0, 1, AB_SOURCE, source_shape, AB_ROW_MAJOR},
    [AB_OP_STATE] = {"state", 0, 1, AB_SOURCE, source_shape, AB_ROW_MAJOR},
    [AB_OP_OUTPUT] = {"output", 1, 0, AB_EFFECT | AB_HANDS_ON, NULL, AB_ROW_MAJOR},
    [AB_OP_ASSIGN] = {"assign", 1, 0, AB_EFFECT | AB_HANDS_ON, NULL, AB_ROW_MAJOR},
    [AB_OP_GUARD] = {"guard", 2, 0, AB_EFFECT | AB_MAY_FAIL, guard_shape, AB_ROW_MAJOR},
    [AB_OP_ASSUME] = {"assume", 1, 0, AB_EFFECT | AB_MAY_FAIL, NULL, AB_ROW_MAJOR},

    [AB_OP_COPY] = UNARY("copy", any_shape),
    [AB_OP_DETACH] = UNARY("detach", any_shape),
    [AB_OP_SURROGATE] = BINARY("surrogate", surrogate_shape, 0),
    [AB_OP_CAST] = UNARY("cast", cast_shape),
    [AB_OP_NEG] = UNARY("neg", number_shape),
    [AB_OP_ABS] = UNARY("abs", number_shape),
    [AB_OP_SIGN] = UNARY("sign", number_shape),
    [AB_OP_FLOOR] = UNARY("floor", float_shape),
    [AB_OP_ROUND] = UNARY("round", float_shape),
    [AB_OP_SQRT] = UNARY("sqrt", float_shape),
    [AB_OP_EXP] = UNARY("exp", float_shape),
    [AB_OP_EXPM1] = UNARY("expm1", float_shape),
    [AB_OP_LOG] = UNARY("log", float_shape),
    [AB_OP_LOG1P] = UNARY("log1p", float_shape),
    [AB_OP_TANH] = UNARY("tanh", float_shape),
    [AB_OP_SIGMOID] = UNARY("sigmoid", float_shape),
    [AB_OP_ERF] = UNARY("erf", float_shape),
    [AB_OP_SIN] = UNARY("sin", float_shape),
    [AB_OP_COS] = UNARY("cos", float_shape),
    [AB_OP_RELU] = UNARY("relu", number_shape),
    [AB_OP_GELU] = UNARY("gelu", float_shape),
    [AB_OP_GELU_SLOPE] = UNARY("gelu_slope", float_shape),
    [AB_OP_ADD] = BINARY("add", number_shape, AB_COMMUTES),
    [AB_OP_SUB] = BINARY("sub", number_shape, 0),
    [AB_OP_MUL] = BINARY("mul", number_shape, AB_COMMUTES),
    [AB_OP_DIV] = BINARY("div", number_shape, 0),
    [AB_OP_REM] = BINARY("rem", number_shape, 0),
    [AB_OP_POW] = BINARY("pow", number_shape, 0),
    [AB_OP_ATAN2] = BINARY("atan2", float_shape, 0),
    [AB_OP_DITHER] = BINARY("dither", dither_shape, 0),
    [AB_OP_AND] = BINARY("and", bits_shape, AB_COMMUTES),
    [AB_OP_OR] = BINARY("or", bits_shape, AB_COMMUTES),
    [AB_OP_XOR] = BINARY("xor", bits_shape, AB_COMMUTES),
    [AB_OP_SHIFT_LEFT] = BINARY("shift_left", bits_shape, 0),
    [AB_OP_SHIFT_RIGHT] = BINARY("shift_right", bits_shape, 0),
    [AB_OP_MAX] = BINARY("max", any_shape, 0),
    [AB_OP_MIN] = BINARY("min", any_shape, 0),
    [AB_OP_EQ] = BINARY("eq", compare_shape, AB_COMMUTES),
    [AB_OP_LT] = BINARY("lt", compare_shape, 0),
    [AB_OP_LE] = BINARY("le", compare_shape, 0),
    [AB_OP_WHERE] = {"where", 3, 1, AB_POINTWISE | AB_FOLDS, where_shape, AB_ANY_STRIDES},
    [AB_OP_RANDOM] = {"random", 1, 1, AB_POINTWISE, random_shape, AB_ANY_STRIDES},

    [AB_OP_RESHAPE] = {"reshape", 1, 1, AB_VIEW | AB_FOLDS, reshape_shape, AB_ANY_STRIDES},
    [AB_OP_TRANSPOSE] = {"transpose", 1, 1, AB_VIEW | AB_FOLDS, transpose_shape, AB_ANY_STRIDES},
    [AB_OP_BROADCAST] = {"broadcast", 1, 1, AB_VIEW | AB_FOLDS, broadcast_shape, AB_ANY_STRIDES},
    [AB_OP_SLICE] = {"slice", 1, 1, AB_VIEW | AB_FOLDS, slice_shape, AB_ANY_STRIDES},

    [AB_OP_UNSLICE] = {"unslice", 1, 1, AB_FOLDS, unslice_shape, AB_ANY_STRIDES},
    [AB_OP_CONCAT] = {"concat", -1, 1, AB_FOLDS, concat_shape, AB_ANY_STRIDES},
    [AB_OP_CHECK_INDEX] = {"check_index", 1, 1, AB_FOLDS | AB_MAY_FAIL, check_index_shape,
                           AB_ROW_MAJOR},
    [AB_OP_GATHER] = {"gather", 2, 1, AB_FOLDS, gather_shape, AB_ROW_MAJOR},
    [AB_OP_SCATTER_ADD] = {"scatter_add", 2, 1, AB_TAKES_EPILOGUE | AB_FOLDS, scatter_shape,
                           AB_ROW_MAJOR},
    [AB_OP_SCATTER_MAX] = {"scatter_max", 2, 1, AB_FOLDS, scatter_shape, AB_ROW_MAJOR},
    [AB_OP_SCATTER_MUL] = {"scatter_mul", 2, 1, AB_FOLDS, scatter_shape, AB_ROW_MAJOR},
    [AB_OP_BITCAST] = {"bitcast", 1, 1, AB_FOLDS, bitcast_shape, AB_ROW_MAJOR},

    [AB_OP_SUM] = {"sum", 1, 1, AB_REDUCES | AB_FOLDS, reduce_shape, AB_ANY_STRIDES},
    [AB_OP_LARGEST] = {"largest", 1, 1, AB_REDUCES | AB_FOLDS, reduce_shape, AB_ANY_STRIDES},
    [AB_OP_PRODUCT] = {"product", 1, 1, AB_REDUCES | AB_FOLDS, reduce_shape, AB_ANY_STRIDES},
    [AB_OP_ARGMAX] = {"argmax", 1, 1, AB_FOLDS, argmax_shape, AB_ROW_MAJOR},
    [AB_OP_CUMSUM] = {"cumsum", 1, 1, AB_FOLDS, cumsum_shape, AB_ROW_MAJOR},
    [AB_OP_ARGSORT] = {"argsort", 1, 1, AB_FOLDS, argsort_shape, AB_ROW_MAJOR},

    [AB_OP_MATMUL] = {"matmul", 2, 1, AB_TAKES_EPILOGUE | AB_FOLDS, matmul_shape, AB_MATRICES},
    [AB_OP_CONV] = {"conv", 2, 1, AB_TAKES_EPILOGUE, conv_shape, AB_IMAGES},
    [AB_OP_CONV_DX] = {"conv_dx", 2, 1, AB_TAKES_EPILOGUE, conv_dx_shape, AB_IMAGES},
    [AB_OP_CONV_DW] = {"conv_dw", 2, 1, AB_TAKES_EPILOGUE, conv_dw_shape, AB_IMAGES},
    [AB_OP_SUM_POOL] = {"sum_pool", 1, 1, 0, pool_shape, AB_IMAGES},
    [AB_OP_SUM_POOL_DX] = {"sum_pool_dx", 1, 1, 0, sum_pool_dx_shape, AB_IMAGES},
    [AB_OP_MAX_POOL] = {"max_pool", 1, 1, 0, pool_shape, AB_IMAGES},
    [AB_OP_MAX_POOL_DX] = {"max_pool_dx", 2, 1, 0, max_pool_dx_shape, AB_IMAGES},
    [AB_OP_SOFTMAX] = {"softmax", 1, 1, 0, softmax_shape, AB_ROW_MAJOR},
    [AB_OP_LOG_SOFTMAX] = {"log_softmax", 1, 1, 0, softmax_shape, AB_ROW_MAJOR},
    [AB_OP_CROSS_ENTROPY] = {"cross_entropy", 2, 3, 0, cross_entropy_shape, AB_ROW_MAJOR},
    [AB_OP_NORM] = {"norm", 3, 3, 0, norm_shape, AB_ANY_STRIDES},
    [AB_OP_ATTENTION] = {"attention", 6, 1, 0, ab_check_attention, AB_HEADS},
    [AB_OP_ATTENTION_GRADIENTS] = {"attention_gradients", 7, 4, 0, ab_check_attention, AB_HEADS},

    [AB_OP_IF] = {"if", -1, -1, AB_CONTROLS | AB_MAY_FAIL, ab_check_control, AB_ROW_MAJOR},
    [AB_OP_SCAN] = {"scan", -1, -1, AB_CONTROLS | AB_MAY_FAIL, ab_check_control, AB_ROW_MAJOR},
    [AB_OP_WHILE] = {"while", -1, -1, AB_CONTROLS | AB_MAY_FAIL, ab_check_control, AB_ROW_MAJOR},
    [AB_OP_CUSTOM] = {"custom", -1, -1, AB_MAY_FAIL, NULL, AB_ROW_MAJOR},

    [AB_OP_OWN_GRADIENT] = {"own_gradient", -1, -1, 0, NULL, AB_ANY_STRIDES},
    [AB_OP_FUSED] = {"fused", -1, -1, 0, NULL, AB_ANY_STRIDES},
};
