// Building the primitives that stay whole.
#include "ir/build.h"

static void expect_one_dtype(ab_graph *g, const ab_value *a, const ab_value *b) {
    AB_EXPECT(g, a->type.dtype == b->type.dtype, "the operands %s and %s differ in element type",
              ab_type_text(&a->type).text, ab_type_text(&b->type).text);
}

static ab_value *with_batch(ab_graph *g, ab_value *matrices, const ab_type *batch) {
    const int64_t *last = matrices->type.dim + matrices->type.rank - 2;
    ab_type shape = ab_insert_dim(g, batch, batch->rank, last[0]);
    shape = ab_insert_dim(g, &shape, shape.rank, last[1]);
    return ab_broadcast(g, matrices, &shape);
}

ab_value *ab_matmul(ab_graph *g, ab_value *a, ab_value *b) {
    expect_one_dtype(g, a, b);
    AB_EXPECT(g, a->type.rank && b->type.rank, "%s and %s cannot be multiplied as matrices",
              ab_type_text(&a->type).text, ab_type_text(&b->type).text);
    abele_dtype dtype = a->type.dtype;
    bool row = a->type.rank == 1, column = b->type.rank == 1;
    a = ab_widen(g, row ? ab_unsqueeze(g, a, 0) : a);
    b = ab_widen(g, column ? ab_unsqueeze(g, b, 1) : b);
    if (b->type.rank > 2) {
        ab_type a_batch = a->type, b_batch = b->type;
        a_batch.rank -= 2;
        b_batch.rank -= 2;
        ab_type batch = ab_broadcast_type(g, &a_batch, &b_batch);
        a = with_batch(g, a, &batch);
        b = with_batch(g, b, &batch);
    }
    ab_value *y = ab_cast(g, AB_EMIT(g, AB_OP_MATMUL, NULL, a, b), dtype);
    int rank = y->type.rank;
    return ab_squeeze(g, y, (row ? AB_AXIS(rank - 2) : 0) | (column ? AB_AXIS(rank - 1) : 0));
}

// Keeps only the entries of the image's spatial axes.
static ab_attr windowed(const ab_value *x, const ab_window *window) {
    ab_attr attr = {0};
    for (int i = 0; i < x->type.rank - 2 && i < AB_MAX_SPATIAL; i++) {
        attr.window.kernel[i] = window->kernel[i];
        attr.window.stride[i] = window->stride[i];
        attr.window.dilation[i] = window->dilation[i];
        attr.window.pad_before[i] = window->pad_before[i];
        attr.window.pad_after[i] = window->pad_after[i];
    }
    return attr;
}

ab_value *ab_conv(ab_graph *g, ab_value *x, ab_value *w, const ab_window *window) {
    expect_one_dtype(g, x, w);
    int rank = w->type.rank, order[AB_MAX_RANK] = {0};
    AB_EXPECT(g, rank == x->type.rank && rank >= 3, "filters of %s do not suit %s",
              ab_type_text(&w->type).text, ab_type_text(&x->type).text);
    ab_attr attr = windowed(x, window);
    attr.window.groups = window->groups;
    for (int i = 0; i < rank; i++) order[i] = i < rank - 2 ? i + 2 : rank - 1 - i;
    for (int i = 0; i < rank - 2 && i < AB_MAX_SPATIAL; i++)
        attr.window.kernel[i] = w->type.dim[i + 2];
    ab_value *image = ab_widen(g, x), *filters = ab_widen(g, ab_transpose(g, w, order));
    return ab_cast(g, AB_EMIT(g, AB_OP_CONV, &attr, image, filters), x->type.dtype);
}

ab_value *ab_pool(ab_graph *g, ab_op op, ab_value *x, const ab_window *window) {
    ab_attr attr = windowed(x, window);
    ab_value *image = ab_widen(g, x);
    return ab_cast(g, AB_EMIT(g, op, &attr, image), x->type.dtype);
}

ab_value *ab_softmax(ab_graph *g, ab_op op, ab_value *x, int axis) {
    int last = x->type.rank - 1;
    ab_value *rows = ab_move_axis(g, ab_widen(g, x), axis, last);
    return ab_cast(g, ab_move_axis(g, ab_unary(g, op, rows), last, axis), x->type.dtype);
}

// x * y, but 0 where x is, even if y is NaN. Its own gradient is the product's.
static ab_value *times_unless_zero(ab_graph *g, ab_value *x, ab_value *y) {
    ab_value *zero = ab_number(g, x, 0), *product = ab_mul(g, x, y);
    return ab_surrogate(g, ab_where(g, ab_binary(g, AB_OP_EQ, x, zero), zero, product), product);
}

ab_value *ab_softmax_gradient(ab_graph *g, ab_value *y, ab_value *dy) {
    ab_value *mean = ab_sum(g, times_unless_zero(g, dy, y), AB_AXIS(y->type.rank - 1));
    return times_unless_zero(g, ab_sub(g, dy, mean), y);
}

ab_value *ab_log_of_softmax(ab_graph *g, ab_value *p) {
    const ab_node *steps[8], *n = p->node;
    size_t count = 0;
    for (; n->op != AB_OP_SOFTMAX; n = n->in[0]->node) {
        bool keeps_values = n->op == AB_OP_RESHAPE || n->op == AB_OP_TRANSPOSE ||
                            (n->op == AB_OP_CAST && ab_is_float(n->out->type.dtype));
        if (!keeps_values || count == AB_LEN(steps)) return NULL;
        steps[count++] = n;
    }
    ab_value *y = ab_unary(g, AB_OP_LOG_SOFTMAX, n->in[0]);
    while (count > 0) y = ab_emit_like(g, steps[--count], &y)->out;
    return y;
}

ab_value *ab_gelu(ab_graph *g, ab_value *x, ab_gelu_form form) {
    ab_value *wide = ab_widen(g, x);
    return ab_cast(g, AB_EMIT(g, AB_OP_GELU, &(ab_attr){.index = form}, wide), x->type.dtype);
}

ab_value *ab_check_labels(ab_graph *g, ab_value *labels, int64_t classes, int64_t ignored) {
    AB_EXPECT(g, ab_is_integer(labels->type.dtype), "labels must be integers, not %s",
              ab_type_text(&labels->type).text);
    labels = ab_cast(g, labels, ABELE_INT64);
    ab_value *skipped = ab_binary(g, AB_OP_EQ, labels, ab_int_scalar(g, ABELE_INT64, ignored));
    ab_value *above = ab_binary(g, AB_OP_LE, ab_number(g, labels, 0), labels);
    ab_value *below = ab_binary(g, AB_OP_LT, labels, ab_int_scalar(g, ABELE_INT64, classes));
    ab_value *valid = ab_binary(g, AB_OP_MAX, skipped, ab_binary(g, AB_OP_MIN, above, below));
    const char *what = ab_arena_printf(
        &g->arena, "with %" PRId64 " classes a label must be from 0 to %" PRId64 ", but one is",
        classes, classes - 1);
    ab_guard(g, valid, labels, ABELE_INVALID, ab_need(g, (void *)what));
    return ignored < 0 ? labels : ab_where(g, skipped, ab_number(g, labels, -1), labels);
}

ab_value *ab_cross_entropy(ab_graph *g, ab_value *logits, ab_value *labels, int64_t ignored) {
    AB_EXPECT(g, logits->type.rank > 0, "a scalar has no axis of classes");
    // The primitive gives 0 for any label that is no class.
    labels = ab_check_labels(g, labels, logits->type.dim[logits->type.rank - 1], ignored);
    ab_value *wide = ab_widen(g, logits);
    return ab_cast(g, AB_EMIT(g, AB_OP_CROSS_ENTROPY, NULL, wide, labels), logits->type.dtype);
}

ab_value *ab_label_mask(ab_graph *g, ab_value *labels, int64_t classes) {
    // float32 holds these integers exactly, and compares at the speed of the work around it.
    abele_dtype dtype = classes <= 1 << 24 ? ABELE_FLOAT32 : ABELE_INT64;
    ab_value *column = ab_unsqueeze(g, ab_cast(g, labels, dtype), labels->type.rank);
    return ab_binary(g, AB_OP_EQ, column, ab_iota(g, dtype, classes));
}

ab_value *ab_inverse_deviation(ab_graph *g, ab_value *variance, double epsilon) {
    ab_value *deviation = ab_unary(g, AB_OP_SQRT, ab_shift(g, variance, epsilon));
    return ab_div(g, ab_number(g, variance, 1), deviation);
}

ab_normalized ab_norm(ab_graph *g, ab_value *x, ab_value *scale, ab_value *bias, ab_axes axes,
                      double epsilon, bool across_samples) {
    ab_value *wide = ab_widen(g, x);
    scale = scale ? ab_widen(g, scale) : ab_number(g, wide, 1);
    bias = bias ? ab_widen(g, bias) : ab_number(g, wide, 0);
    ab_attr attr = {.axes = axes, .real = epsilon, .index = across_samples};
    ab_value *out = AB_EMIT(g, AB_OP_NORM, &attr, wide, scale, bias);
    return (ab_normalized){ab_cast(g, &out[0], x->type.dtype), &out[1], &out[2]};
}
