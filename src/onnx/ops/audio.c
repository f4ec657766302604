// The tables of audio front ends: window functions and mel filters. They are made in float64.
#include <math.h>

#include "onnx/lower/call.h"

static int64_t known_size(ab_graph *g, ab_call *c, int index, const char *what) {
    ab_index_input(c, index, what);
    int64_t size = ab_known_int(c, index, what);
    AB_EXPECT(g, size >= 0 && size < AB_MAX_ELEMENTS, "'%s' is %" PRId64 ", which is no size", what,
              size);
    return size;
}

static ab_value *as_output(ab_graph *g, ab_call *c, ab_value *table) {
    return ab_cast(g, table, ab_dtype_attr(c, "output_datatype", ABELE_FLOAT32));
}

// ---- Windows ----

// a - b cos(t) + d cos(2 t). A symmetric window of one element is its peak.
static ab_value *cosine_window(ab_graph *g, ab_call *c, double a, double b, double d) {
    int64_t size = known_size(g, c, 0, "size"), period = size - !ab_flag_attr(c, "periodic", true);
    ab_value *t = ab_iota(g, ABELE_FLOAT64, size);
    t = period > 0 ? ab_scale(g, t, 2 * M_PI / (double)period) : ab_shift(g, t, M_PI);
    ab_value *y = ab_shift(g, ab_scale(g, ab_unary(g, AB_OP_COS, t), -b), a);
    if (d != 0) y = ab_add(g, y, ab_scale(g, ab_unary(g, AB_OP_COS, ab_scale(g, t, 2)), d));
    return as_output(g, c, y);
}

static ab_value *lower_hann(ab_graph *g, ab_call *c) { return cosine_window(g, c, 0.5, 0.5, 0); }

static ab_value *lower_hamming(ab_graph *g, ab_call *c) {
    if (c->opset < 29) return cosine_window(g, c, 25.0 / 46, 21.0 / 46, 0);
    double alpha = ab_float_attr(c, "alpha", 0.54F);
    return cosine_window(g, c, alpha, ab_float_attr(c, "beta", 0.46F), 0);
}

static ab_value *lower_blackman(ab_graph *g, ab_call *c) {
    return cosine_window(g, c, 0.42, 0.5, 0.08);
}

// ---- Mel filters ----

static ab_value *real_scalar(ab_graph *g, ab_call *c, int index, const char *what, double least) {
    ab_value *x = ab_cast(g, ab_scalar_input(c, index, what), ABELE_FLOAT64);
    ab_guard_range(g, x, least, INT32_MAX, what);
    return x;
}

// The mel scale, but for a factor that cancels.
static ab_value *pitch(ab_graph *g, ab_call *c, int index, const char *what) {
    ab_expect_kind(g, c->in[index], AB_FLOATS, what);
    ab_value *hertz = real_scalar(g, c, index, what, 0);
    return ab_unary(g, AB_OP_LOG1P, ab_div(g, hertz, ab_number(g, hertz, 700)));
}

// The bins of the triangles' corners. As in ONNX's reference, the last is a step below the edge.
static ab_value *corner_bins(ab_graph *g, ab_call *c, int64_t count, int64_t dft_length) {
    ab_index_input(c, 2, "sample_rate");
    ab_value *rate = real_scalar(g, c, 2, "sample_rate", 1);
    ab_value *low = pitch(g, c, 3, "lower_edge_hertz");
    ab_value *span = ab_sub(g, pitch(g, c, 4, "upper_edge_hertz"), low);
    ab_guard(g, ab_not(g, ab_is_negative(g, span)), ab_scalar_input(c, 4, "upper_edge_hertz"),
             ABELE_INVALID, "'upper_edge_hertz' must not be below the lower edge, but is");
    ab_value *step = ab_div(g, span, ab_number(g, span, (double)count));
    ab_value *pitches = ab_add(g, ab_mul(g, ab_iota(g, ABELE_FLOAT64, count), step), low);
    ab_value *hertz = ab_scale(g, ab_unary(g, AB_OP_EXPM1, pitches), 700);
    return ab_unary(g, AB_OP_FLOOR, ab_div(g, ab_scale(g, hertz, (double)dft_length + 1), rate));
}

static ab_value *lower_mel_weights(ab_graph *g, ab_call *c) {
    int64_t bands = known_size(g, c, 0, "num_mel_bins"), length = known_size(g, c, 1, "dft_length");
    ab_expect_valid(g, &(ab_type){ABELE_FLOAT64, 2, {length / 2 + 1, bands}});
    ab_value *corners = corner_bins(g, c, bands + 2, length);
    ab_value *bins = ab_unsqueeze(g, ab_iota(g, ABELE_FLOAT64, length / 2 + 1), 1);
    ab_value *left = ab_slice_axis(g, corners, 0, 0, bands);
    ab_value *peak = ab_slice_axis(g, corners, 0, 1, bands);
    ab_value *right = ab_slice_axis(g, corners, 0, 2, bands);
    ab_value *offset = ab_sub(g, bins, peak), *one = ab_number(g, bins, 1);
    ab_value *width = ab_sub(g, ab_where(g, ab_is_negative(g, offset), left, right), peak);
    width = ab_binary(g, AB_OP_MAX, ab_unary(g, AB_OP_ABS, width), one);
    ab_value *fall = ab_div(g, ab_unary(g, AB_OP_ABS, offset), width);
    return as_output(g, c, ab_unary(g, AB_OP_RELU, ab_one_minus(g, fall)));
}

const ab_operator ab_audio_operators[] = {
    {"BlackmanWindow", 17, 1, 1, 1, AB_INTEGERS, lower_blackman, 0},
    {"HammingWindow", 17, 1, 1, 1, AB_INTEGERS, lower_hamming, 0},
    {"HannWindow", 17, 1, 1, 1, AB_INTEGERS, lower_hann, 0},
    {"MelWeightMatrix", 17, 5, 5, 1, AB_INTEGERS, lower_mel_weights, 0},
    {0},
};
