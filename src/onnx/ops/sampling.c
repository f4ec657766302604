// Reading images at coordinates that are computed: grids and deformable convolution. Gradients
// reach the coordinates too.
#include "onnx/lower/interpolate.h"
#include "onnx/lower/window.h"

// ---- Grids ----

typedef struct {
    enum { LINEAR, NEAREST, CUBIC } mode;
    enum { ZEROS, BORDER, REFLECTION } padding;
    bool align_corners;
} grid_rule;

// Brings coordinates into an axis of `size`, unless the padding is zeros.
static ab_value *padded(ab_graph *g, const grid_rule *r, ab_value *at, int64_t size) {
    double margin = r->align_corners ? 0 : 0.5, span = (double)(size - 1) + 2 * margin;
    if (r->padding == REFLECTION && span > 0) {
        ab_value *distance = ab_unary(g, AB_OP_ABS, ab_shift(g, at, margin));
        ab_value *way = ab_binary(g, AB_OP_REM, distance, ab_number(g, at, 2 * span));
        ab_value *back = ab_sub(g, ab_number(g, at, 2 * span), way);
        at = ab_shift(g, ab_where(g, ab_binary(g, AB_OP_LT, way, back), way, back), -margin);
    }
    return r->padding == ZEROS ? at : ab_hold_within(g, at, 0, (double)(size - 1));
}

// For coordinates in [-1, 1]. Cubic taps are padded one by one, as in PyTorch.
static ab_taps grid_taps(ab_graph *g, const grid_rule *r, ab_value *at, int64_t size) {
    at = ab_scale(g, ab_shift(g, at, 1), (double)(size - r->align_corners) / 2);
    if (!r->align_corners) at = ab_shift(g, at, -0.5);
    if (r->mode == CUBIC) {
        ab_value *weight = ab_cubic_weight(g, ab_neighbour_distances(g, at, 2), -0.75);
        return ab_inner_taps(g, padded(g, r, ab_neighbours(g, at, 2), size), weight, size);
    }
    at = padded(g, r, at, size);
    if (r->mode == LINEAR) return ab_linear_taps(g, at, size);
    ab_value *place = ab_unsqueeze(g, ab_unary(g, AB_OP_ROUND, at), at->type.rank);
    // The weight is a step function of the place, so the grid gets the gradient zero.
    ab_value *one = ab_surrogate(g, ab_full(g, &place->type, 1), place);
    return ab_inner_taps(g, place, one, size);
}

static ab_value *lower_grid_sample(ab_graph *g, ab_call *c) {
    const ab_type *image = &c->in[0]->type;
    ab_value *x = c->in[0], *grid = c->in[1];
    int count = image->rank - 2;
    ab_expect_rank(g, x, c->opset < 20 ? 4 : 3, c->opset < 20 ? 4 : AB_MAX_RANK, "X");
    ab_expect_kind(g, grid, AB_FLOATS, "grid");
    ab_expect_rank(g, grid, image->rank, image->rank, "grid");
    AB_EXPECT(g, grid->type.dim[0] == image->dim[0] && grid->type.dim[count + 1] == count,
              "'grid' must have shape [%" PRId64 ", ..., %d], but is %s", image->dim[0], count,
              ab_type_text(&grid->type).text);
    const char *modes = c->opset < 20 ? "bilinear, nearest, bicubic" : "linear, nearest, cubic";
    grid_rule r = {.mode = ab_choice_attr(c, "mode", modes)};
    r.padding = ab_choice_attr(c, "padding_mode", "zeros, border, reflection");
    r.align_corners = ab_flag_attr(c, "align_corners", false);
    ab_type shape = grid->type; // of the result, with its channels last
    shape.dtype = image->dtype;
    shape.dim[count + 1] = image->dim[1];
    if (!ab_elements(image))
        return ab_move_axis(g, ab_zeros_from(g, &shape, c->in, 2), count + 1, 1);

    // float64 does not hold every integer, so those that are only picked keep their type.
    bool picks_only = r.mode == NEAREST && !ab_is_float(image->dtype);
    x = picks_only || ab_is_float(image->dtype) ? ab_widen(g, x) : ab_cast(g, x, ABELE_FLOAT64);
    grid = image->dtype == ABELE_FLOAT64 ? ab_cast(g, grid, ABELE_FLOAT64) : ab_widen(g, grid);
    int64_t points = ab_dim_product(&shape, 1, count + 1);
    grid = ab_reshape(g, grid, &(ab_type){.rank = 3, .dim = {image->dim[0], points, count}});
    ab_value *samples = ab_along(g, ab_iota(g, ABELE_INT64, image->dim[0]), 0, 2);
    ab_taps taps = ab_single_taps(g, samples, grid->type.dtype);
    for (int i = 0; i < count; i++) { // a point's coordinates begin with the last axis
        ab_value *at = ab_squeeze(g, ab_slice_axis(g, grid, 2, count - 1 - i, 1), AB_AXIS(2));
        taps = ab_pair_taps(g, taps, grid_taps(g, &r, at, image->dim[2 + i]), image->dim[2 + i]);
    }
    ab_value *rows = ab_pixel_rows(g, x), *y;
    if (picks_only)
        y = ab_fill_where(g, ab_unsqueeze(g, ab_equals(g, taps.weight, 0), 3), 0,
                          ab_gather(g, rows, taps.index, 0));
    else
        y = ab_cast(g, ab_blend(g, rows, taps, 0), image->dtype);
    return ab_move_axis(g, ab_reshape(g, y, &shape), count + 1, 1);
}

// The centres of an axis's pixels, within [-1, 1].
static ab_value *pixel_centres(ab_graph *g, int64_t size, bool align_corners, abele_dtype dtype) {
    ab_value *at = ab_cast(g, ab_table_positions(g, size), ABELE_FLOAT64);
    double gaps = (double)ab_max64(size - align_corners, 1);
    at = ab_div(g, ab_shift(g, ab_scale(g, at, 2), !align_corners), ab_number(g, at, gaps));
    return ab_cast(g, ab_shift(g, at, -1), dtype);
}

static ab_value *lower_affine_grid(ab_graph *g, ab_call *c) {
    ab_value *theta = c->in[0];
    bool align_corners = ab_flag_attr(c, "align_corners", false);
    ab_ints size = ab_known_ints(c, 1, "size");
    AB_EXPECT(g, size.count == 4 || size.count == 5, "'size' is %s, but must have 4 or 5 elements",
              ab_list_text(size).text);
    ab_type image = ab_listed_shape(g, theta->type.dtype, size);
    ab_expect_valid(g, &image);
    int count = size.count - 2;
    ab_type matrices = {.rank = 3, .dim = {image.dim[0], count, count + 1}};
    ab_expect_dims(g, theta, &matrices, "theta");
    for (int i = 0; i < count; i++) theta = ab_unsqueeze(g, theta, 1);
    ab_value *grid = ab_slice_axis(g, theta, count + 2, count, 1);
    for (int i = 0; i < count; i++) {
        ab_value *at = pixel_centres(g, image.dim[2 + i], align_corners, image.dtype);
        ab_value *column = ab_slice_axis(g, theta, count + 2, count - 1 - i, 1);
        grid = ab_add(g, grid, ab_mul(g, column, ab_along(g, at, 1 + i, count + 3)));
    }
    return ab_squeeze(g, grid, AB_AXIS(count + 2));
}

// ---- Deformable convolution ----

// [taps, windows]: where they lie along one axis before they are moved.
static ab_value *plain_coordinates(ab_graph *g, const ab_slides *w, const ab_type *result,
                                   int axis) {
    ab_type all = {.rank = 6}, own = {.rank = 6, .dim = {1, 1, 1, 1, 1, 1}};
    for (int i = 0; i < all.rank; i++) all.dim[i] = 1;
    for (int i = 0; i < w->count; i++) {
        int part = (i >= axis) + (i > axis);
        all.dim[part] *= w->axis[i].kernel;
        all.dim[3 + part] *= result->dim[2 + i];
    }
    own.dim[1] = all.dim[1];
    own.dim[4] = all.dim[4];
    ab_value *at = ab_cast(g, ab_tap_positions(g, &w->axis[axis], own.dim[4]), result->dtype);
    return ab_flatten(g, ab_broadcast(g, ab_reshape(g, at, &own), &all), 3);
}

// The pixels under each tap of each window, as [N, C, taps, windows].
static ab_value *deformed_patches(ab_graph *g, ab_call *c, const ab_slides *w,
                                  const ab_type *result, int64_t groups) {
    const ab_type *image = &c->in[0]->type;
    int64_t samples = image->dim[0], taps = ab_dim_product(&c->in[1]->type, 2, image->rank);
    int64_t windows = ab_dim_product(result, 2, result->rank);
    ab_type points = {image->dtype, 4, {samples, groups, taps, windows}};
    ab_expect_valid(g, &points);
    ab_type given = *result, by_axis = ab_insert_dim(g, &points, 3, w->count);
    given.dim[1] = groups * taps;
    if (c->in[4]) ab_expect_dims(g, c->in[4], &given, "mask");
    given.dim[1] *= w->count;
    ab_expect_dims(g, c->in[2], &given, "offset");
    ab_type patches = {image->dtype, 4, {samples, image->dim[1], taps, windows}};
    if (!ab_elements(image)) return ab_zeros_from(g, &patches, c->in, c->in_count);

    ab_value *planes = ab_iota(g, ABELE_INT64, samples * groups);
    planes = ab_reshape(g, planes, &(ab_type){.rank = 4, .dim = {samples, groups, 1, 1}});
    ab_taps all = ab_single_taps(g, planes, image->dtype);
    if (c->in[4]) all.weight = ab_unsqueeze(g, ab_reshape(g, c->in[4], &points), 4);
    ab_value *offsets = ab_reshape(g, c->in[2], &by_axis);
    for (int i = 0; i < w->count; i++) {
        ab_value *offset = ab_squeeze(g, ab_slice_axis(g, offsets, 3, i, 1), AB_AXIS(3));
        ab_value *at = ab_add(g, offset, plain_coordinates(g, w, result, i));
        all = ab_pair_taps(g, all, ab_linear_taps(g, at, image->dim[2 + i]), image->dim[2 + i]);
    }
    ab_type grouped = *image;
    grouped.dim[0] *= groups;
    grouped.dim[1] /= groups;
    ab_value *rows = ab_pixel_rows(g, ab_reshape(g, c->in[0], &grouped));
    return ab_reshape(g, ab_move_axis(g, ab_blend(g, rows, all, 0), 4, 2), &patches);
}

static ab_value *lower_deform_conv(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *filters = c->in[1];
    ab_slides w = ab_read_filter_slides(c, x, filters, AB_HAS_DILATIONS);
    int64_t groups = ab_count_attr(c, "offset_group", 1);
    AB_EXPECT(g, x->type.dim[1] % groups == 0,
              "%" PRId64 " channels cannot form %" PRId64 " offset groups", x->type.dim[1], groups);
    ab_type result = x->type;
    result.dim[1] = filters->type.dim[0];
    for (int i = 0; i < w.count; i++)
        result.dim[2 + i] = ab_window_count(g, &w.axis[i], x->type.dim[2 + i]);
    ab_expect_valid(g, &result);
    ab_value *patches = deformed_patches(g, c, &w, &result, groups);
    const int64_t *dim = filters->type.dim;
    ab_type column = {.rank = 4, .dim = {dim[0], dim[1], patches->type.dim[2], 1}};
    ab_window window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = w.groups};
    ab_value *y = ab_conv(g, patches, ab_reshape(g, filters, &column), &window);
    return ab_add_channel_bias(g, ab_reshape(g, y, &result), c->in[3], "B");
}

const ab_operator ab_sampling_operators[] = {
    {"AffineGrid", 20, 2, 2, 1, AB_FLOATS | AB_WIDENS, lower_affine_grid, 0},
    {"DeformConv", 19, 3, 5, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_deform_conv, 0},
    {"GridSample", 16, 2, 2, 1, AB_ANY_TYPE, lower_grid_sample, 0},
    {0},
};
