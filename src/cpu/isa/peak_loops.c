// The loops that measure the machine.
#include "cpu/isa/vec.h"

// As many independent sums as the matmul tile has.
static double multiply_and_add(int64_t rounds, float *result) {
    enum { SUMS = AB_TILE_ROWS * AB_TILE_VECTORS };
    ab_vec sum[SUMS], factor = ab_vsplat(*result);
    _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) sum[i] = ab_vsplat((float)i);
    for (int64_t round = 0; round < rounds; round++)
        _Pragma("GCC unroll 24") for (int i = 0; i < SUMS; i++) sum[i] =
            ab_vfma(sum[i], factor, factor);
    _Pragma("GCC unroll 24") for (int i = 1; i < SUMS; i++) sum[0] += sum[i];
    *result = ab_vtotal(sum[0]);
    return 2.0 * SUMS * AB_LANES * (double)rounds;
}

static void increment(float *x, int64_t count) {
    enum { STREAMS = 4 };
    int64_t length = count / STREAMS;
    for (int64_t i = 0; i + AB_LANES <= length; i += AB_LANES)
        AB_UNROLL for (int64_t k = 0; k < STREAMS; k++)
            ab_vstore(x + k * length + i, ab_vload(x + k * length + i) + 1);
}

const ab_peak_loops AB_ISA(ab_peaks) = {multiply_and_add, increment};
