// See vec.h.
#include <arm_neon.h>

#define AB_LANES 4
#define AB_TILE_VECTORS 4

typedef float ab_vec __attribute__((vector_size(16)));
typedef int32_t ab_ivec __attribute__((vector_size(sizeof(ab_vec))));

AB_INLINE ab_vec ab_vfma(ab_vec a, ab_vec b, ab_vec c) { return vfmaq_f32(c, a, b); }
AB_INLINE ab_vec ab_vlarger(ab_vec a, ab_vec b) { return vmaxq_f32(a, b); }
AB_INLINE ab_vec ab_vsqrt(ab_vec x) { return vsqrtq_f32(x); }
AB_INLINE ab_vec ab_vround(ab_vec x) { return vrndnq_f32(x); }

AB_INLINE ab_vec ab_vload_part(const float *from, int count) {
    return (ab_vec){from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

AB_INLINE void ab_vstore_part(float *to, ab_vec x, int count) {
    to[0] = x[0];
    if (count > 1) to[1] = x[1];
    if (count > 2) to[2] = x[2];
}

AB_INLINE ab_ivec ab_vload_bytes(const uint8_t *from) {
    ab_ivec x = {0};
    for (int i = 0; i < AB_LANES; i++) x[i] = from[i];
    return x;
}

AB_INLINE void ab_vzip(ab_vec a, ab_vec b, ab_vec *low, ab_vec *high) {
    *low = vzip1q_f32(a, b);
    *high = vzip2q_f32(a, b);
}
