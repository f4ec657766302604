// Building work on indices: gathering, scattering and sorting.
#include "ir/build.h"

static void expect_axis(ab_graph *g, const ab_value *x, int axis) {
    AB_EXPECT(g, axis >= 0 && axis < x->type.rank, "axis %d is outside %s", axis,
              ab_type_text(&x->type).text);
}

ab_value *ab_check_index(ab_graph *g, ab_value *indices, int64_t size) {
    AB_EXPECT(g, ab_is_integer(indices->type.dtype), "indices must be integers, not %s",
              ab_type_text(&indices->type).text);
    const ab_node *maker = indices->node;
    if (maker->op == AB_OP_CHECK_INDEX && maker->attr->index == size) return indices;
    ab_value *wide = ab_cast(g, indices, ABELE_INT64);
    return AB_EMIT(g, AB_OP_CHECK_INDEX, &(ab_attr){.index = size}, wide);
}

static ab_value *pick(ab_graph *g, ab_value *x, ab_value *checked, int axis) {
    return AB_EMIT(g, AB_OP_GATHER, &(ab_attr){.index = axis}, x, checked);
}

ab_value *ab_gather(ab_graph *g, ab_value *x, ab_value *indices, int axis) {
    expect_axis(g, x, axis);
    return pick(g, x, ab_check_index(g, indices, x->type.dim[axis]), axis);
}

ab_value *ab_reverse_order(ab_graph *g, ab_value *x) {
    abele_dtype dtype = x->type.dtype;
    if (ab_is_float(dtype)) return ab_neg(g, x);
    return dtype == ABELE_BOOL ? ab_not(g, x)
                               : ab_binary(g, AB_OP_XOR, x, ab_int_scalar(g, dtype, -1));
}

static ab_value *spread(ab_graph *g, ab_op op, const ab_type *shape, ab_value *updates,
                        ab_value *checked, int axis) {
    return AB_EMIT(g, op, (&(ab_attr){.type = *shape, .index = axis}), updates, checked);
}

// Each place of x reads the last update that names it.
static ab_value *scatter_set(ab_graph *g, ab_value *x, ab_value *checked, ab_value *updates,
                             int axis) {
    ab_type places = {ABELE_INT64, 1, {x->type.dim[axis]}};
    ab_value *order = ab_iota(g, ABELE_INT64, checked->type.dim[0]), *zero = ab_number(g, order, 0);
    ab_value *last = spread(g, AB_OP_SCATTER_MAX, &places, order, checked, 0);
    ab_value *named = ab_binary(g, AB_OP_LE, zero, last);
    while (named->type.rank < x->type.rank - axis) named = ab_unsqueeze(g, named, 1);
    return ab_where(g, named, pick(g, updates, ab_binary(g, AB_OP_MAX, last, zero), axis), x);
}

// x takes part as one more update to each place, so that all candidates are treated alike.
static ab_value *scatter_max(ab_graph *g, ab_value *x, ab_value *checked, ab_value *updates,
                             int axis) {
    ab_value *own = ab_iota(g, ABELE_INT64, x->type.dim[axis]);
    updates = ab_concat(g, (ab_value *[]){x, updates}, 2, axis);
    checked = ab_concat(g, (ab_value *[]){own, checked}, 2, 0);
    return spread(g, AB_OP_SCATTER_MAX, &x->type, updates, checked, axis);
}

static ab_value *combine(ab_graph *g, ab_value *x, ab_value *checked, ab_value *updates, int axis,
                         ab_scatter_mode mode) {
    switch (mode) {
    case AB_SCATTER_ADD:
        return ab_add(g, x, spread(g, AB_OP_SCATTER_ADD, &x->type, updates, checked, axis));
    case AB_SCATTER_MUL:
        return ab_mul(g, x, spread(g, AB_OP_SCATTER_MUL, &x->type, updates, checked, axis));
    case AB_SCATTER_MAX: return scatter_max(g, x, checked, updates, axis);
    case AB_SCATTER_MIN:
        x = ab_reverse_order(g, x);
        return ab_reverse_order(g, scatter_max(g, x, checked, ab_reverse_order(g, updates), axis));
    default: return scatter_set(g, x, checked, updates, axis);
    }
}

ab_value *ab_scatter(ab_graph *g, ab_value *x, ab_value *indices, ab_value *updates, int axis,
                     ab_scatter_mode mode) {
    expect_axis(g, x, axis);
    abele_dtype dtype = x->type.dtype;
    AB_EXPECT(g, updates->type.dtype == dtype, "updates of %s do not suit %s",
              ab_type_text(&updates->type).text, ab_type_text(&x->type).text);
    ab_value *checked = ab_check_index(g, indices, x->type.dim[axis]);
    updates = ab_broadcast(g, updates, &pick(g, x, checked, axis)->type);
    ab_type listed = x->type;
    listed.dim[axis] = ab_elements(&checked->type);
    if (listed.dim[axis] == 0) return x;
    checked = ab_reshape(g, checked, &(ab_type){.rank = 1, .dim = {listed.dim[axis]}});
    updates = ab_reshape(g, updates, &listed);
    if (dtype == ABELE_BOOL && mode == AB_SCATTER_ADD) mode = AB_SCATTER_MAX;
    if (dtype == ABELE_BOOL && mode == AB_SCATTER_MUL) mode = AB_SCATTER_MIN;
    return ab_cast(g, combine(g, ab_widen(g, x), checked, ab_widen(g, updates), axis, mode), dtype);
}

// A descending order is the ascending one of the mirrored axis, read backwards. That keeps NaN the
// largest, and equals in their order.
ab_value *ab_argsort(ab_graph *g, ab_value *x, int axis, bool descending) {
    expect_axis(g, x, axis);
    if (!descending) return AB_EMIT(g, AB_OP_ARGSORT, &(ab_attr){.index = axis}, x);
    ab_value *order = AB_EMIT(g, AB_OP_ARGSORT, &(ab_attr){.index = axis}, ab_flip(g, x, axis));
    return ab_sub(g, ab_int_scalar(g, ABELE_INT64, x->type.dim[axis] - 1), ab_flip(g, order, axis));
}
