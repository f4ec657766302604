// What a lowering function works with: one node, and checked access to its attributes and operands.
// Every getter raises what is wrong.
#ifndef AB_ONNX_LOWER_CALL_H
#define AB_ONNX_LOWER_CALL_H

#include "ir/build.h"
#include "ir/control.h"
#include "onnx/lower/lower.h"
#include "onnx/operator.h"

// What all nodes of one lowering share.
typedef struct {
    ab_lowering *lowering;
    ab_names operators;
    ab_names stored; // ab_onnx_stored by name
    int64_t streams; // how many random streams are taken
    int64_t draws;   // how many of them are drawn from
    size_t lowered;  // nodes
    int gradient_depth;
} ab_shared;

// The names of one graph, inside those of the graphs around it.
typedef struct ab_scope {
    const ab_onnx_graph *graph;
    struct ab_scope *outer;
    ab_names *values;
    ab_names initializers;
} ab_scope;

struct ab_call {
    ab_graph *g;
    ab_shared *shared;
    ab_scope *scope;
    const ab_onnx_node *node;
    const ab_operator *row;
    int opset, variant;
    int in_count, out_count;
    ab_value **in;  // NULL for one that is omitted, up to the row's max_inputs
    ab_value **out; // with room for the row's max_outputs; one left NULL is not implemented
    bool *was_read; // for each attribute; one that no getter asked for is an error
};

// Calls the row's function, and sees to AB_WIDENS. Returns the first output.
ab_value *ab_apply_row(ab_call *c);

// Writes out a subgraph on a value for each of its inputs, and returns its outputs.
ab_value **ab_lower_subgraph(ab_call *c, const ab_onnx_graph *graph, ab_value *const *inputs);

// Fresh float32 numbers in [0, 1), which differ for each call, step, trip and sample.
ab_value *ab_draw(ab_call *c, const ab_type *shape);

// Gives a stored tensor a new value after each step, as a batch norm does its statistics.
void ab_update_stored(ab_call *c, const char *name, ab_value *value);

// A tensor of the model as a constant.
ab_value *ab_tensor_value(ab_graph *g, const ab_onnx_tensor *tensor);

typedef struct {
    bool given;
    int count;
    const int64_t *at;
} ab_ints;

static inline ab_short_text ab_list_text(ab_ints list) { return ab_ints_text(list.at, list.count); }

// ---- Attributes ----

// NULL if the node lacks it.
const ab_onnx_attr *ab_find_attr(ab_call *c, const char *name, int type);
const ab_onnx_attr *ab_required_attr(ab_call *c, const char *name, int type);

int64_t ab_int_attr(ab_call *c, const char *name, int64_t fallback);
double ab_float_attr(ab_call *c, const char *name, double fallback);
bool ab_flag_attr(ab_call *c, const char *name, bool fallback);
ab_ints ab_ints_attr(ab_call *c, const char *name);
ab_ints ab_required_ints(ab_call *c, const char *name);

// An integer from 1 to INT32_MAX. It is required if the fallback is 0.
int64_t ab_count_attr(ab_call *c, const char *name, int64_t fallback);

// Which of `choices`, separated by ", ", a string attribute is. The first is the default.
int ab_choice_attr(ab_call *c, const char *name, const char *choices);

// An attribute that holds a TensorProto.DataType.
abele_dtype ab_dtype_attr(ab_call *c, const char *name, abele_dtype fallback);

// The attribute "axis", in [0, rank).
int ab_axis_attr(ab_call *c, int64_t fallback, int rank);

// ---- Operands. `what` is the operand's name in the standard. ----

// An operand with one element, as a scalar. NULL if it is omitted.
ab_value *ab_scalar_input(ab_call *c, int index, const char *what);

// The elements of an operand that decides a shape. See ab_decide for one that depends on the data.
const void *ab_known_input(ab_call *c, int index, const char *what);

// The same for an operand with one element, which is truncated to an integer.
int64_t ab_known_int(ab_call *c, int index, const char *what);

// The same for a list of integers, which may be omitted.
ab_ints ab_known_ints(ab_call *c, int index, const char *what);

// A list that was the attribute `what` before `opset`, and is input `index` since.
ab_ints ab_moved_ints(ab_call *c, int opset, int index, const char *what);

// As ab_known, for a shortcut that drops x. NULL also for a constant whose gradient is wanted.
const void *ab_known_and_unwanted(ab_graph *g, ab_value *x);

// Raises unless the operand is of an integer type.
ab_value *ab_index_input(ab_call *c, int index, const char *what);

// ---- Checks ----

// `kinds` is a union of AB_FLOATS, AB_INTEGERS and AB_BOOLS.
void ab_expect_kind(ab_graph *g, const ab_value *x, unsigned kinds, const char *what);
void ab_expect_rank(ab_graph *g, const ab_value *x, int least, int most, const char *what);
void ab_expect_dims(ab_graph *g, const ab_value *x, const ab_type *shape, const char *what);
void ab_expect_vector(ab_graph *g, const ab_value *x, int64_t size, const char *what);

// Raises unless `x` broadcasts to `shape` without making it larger.
void ab_expect_fits(ab_graph *g, const ab_value *x, const ab_type *shape, const char *what);

// An axis in [-rank, rank) as one in [0, rank).
int ab_wrap_axis(ab_graph *g, int64_t axis, int rank);

// The same for a list, in which no axis may come twice.
ab_axes ab_wrap_axes(ab_graph *g, ab_ints axes, int rank);

// A type with the listed dimensions, which are not checked.
ab_type ab_listed_shape(ab_graph *g, abele_dtype dtype, ab_ints dims);

// ---- Composites that several families use ----

ab_value *ab_as_vector(ab_graph *g, ab_value *x);

// A vector reshaped so that it broadcasts along `axis` of a tensor of the given rank.
ab_value *ab_along(ab_graph *g, ab_value *vector, int axis, int rank);

// The int64 positions 0, 1, ... along one axis of `shape`, which broadcast to it.
ab_value *ab_positions(ab_graph *g, const ab_type *shape, int axis);

// The Euclidean norm over `axes`, which are kept. Its gradient at zero is zero.
ab_value *ab_l2_norm(ab_graph *g, ab_value *x, ab_axes axes);

// The row-major offsets in `shape` of the elements that ab_take_along picks.
ab_value *ab_offsets_along(ab_graph *g, const ab_type *shape, ab_value *indices, int axis);

// As ONNX's GatherElements, for int64 indices that are known to be in range.
ab_value *ab_take_along(ab_graph *g, ab_value *x, ab_value *indices, int axis);

// Zeros of a type, as the result of work on empty tensors. Each floating-point operand, which may
// be NULL, gets the gradient zero from them, rather than none.
ab_value *ab_zeros_from(ab_graph *g, const ab_type *type, ab_value *const *operands, int count);

// The int64 positions 0, 1, ... count - 1, where a number of the model gives the count. Raises if
// it is too large for a table.
ab_value *ab_table_positions(ab_graph *g, int64_t count);

// x at `start` of an axis of `size` that is otherwise zeros.
ab_value *ab_place_in_zeros(ab_graph *g, ab_value *x, int axis, int64_t start, int64_t size);

// Whether low <= x <= high. The type of x must hold both numbers.
ab_value *ab_is_within(ab_graph *g, ab_value *x, double low, double high);

// Ends the run unless that is so everywhere. `what` is the operand's name in the standard.
void ab_guard_range(ab_graph *g, ab_value *x, double low, double high, const char *what);

static inline ab_value *ab_is_negative(ab_graph *g, ab_value *x) {
    return ab_binary(g, AB_OP_LT, x, ab_number(g, x, 0));
}
static inline ab_value *ab_both(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_MIN, x, y);
}
static inline ab_value *ab_either(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_MAX, x, y);
}
// `number` where the condition holds, and x elsewhere.
static inline ab_value *ab_fill_where(ab_graph *g, ab_value *condition, double number,
                                      ab_value *x) {
    return ab_where(g, condition, ab_number(g, x, number), x);
}

#endif
