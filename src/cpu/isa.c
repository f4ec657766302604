// Which instruction sets this machine has.
#include "cpu/isa.h"

extern const ab_isa ab_isa_avx512, ab_isa_avx2, ab_isa_neon;

const ab_isa *ab_available_isa(size_t index) {
    const ab_isa *found[3];
    size_t count = 0;
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
        found[count++] = &ab_isa_avx512;
    if (avx2) found[count++] = &ab_isa_avx2;
#elif defined(__aarch64__)
    found[count++] = &ab_isa_neon;
#endif
    found[count++] = &ab_isa_plain;
    return index < count ? found[index] : NULL;
}
