// Discrete Fourier transforms, in O(n log n) for every length. A complex number is a last axis of
// two.
#include <math.h>

#include "onnx/ops/indexing.h"

// A transform is one matrix product up to this length, or for a prime up to the second.
#define DENSE_LENGTH 64
#define DENSE_PRIME 127

// ---- Complex numbers ----

static ab_value *times_i(ab_graph *g, ab_value *z) {
    ab_value *signs = ab_cast(g, ab_int_list(g, (int64_t[]){-1, 1}, 2), z->type.dtype);
    return ab_mul(g, ab_flip(g, z, z->type.rank - 1), signs);
}

static ab_value *complex_product(ab_graph *g, ab_value *z, ab_value *w) {
    int last = w->type.rank - 1;
    w = ab_cast(g, w, z->type.dtype);
    ab_value *by_real = ab_mul(g, z, ab_slice_axis(g, w, last, 0, 1));
    return ab_add(g, by_real, ab_mul(g, times_i(g, z), ab_slice_axis(g, w, last, 1, 1)));
}

// exp(sign * 2 pi i * k / n) in float64, for int64 k. Parts that are zero are exactly so, which
// keeps real the bins that must be.
static ab_value *roots_of_unity(ab_graph *g, ab_value *k, int64_t n, int sign) {
    int last = k->type.rank;
    k = ab_binary(g, AB_OP_REM, ab_unsqueeze(g, k, last), ab_int_scalar(g, ABELE_INT64, n));
    ab_value *angles = ab_scale(g, ab_cast(g, k, ABELE_FLOAT64), sign * 2 * M_PI / (double)n);
    ab_value *parts[2] = {ab_unary(g, AB_OP_COS, angles)};
    parts[1] = ab_unary(g, AB_OP_SIN, angles);
    ab_value *roots = ab_concat(g, parts, 2, last);
    return ab_fill_where(g, ab_is_within(g, roots, -1e-14, 1e-14), 0, roots);
}

// Those roots for k = row * column, as [rows, columns, 2].
static ab_value *twiddles(ab_graph *g, int64_t rows, int64_t columns, int64_t n, int sign) {
    ab_value *row = ab_unsqueeze(g, ab_iota(g, ABELE_INT64, rows), 1);
    return roots_of_unity(g, ab_mul(g, row, ab_iota(g, ABELE_INT64, columns)), n, sign);
}

// ---- Transforms of each row of [rows, n, 2], with no scaling ----

static ab_value *transform(ab_graph *g, ab_value *x, int sign);

static ab_value *by_matrix(ab_graph *g, ab_value *x, int sign) {
    int64_t n = x->type.dim[1];
    ab_value *from[2] = {ab_unsqueeze(g, twiddles(g, n, n, n, sign), 1)};
    from[1] = times_i(g, from[0]);
    ab_value *matrix = ab_cast(g, ab_flatten(g, ab_concat(g, from, 2, 1), 2), x->type.dtype);
    return ab_reshape(g, ab_matmul(g, ab_flatten(g, x, 1), matrix), &x->type);
}

// Transforms along axis 1 of [rows, p, q, 2], and gives [rows, q, p, 2].
static ab_value *transform_columns(ab_graph *g, ab_value *x, int sign) {
    x = ab_move_axis(g, x, 1, 2);
    return ab_reshape(g, transform(g, ab_merge_leading(g, x, 2), sign), &x->type);
}

// Cooley and Tukey's split into p transforms of length n / p, and n / p of length p.
static ab_value *by_factors(ab_graph *g, ab_value *x, int64_t p, int sign) {
    int64_t n = x->type.dim[1], q = n / p;
    ab_value *y = ab_reshape(g, x, &(ab_type){.rank = 4, .dim = {x->type.dim[0], p, q, 2}});
    y = transform_columns(g, y, sign);
    y = transform_columns(g, complex_product(g, y, twiddles(g, q, p, n, sign)), sign);
    return ab_reshape(g, ab_move_axis(g, y, 1, 2), &x->type);
}

static ab_value *chirp(ab_graph *g, ab_value *k, int64_t n, int sign) {
    return roots_of_unity(g, ab_mul(g, k, k), 2 * n, sign);
}

// Bluestein's form of the transform as a convolution, whose length may be a power of two.
static ab_value *by_convolution(ab_graph *g, ab_value *x, int sign) {
    int64_t n = x->type.dim[1], size = 1;
    while (size < 2 * n - 1) size *= 2;
    ab_value *k = ab_iota(g, ABELE_INT64, size);
    ab_value *distance = ab_binary(g, AB_OP_MIN, k, ab_sub(g, ab_number(g, k, (double)size), k));
    ab_value *filter = ab_cast(g, chirp(g, distance, n, -sign), x->type.dtype);
    filter = transform(g, ab_unsqueeze(g, filter, 0), -1);
    ab_value *turns = chirp(g, ab_slice_axis(g, k, 0, 0, n), n, sign);
    ab_value *y = transform(g, ab_fit_axis(g, complex_product(g, x, turns), 1, size), -1);
    y = transform(g, complex_product(g, y, ab_scale(g, filter, 1 / (double)size)), 1);
    return complex_product(g, ab_slice_axis(g, y, 1, 0, n), turns);
}

// The recursion is no deeper than the length has factors.
static ab_value *transform(ab_graph *g, ab_value *x, int sign) {
    int64_t n = x->type.dim[1], factor = (int64_t)sqrt((double)n);
    while (n % factor) factor--;
    if (n <= (factor > 1 ? DENSE_LENGTH : DENSE_PRIME)) return by_matrix(g, x, sign);
    return factor > 1 ? by_factors(g, x, factor, sign) : by_convolution(g, x, sign);
}

// The same along any axis of real or complex x, which is first cut or padded to `length`.
static ab_value *transform_axis(ab_graph *g, ab_value *x, int axis, int64_t length, int sign) {
    AB_EXPECT(g, length > 0, "the length of the transform is %" PRId64 ", but must be positive",
              length);
    if (length > INT32_MAX)
        ab_raise(g, ABELE_UNSUPPORTED, "a transform of length %" PRId64 " is too long", length);
    int last = x->type.rank - 1;
    x = ab_move_axis(g, x, axis, last - 1);
    x = ab_fit_axis(g, ab_fit_axis(g, x, last - 1, length), last, 2);
    if (ab_elements(&x->type))
        x = ab_reshape(g, transform(g, ab_merge_leading(g, x, last - 1), sign), &x->type);
    return ab_move_axis(g, x, last - 1, axis);
}

// ---- The operators ----

// Returns whether the signal is complex.
static bool check_signal(ab_graph *g, const ab_value *x, int least, int most, const char *what) {
    ab_expect_rank(g, x, least, most, what);
    int64_t parts = x->type.dim[x->type.rank - 1];
    AB_EXPECT(g, parts == 1 || parts == 2, "'%s' is %s, but its last axis must have size 1 or 2",
              what, ab_type_text(&x->type).text);
    return parts == 2;
}

static int64_t known_index(ab_call *c, int index, const char *what, int64_t fallback) {
    return c->in[index] && ab_index_input(c, index, what) ? ab_known_int(c, index, what) : fallback;
}

// Each bin of a one-sided spectrum stands for two, but for those that are their own mirror image.
static ab_value *real_inverse(ab_graph *g, ab_value *x, int axis, int64_t length) {
    x = ab_slice_axis(g, x, axis, 0, ab_min64(x->type.dim[axis], ab_max64(length / 2 + 1, 0)));
    ab_value *twice = ab_scale(g, ab_positions(g, &x->type, axis), 2);
    ab_value *single =
        ab_equals(g, ab_binary(g, AB_OP_REM, twice, ab_number(g, twice, (double)length)), 0);
    ab_value *y = transform_axis(g, ab_where(g, single, x, ab_scale(g, x, 2)), axis, length, 1);
    return ab_slice_axis(g, y, y->type.rank - 1, 0, 1);
}

static ab_value *lower_dft(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    bool is_complex = check_signal(g, x, 2, AB_MAX_RANK, "input");
    bool inverse = ab_flag_attr(c, "inverse", false), onesided = ab_flag_attr(c, "onesided", false);
    AB_EXPECT(g, c->opset >= 20 || !c->in[2], "'axis' is an attribute in opset %d", c->opset);
    int64_t given = c->opset < 20 ? ab_int_attr(c, "axis", 1) : known_index(c, 2, "axis", -2);
    int axis = ab_wrap_axis(g, given, x->type.rank);
    AB_EXPECT(g, axis < x->type.rank - 1, "axis %" PRId64 " of %s holds the parts of numbers",
              given, ab_type_text(&x->type).text);
    AB_EXPECT(g, !onesided || inverse || !is_complex,
              "a one-sided transform needs a real input, but 'input' is %s",
              ab_type_text(&x->type).text);
    int64_t size = x->type.dim[axis];
    int64_t length = known_index(c, 1, "dft_length", inverse && onesided ? 2 * (size - 1) : size);
    ab_value *y = inverse && onesided ? real_inverse(g, x, axis, length)
                                      : transform_axis(g, x, axis, length, inverse ? 1 : -1);
    if (inverse) return ab_scale(g, y, 1 / (double)length);
    return onesided ? ab_slice_axis(g, y, axis, 0, length / 2 + 1) : y;
}

static ab_value *lower_stft(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *window = c->in[2];
    if (x->type.rank == 2) x = ab_unsqueeze(g, x, 2); // as TorchScript's exporter has a real signal
    check_signal(g, x, 3, 3, "signal");
    if (window) ab_expect_rank(g, window, 1, 1, "window");
    int64_t size = x->type.dim[1], step = known_index(c, 1, "frame_step", 0);
    int64_t length = known_index(c, 3, "frame_length", window ? window->type.dim[0] : size);
    AB_EXPECT(g, step > 0 && length > 0 && length <= size,
              "frames of %" PRId64 " at steps of %" PRId64 " do not fit a signal of %" PRId64,
              length, step, size);
    ab_value *frames = ab_iota(g, ABELE_INT64, (size - length) / step + 1);
    ab_value *starts = ab_mul(g, ab_unsqueeze(g, frames, 1), ab_int_scalar(g, ABELE_INT64, step));
    x = ab_gather(g, x, ab_add(g, starts, ab_iota(g, ABELE_INT64, length)), 1);
    if (window) {
        ab_expect_vector(g, window, length, "window");
        x = ab_mul(g, x, ab_unsqueeze(g, window, 1));
    }
    ab_value *y = transform_axis(g, x, 2, length, -1);
    return ab_flag_attr(c, "onesided", true) ? ab_slice_axis(g, y, 2, 0, length / 2 + 1) : y;
}

const ab_operator ab_fourier_operators[] = {
    {"DFT", 17, 1, 3, 1, AB_FLOATS | AB_WIDENS, lower_dft, 0},
    {"STFT", 17, 2, 4, 1, AB_FLOATS | AB_WIDENS, lower_stft, 0},
    {0},
};
