// The operators of the domain ai.graphcore that sort, and that scatter and gather by groups.
#include <math.h>

#include "onnx/ops/sorting.h"

// ---- Sorting. It is always stable. ----

static ab_value *lower_sort(ab_graph *g, ab_call *c) {
    int axis = ab_axis_attr(c, -1, c->in[0]->type.rank);
    ab_flag_attr(c, "stable", false);
    ab_value *order = ab_argsort(g, c->in[0], axis, ab_flag_attr(c, "descending", false));
    c->out[1] = ab_cast(g, order, ABELE_INT32);
    return ab_take_along(g, c->in[0], order, axis);
}

// Of an even count, the lower of the middle two.
static ab_value *lower_median(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    int rank = x->type.rank, order[AB_MAX_RANK] = {0}, kept = 0;
    ab_ints listed = ab_ints_attr(c, "axes");
    ab_axes axes = listed.count ? ab_wrap_axes(g, listed, rank) : AB_AXES(0, rank);
    int64_t count = ab_reduced_count(&x->type, axes);
    AB_EXPECT(g, count > 0, "%s has no median along an empty axis", ab_type_text(&x->type).text);
    bool keeps = ab_flag_attr(c, "keepdims", true);
    ab_type shape = {0};
    for (int i = 0; i < rank; i++) {
        bool reduced = axes & AB_AXIS(i);
        if (!reduced) order[kept++] = i;
        if (!reduced || keeps) shape.dim[shape.rank++] = reduced ? 1 : x->type.dim[i];
    }
    for (int i = 0, next = kept; i < rank; i++)
        if (axes & AB_AXIS(i)) order[next++] = i;
    ab_value *rows = ab_flatten(g, ab_transpose(g, x, order), kept);
    ab_value *middle = ab_slice_axis(g, ab_argsort(g, rows, 1, false), 1, (count - 1) / 2, 1);
    c->out[1] = ab_reshape(g, ab_cast(g, middle, ABELE_INT32), &shape);
    return ab_reshape(g, ab_take_along(g, rows, middle, 1), &shape);
}

static ab_value *lower_bucketize(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *bounds = c->in[1];
    ab_expect_kind(g, bounds, AB_NUMBERS, c->node->inputs[1]);
    ab_expect_rank(g, bounds, 1, 1, c->node->inputs[1]);
    abele_dtype dtype = x->type.dtype == bounds->type.dtype ? x->type.dtype : ABELE_FLOAT64;
    ab_value *counts = ab_count_below(g, ab_cast(g, bounds, dtype), ab_cast(g, x, dtype),
                                      ab_flag_attr(c, "right", false));
    return ab_cast(g, counts, ABELE_INT32);
}

// ---- Groups. With more than one, they are the first axis of the data and of the indices. ----

static bool read_groups(ab_graph *g, ab_call *c, int axis) {
    int64_t groups = ab_int_attr(c, "group_size", 1);
    const ab_type *x = &c->in[0]->type, *indices = &ab_index_input(c, 1, "indices")->type;
    AB_EXPECT(g,
              groups == 1 || (groups > 1 && axis > 0 && x->dim[0] == groups && indices->rank > 0 &&
                              indices->dim[0] == groups),
              "data of shape %s and indices of shape %s are not %" PRId64 " groups before axis %d",
              ab_shape_text(x).text, ab_shape_text(indices).text, groups, axis);
    return groups > 1;
}

static ab_value *lower_grouped_gather(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *indices = c->in[1];
    int axis = ab_axis_attr(c, 0, x->type.rank);
    if (!read_groups(g, c, axis)) return ab_gather(g, x, indices, axis);
    int64_t size = x->type.dim[axis];
    ab_value *bases = ab_scale(g, ab_positions(g, &indices->type, 0), (double)size);
    ab_value *places = ab_add(g, bases, ab_check_index(g, indices, size));
    ab_type merged = ab_slice_type(&x->type);
    merged.dim[axis - 1] *= x->type.dim[0];
    x = ab_reshape(g, ab_move_axis(g, x, 0, axis - 1), &merged);
    return ab_move_axis(g, ab_gather(g, x, places, axis - 1), axis - 1, 0);
}

// The indices in the rank of the source. One list, or one for each group, lies along the axis.
static ab_value *aligned_indices(ab_graph *g, ab_call *c, int axis) {
    bool grouped = read_groups(g, c, axis);
    ab_value *indices = c->in[1];
    int rank = c->in[0]->type.rank;
    ab_expect_rank(g, indices, 0, rank, c->node->inputs[1]);
    if (indices->type.rank == 1 + grouped)
        while (indices->type.rank <= axis) indices = ab_unsqueeze(g, indices, grouped);
    while (indices->type.rank < rank) indices = ab_unsqueeze(g, indices, indices->type.rank);
    return indices;
}

// As ONNX's ScatterElements, for checked indices that broadcast to the source.
static ab_value *scatter_along(ab_graph *g, ab_value *x, ab_value *indices, ab_value *source,
                               int axis, ab_scatter_mode mode) {
    bool whole_slices = ab_elements(&indices->type) == indices->type.dim[axis];
    for (int i = 0; i < x->type.rank; i++)
        whole_slices &= source->type.dim[i] == (i == axis ? indices : x)->type.dim[i];
    if (whole_slices) return ab_scatter(g, x, ab_as_vector(g, indices), source, axis, mode);
    ab_value *places = ab_int_scalar(g, ABELE_INT64, 0);
    for (int i = 0; i < x->type.rank; i++) {
        places = ab_scale(g, places, (double)x->type.dim[i]);
        places = ab_add(g, places, i == axis ? indices : ab_positions(g, &source->type, i));
    }
    places = ab_broadcast(g, places, &source->type);
    return ab_reshape(g, ab_scatter(g, ab_as_vector(g, x), places, source, 0, mode), &x->type);
}

// Without broadcasting, the indices may cover only a corner of the source.
static ab_value *covered_source(ab_graph *g, ab_call *c, const ab_value *indices) {
    ab_value *source = c->in[0];
    if (!ab_flag_attr(c, "enable_index_broadcast", true))
        for (int i = 0; i < source->type.rank; i++)
            if (indices->type.dim[i] < source->type.dim[i])
                source = ab_slice_axis(g, source, i, 0, indices->type.dim[i]);
    ab_expect_fits(g, indices, &source->type, c->node->inputs[1]);
    return source;
}

static ab_value *lowest(ab_graph *g, abele_dtype dtype) {
    if (ab_is_float(dtype)) return ab_scalar(g, dtype, -INFINITY);
    double half_range = ldexp(1, 8 * (int)abele_dtype_size(dtype) - 1);
    return ab_scalar(g, dtype, ab_is_unsigned(dtype) ? 0 : -half_range);
}

static ab_value *lower_scatter_reduce(ab_graph *g, ab_call *c) {
    static const ab_scatter_mode modes[] = {AB_SCATTER_ADD, AB_SCATTER_MAX, AB_SCATTER_MIN,
                                            AB_SCATTER_MUL, AB_SCATTER_SET};
    ab_scatter_mode mode = modes[ab_choice_attr(c, "reduction", "sum, max, min, mul, none")];
    ab_type type = c->in[0]->type;
    int axis = ab_axis_attr(c, -1, type.rank);
    type.dim[axis] = ab_required_attr(c, "axis_size", ABELE_ATTR_INT)->i;
    ab_expect_valid(g, &type);
    ab_value *indices = aligned_indices(g, c, axis), *start = c->in[2];
    ab_value *source = covered_source(g, c, indices);
    indices = ab_check_index(g, indices, type.dim[axis]);
    if (start) {
        bool fits = start->type.dtype == type.dtype && start->type.rank == type.rank;
        for (int i = 0; fits && i < type.rank; i++)
            fits = i == axis ? start->type.dim[i] == type.dim[i]
                             : start->type.dim[i] >= source->type.dim[i];
        AB_EXPECT(g, fits, "the initial values are %s, but the result is %s",
                  ab_type_text(&start->type).text, ab_type_text(&type).text);
        return scatter_along(g, start, indices, source, axis, mode);
    }
    start = ab_full(g, &type, mode == AB_SCATTER_MUL);
    if (mode != AB_SCATTER_MAX && mode != AB_SCATTER_MIN)
        return scatter_along(g, start, indices, source, axis, mode);
    // A slot that nothing reaches is 0, but that 0 must not compete in the others.
    ab_value *yes = ab_broadcast(g, ab_scalar(g, ABELE_BOOL, 1), &source->type);
    ab_value *none = ab_broadcast(g, ab_scalar(g, ABELE_BOOL, 0), &type);
    ab_value *reached = scatter_along(g, none, indices, yes, axis, AB_SCATTER_MAX);
    ab_value *worst = ab_broadcast(g, lowest(g, type.dtype), &type);
    if (mode == AB_SCATTER_MIN) worst = ab_reverse_order(g, worst);
    return ab_mask(g, reached, scatter_along(g, worst, indices, source, axis, mode));
}

const ab_operator ab_graphcore_order_operators[] = {
    {"ai.graphcore.Bucketize", 0, 2, 2, 1, AB_NUMBERS, lower_bucketize, 0},
    {"ai.graphcore.GroupedGather", 0, 2, 2, 1, AB_ANY_TYPE, lower_grouped_gather, 0},
    {"ai.graphcore.ReduceMedian", 0, 1, 1, 2, AB_NUMBERS, lower_median, 0},
    {"ai.graphcore.ScatterReduce", 0, 2, 3, 1, AB_NUMBERS, lower_scatter_reduce, 0},
    {"ai.graphcore.Sort", 0, 1, 1, 2, AB_NUMBERS, lower_sort, 0},
    {0},
};
