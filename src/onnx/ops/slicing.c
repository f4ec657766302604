// Operators that cut tensors apart, join them or pad them.
#include <stdlib.h>

#include "base/element.h"
#include "onnx/lower/call.h"
#include "onnx/ops/arithmetic.h"

static ab_value *lower_concat(ab_graph *g, ab_call *c) {
    int64_t axis = ab_required_attr(c, "axis", ABELE_ATTR_INT)->i;
    return ab_concat(g, c->in, c->in_count, ab_wrap_axis(g, axis, c->in[0]->type.rank));
}

// ---- Split ----

// Since opset 18 the last part may be smaller.
static ab_ints equal_parts(ab_graph *g, ab_call *c, int64_t size) {
    int count = c->out_count;
    int64_t part = ab_ceil_div(size, count), last = size - part * (count - 1);
    AB_EXPECT(g, last == part || (c->opset >= 18 && last >= 0),
              "an axis of size %" PRId64 " cannot be split into %d equal parts", size, count);
    int64_t *sizes = AB_ALLOC(g, int64_t, (size_t)count);
    for (int i = 0; i < count; i++) sizes[i] = i < count - 1 ? part : last;
    return (ab_ints){true, count, sizes};
}

static bool adds_up_to(ab_ints parts, int64_t size) {
    for (int i = 0; i < parts.count; size -= parts.at[i++])
        if (parts.at[i] < 0 || parts.at[i] > size) return false;
    return size == 0;
}

static ab_value *lower_split(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    int axis = ab_axis_attr(c, 0, x->type.rank);
    int64_t size = x->type.dim[axis];
    int64_t declared = c->opset < 18 ? c->out_count : ab_int_attr(c, "num_outputs", c->out_count);
    AB_EXPECT(g, declared == c->out_count, "'num_outputs' is %" PRId64 ", but there are %d outputs",
              declared, c->out_count);
    ab_ints parts = ab_moved_ints(c, 13, 1, "split");
    if (!parts.count) parts = equal_parts(g, c, size);
    AB_EXPECT(g, parts.count == c->out_count && adds_up_to(parts, size),
              "'split' is %s, but must be %d sizes that add up to %" PRId64,
              ab_list_text(parts).text, c->out_count, size);
    int64_t start = 0;
    for (int i = 0; i < parts.count; start += parts.at[i++])
        c->out[i] = ab_slice_axis(g, x, axis, start, parts.at[i]);
    return c->out[0];
}

// ---- Slice ----

// The operands of ab_slice and ab_unslice.
typedef struct {
    ab_type shape;
    int64_t start[AB_MAX_RANK], step[AB_MAX_RANK];
} box;

static box whole_box(const ab_type *type) {
    box b = {.shape = *type};
    for (int i = 0; i < type->rank; i++) b.step[i] = 1;
    return b;
}

static int64_t clamped_index(int64_t index, int64_t size, int64_t low, int64_t high) {
    return ab_min64(ab_max64(index < 0 ? index + size : index, low), high);
}

static void narrow(box *b, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = b->shape.dim[axis], back = step < 0;
    start = clamped_index(start, size, 0, size - back);
    end = clamped_index(end, size, -back, size - back);
    int64_t span = ab_max64(back ? start - end : end - start, 0);
    int64_t count = span ? llabs((span - 1) / step) + 1 : 0;
    b->shape.dim[axis] = count;
    b->start[axis] = count ? start : 0;
    b->step[axis] = count > 1 ? step : 1;
}

// The axes that an optional list names, which are by default the first `count`.
static void list_axes(ab_graph *g, ab_ints listed, int count, int rank, int *axes) {
    AB_EXPECT(g, count <= rank, "%d axes are given, but the data has rank %d", count, rank);
    ab_wrap_axes(g, listed, rank); // for its check that none comes twice
    for (int i = 0; i < count; i++)
        axes[i] = ab_wrap_axis(g, listed.given ? listed.at[i] : i, rank);
}

static void expect_length(ab_graph *g, ab_ints list, const char *what, ab_ints starts) {
    AB_EXPECT(g, !list.given || list.count == starts.count,
              "'%s' is %s, but must be as long as 'starts', which is %s", what,
              ab_list_text(list).text, ab_list_text(starts).text);
}

static ab_value *lower_slice(ab_graph *g, ab_call *c) {
    ab_ints starts = ab_moved_ints(c, 10, 1, "starts"), ends = ab_moved_ints(c, 10, 2, "ends");
    ab_ints listed = ab_moved_ints(c, 10, 3, "axes"), steps = ab_known_ints(c, 4, "steps");
    AB_EXPECT(g, starts.given && ends.given, "'%s' is missing", starts.given ? "ends" : "starts");
    expect_length(g, ends, "ends", starts);
    expect_length(g, listed, "axes", starts);
    expect_length(g, steps, "steps", starts);
    box b = whole_box(&c->in[0]->type);
    int axes[AB_MAX_RANK];
    list_axes(g, listed, starts.count, b.shape.rank, axes);
    for (int i = 0; i < starts.count; i++) {
        int64_t step = steps.given ? steps.at[i] : 1;
        AB_EXPECT(g, step != 0, "'steps' is %s, but no step may be 0", ab_list_text(steps).text);
        narrow(&b, axes[i], starts.at[i], ends.at[i], step);
    }
    return ab_slice(g, c->in[0], &b.shape, b.start, b.step);
}

// ---- Pad ----

typedef enum { PAD_CONSTANT, PAD_REFLECT, PAD_EDGE, PAD_WRAP } pad_mode;

// Sets the part of the input that negative pads leave, and where it lies in the result.
static void read_pads(ab_graph *g, ab_call *c, box *kept, box *placed) {
    ab_ints pads = ab_moved_ints(c, 11, 1, "pads"), listed = ab_known_ints(c, 3, "axes");
    const ab_type *type = &c->in[0]->type;
    int count = listed.given ? listed.count : type->rank, axes[AB_MAX_RANK];
    list_axes(g, listed, count, type->rank, axes);
    AB_EXPECT(g, pads.given && pads.count == 2 * count,
              "'pads' is %s, but must have two elements for each of %d axes",
              ab_list_text(pads).text, count);
    *kept = *placed = whole_box(type);
    for (int i = 0; i < count; i++) {
        int64_t before = pads.at[i], after = pads.at[count + i], size = type->dim[axes[i]];
        bool in_range =
            ab_min64(before, after) > -AB_MAX_ELEMENTS && ab_max64(before, after) < AB_MAX_ELEMENTS;
        AB_EXPECT(g, in_range && size + before + after >= 0,
                  "axis %d of shape %s cannot be padded by %" PRId64 " and %" PRId64, axes[i],
                  ab_shape_text(type).text, before, after);
        int64_t left = ab_max64(size + ab_min64(before, 0) + ab_min64(after, 0), 0);
        kept->shape.dim[axes[i]] = left;
        kept->start[axes[i]] = left ? ab_max64(-before, 0) : 0;
        placed->shape.dim[axes[i]] = size + before + after;
        placed->start[axes[i]] = left ? ab_max64(before, 0) : 0;
    }
    ab_expect_valid(g, &placed->shape);
}

// The value to pad with, or NULL for zero.
static ab_value *pad_value(ab_graph *g, ab_call *c) {
    ab_value *fill = c->opset >= 11 ? ab_scalar_input(c, 2, "constant_value")
                                    : ab_number(g, c->in[0], ab_float_attr(c, "value", 0));
    if (!fill) return NULL;
    AB_EXPECT(g, fill->type.dtype == c->in[0]->type.dtype,
              "'constant_value' is %s, but the data is %s", abele_dtype_name(fill->type.dtype),
              abele_dtype_name(c->in[0]->type.dtype));
    const void *data = ab_known_and_unwanted(g, fill);
    return data && ab_load_real(data, fill->type.dtype, 0) == 0 ? NULL : fill;
}

static ab_value *pad_with_value(ab_graph *g, ab_value *x, int axis, const box *placed,
                                ab_value *fill) {
    ab_type before = x->type, after = x->type;
    before.dim[axis] = placed->start[axis];
    after.dim[axis] = placed->shape.dim[axis] - placed->start[axis] - x->type.dim[axis];
    ab_value *parts[3] = {ab_broadcast(g, fill, &before), x};
    parts[2] = ab_broadcast(g, fill, &after);
    return ab_concat(g, parts, 3, axis);
}

// The elements that stand at these positions, which may lie outside [0, size).
static ab_value *pad_sources(ab_graph *g, pad_mode mode, ab_value *positions, int64_t size) {
    if (mode == PAD_EDGE || size == 1)
        return ab_binary(g, AB_OP_MIN, ab_unary(g, AB_OP_RELU, positions),
                         ab_int_scalar(g, ABELE_INT64, size - 1));
    ab_value *period = ab_int_scalar(g, ABELE_INT64, mode == PAD_WRAP ? size : 2 * (size - 1));
    ab_value *phase = ab_floor_mod(g, positions, period);
    return mode == PAD_WRAP ? phase : ab_binary(g, AB_OP_MIN, phase, ab_sub(g, period, phase));
}

static ab_value *pad_with_copies(ab_graph *g, ab_value *x, int axis, const box *placed,
                                 pad_mode mode) {
    int64_t size = x->type.dim[axis], count = placed->shape.dim[axis];
    AB_EXPECT(g, size > 0, "axis %d of shape %s has no element to pad with", axis,
              ab_shape_text(&x->type).text);
    ab_value *positions = ab_shift(g, ab_iota(g, ABELE_INT64, count), -(double)placed->start[axis]);
    return ab_gather(g, x, pad_sources(g, mode, positions, size), axis);
}

static ab_value *lower_pad(ab_graph *g, ab_call *c) {
    pad_mode mode = (pad_mode)ab_choice_attr(
        c, "mode", c->opset < 19 ? "constant, reflect, edge" : "constant, reflect, edge, wrap");
    ab_value *fill = pad_value(g, c);
    box kept, placed;
    read_pads(g, c, &kept, &placed);
    ab_value *y = ab_slice(g, c->in[0], &kept.shape, kept.start, kept.step);
    if (mode == PAD_CONSTANT && !fill)
        return ab_unslice(g, y, &placed.shape, placed.start, placed.step);
    for (int axis = 0; axis < y->type.rank; axis++) {
        if (y->type.dim[axis] == placed.shape.dim[axis]) continue;
        y = mode == PAD_CONSTANT ? pad_with_value(g, y, axis, &placed, fill)
                                 : pad_with_copies(g, y, axis, &placed, mode);
    }
    return y;
}

const ab_operator ab_slicing_operators[] = {
    {"Concat", 4, 1, AB_MANY, 1, AB_ANY_TYPE | AB_ALIKE, lower_concat, 0},
    {"Pad", 2, 1, 4, 1, AB_ANY_TYPE, lower_pad, 0},
    {"Slice", 1, 1, 5, 1, AB_ANY_TYPE, lower_slice, 0},
    {"Split", 2, 1, 2, AB_MANY, AB_ANY_TYPE, lower_split, 0},
    {0},
};
