// The transforms and products of Winograd's convolution, with vectors along the channels.
#include <limits.h>

#include "cpu/isa/vec.h"
#include "cpu/winograd.h"

enum { WIDTH = AB_TILE_VECTORS * AB_LANES, MOST = 6 };

// ---- Along one axis ----

typedef void line_fn(const ab_vec *x, ab_vec *y);

// Tiles of 2 have the points 0, 1, -1 and infinity.

AB_INLINE void from_input_2(const ab_vec *x, ab_vec *y) {
    y[0] = x[0] - x[2];
    y[1] = x[1] + x[2];
    y[2] = x[2] - x[1];
    y[3] = x[3] - x[1];
}

AB_INLINE void from_filter_2(const ab_vec *x, ab_vec *y) {
    ab_vec even = x[0] + x[2];
    y[0] = x[0];
    y[1] = even + x[1];
    y[2] = even - x[1];
    y[3] = x[2];
}

AB_INLINE void to_filter_2(const ab_vec *x, ab_vec *y) {
    ab_vec even = x[1] + x[2];
    y[0] = x[0] + even;
    y[1] = x[1] - x[2];
    y[2] = x[3] + even;
}

AB_INLINE void from_output_2(const ab_vec *x, ab_vec *y) {
    y[0] = x[0];
    y[1] = (x[0] + x[1]) * 0.5F;
    y[2] = (x[0] - x[1]) * 0.5F;
    y[3] = x[1];
}

AB_INLINE void to_output_2(const ab_vec *x, ab_vec *y) {
    y[0] = ab_vfma(x[1] + x[2], ab_vsplat(0.5F), x[0]);
    y[1] = ab_vfma(x[1] - x[2], ab_vsplat(0.5F), x[3]);
}

// Tiles of 4 have 0, P, -P, Q, -Q and infinity, which round less than the usual 1 and 2. The
// divisors of the interpolation go with the outputs, to keep the filters' transform short.
#define P 0.625
#define Q 1.5
#define AT_0 (1 / (P * P * Q * Q))
#define AT_P (1 / (2 * P * P * (P * P - Q * Q)))
#define AT_Q (1 / (2 * Q * Q * (Q * Q - P * P)))

AB_INLINE ab_vec plus(ab_vec sum, double factor, ab_vec x) {
    return ab_vfma(ab_vsplat((float)factor), x, sum);
}

AB_INLINE ab_vec minus(ab_vec sum, double factor, ab_vec x) { return plus(sum, -factor, x); }

AB_INLINE void pair(ab_vec even, double point, ab_vec odd, ab_vec *y) {
    y[0] = plus(even, point, odd);
    y[1] = minus(even, point, odd);
}

AB_INLINE void from_input_4(const ab_vec *x, ab_vec *y) {
    y[0] = plus(minus(x[4], P * P + Q * Q, x[2]), P * P * Q * Q, x[0]);
    pair(minus(x[4], Q * Q, x[2]), P, minus(x[3], Q * Q, x[1]), y + 1);
    pair(minus(x[4], P * P, x[2]), Q, minus(x[3], P * P, x[1]), y + 3);
    y[5] = plus(minus(x[5], P * P + Q * Q, x[3]), P * P * Q * Q, x[1]);
}

AB_INLINE void from_filter_4(const ab_vec *x, ab_vec *y) {
    y[0] = x[0];
    pair(plus(x[0], P * P, x[2]), P, x[1], y + 1);
    pair(plus(x[0], Q * Q, x[2]), Q, x[1], y + 3);
    y[5] = x[2];
}

AB_INLINE void to_filter_4(const ab_vec *x, ab_vec *y) {
    ab_vec at_p = x[1] + x[2], at_q = x[3] + x[4];
    y[0] = x[0] + at_p + at_q;
    y[1] = plus((x[1] - x[2]) * (float)P, Q, x[3] - x[4]);
    y[2] = plus(plus(x[5], P * P, at_p), Q * Q, at_q);
}

AB_INLINE void from_output_4(const ab_vec *x, ab_vec *y) {
    y[0] = x[0] * (float)AT_0;
    pair(plus(x[0], P * P, x[2]) * (float)AT_P, P * AT_P, plus(x[1], P * P, x[3]), y + 1);
    pair(plus(x[0], Q * Q, x[2]) * (float)AT_Q, Q * AT_Q, plus(x[1], Q * Q, x[3]), y + 3);
    y[5] = x[3];
}

AB_INLINE void to_output_4(const ab_vec *x, ab_vec *y) {
    ab_vec even_p = x[1] + x[2], odd_p = x[1] - x[2], even_q = x[3] + x[4], odd_q = x[3] - x[4];
    y[0] = plus(plus(x[0] * (float)AT_0, AT_P, even_p), AT_Q, even_q);
    y[1] = plus(odd_p * (float)(P * AT_P), Q * AT_Q, odd_q);
    y[2] = plus(even_p * (float)(P * P * AT_P), Q * Q * AT_Q, even_q);
    y[3] = plus(plus(x[5], P * P * P * AT_P, odd_p), Q * Q * Q * AT_Q, odd_q);
}

// ---- Along both ----

typedef struct {
    line_fn *line;
    int from, to; // the sides of the patches
    int shift;    // in pixels from one patch of an image to the next, or 0 if it reads no image
} shape;

// Stores that follow each other within a cache line are twice as fast, so a line is done at once.
enum { PAIR = AB_LANES < AB_LINE_FLOATS ? 2 : 1, SPAN = PAIR * AB_LANES };

// Unrolled, the loops over a patch's lines would keep their addresses on the stack.
#ifdef __clang__
#define ROLLED _Pragma("nounroll")
#else
#define ROLLED _Pragma("GCC unroll 1")
#endif

// Which rows and columns of a patch are inside its image, as bits, and how many channels there are.
typedef struct {
    unsigned rows, cols;
    int64_t channels;
} presence;

// SPAN channels of one patch. What is written has room for whole patches and spans.
AB_INLINE void transform_span(shape s, const ab_transform *t, const float *from, float *to,
                              presence has) {
    ab_vec half[MOST][MOST][PAIR], x[MOST], y[PAIR][MOST];
    ROLLED for (int j = 0; j < s.from; j++, from += t->from.col) {
        unsigned rows = has.cols == UINT_MAX || has.cols >> j & 1 ? has.rows : 0;
        AB_UNROLL for (int64_t v = 0; v < PAIR; v++) {
            int64_t lanes = has.channels - v * AB_LANES;
            AB_UNROLL for (int i = 0; i < s.from; i++) {
                const float *pixel = from + i * t->from.row + v * AB_LANES;
                if (s.from == 3 && v == 0) __builtin_prefetch(pixel + t->ahead, 0, 2);
                x[i] = rows >> i & 1 && lanes > 0 ? ab_vload_upto(pixel, lanes) : ab_vsplat(0);
            }
            s.line(x, y[v]);
        }
        AB_UNROLL for (int i = 0; i < s.to; i++) AB_UNROLL for (int v = 0; v < PAIR; v++)
            half[j][i][v] = y[v][i];
    }
    ROLLED for (int i = 0; i < s.to; i++, to += t->to.row) {
        AB_UNROLL for (int v = 0; v < PAIR; v++) {
            AB_UNROLL for (int j = 0; j < s.from; j++) x[j] = half[j][i][v];
            s.line(x, y[v]);
        }
        AB_UNROLL for (int j = 0; j < s.to; j++) AB_UNROLL for (int64_t v = 0; v < PAIR; v++)
            ab_vstore(to + j * t->to.col + v * AB_LANES, y[v][j]);
    }
}

static unsigned bits_within(ab_range range, int64_t first, int side) {
    int64_t begin = ab_max64(range.begin - first, 0), end = ab_min64(range.end - first, side);
    return begin < end ? (1U << end) - (1U << begin) : 0;
}

AB_INLINE void transform(shape s, const ab_transform *given) {
    const ab_transform t = *given;
    unsigned all = (1U << s.from) - 1, rows = s.shift ? bits_within(t.inside.rows, 0, s.from) : all;
    for (int64_t k = 0; k < t.count; k++) {
        unsigned cols = s.shift ? bits_within(t.inside.cols, k * s.shift, s.from) : all;
        for (int64_t c = 0; c < t.channels; c += SPAN) {
            int64_t strip = (int64_t)((uint64_t)c / WIDTH), within = c - strip * WIDTH;
            const float *from = t.from.data + k * t.from.next + strip * t.from.strip + within;
            float *to = t.to.data + k * t.to.next + strip * t.to.strip + within;
            // Points are read in whole spans, as they were written.
            if (s.from > s.to || ((rows & cols) == all && t.channels - c >= SPAN))
                transform_span(s, &t, from, to, (presence){UINT_MAX, UINT_MAX, SPAN});
            else if (s.shift && t.channels - c >= SPAN)
                transform_span(s, &t, from, to, (presence){rows, cols, SPAN});
            else
                transform_span(s, &t, from, to, (presence){rows, cols, t.channels - c});
        }
    }
}

#define TRANSFORM(line, from, to, shift)                                                           \
    static void line##_patches(const ab_transform *t) {                                            \
        transform((shape){line, from, to, shift}, t);                                              \
    }
#define TRANSFORMS(side)                                                                           \
    TRANSFORM(from_input_##side, (side) + 2, (side) + 2, side)                                     \
    TRANSFORM(from_filter_##side, 3, (side) + 2, 0)                                                \
    TRANSFORM(from_output_##side, side, (side) + 2, side)                                          \
    TRANSFORM(to_output_##side, (side) + 2, side, 0)                                               \
    TRANSFORM(to_filter_##side, (side) + 2, 3, 0)

TRANSFORMS(2)
TRANSFORMS(4)

// ---- Products ----

typedef ab_vec tile_sums[AB_TILE_ROWS][AB_TILE_VECTORS];

// A register tile. All are constants, but `a_row` and `a_step` in a tile that is small.
typedef struct {
    int rows, vectors;
    int64_t a_row, a_step;
} form;

AB_INLINE void add_products(tile_sums sum, form f, const float *a, const float *b) {
    ab_vec row[AB_TILE_VECTORS];
    AB_UNROLL for (int64_t j = 0; j < f.vectors; j++) row[j] = ab_vload(b + j * AB_LANES);
    AB_UNROLL for (int i = 0; i < f.rows; i++) {
        ab_vec factor = ab_vsplat(a[i * f.a_row]);
        AB_UNROLL for (int j = 0; j < f.vectors; j++) sum[i][j] =
            ab_vaccumulate(sum[i][j], factor, row[j]);
    }
}

AB_INLINE void prefetch_next(ab_lookahead *next) {
    if (!next->at) return;
    __builtin_prefetch((const void *)next->at, 0, 2); // NOLINT(*-int-to-ptr)
    next->at += AB_LINE_FLOATS * sizeof(float);
    if (next->at >= next->span->end) next->at = (++next->span)->begin;
}

// `later` moves through the next point's `a`, which is prefetched as well.
AB_INLINE void multiply_tile(ab_point_products *p, form f, const float *a, const float *b, float *c,
                             const float **later) {
    enum { UNROLL = 4 };
    tile_sums sum;
    AB_UNROLL for (int i = 0; i < f.rows; i++) AB_UNROLL for (int j = 0; j < f.vectors; j++)
        sum[i][j] = ab_vsplat(0);
    AB_UNROLL for (int64_t i = 0; i < (int64_t)f.rows * WIDTH; i += AB_LINE_FLOATS)
        __builtin_prefetch(c + i, 1);
    int64_t left = p->depth;
    for (; later && left >= UNROLL; left -= UNROLL, *later += (int64_t)UNROLL * f.rows) {
        prefetch_next(&p->ahead);
        __builtin_prefetch(*later);
        if (f.rows > 4) __builtin_prefetch(*later + AB_LINE_FLOATS);
        AB_UNROLL for (int k = 0; k < UNROLL; k++, a += f.a_step, b += WIDTH)
            add_products(sum, f, a, b);
    }
    ROLLED for (; left > 0; left--, a += f.a_step, b += WIDTH) add_products(sum, f, a, b);
    bool accumulate = p->accumulate;
    AB_UNROLL for (int64_t i = 0; i < f.rows; i++)
        AB_UNROLL for (int64_t j = 0; j < f.vectors; j++) {
        float *to = c + i * WIDTH + j * AB_LANES;
        ab_vstore(to, accumulate ? sum[i][j] + ab_vload(to) : sum[i][j]);
    }
}

static void multiply_small_tile(ab_point_products *p, form f, const float *a, const float *b,
                                float *c) {
    enum { HALF = AB_TILE_VECTORS / 2 };
    AB_UNROLL for (int rows = 1; rows <= AB_TILE_ROWS; rows++) {
        if (f.rows == rows && f.vectors == HALF)
            multiply_tile(p, (form){rows, HALF, f.a_row, f.a_step}, a, b, c, NULL);
        else if (f.rows == rows)
            multiply_tile(p, (form){rows, AB_TILE_VECTORS, f.a_row, f.a_step}, a, b, c, NULL);
    }
}

// The last tiles share their rows, since one of fewer than four would wait for its own sums.
AB_INLINE void multiply_strip(ab_point_products *given, int64_t a_row, int64_t a_step) {
    ab_point_products p = *given;
    int vectors = p.cols > WIDTH / 2 ? AB_TILE_VECTORS : AB_TILE_VECTORS / 2;
    for (int64_t point = 0; point < p.points; point++) {
        const float *a = p.a + point * p.a_point, *b = p.b + point * p.b_point;
        const float *later = a + p.a_point;
        float *c = p.c + point * p.c_point;
        for (int64_t left = p.rows, rows; left > 0;
             left -= rows, a += rows * a_row, c += rows * WIDTH) {
            rows = left <= AB_TILE_ROWS ? left : left < AB_TILE_ROWS + 4 ? 4 : AB_TILE_ROWS;
            if (rows == AB_TILE_ROWS && vectors == AB_TILE_VECTORS)
                multiply_tile(&p, (form){AB_TILE_ROWS, AB_TILE_VECTORS, a_row, a_step}, a, b, c,
                              &later);
            else if (rows == 4 && vectors == AB_TILE_VECTORS)
                multiply_tile(&p, (form){4, AB_TILE_VECTORS, a_row, a_step}, a, b, c, &later);
            else
                multiply_small_tile(given, (form){(int)rows, vectors, a_row, a_step}, a, b, c);
        }
    }
    given->ahead = p.ahead;
}

static void multiply(ab_point_products *p) {
    if (p->transposes_a)
        multiply_strip(p, 1, AB_WINOGRAD_CHANNELS);
    else
        multiply_strip(p, AB_WINOGRAD_CHANNELS, 1);
}

#define TABLE(side)                                                                                \
    {[AB_FROM_INPUT] = from_input_##side##_patches,                                                \
     [AB_FROM_FILTER] = from_filter_##side##_patches,                                              \
     [AB_FROM_OUTPUT] = from_output_##side##_patches,                                              \
     [AB_TO_OUTPUT] = to_output_##side##_patches,                                                  \
     [AB_TO_FILTER] = to_filter_##side##_patches}

const struct ab_winograd_loops AB_ISA(ab_winograd_loops) = {{TABLE(2), TABLE(4)}, multiply};
