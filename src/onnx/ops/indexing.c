// Operators that pick elements by index or by position.
#include "onnx/lower/call.h"

static ab_value *lower_gather(ab_graph *g, ab_call *c) {
    int axis = ab_axis_attr(c, 0, c->in[0]->type.rank);
    return ab_gather(g, c->in[0], ab_index_input(c, 1, "indices"), axis);
}

static ab_value *lower_gather_elements(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *indices = ab_index_input(c, 1, "indices");
    int rank = x->type.rank, axis = ab_axis_attr(c, 0, rank);
    ab_expect_rank(g, indices, rank, rank, "indices");
    for (int i = 0; i < rank; i++)
        AB_EXPECT(g, i == axis || indices->type.dim[i] <= x->type.dim[i],
                  "'indices' has shape %s, which passes the data's %s along axis %d",
                  ab_shape_text(&indices->type).text, ab_shape_text(&x->type).text, i);
    return ab_take_along(g, x, ab_check_index(g, indices, x->type.dim[axis]), axis);
}

// Merges the axes that are indexed into one, and each tuple of indices into an offset along it.
static ab_value *lower_gather_nd(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *indices = ab_index_input(c, 1, "indices");
    ab_expect_rank(g, indices, 1, AB_MAX_RANK, "indices");
    int last = indices->type.rank - 1;
    int64_t batch = ab_int_attr(c, "batch_dims", 0), depth = indices->type.dim[last];
    bool fits = batch >= 0 && batch <= last && depth >= 1 && batch + depth <= x->type.rank;
    for (int i = 0; fits && i < batch; i++) fits = indices->type.dim[i] == x->type.dim[i];
    AB_EXPECT(g, fits,
              "indices of shape %s do not fit data of shape %s with %" PRId64 " batch axes",
              ab_shape_text(&indices->type).text, ab_shape_text(&x->type).text, batch);

    int indexed = (int)(batch + depth);
    ab_value *offsets = ab_int_scalar(g, ABELE_INT64, 0);
    for (int i = 0; i < indexed; i++) {
        int64_t size = x->type.dim[i];
        ab_value *at = i < batch
                           ? ab_positions(g, &indices->type, i)
                           : ab_check_index(g, ab_slice_axis(g, indices, last, i - batch, 1), size);
        offsets = ab_add(g, ab_scale(g, offsets, (double)size), at);
    }
    ab_type rows = {.rank = x->type.rank - indexed + 1};
    for (int i = 0; i < rows.rank; i++)
        rows.dim[i] = ab_dim_product(&x->type, i ? indexed + i - 1 : 0, indexed + i);
    offsets = ab_squeeze(g, offsets, AB_AXIS(last));
    return ab_gather(g, ab_reshape(g, x, &rows), offsets, 0);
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

static ab_value *lower_trilu(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 2, AB_MAX_RANK, "input");
    if (c->in[1]) ab_index_input(c, 1, "k");
    ab_value *k = c->in[1] ? ab_cast(g, ab_scalar_input(c, 1, "k"), ABELE_INT64)
                           : ab_int_scalar(g, ABELE_INT64, 0);
    ab_value *rows = ab_positions(g, &x->type, x->type.rank - 2);
    ab_value *diagonal = ab_sub(g, ab_positions(g, &x->type, x->type.rank - 1), rows);
    ab_value *kept = ab_flag_attr(c, "upper", true) ? ab_binary(g, AB_OP_LE, k, diagonal)
                                                    : ab_binary(g, AB_OP_LE, diagonal, k);
    return ab_mask(g, kept, x);
}

const ab_operator ab_indexing_operators[] = {
    {"Gather", 1, 2, 2, 1, AB_ANY_TYPE, lower_gather, 0},
    {"GatherElements", 11, 2, 2, 1, AB_ANY_TYPE, lower_gather_elements, 0},
    {"GatherND", 11, 2, 2, 1, AB_ANY_TYPE, lower_gather_nd, 0},
    {"OneHot", 9, 3, 3, 1, AB_NUMBERS, lower_one_hot, 0},
    {"Trilu", 14, 1, 2, 1, AB_ANY_TYPE, lower_trilu, 0},
    {"ai.onnx.ml.ArrayFeatureExtractor", 0, 2, 2, 1, AB_NUMBERS, lower_feature_extractor, 0},
    {0},
};
