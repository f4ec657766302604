// Pools and depthwise convolutions, with vectors along the channels.
#include <math.h>

#include "cpu/isa/vec.h"

// The work on `count` channels from `c` on, at one pixel whose offsets are `x` and `y`.
typedef void pixel_fn(const ab_window_run *r, int64_t x, int64_t y, int64_t c, int64_t count);

AB_INLINE void each_pixel(const ab_window_run *run, pixel_fn *f) {
    const ab_window_run r = *run;
    for (int64_t p = 0; p < r.pixels; p++) {
        int64_t c = 0;
        for (; c + AB_LANES <= r.channels; c += AB_LANES)
            f(&r, p * r.x_step + c, p * r.y_step + c, c, AB_LANES);
        if (c < r.channels) f(&r, p * r.x_step + c, p * r.y_step + c, c, r.channels - c);
    }
}

#define LOAD(tensor, at) ab_vload_upto((const float *)(tensor) + (at), count)
#define STORE(tensor, at, value) ab_vstore_upto((float *)(tensor) + (at), value, count)
#define ADD_TO(tensor, at, value) STORE(tensor, at, LOAD(tensor, at) + (value))

#define LOOP(name)                                                                                 \
    AB_INLINE pixel_fn name##_at;                                                                  \
    static void name(const ab_window_run *run) { each_pixel(run, name##_at); }                     \
    AB_INLINE void name##_at(const ab_window_run *r, int64_t x, int64_t y,                         \
                             __attribute__((unused)) int64_t c, int64_t count)

LOOP(depthwise) {
    ab_vec sum = ab_vsplat(0);
    for (int64_t t = 0; t < r->taps; t++)
        sum = ab_vfma(LOAD(r->x, x + r->x_tap[t]), LOAD(r->w, c + r->w_tap[t]), sum);
    STORE(r->y, y, sum);
}

LOOP(depthwise_dx) {
    ab_vec dy = LOAD(r->y, y);
    for (int64_t t = 0; t < r->taps; t++)
        ADD_TO(r->x, x + r->x_tap[t], dy * LOAD(r->w, c + r->w_tap[t]));
}

LOOP(depthwise_dw) {
    ab_vec dy = LOAD(r->y, y);
    for (int64_t t = 0; t < r->taps; t++)
        ADD_TO(r->w, c + r->w_tap[t], dy * LOAD(r->x, x + r->x_tap[t]));
}

LOOP(sum_pool) {
    ab_vec sum = ab_vsplat(0);
    for (int64_t t = 0; t < r->taps; t++) sum += LOAD(r->x, x + r->x_tap[t]);
    STORE(r->y, y, sum);
}

LOOP(sum_pool_dx) {
    ab_vec dy = LOAD(r->y, y);
    for (int64_t t = 0; t < r->taps; t++) ADD_TO(r->x, x + r->x_tap[t], dy);
}

LOOP(max_pool) {
    ab_vec best = ab_vsplat(-INFINITY);
    for (int64_t t = 0; t < r->taps; t++) best = ab_vmax(best, LOAD(r->x, x + r->x_tap[t]));
    STORE(r->y, y, best);
}

LOOP(max_pool_dx) {
    ab_vec dy = LOAD(r->y, y), best = LOAD(r->y_seen, y), zero = ab_vsplat(0);
    for (int64_t t = 0; t < r->taps; t++) {
        ab_ivec won = LOAD(r->x_seen, x + r->x_tap[t]) == best;
        ADD_TO(r->x, x + r->x_tap[t], ab_vselect(won, dy, zero));
        dy = ab_vselect(won, zero, dy);
    }
}

ab_window_fn *const AB_ISA(ab_window_loops)[AB_OP_COUNT] = {
    [AB_OP_CONV] = depthwise,          [AB_OP_CONV_DX] = depthwise_dx,
    [AB_OP_CONV_DW] = depthwise_dw,    [AB_OP_SUM_POOL] = sum_pool,
    [AB_OP_SUM_POOL_DX] = sum_pool_dx, [AB_OP_MAX_POOL] = max_pool,
    [AB_OP_MAX_POOL_DX] = max_pool_dx,
};
