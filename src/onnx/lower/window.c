#include "onnx/lower/window.h"

int64_t ab_window_count(ab_graph *g, const ab_slide *s, int64_t size) {
    int64_t padded = size + s->before + s->after;
    AB_EXPECT(g, ab_extent(s) <= padded,
              "a window of %" PRId64 " does not fit an axis of %" PRId64 ", which is %" PRId64
              " with its padding",
              ab_extent(s), size, padded);
    return (padded - ab_extent(s)) / s->stride + 1;
}

// ---- Attributes ----

void ab_take_list(ab_graph *g, ab_ints list, const char *what, int count, int64_t least,
                  int64_t *out) {
    AB_EXPECT(g, !list.count || list.count == count, "'%s' is %s, but must have %d elements", what,
              ab_list_text(list).text, count);
    for (int i = 0; i < count; i++) {
        out[i] = list.count ? list.at[i] : least;
        AB_EXPECT(g, out[i] >= least && out[i] <= AB_WINDOW_LIMIT,
                  "'%s' is %s, but its elements must be from %" PRId64 " to %d", what,
                  ab_list_text(list).text, least, AB_WINDOW_LIMIT);
    }
}

ab_slides ab_read_slides(ab_call *c, ab_ints kernel, const char *what, int count, unsigned has) {
    ab_graph *g = c->g;
    ab_slides w = {.count = count, .groups = 1};
    int64_t sizes[AB_MAX_RANK], strides[AB_MAX_RANK], dilations[AB_MAX_RANK];
    int64_t pads[2 * AB_MAX_RANK] = {0};
    ab_ints listed = ab_ints_attr(c, "pads"), none = {0};
    AB_EXPECT(g, kernel.count, "'%s' is missing", what);
    ab_take_list(g, kernel, what, count, 1, sizes);
    ab_take_list(g, ab_ints_attr(c, "strides"), "strides", count, 1, strides);
    ab_take_list(g, has & AB_HAS_DILATIONS ? ab_ints_attr(c, "dilations") : none, "dilations",
                 count, 1, dilations);
    ab_take_list(g, listed, "pads", 2 * count, 0, pads);
    if (has & AB_HAS_AUTO_PAD)
        w.auto_pad =
            (ab_auto_pad)ab_choice_attr(c, "auto_pad", "NOTSET, SAME_UPPER, SAME_LOWER, VALID");
    for (int i = 0; i < count; i++) {
        w.axis[i] = (ab_slide){sizes[i], strides[i], dilations[i], pads[i], pads[count + i]};
        AB_EXPECT(g, w.auto_pad == AB_PADS_GIVEN || (pads[i] == 0 && pads[count + i] == 0),
                  "'pads' is %s, but 'auto_pad' is set too", ab_list_text(listed).text);
    }
    return w;
}

ab_slides ab_read_filter_slides(ab_call *c, const ab_value *x, const ab_value *filters,
                                unsigned has) {
    ab_expect_rank(c->g, x, 3, AB_MAX_RANK, "X");
    ab_expect_rank(c->g, filters, x->type.rank, x->type.rank, "W");
    ab_ints declared = ab_ints_attr(c, "kernel_shape");
    ab_ints kernel = {true, x->type.rank - 2, filters->type.dim + 2};
    ab_slides w =
        ab_read_slides(c, declared.count ? declared : kernel, "kernel_shape", kernel.count, has);
    for (int i = 0; i < w.count; i++)
        AB_EXPECT(c->g, w.axis[i].kernel == kernel.at[i],
                  "'kernel_shape' is %s, but 'W' has shape %s", ab_list_text(declared).text,
                  ab_shape_text(&filters->type).text);
    w.groups = ab_count_attr(c, "group", 1);
    return w;
}

void ab_pad_automatically(ab_slides *w, const ab_type *image) {
    if (w->auto_pad != AB_SAME_UPPER && w->auto_pad != AB_SAME_LOWER) return;
    for (int i = 0; i < w->count; i++) {
        ab_slide *s = &w->axis[i];
        int64_t size = image->dim[2 + i];
        int64_t last_start = (ab_ceil_div(size, s->stride) - 1) * s->stride;
        int64_t total = ab_max64(last_start + ab_extent(s) - size, 0);
        s->before = (total + (w->auto_pad == AB_SAME_LOWER)) / 2;
        s->after = total - s->before;
    }
}

// ---- Single axes ----

ab_value *ab_tap_positions(ab_graph *g, const ab_slide *s, int64_t windows) {
    ab_value *taps = ab_scale(g, ab_table_positions(g, s->kernel), (double)s->dilation);
    ab_value *starts = ab_scale(g, ab_table_positions(g, windows), (double)s->stride);
    return ab_add(g, ab_unsqueeze(g, taps, 1), ab_shift(g, starts, -(double)s->before));
}

// The same, but all taps in the padding read the position `size`.
static ab_value *padded_taps(ab_graph *g, const ab_slide *s, int64_t windows, int64_t size) {
    ab_value *taps = ab_tap_positions(g, s, windows), *end = ab_int_scalar(g, ABELE_INT64, size);
    return ab_where(g, ab_is_negative(g, taps), end, ab_binary(g, AB_OP_MIN, taps, end));
}

// The transpose of ab_add_windows.
static ab_value *take_windows(ab_graph *g, ab_value *x, int axis, const ab_slide *s) {
    int64_t size = x->type.dim[axis];
    ab_value *taps = padded_taps(g, s, ab_window_count(g, s, size), size);
    return ab_gather(g, ab_place_in_zeros(g, x, axis, 0, size + 1), taps, axis);
}

// `type` with axes `axis` and `axis + 1` as one.
static ab_type joined(const ab_type *type, int axis) {
    ab_type shape = {.dtype = type->dtype, .rank = type->rank - 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dim[i] = ab_dim_product(type, i + (i > axis), i + 1 + (i >= axis));
    return shape;
}

ab_value *ab_add_windows(ab_graph *g, ab_value *x, int axis, const ab_slide *s, int64_t size) {
    ab_type shape = joined(&x->type, axis);
    shape.dim[axis] = size + 1;
    ab_value *taps = padded_taps(g, s, x->type.dim[axis + 1], size);
    ab_value *sums = ab_scatter(g, ab_full(g, &shape, 0), taps, x, axis, AB_SCATTER_ADD);
    return ab_slice_axis(g, sums, axis, 0, size);
}

// ---- All axes ----
//
// A convolution with too many axes gives up its first: the taps along it become channels, and the
// windows along it become images.

static ab_value *join_axes(ab_graph *g, ab_value *x, int axis) {
    ab_type shape = joined(&x->type, axis);
    return ab_reshape(g, x, &shape);
}

static ab_value *split_axis(ab_graph *g, ab_value *x, int axis, int64_t outer, int64_t inner) {
    ab_type shape = ab_insert_dim(g, &x->type, axis, outer);
    shape.dim[axis + 1] = inner;
    return ab_reshape(g, x, &shape);
}

static ab_slides without_first(const ab_slides *w) {
    ab_slides rest = {.count = w->count - 1, .groups = w->groups};
    for (int i = 0; i < rest.count; i++) rest.axis[i] = w->axis[i + 1];
    return rest;
}

static ab_window primitive_window(const ab_slides *w) {
    ab_window window = {.groups = w->groups};
    for (int i = 0; i < w->count; i++) {
        window.kernel[i] = w->axis[i].kernel;
        window.stride[i] = w->axis[i].stride;
        window.dilation[i] = w->axis[i].dilation;
        window.pad_before[i] = w->axis[i].before;
        window.pad_after[i] = w->axis[i].after;
    }
    return window;
}

ab_value *ab_add_channel_bias(ab_graph *g, ab_value *image, ab_value *bias, const char *what) {
    if (!bias) return image;
    ab_expect_vector(g, bias, image->type.dim[1], what);
    return ab_add(g, image, ab_along(g, ab_widen(g, bias), 1, image->type.rank));
}

ab_value *ab_convolve(ab_graph *g, ab_value *x, ab_value *filters, const ab_slides *w) {
    if (w->count <= AB_MAX_SPATIAL) {
        ab_window window = primitive_window(w);
        return ab_conv(g, x, filters, &window);
    }
    ab_slides rest = without_first(w);
    ab_value *taken = ab_move_axis(g, join_axes(g, take_windows(g, x, 2, w->axis), 1), 2, 1);
    ab_value *y = ab_convolve(g, join_axes(g, taken, 0), join_axes(g, filters, 1), &rest);
    return ab_move_axis(g, split_axis(g, y, 0, x->type.dim[0], taken->type.dim[1]), 1, 2);
}

static ab_value *convolve_back_whole(ab_graph *g, ab_value *x, ab_value *filters,
                                     const ab_slides *w, const int64_t *sizes) {
    ab_attr attr = {.type = x->type, .window = primitive_window(w)};
    attr.type.dim[1] = filters->type.dim[1] * w->groups;
    int rank = x->type.rank, order[AB_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++) order[i] = i < w->count ? i + 2 : rank - 1 - i;
    ab_type whole = attr.type;
    bool reached = true;
    for (int i = 0; i < w->count; i++) {
        // The primitive's result may end less than a stride after the last window.
        const ab_slide *s = &w->axis[i];
        int64_t end = (x->type.dim[2 + i] - 1) * s->stride + ab_extent(s) - s->before;
        whole.dim[2 + i] = sizes[i];
        attr.type.dim[2 + i] = ab_min64(sizes[i], end + s->stride - 1);
        attr.window.pad_after[i] = ab_max64(end - sizes[i], 0);
        reached &= x->type.dim[2 + i] > 0 && attr.type.dim[2 + i] > 0;
    }
    if (!reached) return ab_zeros_from(g, &whole, (ab_value *[]){x, filters}, 2);
    filters = ab_transpose(g, filters, order);
    ab_value *y = AB_EMIT(g, AB_OP_CONV_DX, &attr, x, filters);
    for (int i = 0; i < w->count; i++) y = ab_place_in_zeros(g, y, 2 + i, 0, sizes[i]);
    return y;
}

ab_value *ab_convolve_back(ab_graph *g, ab_value *x, ab_value *filters, const ab_slides *w,
                           const int64_t *sizes) {
    if (w->count <= AB_MAX_SPATIAL) return convolve_back_whole(g, x, filters, w, sizes);
    ab_slides rest = without_first(w);
    ab_value *images = join_axes(g, ab_move_axis(g, x, 2, 1), 0);
    ab_value *y = ab_convolve_back(g, images, join_axes(g, filters, 1), &rest, sizes + 1);
    y = ab_move_axis(g, split_axis(g, y, 0, x->type.dim[0], x->type.dim[2]), 1, 2);
    y = split_axis(g, y, 1, filters->type.dim[1] * w->groups, w->axis->kernel);
    return ab_add_windows(g, y, 2, w->axis, sizes[0]);
}

// Too many axes are pooled in turn, the first one last, so that the first largest element wins.
ab_value *ab_pool_slides(ab_graph *g, ab_op op, ab_value *x, const ab_slides *w) {
    if (w->count <= AB_MAX_SPATIAL) {
        ab_window window = primitive_window(w);
        return ab_pool(g, op, x, &window);
    }
    ab_slides rest = without_first(w), first = {.count = 2, .axis = {*w->axis, {1, 1, 1, 0, 0}}};
    const int64_t *dim = x->type.dim;
    ab_value *y =
        split_axis(g, ab_pool_slides(g, op, join_axes(g, x, 1), &rest), 1, dim[1], dim[2]);
    ab_type pooled = y->type;
    ab_type planes = {.rank = 4, .dim = {dim[0], dim[1], dim[2]}};
    planes.dim[3] = ab_dim_product(&pooled, 3, pooled.rank);
    pooled.dim[2] = ab_window_count(g, w->axis, dim[2]);
    return ab_reshape(g, ab_pool_slides(g, op, ab_reshape(g, y, &planes), &first), &pooled);
}
