// The vector layer. The files of this folder are compiled once for each instruction set, which
// AB_ISA_NAME names. Arithmetic and comparisons are the compiler's own vector operators, and a
// header for each instruction set adds what they lack:
//
//   ab_vfma(a, b, c)                   a * b + c
//   ab_vsqrt(x), ab_vround(x)          the latter to the nearest integer, ties to even
//   ab_vlarger(a, b)                   NaN if b is; if only a is, either b or NaN
//   ab_vload_part(p, n), ab_vstore_part(p, x, n)   the first n lanes; the others load as zero
//   ab_vload_bytes(p)                  a byte for each lane, as integers
//   ab_vzip(a, b, &low, &high)         a0 b0 a1 b1 ...
//   AB_LANES, and AB_TILE_VECTORS      the width of the matmul tile that fills the registers
#ifndef AB_CPU_ISA_VEC_H
#define AB_CPU_ISA_VEC_H

#include <string.h>

#include "cpu/isa.h"

#define AB_JOIN(a, b) a##_##b
#define AB_EXPAND_JOIN(a, b) AB_JOIN(a, b)
#define AB_ISA(name) AB_EXPAND_JOIN(name, AB_ISA_NAME)

#define AB_INLINE static inline __attribute__((always_inline))
#ifdef __clang__
#define AB_UNROLL _Pragma("unroll")
#else
#define AB_UNROLL _Pragma("GCC unroll 16")
#endif

#include AB_ISA_HEADER

typedef uint32_t ab_uvec __attribute__((vector_size(sizeof(ab_vec))));

// sum + a * b, in the register of `sum`. Left to itself, GCC moves the sums of a tile from register
// to register in an unrolled loop, and spills some.
AB_INLINE ab_vec ab_vaccumulate(ab_vec sum, ab_vec a, ab_vec b) {
#if defined(__FMA__) && AB_LANES == 8 && !defined(__clang__)
    __asm__ volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(a), "x"(b));
    return sum;
#else
    return ab_vfma(a, b, sum);
#endif
}

AB_INLINE ab_vec ab_vload(const float *from) {
    ab_vec x;
    memcpy(&x, from, sizeof x);
    return x;
}

AB_INLINE void ab_vstore(float *to, ab_vec x) { memcpy(to, &x, sizeof x); }

// Stores past the caches, where that is possible. `to` must be aligned to a vector. Other threads
// see it after a barrier, whose atomic operations order such stores too.
AB_INLINE void ab_vstream(float *to, ab_vec x) {
#if defined(__AVX512F__) && AB_LANES == 16
    _mm512_stream_ps(to, x);
#elif defined(__AVX2__) && AB_LANES == 8
    _mm256_stream_ps(to, x);
#else
    ab_vstore(to, x);
#endif
}

// These take any count from 1 on, and touch no more than it.
AB_INLINE ab_vec ab_vload_upto(const float *from, int64_t count) {
    return count >= AB_LANES ? ab_vload(from) : ab_vload_part(from, (int)count);
}

AB_INLINE void ab_vstore_upto(float *to, ab_vec x, int64_t count) {
    if (count >= AB_LANES)
        ab_vstore(to, x);
    else
        ab_vstore_part(to, x, (int)count);
}

// Subtracting zero broadcasts, and unlike adding it keeps the sign of a zero.
AB_INLINE ab_vec ab_vsplat(float x) { return x - (ab_vec){0}; }

AB_INLINE ab_ivec ab_vlanes(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ab_ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

// `mask` is the result of a comparison.
AB_INLINE ab_vec ab_vselect(ab_ivec mask, ab_vec yes, ab_vec no) {
    return (ab_vec)((mask & (ab_ivec)yes) | (~mask & (ab_ivec)no));
}

// The first `count` lanes of x, and `rest` in the others.
AB_INLINE ab_vec ab_vfirst(ab_vec x, int64_t count, float rest) {
    return count >= AB_LANES ? x : ab_vselect(ab_vlanes() < (int32_t)count, x, ab_vsplat(rest));
}

AB_INLINE ab_vec ab_vabs(ab_vec x) { return (ab_vec)((ab_ivec)x & INT32_MAX); }

AB_INLINE ab_vec ab_vwith_sign(ab_vec size, ab_vec sign) {
    return (ab_vec)((ab_ivec)size | ((ab_ivec)sign & INT32_MIN));
}

// NaN wins in both.
AB_INLINE ab_vec ab_vmax(ab_vec a, ab_vec b) { return ab_vselect((a <= b) | (b != b), b, a); }
AB_INLINE ab_vec ab_vmin(ab_vec a, ab_vec b) { return ab_vselect((a >= b) | (b != b), b, a); }

// Zipping a vector with itself pairs each lane with the one half a vector away.
AB_INLINE float ab_vtotal(ab_vec x) {
    AB_UNROLL for (int width = AB_LANES; width > 1; width /= 2) {
        ab_vec low, high;
        ab_vzip(x, x, &low, &high);
        x = low + high;
    }
    return x[0];
}

AB_INLINE float ab_vlargest(ab_vec x) {
    AB_UNROLL for (int width = AB_LANES; width > 1; width /= 2) {
        ab_vec low, high;
        ab_vzip(x, x, &low, &high);
        x = ab_vmax(low, high);
    }
    return x[0];
}

// What each file of this folder contributes to the table.
extern ab_instruction_fn *const AB_ISA(ab_sweep_loops)[AB_DO_COUNT];
ab_instruction_fn AB_ISA(ab_run_compound);
extern ab_window_fn *const AB_ISA(ab_window_loops)[AB_OP_COUNT];
extern const struct ab_winograd_loops AB_ISA(ab_winograd_loops);
extern const struct ab_attention_loops AB_ISA(ab_attention_rows);
extern const ab_peak_loops AB_ISA(ab_peaks);
void AB_ISA(ab_multiply_tile)(const ab_gemm_tile *tile);
void AB_ISA(ab_multiply_strip)(const ab_strip_tile *tile);
void AB_ISA(ab_multiply_few_rows)(const ab_gemm_tile *tile);
void AB_ISA(ab_copy)(const ab_rows *to, const ab_rows *from, int64_t rows, int64_t cols);
void AB_ISA(ab_pack)(float *to, int64_t strip, const ab_rows *from, int64_t rows, int64_t cols);
float AB_ISA(ab_softmax_row)(ab_op op, const float *x, float *y, int64_t count, float *maximum);

#endif
