// Operators that write updates into a tensor.
#include "onnx/ops/arithmetic.h"
#include "onnx/ops/indexing.h"

// The reductions are the ab_scatter_modes, and then this one.
enum { SCATTER_MEAN = AB_SCATTER_MIN + 1 };

static int read_reduction(ab_call *c) {
    if (c->opset < 16) return AB_SCATTER_SET;
    return ab_choice_attr(c, "reduction",
                          c->opset < 18   ? "none, add, mul"
                          : c->opset < 29 ? "none, add, mul, max, min"
                                          : "none, add, mul, max, min, mean");
}

static void expect_updates(ab_graph *g, const ab_value *updates, ab_type shape, abele_dtype dtype) {
    shape.dtype = dtype;
    AB_EXPECT(g, ab_same_type(&updates->type, &shape), "the updates must be %s, but are %s",
              ab_type_text(&shape).text, ab_type_text(&updates->type).text);
}

// Floats are added up in float64. Integers round down, and their quotients and remainders are
// added up apart, so that nothing overflows.
static ab_value *scatter_mean(ab_graph *g, ab_value *x, ab_value *offsets, ab_value *updates) {
    ab_expect_kind(g, x, AB_NUMBERS, "data");
    abele_dtype dtype = x->type.dtype;
    abele_dtype wide = ab_is_float(dtype)      ? ABELE_FLOAT64
                       : ab_is_unsigned(dtype) ? ABELE_UINT64
                                               : ABELE_INT64;
    ab_type places = x->type;
    places.dtype = wide;
    for (int i = 1; i < places.rank; i++) places.dim[i] = 1;
    ab_value *one = ab_scalar(g, wide, 1);
    ab_value *counts =
        ab_scatter(g, ab_broadcast(g, one, &places), offsets, one, 0, AB_SCATTER_ADD);
    x = ab_cast(g, x, wide);
    updates = ab_cast(g, updates, wide);
    if (ab_is_float(dtype)) {
        ab_value *sums = ab_scatter(g, x, offsets, updates, 0, AB_SCATTER_ADD);
        return ab_cast(g, ab_div(g, sums, counts), dtype);
    }
    ab_value *rivals = ab_gather(g, counts, offsets, 0), *parts[2];
    for (int i = 0; i < 2; i++) {
        ab_op op = i ? AB_OP_REM : AB_OP_DIV;
        ab_value *own = ab_binary(g, op, x, counts), *terms = ab_binary(g, op, updates, rivals);
        parts[i] = ab_scatter(g, own, offsets, terms, 0, AB_SCATTER_ADD);
    }
    ab_value *even = ab_sub(g, parts[1], ab_floor_mod(g, parts[1], counts));
    return ab_cast(g, ab_add(g, parts[0], ab_div(g, even, counts)), dtype);
}

// Writes the updates at offsets into the first `count` axes of the data.
static ab_value *scatter_at(ab_graph *g, ab_call *c, ab_value *offsets, int count) {
    ab_value *x = ab_merge_leading(g, c->in[0], count);
    int mode = read_reduction(c);
    ab_value *y = mode == SCATTER_MEAN
                      ? scatter_mean(g, x, offsets, c->in[2])
                      : ab_scatter(g, x, offsets, c->in[2], 0, (ab_scatter_mode)mode);
    if (ab_elements(&offsets->type) == 0) y = ab_with_zero_gradient(g, y, c->in[2]);
    return ab_reshape(g, y, &c->in[0]->type);
}

static ab_value *lower_scatter_elements(ab_graph *g, ab_call *c) {
    const ab_type *shape = &c->in[0]->type;
    int axis = ab_axis_attr(c, 0, shape->rank);
    ab_value *indices = ab_element_indices(g, c, axis);
    expect_updates(g, c->in[2], indices->type, shape->dtype);
    return scatter_at(g, c, ab_offsets_along(g, shape, indices, axis), shape->rank);
}

static ab_value *lower_scatter_nd(ab_graph *g, ab_call *c) {
    const ab_type *shape = &c->in[0]->type;
    ab_value *indices = ab_indices_into(g, c, 0);
    ab_expect_rank(g, indices, 1, AB_MAX_RANK, "indices");
    ab_type updates = indices->type;
    int64_t depth = updates.dim[--updates.rank];
    AB_EXPECT(g, depth <= shape->rank, "indices of shape %s do not fit data of shape %s",
              ab_shape_text(&indices->type).text, ab_shape_text(shape).text);
    for (int64_t i = depth; i < shape->rank; i++)
        updates = ab_insert_dim(g, &updates, updates.rank, shape->dim[i]);
    expect_updates(g, c->in[2], updates, shape->dtype);
    return scatter_at(g, c, ab_tuple_offsets(g, shape, indices, 0), (int)depth);
}

// For each sample, where its update begins in a cache of `size`, as [B, 1].
static ab_value *write_starts(ab_graph *g, ab_call *c, int64_t size, int64_t length) {
    bool circular = ab_choice_attr(c, "mode", "linear, circular");
    ab_type column = {ABELE_INT64, 2, {c->in[0]->type.dim[0], 1}};
    if (!c->in[2]) return ab_full(g, &column, 0);
    ab_expect_vector(g, ab_index_input(c, 2, "write_indices"), column.dim[0], "write_indices");
    ab_value *starts = ab_reshape(g, ab_cast(g, c->in[2], ABELE_INT64), &column);
    if (circular) return ab_floor_mod(g, starts, ab_number(g, starts, (double)size));
    ab_guard_range(g, starts, 0, (double)(size - length), "write_indices");
    return starts;
}

// Each place of the cache reads the update that falls on it, if one does.
static ab_value *lower_tensor_scatter(ab_graph *g, ab_call *c) {
    ab_value *cache = c->in[0], *update = c->in[1];
    int rank = cache->type.rank, axis = ab_axis_attr(c, -2, rank);
    AB_EXPECT(g, axis > 0, "the axis must not be 0, which is that of the batch");
    ab_expect_rank(g, update, rank, rank, "update");
    ab_type fitting = cache->type;
    int64_t size = fitting.dim[axis], length = ab_min64(update->type.dim[axis], size);
    fitting.dim[axis] = length;
    expect_updates(g, update, fitting, fitting.dtype);
    ab_value *starts = write_starts(g, c, size, length);
    if (length == 0) return ab_with_zero_gradient(g, cache, update);

    ab_value *distance = ab_sub(g, ab_iota(g, ABELE_INT64, size), starts);
    distance = ab_floor_mod(g, distance, ab_number(g, distance, (double)size));
    ab_value *written = ab_is_within(g, distance, 0, (double)length - 1);
    ab_value *sources = ab_mask(g, written, distance);
    ab_value *fresh = ab_take_per_row(g, ab_move_axis(g, update, axis, 1), sources);
    while (written->type.rank < rank) written = ab_unsqueeze(g, written, 2);
    written = ab_move_axis(g, written, 1, axis);
    return ab_where(g, written, ab_move_axis(g, fresh, 1, axis), cache);
}

const ab_operator ab_scatter_operators[] = {
    {"Scatter", 9, 3, 3, 1, AB_ANY_TYPE, lower_scatter_elements, 0},
    {"ScatterElements", 11, 3, 3, 1, AB_ANY_TYPE, lower_scatter_elements, 0},
    {"ScatterND", 11, 3, 3, 1, AB_ANY_TYPE, lower_scatter_nd, 0},
    {"TensorScatter", 24, 2, 3, 1, AB_ANY_TYPE, lower_tensor_scatter, 0},
    {0},
};
