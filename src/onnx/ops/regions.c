// Pooling regions of images into grids of bins.
#include <math.h>

#include "ir/decide.h"
#include "onnx/lower/interpolate.h"
#include "onnx/lower/window.h"
#include "onnx/ops/arithmetic.h"

enum { ROWS, COLUMNS };

// A column of the regions, as [regions, 1, 1], which broadcasts over bins and their samples.
static ab_value *field(ab_graph *g, ab_value *regions, int64_t column) {
    return ab_unsqueeze(g, ab_slice_axis(g, regions, 1, column, 1), 2);
}

static ab_value *steps_along(ab_graph *g, int64_t count, int axis, const ab_value *like) {
    return ab_along(g, ab_cast(g, ab_table_positions(g, count), like->type.dtype), axis, 3);
}

// A number of samples for each bin that none of `counts` exceeds. It is rounded up, so that few
// programs serve all data. Where there is no data to compile for, it serves the regions that are no
// larger than the image, whose axis has `size` elements in `bins`.
static int64_t most_samples(ab_graph *g, ab_value *counts, int64_t size, int64_t bins) {
    enum { POWERS = 32 };
    int64_t powers[POWERS];
    for (int i = 0; i < POWERS; i++) powers[i] = (int64_t)1 << i;
    counts = ab_cast(g, ab_hold_within(g, counts, 0, AB_WINDOW_LIMIT), ABELE_INT64);
    ab_value *most = ab_reduce(g, AB_OP_LARGEST, ab_as_vector(g, counts), AB_AXIS(0));
    ab_value *exceeded = ab_binary(g, AB_OP_LT, ab_int_list(g, powers, POWERS - 1), most);
    ab_value *power = ab_total(g, ab_cast(g, exceeded, ABELE_INT64));
    // Raising makes the control flow around the node write itself out, and then there is data.
    const int64_t *decided =
        (g->depth > 0 ? ab_decide : ab_try_to_decide)(g, power, "the size of the regions");
    if (decided) return powers[ab_min64(ab_max64(*decided, 0), POWERS - 1)];
    int64_t bound = ab_ceil_div(size, bins) + 2;
    const char *what =
        ab_arena_printf(&g->arena,
                        "a region is larger than the image: the program takes %" PRId64
                        " samples along a bin, but one needs",
                        bound);
    ab_guard(g, ab_is_within(g, counts, 0, (double)bound), counts, ABELE_UNSUPPORTED,
             ab_need(g, (void *)what));
    return bound;
}

// The taps [regions, bins, samples] of each axis as [regions, rows, columns, samples] in the pixel
// rows of the regions' images.
static ab_taps image_taps(ab_graph *g, const ab_type *image, ab_value *owners,
                          const ab_taps *axes) {
    owners = ab_along(g, ab_check_index(g, owners, image->dim[0]), 0, 3);
    ab_taps taps = ab_single_taps(g, owners, axes->weight->type.dtype);
    for (int i = ROWS; i <= COLUMNS; i++) {
        ab_taps own = {ab_unsqueeze(g, axes[i].index, 2 - i),
                       ab_unsqueeze(g, axes[i].weight, 2 - i)};
        taps = ab_pair_taps(g, taps, own, image->dim[2 + i]);
    }
    return taps;
}

// For each bin and channel, the first largest of the weighted samples that count, or else 0.
static ab_value *largest_sample(ab_graph *g, ab_value *x, ab_taps taps, ab_value *counted) {
    enum { SAMPLES = 3 };
    ab_value *values = ab_gather(g, ab_pixel_rows(g, x), taps.index, 0);
    values = ab_mul(g, values, ab_unsqueeze(g, taps.weight, SAMPLES + 1));
    counted = ab_unsqueeze(g, ab_cast(g, counted, ABELE_BOOL), SAMPLES + 1);
    ab_value *lowest = ab_number(g, values, -INFINITY);
    ab_value *best = ab_argmax(g, ab_where(g, counted, values, lowest), SAMPLES);
    ab_value *wins = ab_binary(g, AB_OP_EQ, best, ab_positions(g, &values->type, SAMPLES));
    values = ab_sum(g, ab_mask(g, ab_both(g, wins, counted), values), AB_AXIS(SAMPLES));
    return ab_squeeze(g, values, AB_AXIS(SAMPLES));
}

// The type of the result, once X and the regions are checked.
static ab_type pooled_type(ab_graph *g, const ab_call *c, int64_t fields, const int64_t *bins) {
    const ab_value *x = c->in[0], *regions = c->in[1];
    ab_expect_rank(g, x, 4, 4, "X");
    AB_EXPECT(g,
              regions->type.dtype == x->type.dtype && regions->type.rank == 2 &&
                  regions->type.dim[1] == fields,
              "'rois' must be %s[regions, %" PRId64 "], but is %s", abele_dtype_name(x->type.dtype),
              fields, ab_type_text(&regions->type).text);
    return (ab_type){
        x->type.dtype, 4, {regions->type.dim[0], x->type.dim[1], bins[ROWS], bins[COLUMNS]}};
}

// ---- RoiAlign ----

typedef struct {
    bool half_pixel;
    double scale;
    int64_t ratio;
} alignment;

// The taps along one axis, two for each sample. `shares` gets for each the part that its sample has
// in the bin, which is 0 for one that the region does not have.
static ab_taps aligned_taps(ab_graph *g, const alignment *a, ab_value *regions, int axis,
                            int64_t size, int64_t bins, ab_value **shares) {
    ab_value *start = ab_scale(g, field(g, regions, 1 - axis), a->scale);
    ab_value *length = ab_sub(g, ab_scale(g, field(g, regions, 3 - axis), a->scale), start);
    if (!a->half_pixel) length = ab_hold_within(g, length, 1, INFINITY);
    ab_value *bin = ab_div(g, length, ab_number(g, length, (double)bins));
    ab_value *counts = a->ratio ? ab_full(g, &bin->type, (double)a->ratio)
                                : ab_ceil(g, ab_unary(g, AB_OP_DETACH, bin));
    int64_t most = a->ratio ? a->ratio : most_samples(g, counts, size, bins);
    ab_value *samples = steps_along(g, most, 2, bin), *one = ab_number(g, bin, 1);
    ab_value *divisor = ab_binary(g, AB_OP_MAX, counts, one);
    ab_value *at = ab_mul(g, steps_along(g, bins, 1, bin), bin);
    at = ab_add(g, ab_shift(g, start, a->half_pixel ? -0.5 : 0), at);
    at = ab_add(g, at, ab_div(g, ab_mul(g, ab_shift(g, samples, 0.5), bin), divisor));

    ab_value *near = ab_unsqueeze(g, ab_is_within(g, at, -1, (double)size), 3);
    at = ab_hold_within(g, at, 0, (double)(size - 1));
    ab_value *weight = ab_mask(g, near, ab_linear_weights(g, at));
    ab_taps taps = ab_edge_taps(g, ab_neighbours(g, at, 1), weight, size);
    ab_type shape = {.rank = 3, .dim = {at->type.dim[0], bins, 2 * most}};
    ab_value *share = ab_mask(g, ab_binary(g, AB_OP_LT, samples, counts), ab_div(g, one, divisor));
    *shares = ab_reshape(g, ab_broadcast(g, ab_unsqueeze(g, share, 3), &weight->type), &shape);
    return (ab_taps){ab_reshape(g, taps.index, &shape), ab_reshape(g, taps.weight, &shape)};
}

// The mode 'max' takes the largest term of the interpolation, as the standard's reference does.
static ab_value *lower_roi_align(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *owners = ab_index_input(c, 2, "batch_indices");
    int64_t bins[2] = {ab_count_attr(c, "output_height", 1)};
    bins[COLUMNS] = ab_count_attr(c, "output_width", 1);
    bool largest = ab_choice_attr(c, "mode", "avg, max");
    alignment a = {.scale = ab_float_attr(c, "spatial_scale", 1)};
    a.half_pixel = c->opset >= 16 && !ab_choice_attr(c, "coordinate_transformation_mode",
                                                     "half_pixel, output_half_pixel");
    a.ratio = ab_int_attr(c, "sampling_ratio", 0) ? ab_count_attr(c, "sampling_ratio", 1) : 0;
    ab_type result = pooled_type(g, c, 4, bins);
    ab_expect_vector(g, owners, result.dim[0], "batch_indices");
    if (!result.dim[0] || !ab_dim_product(&x->type, 1, 4))
        return ab_zeros_from(g, &result, c->in, 2);

    ab_taps axes[2], shares[2];
    for (int i = ROWS; i <= COLUMNS; i++) {
        axes[i] = aligned_taps(g, &a, c->in[1], i, x->type.dim[2 + i], bins[i], &shares[i].weight);
        shares[i].index = axes[i].index;
        if (!largest) axes[i].weight = ab_mul(g, axes[i].weight, shares[i].weight);
    }
    ab_taps taps = image_taps(g, &x->type, owners, axes);
    ab_value *y = largest
                      ? largest_sample(g, x, taps, image_taps(g, &x->type, owners, shares).weight)
                      : ab_blend(g, ab_pixel_rows(g, x), taps, 0);
    return ab_move_axis(g, y, 3, 1);
}

// ---- MaxRoiPool ----

// The pixels of each bin along one axis, with the weight 1, and further ones with the weight 0.
static ab_taps whole_taps(ab_graph *g, ab_value *corners, int axis, int64_t size, int64_t bins) {
    ab_value *start = field(g, corners, 2 - axis);
    ab_value *length = ab_shift(g, ab_sub(g, field(g, corners, 4 - axis), start), 1);
    length = ab_binary(g, AB_OP_MAX, length, ab_number(g, length, 1));
    ab_value *bin = ab_div(g, length, ab_number(g, length, (double)bins));
    ab_value *number = steps_along(g, bins, 1, bin);
    ab_value *first = ab_unary(g, AB_OP_FLOOR, ab_mul(g, number, bin));
    ab_value *end = ab_ceil(g, ab_mul(g, ab_shift(g, number, 1), bin));
    first = ab_hold_within(g, ab_add(g, start, first), 0, (double)size);
    end = ab_hold_within(g, ab_add(g, start, end), 0, (double)size);
    int64_t most = ab_min64(most_samples(g, ab_sub(g, end, first), size, bins), size);
    ab_value *at = ab_add(g, first, steps_along(g, most, 2, bin));
    return ab_edge_taps(g, at, ab_cast(g, ab_binary(g, AB_OP_LT, at, end), at->type.dtype), size);
}

static ab_value *lower_max_roi_pool(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *regions = c->in[1];
    int64_t bins[2];
    ab_take_list(g, ab_required_ints(c, "pooled_shape"), "pooled_shape", 2, 1, bins);
    double scale = ab_float_attr(c, "spatial_scale", 1);
    ab_type result = pooled_type(g, c, 5, bins);
    if (!result.dim[0] || !ab_dim_product(&x->type, 1, 4))
        return ab_zeros_from(g, &result, c->in, 2);
    ab_value *corners = ab_round_away(g, ab_scale(g, regions, scale));
    ab_taps axes[2];
    for (int i = ROWS; i <= COLUMNS; i++)
        axes[i] = whole_taps(g, corners, i, x->type.dim[2 + i], bins[i]);
    ab_value *owners = ab_cast(g, ab_as_vector(g, field(g, regions, 0)), ABELE_INT64);
    ab_taps taps = image_taps(g, &x->type, owners, axes);
    return ab_move_axis(g, largest_sample(g, x, taps, taps.weight), 3, 1);
}

const ab_operator ab_regions_operators[] = {
    {"MaxRoiPool", 1, 2, 2, 1, AB_FLOATS | AB_WIDENS, lower_max_roi_pool, 0},
    {"RoiAlign", 10, 3, 3, 1, AB_FLOATS | AB_WIDENS, lower_roi_align, 0},
    {0},
};
