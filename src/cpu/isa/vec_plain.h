// See vec.h. With 16 lanes and 4 vectors, this runs the tiles and tails of AVX-512 on any machine.
#include <math.h>

#ifndef AB_LANES
#define AB_LANES 4
#define AB_TILE_VECTORS 2
#endif

typedef float ab_vec __attribute__((vector_size(4 * AB_LANES)));
typedef int32_t ab_ivec __attribute__((vector_size(sizeof(ab_vec))));

AB_INLINE ab_vec ab_vfma(ab_vec a, ab_vec b, ab_vec c) { return a * b + c; }

AB_INLINE ab_vec ab_vlarger(ab_vec a, ab_vec b) {
    for (int i = 0; i < AB_LANES; i++) b[i] = a[i] > b[i] ? a[i] : b[i];
    return b;
}

AB_INLINE ab_vec ab_vsqrt(ab_vec x) {
    for (int i = 0; i < AB_LANES; i++) x[i] = sqrtf(x[i]);
    return x;
}

AB_INLINE ab_vec ab_vround(ab_vec x) {
    for (int i = 0; i < AB_LANES; i++) x[i] = rintf(x[i]);
    return x;
}

AB_INLINE ab_vec ab_vload_part(const float *from, int count) {
    ab_vec x = {0};
    for (int i = 0; i < count; i++) x[i] = from[i];
    return x;
}

AB_INLINE void ab_vstore_part(float *to, ab_vec x, int count) {
    for (int i = 0; i < count; i++) to[i] = x[i];
}

AB_INLINE ab_ivec ab_vload_bytes(const uint8_t *from) {
    ab_ivec x = {0};
    for (int i = 0; i < AB_LANES; i++) x[i] = from[i];
    return x;
}

AB_INLINE void ab_vzip(ab_vec a, ab_vec b, ab_vec *low, ab_vec *high) {
    ab_vec first = {0}, second = {0};
    for (int i = 0; i < AB_LANES; i++) {
        first[i] = i % 2 ? b[i / 2] : a[i / 2];
        second[i] = i % 2 ? b[(AB_LANES + i) / 2] : a[(AB_LANES + i) / 2];
    }
    *low = first;
    *high = second;
}
