// Emitting primitives, and the composites that several callers share. Each function checks its
// operands and raises what is wrong. Axes are not negative.
#ifndef AB_IR_BUILD_H
#define AB_IR_BUILD_H

#include "ir/graph.h"

// The first result of a new node: AB_EMIT(g, AB_OP_ADD, NULL, x, y).
#define AB_EMIT(g, op, attr, ...)                                                                  \
    (ab_emit(g, op, (ab_value *[]){__VA_ARGS__}, AB_LEN(((ab_value *[]){__VA_ARGS__})), attr)->out)

// ---- The boundary ----

// `data` must outlive the program, and is copied only if it is unaligned.
ab_value *ab_const(ab_graph *g, const ab_type *type, const void *data);
ab_value *ab_scalar(ab_graph *g, abele_dtype dtype, double number);
ab_value *ab_int_scalar(ab_graph *g, abele_dtype dtype, int64_t number);
ab_value *ab_int_list(ab_graph *g, const int64_t *numbers, int64_t count); // int64[count], copied
ab_value *ab_full(ab_graph *g, const ab_type *type, double number);
ab_value *ab_iota(ab_graph *g, abele_dtype dtype, int64_t count); // 0, 1, ... count - 1

// A scalar of the element type of `like`.
ab_value *ab_number(ab_graph *g, const ab_value *like, double number);

ab_value *ab_input(ab_graph *g, const ab_type *type, size_t index);
ab_value *ab_state(ab_graph *g, const ab_type *type, size_t index);
void ab_output(ab_graph *g, ab_value *x, size_t index);
void ab_assign(ab_graph *g, ab_value *x, size_t index);

// Ends the run with `status` unless `holds` is true everywhere. The message is `what`, followed by
// the element of `shown`, which has the same shape, at the first place where it is false.
void ab_guard(ab_graph *g, ab_value *holds, ab_value *shown, abele_status status, const char *what);

// ---- Pointwise ----

ab_value *ab_unary(ab_graph *g, ab_op op, ab_value *x);
ab_value *ab_binary(ab_graph *g, ab_op op, ab_value *x, ab_value *y);
ab_value *ab_where(ab_graph *g, ab_value *condition, ab_value *x, ab_value *y);
ab_value *ab_cast(ab_graph *g, ab_value *x, abele_dtype dtype);
ab_value *ab_not(ab_graph *g, ab_value *x);

// The value of x, with the gradient of `stand_in`, which broadcasts to it. The stand-in is computed
// only as far as its gradient needs.
ab_value *ab_surrogate(ab_graph *g, ab_value *x, ab_value *stand_in);

ab_value *ab_bitcast(ab_graph *g, ab_value *x, abele_dtype dtype);
ab_value *ab_random(ab_graph *g, ab_value *key, int64_t stream, const ab_type *shape);

// x - mean, which is cheaper to repeat than to store. Each sweep over x gives its own number, and
// passes merge only differences of the same sweep.
ab_value *ab_centred(ab_graph *g, ab_value *x, ab_value *mean, int sweep);

static inline ab_value *ab_add(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_ADD, x, y);
}
static inline ab_value *ab_sub(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_SUB, x, y);
}
static inline ab_value *ab_mul(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_MUL, x, y);
}
static inline ab_value *ab_div(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_DIV, x, y);
}
static inline ab_value *ab_neg(ab_graph *g, ab_value *x) { return ab_unary(g, AB_OP_NEG, x); }
static inline ab_value *ab_scale(ab_graph *g, ab_value *x, double factor) {
    return ab_mul(g, x, ab_number(g, x, factor));
}
static inline ab_value *ab_shift(ab_graph *g, ab_value *x, double term) {
    return ab_add(g, x, ab_number(g, x, term));
}
static inline ab_value *ab_one_minus(ab_graph *g, ab_value *x) {
    return ab_sub(g, ab_number(g, x, 1), x);
}
static inline ab_value *ab_equals(ab_graph *g, ab_value *x, double number) {
    return ab_binary(g, AB_OP_EQ, x, ab_number(g, x, number));
}
// x where the condition holds, and zero elsewhere.
static inline ab_value *ab_mask(ab_graph *g, ab_value *condition, ab_value *x) {
    return ab_where(g, condition, x, ab_number(g, x, 0));
}

// ---- Shapes. Of a `shape` argument, the element type is not read. ----

// The shape that NumPy broadcasts two shapes to, with the element type of the first.
ab_type ab_broadcast_type(ab_graph *g, const ab_type *a, const ab_type *b);

// `type` with a new axis of the given size.
ab_type ab_insert_dim(ab_graph *g, const ab_type *type, int axis, int64_t size);

ab_value *ab_reshape(ab_graph *g, ab_value *x, const ab_type *shape);
ab_value *ab_unsqueeze(ab_graph *g, ab_value *x, int axis);
ab_value *ab_squeeze(ab_graph *g, ab_value *x, ab_axes axes);
ab_value *ab_flatten(ab_graph *g, ab_value *x, int axis); // to two axes, split before `axis`
ab_value *ab_broadcast(ab_graph *g, ab_value *x, const ab_type *shape);

// Axis i of the result is axis order[i] of x.
ab_value *ab_transpose(ab_graph *g, ab_value *x, const int *order);
ab_value *ab_untranspose(ab_graph *g, ab_value *x, const int *order); // its inverse
ab_value *ab_move_axis(ab_graph *g, ab_value *x, int from, int to);
static inline ab_value *ab_transpose_matrices(ab_graph *g, ab_value *x) {
    return ab_move_axis(g, x, x->type.rank - 1, x->type.rank - 2);
}

// Along each axis, shape->dim[i] elements from start[i] on, step[i] apart. Steps may be negative.
ab_value *ab_slice(ab_graph *g, ab_value *x, const ab_type *shape, const int64_t *start,
                   const int64_t *step);
ab_value *ab_unslice(ab_graph *g, ab_value *x, const ab_type *shape, const int64_t *start,
                     const int64_t *step);
ab_value *ab_slice_axis(ab_graph *g, ab_value *x, int axis, int64_t start, int64_t count);
ab_value *ab_flip(ab_graph *g, ab_value *x, int axis);
ab_value *ab_concat(ab_graph *g, ab_value *const *parts, int count, int axis);

// ---- Indexing ----

// Indices of any integer type as int64 in [0, size). One outside [-size, size) ends the run.
ab_value *ab_check_index(ab_graph *g, ab_value *indices, int64_t size);

// As ONNX's Gather. It checks the indices.
ab_value *ab_gather(ab_graph *g, ab_value *x, ab_value *indices, int axis);

typedef enum {
    AB_SCATTER_SET, // of updates to one place, the last wins
    AB_SCATTER_ADD,
    AB_SCATTER_MUL,
    AB_SCATTER_MAX,
    AB_SCATTER_MIN,
} ab_scatter_mode;

// x, with `updates` combined into what ab_gather would pick, whose shape they broadcast to. It
// checks the indices. Equal candidates for a maximum or minimum share the gradient.
ab_value *ab_scatter(ab_graph *g, ab_value *x, ab_value *indices, ab_value *updates, int axis,
                     ab_scatter_mode mode);

// The int64 positions that sort x along an axis. Equals keep their order, and NaN is the largest.
ab_value *ab_argsort(ab_graph *g, ab_value *x, int axis, bool descending);

// A value of x's type that is ordered the other way round, and that this function turns back.
ab_value *ab_reverse_order(ab_graph *g, ab_value *x);

// ---- Reductions, which keep their axes ----

ab_value *ab_reduce(ab_graph *g, ab_op op, ab_value *x, ab_axes axes);
ab_value *ab_sum(ab_graph *g, ab_value *x, ab_axes axes);
ab_value *ab_mean(ab_graph *g, ab_value *x, ab_axes axes);
int64_t ab_reduced_count(const ab_type *type, ab_axes axes);

// The sum of all elements. It alone keeps no axis.
ab_value *ab_total(ab_graph *g, ab_value *x);

// The sum that undoes a broadcast from `shape`.
ab_value *ab_sum_to(ab_graph *g, ab_value *x, const ab_type *shape);

ab_value *ab_argmax(ab_graph *g, ab_value *x, int axis);
ab_value *ab_cumsum(ab_graph *g, ab_value *x, int axis);

// ---- Layers. These compute half-precision operands in float32. ----

// As NumPy's matmul, with vectors and broadcasting.
ab_value *ab_matmul(ab_graph *g, ab_value *a, ab_value *b);

// `w` is [O, C / groups, spatial axes], as in ONNX and PyTorch. Its shape gives window->kernel.
ab_value *ab_conv(ab_graph *g, ab_value *x, ab_value *w, const ab_window *window);

// AB_OP_MAX_POOL or AB_OP_SUM_POOL. Padding takes no part in either.
ab_value *ab_pool(ab_graph *g, ab_op op, ab_value *x, const ab_window *window);

// AB_OP_SOFTMAX or AB_OP_LOG_SOFTMAX.
ab_value *ab_softmax(ab_graph *g, ab_op op, ab_value *x, int axis);

// The gradient of x, given y = softmax(x) over the last axis and that of y. It is 0 for a row whose
// `dy` is, even if that row is NaN, as it is when all of it was masked and is then replaced.
ab_value *ab_softmax_gradient(ab_graph *g, ab_value *y, ab_value *dy);

// If `p` is a softmax, perhaps reshaped, transposed or cast: its logarithm as a log-softmax, which
// stays finite and has a stable gradient. Otherwise NULL.
ab_value *ab_log_of_softmax(ab_graph *g, ab_value *p);

ab_value *ab_gelu(ab_graph *g, ab_value *x, ab_gelu_form form);

// The labels as int64, with a negative one for `ignored`. Another that is no class ends the run.
ab_value *ab_check_labels(ab_graph *g, ab_value *labels, int64_t classes, int64_t ignored);

// -log softmax(logits)[label] over the last axis of `logits`, in the shape of `labels`, which is
// that of the other axes. It is 0 for the label `ignored`; another label out of range ends the run.
ab_value *ab_cross_entropy(ab_graph *g, ab_value *logits, ab_value *labels, int64_t ignored);

typedef struct {
    ab_value *y;
    ab_value *mean, *variance; // biased, with the axes kept; float32 if x is half-precision
} ab_normalized;

// (x - mean) / sqrt(variance + epsilon) * scale + bias, with statistics over `axes`. `scale` and
// `bias` broadcast to x and may be NULL. `across_samples` marks a batch norm, whose statistics span
// the whole batch even in a model written for one sample.
ab_normalized ab_norm(ab_graph *g, ab_value *x, ab_value *scale, ab_value *bias, ab_axes axes,
                      double epsilon, bool across_samples);

// 1 / sqrt(variance + epsilon)
ab_value *ab_inverse_deviation(ab_graph *g, ab_value *variance, double epsilon);

// For labels [...], bool [..., classes]: true at each label's class.
ab_value *ab_label_mask(ab_graph *g, ab_value *labels, int64_t classes);

// x as float32 if it is half-precision.
ab_value *ab_widen(ab_graph *g, ab_value *x);

#endif
