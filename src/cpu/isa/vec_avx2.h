// See vec.h.
#include <immintrin.h>

#define AB_LANES 8
#define AB_TILE_VECTORS 2

typedef float ab_vec __attribute__((vector_size(32)));
typedef int32_t ab_ivec __attribute__((vector_size(sizeof(ab_vec))));

AB_INLINE ab_vec ab_vfma(ab_vec a, ab_vec b, ab_vec c) { return _mm256_fmadd_ps(a, b, c); }
AB_INLINE ab_vec ab_vlarger(ab_vec a, ab_vec b) { return _mm256_max_ps(a, b); }
AB_INLINE ab_vec ab_vsqrt(ab_vec x) { return _mm256_sqrt_ps(x); }
AB_INLINE ab_vec ab_vround(ab_vec x) { return _mm256_round_ps(x, _MM_FROUND_NO_EXC); }

AB_INLINE __m256i ab_first_lanes(int count) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

AB_INLINE ab_vec ab_vload_part(const float *from, int count) {
    return _mm256_maskload_ps(from, ab_first_lanes(count));
}

// A masked store takes some forty operations on AMD's cores. The count is less than 8.
AB_INLINE void ab_vstore_part(float *to, ab_vec x, int count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(to + (count & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1) _mm_store_ss(to + count - 1, rest);
}

AB_INLINE ab_ivec ab_vload_bytes(const uint8_t *from) {
    return (ab_ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)from));
}

AB_INLINE void ab_vzip(ab_vec a, ab_vec b, ab_vec *low, ab_vec *high) {
    __m256 first = _mm256_unpacklo_ps(a, b), second = _mm256_unpackhi_ps(a, b);
    *low = _mm256_permute2f128_ps(first, second, 0x20);
    *high = _mm256_permute2f128_ps(first, second, 0x31);
}
