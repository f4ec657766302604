// Pools and depthwise convolutions, with vectors along the channels. They work on blocks of pixels
// and vectors, so that sums do not wait for each other and a filter is loaded once for a block.
#include <math.h>

#include "cpu/isa/vec.h"
#include "cpu/kernel.h"

enum { MOST = 4 }; // pixels or vectors in a block

#define EACH(i, count) AB_UNROLL for (int64_t i = 0; (i) < (count); (i)++)

// For a later block. The last tap meets new pixels, and under a stride so do its neighbours.
AB_INLINE void prefetch_taps(const ab_window_run *r, int64_t p, int64_t c, int vectors) {
    EACH(j, (vectors * AB_LANES + AB_LINE_FLOATS - 1) / AB_LINE_FLOATS) {
        const float *x =
            (const float *)r->x + (p + MOST + MOST) * r->x_step + c + j * AB_LINE_FLOATS;
        const float *last = x + r->x_tap[r->taps - 1], *middle = x + r->x_tap[r->taps / 2];
        EACH(i, MOST) __builtin_prefetch(last + i * r->x_step);
        if (r->x_step == r->channels) continue;
        EACH(i, MOST) {
            __builtin_prefetch(last + i * r->x_step - r->channels);
            __builtin_prefetch(middle + i * r->x_step);
            __builtin_prefetch(middle + i * r->x_step - r->channels);
        }
    }
}

// ---- Each pixel of y from its taps in x ----

AB_INLINE ab_vec with_tap(ab_op op, ab_vec so_far, ab_vec x, ab_vec w) {
    return op == AB_OP_CONV ? ab_vfma(x, w, so_far)
           : op == AB_OP_SUM_POOL
               ? so_far + x
               : (ab_vec)((ab_ivec)ab_vlarger(x, so_far) | (x != x)); // all ones are NaN
}

// The block from pixel `p` and channel `c` on, with `lanes` channels in each vector.
AB_INLINE void gather_block(ab_op op, const ab_window_run *r, int64_t p, int64_t c, int pixels,
                            int vectors, int64_t lanes) {
    ab_vec all[MOST][MOST], w[MOST];
    EACH(i, pixels) EACH(j, vectors) all[i][j] = ab_vsplat(op == AB_OP_MAX_POOL ? -INFINITY : 0);
    for (int64_t t = 0; t < r->taps; t++) {
        const float *x = (const float *)r->x + p * r->x_step + c + r->x_tap[t];
        EACH(j, vectors)
        w[j] = op == AB_OP_CONV
                   ? ab_vload_upto((const float *)r->w + r->w_tap[t] + c + j * AB_LANES, lanes)
                   : ab_vsplat(0);
        EACH(i, pixels) EACH(j, vectors) {
            ab_vec seen = ab_vload_upto(x + i * r->x_step + j * AB_LANES, lanes);
            all[i][j] = with_tap(op, all[i][j], seen, w[j]);
        }
    }
    float *y = (float *)r->y + p * r->y_step + c;
    if (pixels == MOST && r->taps) prefetch_taps(r, p, c, vectors);
    EACH(i, pixels) EACH(j, vectors) {
        ab_vstore_upto(y + i * r->y_step + j * AB_LANES, all[i][j], lanes);
    }
}

AB_INLINE void gather_pixels(ab_op op, const ab_window_run *r, int64_t p, int pixels, int vectors) {
    int64_t c = 0, width = (int64_t)vectors * AB_LANES;
    for (; c + width <= r->channels; c += width)
        gather_block(op, r, p, c, pixels, vectors, AB_LANES);
    for (; c < r->channels; c += AB_LANES) gather_block(op, r, p, c, pixels, 1, r->channels - c);
}

AB_INLINE void gather(ab_op op, const ab_window_run *run) {
    const ab_window_run r = *run;
    int64_t p = 0;
    for (; p + MOST <= r.pixels; p += MOST) gather_pixels(op, &r, p, MOST, 2);
    for (; p + 2 <= r.pixels; p += 2) gather_pixels(op, &r, p, 2, MOST);
    if (p < r.pixels) gather_pixels(op, &r, p, 1, MOST);
}

static void sum_pool(const ab_window_run *run) { gather(AB_OP_SUM_POOL, run); }
static void max_pool(const ab_window_run *run) { gather(AB_OP_MAX_POOL, run); }

// ---- Three rows of three taps, each a pixel's step from the next ----

// The taps are numbered `down * i + across * j`.
typedef struct {
    int64_t down, across;
} square;

static bool is_square(const ab_window_run *r, square s) {
    for (int64_t i = 0; i < 3; i++)
        for (int64_t j = 1; j < 3; j++)
            if (r->x_tap[i * s.down + j * s.across] != r->x_tap[i * s.down] + j * r->x_step)
                return false;
    return true;
}

AB_INLINE ab_vec plus_column(ab_vec sum, const ab_vec *x, const ab_vec *w) {
    EACH(i, 3) sum = ab_vfma(x[i], w[i], sum);
    return sum;
}

// The filter stays in registers, and each column of pixels is loaded once for its three sums.
AB_INLINE void slide(const ab_window_run *r, square s, ab_range pixels, int64_t c) {
    ab_vec w[3][3], x[3], zero = ab_vsplat(0), begun = zero, half = zero;
    const float *row[3];
    EACH(i, 3) {
        row[i] = (const float *)r->x + r->x_tap[i * s.down] + c;
        EACH(j, 3)
        w[j][i] = ab_vload((const float *)r->w + r->w_tap[i * s.down + j * s.across] + c);
    }
    int64_t at = pixels.begin * r->x_step, ahead = (pixels.end - pixels.begin) * r->x_step;
    EACH(j, 2) {
        EACH(i, 3) x[i] = ab_vload(row[i] + at);
        half = plus_column(begun, x, w[1]);
        begun = plus_column(zero, x, w[0]);
        at += r->x_step;
    }
    float *y = (float *)r->y + pixels.begin * r->y_step + c;
    for (int64_t p = pixels.begin; p < pixels.end; p++, at += r->x_step, y += r->y_step) {
        EACH(i, 3) x[i] = ab_vload(row[i] + at);
        __builtin_prefetch(row[2] + at + ahead, 0, 2);
        ab_vstore(y, plus_column(half, x, w[2]));
        half = plus_column(begun, x, w[1]);
        begun = plus_column(zero, x, w[0]);
    }
}

static void depthwise(const ab_window_run *run) {
    enum { LONGEST = 28 }; // pixels whose lines stay in the first-level cache
    const ab_window_run r = *run;
    bool slides = r.taps == 9 && r.pixels > MOST && r.channels % AB_LANES == 0;
    square s = slides && is_square(run, (square){3, 1}) ? (square){3, 1} : (square){1, 3};
    if (!slides || !is_square(run, s)) {
        gather(AB_OP_CONV, run);
        return;
    }
    for (int64_t k = 0, parts = ab_ceil_div(r.pixels, LONGEST); k < parts; k++) {
        ab_range pixels = ab_part(r.pixels, k, parts);
        for (int64_t c = 0; c < r.channels; c += AB_LANES) slide(&r, s, pixels, c);
    }
}

// ---- The filters' gradient ----

AB_INLINE void add_to_taps(const ab_window_run *r, ab_range pixels, int64_t t, int64_t c, int taps,
                           int vectors, int64_t lanes) {
    ab_vec sum[MOST][MOST], dy[MOST];
    const float *x[MOST];
    EACH(k, taps) {
        x[k] = (const float *)r->x + r->x_tap[t + k] + c;
        EACH(j, vectors) sum[k][j] = ab_vsplat(0);
    }
    for (int64_t p = pixels.begin; p < pixels.end; p++) {
        const float *y = (const float *)r->y + p * r->y_step + c;
        EACH(j, vectors) dy[j] = ab_vload_upto(y + j * AB_LANES, lanes);
        EACH(k, taps) EACH(j, vectors) {
            ab_vec seen = ab_vload_upto(x[k] + p * r->x_step + j * AB_LANES, lanes);
            sum[k][j] = ab_vfma(seen, dy[j], sum[k][j]);
        }
    }
    EACH(k, taps) EACH(j, vectors) {
        float *w = (float *)r->w + r->w_tap[t + k] + c + j * AB_LANES;
        ab_vstore_upto(w, ab_vload_upto(w, lanes) + sum[k][j], lanes);
    }
}

AB_INLINE void add_to_filters(const ab_window_run *r, ab_range pixels, int64_t c, int vectors,
                              int64_t lanes) {
    int64_t t = 0;
    for (; t + 3 <= r->taps; t += 3) add_to_taps(r, pixels, t, c, 3, vectors, lanes);
    for (; t < r->taps; t++) add_to_taps(r, pixels, t, c, 1, vectors, lanes);
}

static void depthwise_dw(const ab_window_run *run) {
    enum { TOGETHER = 16, WIDTH = 2 * AB_LANES }; // pixels that stay in the first-level cache
    const ab_window_run r = *run;
    for (int64_t p = 0; p < r.pixels; p += TOGETHER) {
        ab_range pixels = {p, ab_min64(p + TOGETHER, r.pixels)};
        int64_t c = 0;
        for (; c + WIDTH <= r.channels; c += WIDTH) {
            for (int64_t i = p; r.taps && i + MOST <= pixels.end; i += MOST)
                prefetch_taps(&r, i + TOGETHER - MOST - MOST, c, 2);
            add_to_filters(&r, pixels, c, 2, AB_LANES);
        }
        for (; c < r.channels; c += AB_LANES) add_to_filters(&r, pixels, c, 1, r.channels - c);
    }
}

// ---- A maximum's gradient ----

AB_INLINE void give_to_first_largest(const ab_window_run *r, int64_t p, int64_t c, int vectors,
                                     int64_t lanes) {
    ab_vec dy[MOST], best[MOST];
    EACH(j, vectors) {
        dy[j] = ab_vload_upto((const float *)r->y + p * r->y_step + c + j * AB_LANES, lanes);
        best[j] = ab_vsplat(-INFINITY);
    }
    for (int64_t t = 0; t < r->taps; t++) {
        const float *x = (const float *)r->x_seen + p * r->x_step + r->x_tap[t] + c;
        EACH(j, vectors) {
            ab_vec seen = ab_vload_upto(x + j * AB_LANES, lanes);
            best[j] = with_tap(AB_OP_MAX_POOL, best[j], seen, seen);
        }
    }
    for (int64_t t = 0; t < r->taps; t++) {
        int64_t at = p * r->x_step + r->x_tap[t] + c;
        const float *x = (const float *)r->x_seen + at;
        float *dx = (float *)r->x + at;
        EACH(j, vectors) {
            ab_ivec won = ab_vload_upto(x + j * AB_LANES, lanes) == best[j];
            ab_vec sum = ab_vload_upto(dx + j * AB_LANES, lanes) + (ab_vec)(won & (ab_ivec)dy[j]);
            ab_vstore_upto(dx + j * AB_LANES, sum, lanes);
            dy[j] = (ab_vec)(~won & (ab_ivec)dy[j]);
        }
    }
}

static void max_pool_dx(const ab_window_run *run) {
    enum { WIDTH = MOST * AB_LANES };
    const ab_window_run r = *run;
    for (int64_t p = 0; p < r.pixels; p++) {
        int64_t c = 0;
        for (; c + WIDTH <= r.channels; c += WIDTH) give_to_first_largest(&r, p, c, MOST, AB_LANES);
        for (; c < r.channels; c += AB_LANES) give_to_first_largest(&r, p, c, 1, r.channels - c);
    }
}

ab_window_fn *const AB_ISA(ab_window_loops)[AB_OP_COUNT] = {
    [AB_OP_CONV] = depthwise,    [AB_OP_CONV_DW] = depthwise_dw,    [AB_OP_SUM_POOL] = sum_pool,
    [AB_OP_MAX_POOL] = max_pool, [AB_OP_MAX_POOL_DX] = max_pool_dx,
};
