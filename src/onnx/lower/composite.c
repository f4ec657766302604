// Composites that several families of operators use.
#include "base/limits.h"
#include "onnx/lower/call.h"

ab_value *ab_as_vector(ab_graph *g, ab_value *x) {
    return ab_reshape(g, x, &(ab_type){.rank = 1, .dim = {ab_elements(&x->type)}});
}

ab_value *ab_along(ab_graph *g, ab_value *vector, int axis, int rank) {
    ab_type shape = {.rank = rank - axis, .dim = {vector->type.dim[0]}};
    for (int i = 1; i < shape.rank; i++) shape.dim[i] = 1;
    return ab_reshape(g, vector, &shape);
}

ab_value *ab_positions(ab_graph *g, const ab_type *shape, int axis) {
    return ab_along(g, ab_iota(g, ABELE_INT64, shape->dim[axis]), axis, shape->rank);
}

ab_value *ab_l2_norm(ab_graph *g, ab_value *x, ab_axes axes) {
    ab_value *squares = ab_sum(g, ab_mul(g, x, x), axes);
    ab_value *zero = ab_equals(g, squares, 0);
    // The root has an infinite slope at zero, so it must not see one.
    return ab_fill_where(g, zero, 0, ab_unary(g, AB_OP_SQRT, ab_fill_where(g, zero, 1, squares)));
}

ab_value *ab_offsets_along(ab_graph *g, const ab_type *shape, ab_value *indices, int axis) {
    int64_t stride[AB_MAX_RANK];
    ab_dense_strides(shape, NULL, stride);
    ab_value *base = ab_int_scalar(g, ABELE_INT64, 0);
    for (int i = 0; i < shape->rank; i++) {
        if (i == axis) continue;
        ab_value *positions = ab_positions(g, &indices->type, i);
        base = ab_add(g, base, ab_scale(g, positions, (double)stride[i]));
    }
    return ab_add(g, base, ab_scale(g, indices, (double)stride[axis]));
}

ab_value *ab_take_along(ab_graph *g, ab_value *x, ab_value *indices, int axis) {
    return ab_gather(g, ab_as_vector(g, x), ab_offsets_along(g, &x->type, indices, axis), 0);
}

ab_value *ab_is_within(ab_graph *g, ab_value *x, double low, double high) {
    ab_value *above = ab_binary(g, AB_OP_LE, ab_number(g, x, low), x);
    return ab_both(g, above, ab_binary(g, AB_OP_LE, x, ab_number(g, x, high)));
}

void ab_guard_range(ab_graph *g, ab_value *x, double low, double high, const char *what) {
    char *message =
        ab_arena_printf(&g->arena, "'%s' must be from %.15g to %.15g, but holds", what, low, high);
    ab_guard(g, ab_is_within(g, x, low, high), x, ABELE_INVALID, ab_need(g, message));
}

ab_value *ab_zeros_from(ab_graph *g, const ab_type *type, ab_value *const *operands, int count) {
    ab_value *zero = ab_scalar(g, type->dtype, 0);
    for (int i = 0; i < count && ab_is_float(type->dtype); i++) {
        if (!operands[i] || !ab_is_float(operands[i]->type.dtype)) continue;
        ab_value *nothing = ab_slice_axis(g, ab_as_vector(g, operands[i]), 0, 0, 0);
        zero = ab_add(g, zero, ab_cast(g, ab_total(g, nothing), type->dtype));
    }
    return ab_broadcast(g, zero, type);
}

ab_value *ab_table_positions(ab_graph *g, int64_t count) {
    if (count > AB_MAX_TABLE)
        ab_raise(g, ABELE_UNSUPPORTED,
                 "it needs a table of %" PRId64 " positions, but the limit is %" PRId64, count,
                 AB_MAX_TABLE);
    return ab_iota(g, ABELE_INT64, count);
}

ab_value *ab_place_in_zeros(ab_graph *g, ab_value *x, int axis, int64_t start, int64_t size) {
    int64_t starts[AB_MAX_RANK] = {0}, steps[AB_MAX_RANK];
    for (int i = 0; i < AB_MAX_RANK; i++) steps[i] = 1;
    ab_type shape = x->type;
    shape.dim[axis] = size;
    starts[axis] = start;
    return ab_unslice(g, x, &shape, starts, steps);
}
