// Convolution and pooling: the operators that slide a window over images.
#include "onnx/lower/call.h"

// Bounds the numbers of a window, so that no arithmetic on them overflows.
#define WINDOW_LIMIT INT32_MAX

typedef enum { PADS_GIVEN, SAME_UPPER, SAME_LOWER, VALID } auto_pad;

static int spatial_rank(ab_graph *g, const ab_value *x) {
    ab_expect_rank(g, x, 3, AB_MAX_RANK, "X");
    if (x->type.rank - 2 > AB_MAX_SPATIAL)
        ab_raise(g, ABELE_UNSUPPORTED, "shape %s has %d spatial axes, but at most %d are supported",
                 ab_shape_text(&x->type).text, x->type.rank - 2, AB_MAX_SPATIAL);
    return x->type.rank - 2;
}

// Copies a list of `count` numbers, none below `least`, which is also their default.
static void take_list(ab_graph *g, ab_ints list, const char *what, int count, int64_t least,
                      int64_t *out) {
    AB_EXPECT(g, !list.count || list.count == count, "'%s' is %s, but must have %d elements", what,
              ab_list_text(list).text, count);
    for (int i = 0; i < count; i++) {
        out[i] = list.count ? list.at[i] : least;
        AB_EXPECT(g, out[i] >= least && out[i] <= WINDOW_LIMIT,
                  "'%s' is %s, but its elements must be from %" PRId64 " to %d", what,
                  ab_list_text(list).text, least, WINDOW_LIMIT);
    }
}

// How many elements a window spans along a spatial axis.
static int64_t extent(const ab_window *w, int axis) {
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

static ab_window read_window(ab_graph *g, ab_call *c, ab_ints kernel) {
    const ab_type *image = &c->in[0]->type;
    int count = image->rank - 2;
    ab_window w = {.stride = {1, 1, 1}, .dilation = {1, 1, 1}, .groups = 1};
    int64_t pads[2 * AB_MAX_SPATIAL] = {0};
    ab_ints listed = ab_ints_attr(c, "pads");
    take_list(g, kernel, "kernel_shape", count, 1, w.kernel);
    take_list(g, ab_ints_attr(c, "strides"), "strides", count, 1, w.stride);
    take_list(g, ab_ints_attr(c, "dilations"), "dilations", count, 1, w.dilation);
    take_list(g, listed, "pads", 2 * count, 0, pads);
    auto_pad mode =
        (auto_pad)ab_choice_attr(c, "auto_pad", "NOTSET, SAME_UPPER, SAME_LOWER, VALID");
    for (int i = 0; i < count; i++) {
        AB_EXPECT(g, mode == PADS_GIVEN || (pads[i] == 0 && pads[count + i] == 0),
                  "'pads' is %s, but 'auto_pad' is set too", ab_list_text(listed).text);
        w.pad_before[i] = pads[i];
        w.pad_after[i] = pads[count + i];
        if (mode != SAME_UPPER && mode != SAME_LOWER) continue;
        int64_t size = image->dim[2 + i];
        int64_t last_start = (ab_ceil_div(size, w.stride[i]) - 1) * w.stride[i];
        int64_t total = ab_max64(last_start + extent(&w, i) - size, 0);
        w.pad_before[i] = (total + (mode == SAME_LOWER)) / 2;
        w.pad_after[i] = total - w.pad_before[i];
    }
    return w;
}

static ab_value *lower_conv(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *filters = c->in[1], *bias = c->in[2];
    int count = spatial_rank(g, x);
    ab_expect_rank(g, filters, x->type.rank, x->type.rank, "W");
    ab_ints declared = ab_ints_attr(c, "kernel_shape");
    ab_ints kernel = {true, count, filters->type.dim + 2};
    ab_window w = read_window(g, c, declared.count ? declared : kernel);
    for (int i = 0; i < count; i++)
        AB_EXPECT(g, w.kernel[i] == kernel.at[i], "'kernel_shape' is %s, but 'W' has shape %s",
                  ab_list_text(declared).text, ab_shape_text(&filters->type).text);
    w.groups = ab_int_attr(c, "group", 1);
    AB_EXPECT(g, w.groups >= 1 && w.groups <= WINDOW_LIMIT,
              "'group' is %" PRId64 ", but must be from 1 to %d", w.groups, WINDOW_LIMIT);
    ab_value *y = ab_conv(g, x, filters, &w);
    if (!bias) return y;
    ab_expect_vector(g, bias, filters->type.dim[0], "B");
    return ab_add(g, y, ab_along(g, bias, 1, y->type.rank));
}

// ---- Pooling ----

static ab_window read_pool_window(ab_graph *g, ab_call *c) {
    spatial_rank(g, c->in[0]);
    ab_ints kernel = ab_ints_attr(c, "kernel_shape");
    AB_EXPECT(g, kernel.count, "attribute 'kernel_shape' is missing");
    return read_window(g, c, kernel);
}

// `ceil_mode` adds a window that overhangs the end, unless it would start in the padding.
static ab_window with_ceil_mode(ab_call *c, ab_window w) {
    if (!ab_flag_attr(c, "ceil_mode", false)) return w;
    const ab_type *image = &c->in[0]->type;
    for (int i = 0; i < image->rank - 2; i++) {
        int64_t data_end = w.pad_before[i] + image->dim[2 + i];
        int64_t slack = data_end + w.pad_after[i] - extent(&w, i);
        if (slack <= -w.stride[i]) continue;
        int64_t last_start = ab_round_up(slack, w.stride[i]);
        if (last_start >= data_end) last_start -= w.stride[i];
        w.pad_after[i] = ab_max64(last_start + extent(&w, i) - data_end, 0);
    }
    return w;
}

static ab_value *lower_max_pool(ab_graph *g, ab_call *c) {
    ab_flag_attr(c, "storage_order", false); // it concerns only the indices, which are left out
    ab_window w = with_ceil_mode(c, read_pool_window(g, c));
    ab_value *x = c->in[0];
    abele_dtype dtype = x->type.dtype;
    if (ab_is_integer(dtype)) x = ab_cast(g, x, ABELE_FLOAT64);
    return ab_cast(g, ab_pool(g, AB_OP_MAX_POOL, x, &w), dtype);
}

// For each of `count` windows along a spatial axis, how many of its taps lie in [from, to). It is
// one number if they all agree.
static ab_value *taps_within(ab_graph *g, const ab_window *w, int axis, int64_t count, int64_t from,
                             int64_t to) {
    int64_t *taps = AB_ALLOC(g, int64_t, (size_t)count), dilation = w->dilation[axis];
    bool agree = count > 0;
    for (int64_t i = 0; i < count; i++) {
        int64_t start = i * w->stride[axis] - w->pad_before[axis];
        int64_t first = ab_ceil_div(ab_max64(from - start, 0), dilation);
        int64_t end = ab_min64(ab_ceil_div(ab_max64(to - start, 0), dilation), w->kernel[axis]);
        taps[i] = ab_max64(end - first, 1); // a window of padding alone has the mean 0
        agree &= taps[i] == taps[0];
    }
    return ab_int_list(g, taps, agree ? 1 : count);
}

static ab_value *lower_average_pool(ab_graph *g, ab_call *c) {
    ab_window w = read_pool_window(g, c), overhanging = with_ceil_mode(c, w);
    ab_value *x = c->in[0], *sums = ab_pool(g, AB_OP_SUM_POOL, x, &overhanging);
    bool with_pads = ab_flag_attr(c, "count_include_pad", false);
    ab_value *divisor = ab_number(g, x, 1);
    for (int i = 0; i < x->type.rank - 2; i++) {
        int64_t from = with_pads ? -w.pad_before[i] : 0;
        int64_t to = x->type.dim[2 + i] + (with_pads ? w.pad_after[i] : 0);
        ab_value *taps = taps_within(g, &w, i, sums->type.dim[2 + i], from, to);
        taps = ab_along(g, ab_cast(g, taps, x->type.dtype), 2 + i, x->type.rank);
        divisor = ab_mul(g, divisor, taps);
    }
    return ab_div(g, sums, divisor);
}

const ab_operator ab_window_operators[] = {
    {"AveragePool", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_average_pool, 0},
    {"Conv", 1, 2, 3, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_conv, 0},
    {"MaxPool", 1, 1, 1, 2, AB_NUMBERS, lower_max_pool, 0},
    {0},
};
