// Convolutions.
#include "ir/direct.h"
#include "onnx/lower/window.h"
#include "onnx/ops/activation.h"
#include "onnx/ops/quantize.h"

#define ALL_ATTRIBUTES (AB_HAS_DILATIONS | AB_HAS_AUTO_PAD)

static ab_value *convolve(ab_graph *g, ab_call *c, ab_value *x, ab_value *filters) {
    ab_slides w = ab_read_filter_slides(c, x, filters, ALL_ATTRIBUTES);
    ab_pad_automatically(&w, &x->type);
    return ab_convolve(g, x, filters, &w);
}

static ab_value *lower_conv(ab_graph *g, ab_call *c) {
    return ab_add_channel_bias(g, convolve(g, c, c->in[0], c->in[1]), c->in[2], "B");
}

// ---- Transposed ----

// Gives the sizes of the result, and sets the pads where they follow from those.
static void size_transposed(ab_graph *g, ab_call *c, ab_slides *w, int64_t *sizes) {
    const ab_type *image = &c->in[0]->type;
    int64_t extra[AB_MAX_RANK];
    ab_ints padding = ab_ints_attr(c, "output_padding"), shape = ab_ints_attr(c, "output_shape");
    if (shape.count == image->rank) shape = (ab_ints){true, w->count, shape.at + 2};
    ab_take_list(g, padding, "output_padding", w->count, 0, extra);
    ab_take_list(g, shape, "output_shape", w->count, 0, sizes);
    bool same = w->auto_pad == AB_SAME_UPPER || w->auto_pad == AB_SAME_LOWER;
    for (int i = 0; i < w->count; i++) {
        ab_slide *s = &w->axis[i];
        int64_t size = image->dim[2 + i];
        AB_EXPECT(g, extra[i] < ab_max64(s->stride, s->dilation),
                  "'output_padding' is %s, but must be below the stride %" PRId64
                  " or the dilation %" PRId64,
                  ab_list_text(padding).text, s->stride, s->dilation);
        AB_EXPECT(g, size <= AB_MAX_ELEMENTS / s->stride,
                  "%s is too large for a stride of %" PRId64, ab_type_text(image).text, s->stride);
        int64_t full = (size - 1) * s->stride + ab_extent(s) + extra[i];
        if (!shape.count) sizes[i] = same ? size * s->stride : full - s->before - s->after;
        AB_EXPECT(g, sizes[i] >= 0,
                  "pads of %" PRId64 " and %" PRId64 " are more than the %" PRId64
                  " elements of the result's axis %d",
                  s->before, s->after, full, 2 + i);
        if (shape.count || same)
            s->before = (ab_max64(full - sizes[i], 0) + (w->auto_pad != AB_SAME_UPPER)) / 2;
    }
}

static ab_value *lower_conv_transpose(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *filters = c->in[1];
    ab_slides w = ab_read_filter_slides(c, x, filters, ALL_ATTRIBUTES);
    int64_t channels = x->type.dim[1], sizes[AB_MAX_RANK];
    AB_EXPECT(g,
              filters->type.dim[0] == channels && channels % w.groups == 0 &&
                  filters->type.dim[1] <= AB_MAX_ELEMENTS / w.groups,
              "'W' of shape %s in %" PRId64 " group(s) does not suit %s",
              ab_shape_text(&filters->type).text, w.groups, ab_type_text(&x->type).text);
    size_transposed(g, c, &w, sizes);
    return ab_add_channel_bias(g, ab_convolve_back(g, x, filters, &w, sizes), c->in[2], "B");
}

// ---- Causal ----

static ab_value *lower_causal_conv(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *filters = c->in[1], *past = c->in[3];
    abele_dtype dtype = x->type.dtype;
    ab_expect_rank(g, x, 3, 3, "input");
    ab_expect_rank(g, filters, 3, 3, "weight");
    int64_t channels = x->type.dim[1], length = x->type.dim[2];
    const int64_t *dim = filters->type.dim;
    AB_EXPECT(g, dim[0] == channels && dim[1] == 1 && dim[2] >= 1 && dim[2] <= AB_WINDOW_LIMIT,
              "'weight' must have shape [%" PRId64 ", 1, taps], but is %s", channels,
              ab_type_text(&filters->type).text);
    // A single tap has no spacing, so any dilation will do.
    bool dilates = c->opset >= 29 && (ab_int_attr(c, "dilation", 1) < 1 || dim[2] > 1);
    ab_slides w = {.count = 1, .groups = channels};
    *w.axis = (ab_slide){dim[2], 1, dilates ? ab_count_attr(c, "dilation", 1) : 1, 0, 0};
    ab_type state = {dtype, 3, {x->type.dim[0], channels, ab_extent(w.axis) - 1}};
    if (past) ab_expect_dims(g, past, &state, "past_state");
    ab_value *all = ab_concat(g, (ab_value *[]){past ? past : ab_full(g, &state, 0), x}, 2, 2);
    c->out[1] = ab_slice_axis(g, all, 2, length, state.dim[2]);

    ab_value *y = ab_widen(g, x);
    if (!past) w.axis->before = state.dim[2];
    y = ab_elements(&x->type)
            ? ab_convolve(g, past ? ab_widen(g, all) : y, ab_widen(g, filters), &w)
            : ab_zeros_from(g, &y->type, c->in, c->in_count);
    y = ab_add_channel_bias(g, y, c->in[2], "bias");
    if (ab_choice_attr(c, "activation", "none, silu, swish")) y = ab_swish(g, y, 1);
    return ab_cast(g, y, dtype);
}

// ---- On bytes ----

static void expect_bytes(ab_graph *g, const ab_value *x, const char *what) {
    AB_EXPECT(g, x->type.dtype == ABELE_INT8 || x->type.dtype == ABELE_UINT8,
              "'%s' must be int8 or uint8, but is %s", what, ab_type_text(&x->type).text);
}

// An input with one number for all filters or for each, ready to broadcast along `axis`.
static ab_value *per_filter(ab_graph *g, ab_call *c, int index, const char *what,
                            const ab_value *filters, int axis) {
    ab_value *x = c->in[index];
    if (!x || ab_elements(&x->type) == 1) return ab_scalar_input(c, index, what);
    ab_expect_vector(g, x, filters->type.dim[0], what);
    return ab_along(g, x, axis, filters->type.rank);
}

static ab_value *levels(ab_graph *g, ab_value *x, const char *what, ab_value *zero,
                        abele_dtype dtype) {
    expect_bytes(g, x, what);
    AB_EXPECT(g, !zero || zero->type.dtype == x->type.dtype, "'%s' is %s, but its zero point is %s",
              what, ab_type_text(&x->type).text, ab_type_text(&zero->type).text);
    return ab_levels(g, x, zero, dtype);
}

// The arguments are the places of the inputs.
static ab_value *integer_sums(ab_graph *g, ab_call *c, int x_zero, int w, int w_zero) {
    ab_value *x = c->in[0], *filters = c->in[w];
    ab_expect_rank(g, filters, 3, AB_MAX_RANK, "w");
    int64_t terms = ab_dim_product(&filters->type, 1, filters->type.rank);
    abele_dtype dtype = ab_exact_sum_type(terms);
    x = levels(g, x, "x", ab_scalar_input(c, x_zero, "x_zero_point"), dtype);
    filters = levels(g, filters, "w", per_filter(g, c, w_zero, "w_zero_point", filters, 0), dtype);
    size_t first = g->main.count;
    ab_value *sums = convolve(g, c, x, filters);
    ab_keep_direct(g, first);
    return ab_integer_result(g, sums, terms);
}

static ab_value *lower_conv_integer(ab_graph *g, ab_call *c) { return integer_sums(g, c, 2, 1, 3); }

static ab_value *lower_qlinear_conv(ab_graph *g, ab_call *c) {
    enum { X_SCALE = 1, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };
    ab_value *sums = ab_levels(g, integer_sums(g, c, X_ZERO, W, W_ZERO), NULL, ABELE_FLOAT64);
    ab_value *bias = c->in[BIAS];
    AB_EXPECT(g, !bias || bias->type.dtype == ABELE_INT32, "'B' must be int32, but is %s",
              ab_type_text(&bias->type).text);
    if (bias) sums = ab_add_channel_bias(g, sums, ab_levels(g, bias, NULL, ABELE_FLOAT64), "B");
    ab_expect_kind(g, c->in[X_SCALE], AB_FLOATS, "x_scale");
    ab_value *factor = ab_scalar_input(c, X_SCALE, "x_scale");
    factor = ab_mul(g, factor, per_filter(g, c, W_SCALE, "w_scale", c->in[W], 1));
    factor = ab_cast(g, ab_div(g, factor, ab_scalar_input(c, Y_SCALE, "y_scale")), ABELE_FLOAT64);
    ab_value *zero = ab_scalar_input(c, Y_ZERO, "y_zero_point");
    expect_bytes(g, zero, "y_zero_point");
    return ab_quantize(g, ab_mul(g, sums, factor), zero);
}

const ab_operator ab_convolution_operators[] = {
    {"CausalConvWithState", 27, 2, 4, 2, AB_FLOATS | AB_ALIKE, lower_causal_conv, 0},
    {"Conv", 1, 2, 3, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_conv, 0},
    {"ConvInteger", 10, 2, 4, 1, AB_INTEGERS, lower_conv_integer, 0},
    {"ConvTranspose", 1, 2, 3, 1, AB_FLOATS | AB_ALIKE | AB_WIDENS, lower_conv_transpose, 0},
    {"QLinearConv", 10, 8, 9, 1, AB_INTEGERS, lower_qlinear_conv, 0},
    {0},
};
