// Operators that pick elements by index or by position.
#include "onnx/ops/indexing.h"

ab_value *ab_merge_leading(ab_graph *g, ab_value *x, int count) {
    ab_type rows = {.rank = 1, .dim = {ab_dim_product(&x->type, 0, count)}};
    for (int i = count; i < x->type.rank; i++)
        rows = ab_insert_dim(g, &rows, rows.rank, x->type.dim[i]);
    return ab_reshape(g, x, &rows);
}

ab_value *ab_take_per_row(ab_graph *g, ab_value *x, ab_value *positions) {
    ab_value *starts = ab_scale(g, ab_positions(g, &positions->type, 0), (double)x->type.dim[1]);
    return ab_gather(g, ab_merge_leading(g, x, 2), ab_add(g, starts, positions), 0);
}

ab_value *ab_fit_axis(ab_graph *g, ab_value *x, int axis, int64_t length) {
    if (length <= x->type.dim[axis]) return ab_slice_axis(g, x, axis, 0, length);
    return ab_place_in_zeros(g, x, axis, 0, length);
}

ab_value *ab_indices_into(ab_graph *g, ab_call *c, int axis) {
    ab_value *indices = ab_index_input(c, 1, "indices");
    if (ab_flag_attr(c, "__from_start", false))
        ab_guard_range(g, indices, 0, (double)(c->in[0]->type.dim[axis] - 1), "index");
    return indices;
}

static ab_value *lower_gather(ab_graph *g, ab_call *c) {
    int axis = ab_axis_attr(c, 0, c->in[0]->type.rank);
    return ab_gather(g, c->in[0], ab_indices_into(g, c, axis), axis);
}

ab_value *ab_element_indices(ab_graph *g, ab_call *c, int axis) {
    ab_value *x = c->in[0], *indices = ab_indices_into(g, c, axis);
    int rank = x->type.rank;
    ab_expect_rank(g, indices, rank, rank, "indices");
    for (int i = 0; i < rank; i++)
        AB_EXPECT(g, i == axis || indices->type.dim[i] <= x->type.dim[i],
                  "'indices' has shape %s, which passes the data's %s along axis %d",
                  ab_shape_text(&indices->type).text, ab_shape_text(&x->type).text, i);
    return ab_check_index(g, indices, x->type.dim[axis]);
}

static ab_value *lower_gather_elements(ab_graph *g, ab_call *c) {
    int axis = ab_axis_attr(c, 0, c->in[0]->type.rank);
    return ab_take_along(g, c->in[0], ab_element_indices(g, c, axis), axis);
}

ab_value *ab_tuple_offsets(ab_graph *g, const ab_type *shape, ab_value *indices, int batch) {
    int last = indices->type.rank - 1;
    ab_value *offsets = ab_int_scalar(g, ABELE_INT64, 0);
    for (int i = 0; i < batch + indices->type.dim[last]; i++) {
        int64_t size = shape->dim[i];
        ab_value *at = i < batch
                           ? ab_positions(g, &indices->type, i)
                           : ab_check_index(g, ab_slice_axis(g, indices, last, i - batch, 1), size);
        offsets = ab_add(g, ab_scale(g, offsets, (double)size), at);
    }
    ab_type tuples = indices->type;
    tuples.dim[last] = 1;
    return ab_squeeze(g, ab_broadcast(g, offsets, &tuples), AB_AXIS(last));
}

static ab_value *lower_gather_nd(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *indices = ab_index_input(c, 1, "indices");
    ab_expect_rank(g, indices, 1, AB_MAX_RANK, "indices");
    int last = indices->type.rank - 1;
    int64_t batch = c->opset >= 12 ? ab_int_attr(c, "batch_dims", 0) : 0;
    int64_t depth = indices->type.dim[last];
    bool fits = batch >= 0 && batch <= last && depth >= 1 && batch + depth <= x->type.rank;
    for (int i = 0; fits && i < batch; i++) fits = indices->type.dim[i] == x->type.dim[i];
    AB_EXPECT(g, fits,
              "indices of shape %s do not fit data of shape %s with %" PRId64 " batch axes",
              ab_shape_text(&indices->type).text, ab_shape_text(&x->type).text, batch);
    ab_value *offsets = ab_tuple_offsets(g, &x->type, indices, (int)batch);
    return ab_gather(g, ab_merge_leading(g, x, (int)(batch + depth)), offsets, 0);
}

static ab_value *lower_reverse_sequence(ab_graph *g, ab_call *c) {
    ab_expect_rank(g, c->in[0], 2, AB_MAX_RANK, "input");
    int batch = ab_flag_attr(c, "batch_axis", true), time = ab_flag_attr(c, "time_axis", false);
    AB_EXPECT(g, batch != time, "'batch_axis' and 'time_axis' are both %d", time);
    ab_value *x = ab_move_axis(g, c->in[0], batch, 0);
    ab_expect_vector(g, ab_index_input(c, 1, "sequence_lens"), x->type.dim[0], "sequence_lens");
    ab_value *lengths = ab_unsqueeze(g, ab_cast(g, c->in[1], ABELE_INT64), 1);
    ab_guard_range(g, lengths, 0, (double)x->type.dim[1], "sequence_lens");
    ab_value *steps = ab_iota(g, ABELE_INT64, x->type.dim[1]);
    ab_value *mirrored = ab_sub(g, ab_shift(g, lengths, -1), steps);
    ab_value *inside = ab_is_within(g, mirrored, 0, (double)x->type.dim[1] - 1);
    return ab_move_axis(g, ab_take_per_row(g, x, ab_where(g, inside, mirrored, steps)), 0, batch);
}

// Classifiers from scikit-learn look up their labels with it. A vector counts as one row.
static ab_value *lower_feature_extractor(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *indices = ab_index_input(c, 1, "Y");
    ab_expect_rank(g, x, 1, AB_MAX_RANK, "X");
    if (x->type.rank == 1) x = ab_unsqueeze(g, x, 0);
    return ab_gather(g, x, ab_as_vector(g, indices), x->type.rank - 1);
}

static ab_value *lower_one_hot(ab_graph *g, ab_call *c) {
    ab_value *values = c->in[2];
    ab_expect_vector(g, values, 2, "values");
    int64_t depth = ab_known_int(c, 1, "depth");
    AB_EXPECT(g, depth >= 0, "'depth' is %" PRId64 ", but must not be negative", depth);
    int axis = ab_axis_attr(c, -1, c->in[0]->type.rank + 1);
    ab_type shape = ab_insert_dim(g, &c->in[0]->type, axis, depth);
    ab_expect_valid(g, &shape);

    ab_value *indices = ab_unsqueeze(g, ab_cast(g, c->in[0], ABELE_INT64), axis);
    if (c->opset >= 11) {
        ab_value *from_end = ab_is_negative(g, indices);
        indices = ab_where(g, from_end, ab_shift(g, indices, (double)depth), indices);
    }
    ab_value *hot = ab_binary(g, AB_OP_EQ, indices, ab_positions(g, &shape, axis));
    ab_value *off = ab_slice_axis(g, values, 0, 0, 1), *on = ab_slice_axis(g, values, 0, 1, 1);
    return ab_where(g, hot, on, off);
}

// For each element of a matrix, how far to the right of the main diagonal it is.
static ab_value *diagonals(ab_graph *g, const ab_type *shape) {
    ab_value *rows = ab_positions(g, shape, shape->rank - 2);
    return ab_sub(g, ab_positions(g, shape, shape->rank - 1), rows);
}

static ab_value *lower_eye_like(ab_graph *g, ab_call *c) {
    ab_expect_rank(g, c->in[0], 2, 2, "input");
    ab_value *k = ab_int_scalar(g, ABELE_INT64, ab_int_attr(c, "k", 0));
    ab_value *ones = ab_binary(g, AB_OP_EQ, diagonals(g, &c->in[0]->type), k);
    return ab_cast(g, ones, ab_dtype_attr(c, "dtype", c->in[0]->type.dtype));
}

static ab_value *lower_trilu(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 2, AB_MAX_RANK, "input");
    if (c->in[1]) ab_index_input(c, 1, "k");
    ab_value *k = c->in[1] ? ab_cast(g, ab_scalar_input(c, 1, "k"), ABELE_INT64)
                           : ab_int_scalar(g, ABELE_INT64, 0);
    ab_value *diagonal = diagonals(g, &x->type);
    ab_value *kept = ab_flag_attr(c, "upper", true) ? ab_binary(g, AB_OP_LE, k, diagonal)
                                                    : ab_binary(g, AB_OP_LE, diagonal, k);
    return ab_mask(g, kept, x);
}

const ab_operator ab_indexing_operators[] = {
    {"EyeLike", 9, 1, 1, 1, AB_ANY_TYPE, lower_eye_like, 0},
    {"Gather", 1, 2, 2, 1, AB_ANY_TYPE, lower_gather, 0},
    {"GatherElements", 11, 2, 2, 1, AB_ANY_TYPE, lower_gather_elements, 0},
    {"GatherND", 11, 2, 2, 1, AB_ANY_TYPE, lower_gather_nd, 0},
    {"OneHot", 9, 3, 3, 1, AB_NUMBERS, lower_one_hot, 0},
    {"ReverseSequence", 10, 2, 2, 1, AB_ANY_TYPE, lower_reverse_sequence, 0},
    {"Trilu", 14, 1, 2, 1, AB_ANY_TYPE, lower_trilu, 0},
    {"ai.onnx.ml.ArrayFeatureExtractor", 0, 2, 2, 1, AB_NUMBERS, lower_feature_extractor, 0},
    {0},
};
