// Pooling over windows.
#include "onnx/lower/interpolate.h"
#include "onnx/lower/window.h"

static ab_slides read_pool_slides(ab_graph *g, ab_call *c, unsigned has) {
    const ab_value *x = c->in[0];
    ab_expect_rank(g, x, 3, AB_MAX_RANK, "X");
    ab_ints kernel = ab_ints_attr(c, "kernel_shape");
    AB_EXPECT(g, kernel.count, "attribute 'kernel_shape' is missing");
    ab_slides w = ab_read_slides(c, kernel, "kernel_shape", x->type.rank - 2, has);
    ab_pad_automatically(&w, &x->type);
    return w;
}

// For a pool that has dilations since the given opset.
static ab_slides pool_slides(ab_graph *g, ab_call *c, int opset) {
    return read_pool_slides(g, c, AB_HAS_AUTO_PAD | (c->opset >= opset ? AB_HAS_DILATIONS : 0));
}

// `ceil_mode`, which a pool has since the given opset, adds a window that overhangs the end, unless
// it would start in the padding.
static ab_slides with_ceil_mode(ab_call *c, ab_slides w, int opset) {
    if (c->opset < opset || !ab_flag_attr(c, "ceil_mode", false)) return w;
    for (int i = 0; i < w.count; i++) {
        ab_slide *s = &w.axis[i];
        int64_t data_end = s->before + c->in[0]->type.dim[2 + i];
        int64_t slack = data_end + s->after - ab_extent(s);
        if (slack <= -s->stride) continue;
        int64_t last_start = ab_round_up(slack, s->stride);
        if (last_start >= data_end) last_start -= s->stride;
        s->after = ab_max64(last_start + ab_extent(s) - data_end, 0);
    }
    return w;
}

// For each of `count` windows, how many of its taps come before the position `limit`.
static ab_value *taps_before(ab_graph *g, const ab_slide *s, int64_t count, int64_t limit) {
    ab_value *starts = ab_scale(g, ab_table_positions(g, count), (double)s->stride);
    ab_value *end = ab_int_scalar(g, ABELE_INT64, limit + s->before + s->dilation - 1);
    ab_value *taps = ab_div(g, ab_sub(g, end, starts), ab_int_scalar(g, ABELE_INT64, s->dilation));
    return ab_hold_within(g, taps, 0, (double)s->kernel);
}

// ---- The largest ----

// As ab_tap_positions, but a tap in the padding repeats the nearest of its window that is not.
static ab_value *taps_inside(ab_graph *g, const ab_slide *s, int64_t count, int64_t size) {
    ab_value *all = ab_tap_positions(g, s, count), *starts = ab_unstack(g, all, 0);
    ab_value *first = ab_scale(g, taps_before(g, s, count, 0), (double)s->dilation);
    ab_value *last = ab_shift(g, taps_before(g, s, count, size), -1);
    all = ab_binary(g, AB_OP_MAX, all, ab_add(g, starts, first));
    all = ab_binary(g, AB_OP_MIN, all, ab_add(g, starts, ab_scale(g, last, (double)s->dilation)));
    return ab_hold_within(g, all, 0, (double)(size - 1));
}

// int64 [windows, taps]: where each tap lies in one channel of an image.
static ab_value *tap_offsets(ab_graph *g, const ab_slides *w, const ab_type *image,
                             bool column_major) {
    ab_value *table = ab_full(g, &(ab_type){ABELE_INT64, 2, {1, 1}}, 0);
    for (int i = 0; i < w->count; i++) {
        int64_t size = image->dim[2 + i], count = ab_window_count(g, &w->axis[i], size);
        int64_t stride = column_major ? ab_dim_product(image, 2, 2 + i)
                                      : ab_dim_product(image, 3 + i, image->rank);
        ab_value *own = ab_scale(g, taps_inside(g, &w->axis[i], count, size), (double)stride);
        own = ab_unsqueeze(g, ab_move_axis(g, own, 0, 1), 1);
        table = ab_flatten(g, ab_add(g, ab_unsqueeze(g, ab_unsqueeze(g, table, 2), 1), own), 2);
    }
    return table;
}

// The place of each window's first largest element, counted over all of x.
static ab_value *largest_places(ab_graph *g, ab_value *x, const ab_slides *w, const ab_type *pooled,
                                bool column_major) {
    const ab_type *image = &x->type;
    if (!ab_elements(image)) return ab_broadcast(g, ab_scalar(g, ABELE_INT64, 0), pooled);
    ab_value *offsets = tap_offsets(g, w, image, false), *planes = ab_flatten(g, x, 2);
    ab_value *best = ab_argmax(g, ab_gather(g, planes, offsets, 1), 2);
    ab_value *rows = ab_scale(g, ab_positions(g, &best->type, 1), (double)offsets->type.dim[1]);
    if (column_major) offsets = tap_offsets(g, w, image, true);
    ab_value *places = ab_gather(g, ab_as_vector(g, offsets), ab_add(g, rows, best), 0);
    ab_value *starts = ab_scale(g, ab_positions(g, &best->type, 0), (double)planes->type.dim[1]);
    return ab_reshape(g, ab_add(g, starts, places), pooled);
}

static ab_value *lower_max_pool(ab_graph *g, ab_call *c) {
    ab_slides w = with_ceil_mode(c, pool_slides(g, c, 10), 10);
    bool column_major = c->opset >= 8 && ab_flag_attr(c, "storage_order", false);
    ab_value *x = c->in[0];
    abele_dtype dtype = x->type.dtype;
    if (ab_is_integer(dtype))
        x = ab_cast(g, x, abele_dtype_size(dtype) <= 2 ? ABELE_FLOAT32 : ABELE_FLOAT64);
    ab_value *y = ab_pool_slides(g, AB_OP_MAX_POOL, x, &w);
    if (c->out_count > 1) c->out[1] = largest_places(g, x, &w, &y->type, column_major);
    return ab_round_to(g, y, dtype);
}

// The indices count in the result, whether its shape is given or not, as those of the MaxPool that
// is undone do.
static ab_value *lower_max_unpool(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *indices = ab_index_input(c, 1, "I");
    ab_slides w = read_pool_slides(g, c, 0);
    ab_expect_dims(g, indices, &x->type, "I");
    ab_ints given = ab_known_ints(c, 2, "output_shape");
    ab_type shape = x->type;
    for (int i = 0; i < w.count; i++) {
        const ab_slide *s = &w.axis[i];
        int64_t steps = ab_min64(shape.dim[2 + i], AB_MAX_ELEMENTS / s->stride + 2) - 1;
        shape.dim[2 + i] = steps * s->stride + s->kernel - s->before - s->after;
    }
    if (given.count) shape = ab_listed_shape(g, x->type.dtype, given);
    AB_EXPECT(g,
              shape.rank == x->type.rank && shape.dim[0] == x->type.dim[0] &&
                  shape.dim[1] == x->type.dim[1],
              "'output_shape' is %s, which does not suit %s", ab_list_text(given).text,
              ab_type_text(&x->type).text);
    if (!ab_elements(&x->type)) return ab_zeros_from(g, &shape, &x, 1);
    ab_value *zeros = ab_as_vector(g, ab_full(g, &shape, 0));
    return ab_reshape(g, ab_scatter(g, zeros, indices, x, 0, AB_SCATTER_SET), &shape);
}

// ---- Sums ----

// For each of `count` windows, how many of its taps lie in [from, to). It is one number if they all
// lie there.
static ab_value *taps_within(ab_graph *g, const ab_slide *s, int64_t count, int64_t from,
                             int64_t to) {
    if (from <= -s->before && (count - 1) * s->stride - s->before + ab_extent(s) <= to)
        return ab_int_list(g, &s->kernel, 1);
    ab_value *taps = ab_sub(g, taps_before(g, s, count, to), taps_before(g, s, count, from));
    return ab_fill_where(g, ab_equals(g, taps, 0), 1, taps); // padding alone has the mean 0
}

static ab_value *lower_average_pool(ab_graph *g, ab_call *c) {
    ab_slides w = pool_slides(g, c, 19), overhanging = with_ceil_mode(c, w, 10);
    ab_value *x = c->in[0], *sums = ab_pool_slides(g, AB_OP_SUM_POOL, x, &overhanging);
    bool with_pads = c->opset >= 7 && ab_flag_attr(c, "count_include_pad", false);
    ab_value *divisor = ab_number(g, x, 1);
    for (int i = 0; i < w.count; i++) {
        const ab_slide *s = &w.axis[i];
        int64_t to = x->type.dim[2 + i] + (with_pads ? s->after : 0);
        ab_value *taps = taps_within(g, s, sums->type.dim[2 + i], with_pads ? -s->before : 0, to);
        taps = ab_along(g, ab_cast(g, taps, x->type.dtype), 2 + i, x->type.rank);
        divisor = ab_mul(g, divisor, taps);
    }
    return ab_div(g, sums, divisor);
}

enum { IN_WINDOWS, GLOBALLY };

static ab_value *lower_lp_pool(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 2, AB_MAX_RANK, "X");
    double p = (double)ab_count_attr(c, "p", 2);
    ab_value *sums = p == 2 ? ab_mul(g, x, x) : ab_unary(g, AB_OP_ABS, x);
    if (p > 2) sums = ab_binary(g, AB_OP_POW, sums, ab_number(g, x, p));
    if (c->variant == GLOBALLY) {
        sums = ab_sum(g, sums, AB_AXES(2, x->type.rank));
    } else {
        ab_slides w = with_ceil_mode(c, pool_slides(g, c, 18), 18);
        sums = ab_pool_slides(g, AB_OP_SUM_POOL, sums, &w);
    }
    if (p == 1) return sums;
    // The root has an infinite slope at zero, so it must not see one.
    ab_value *zero = ab_equals(g, sums, 0), *safe = ab_fill_where(g, zero, 1, sums);
    ab_value *root = p == 2 ? ab_unary(g, AB_OP_SQRT, safe)
                            : ab_binary(g, AB_OP_POW, safe, ab_number(g, x, 1 / p));
    return ab_fill_where(g, zero, 0, root);
}

const ab_operator ab_pooling_operators[] = {
    {"AveragePool", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_average_pool, 0},
    {"GlobalLpPool", 2, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_lp_pool, GLOBALLY},
    {"LpPool", 2, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_lp_pool, IN_WINDOWS},
    {"MaxPool", 1, 1, 1, 2, AB_NUMBERS, lower_max_pool, 0},
    {"MaxUnpool", 9, 2, 3, 1, AB_FLOATS, lower_max_unpool, 0},
    {0},
};
