// See vec.h.
#include <immintrin.h>

#define AB_LANES 16
#define AB_TILE_VECTORS 4

typedef float ab_vec __attribute__((vector_size(64)));
typedef int32_t ab_ivec __attribute__((vector_size(sizeof(ab_vec))));

AB_INLINE ab_vec ab_vfma(ab_vec a, ab_vec b, ab_vec c) { return _mm512_fmadd_ps(a, b, c); }
AB_INLINE ab_vec ab_vlarger(ab_vec a, ab_vec b) { return _mm512_max_ps(a, b); }
AB_INLINE ab_vec ab_vsqrt(ab_vec x) { return _mm512_sqrt_ps(x); }
AB_INLINE ab_vec ab_vround(ab_vec x) { return _mm512_roundscale_ps(x, _MM_FROUND_NO_EXC); }

AB_INLINE ab_vec ab_vload_part(const float *from, int count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

AB_INLINE void ab_vstore_part(float *to, ab_vec x, int count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), x);
}

AB_INLINE ab_ivec ab_vload_bytes(const uint8_t *from) {
    return (ab_ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)from));
}

AB_INLINE void ab_vzip(ab_vec a, ab_vec b, ab_vec *low, ab_vec *high) {
    __m512i first = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    *low = _mm512_permutex2var_ps(a, first, b);
    *high = _mm512_permutex2var_ps(a, _mm512_add_epi32(first, _mm512_set1_epi32(8)), b);
}
