// Counter-based random numbers: a draw is a function of a key and a position.
#ifndef AB_BASE_RANDOM_H
#define AB_BASE_RANDOM_H

#include <stdint.h>

// The SplitMix64 bijection: each input bit changes half of the output bits.
static inline uint64_t ab_mix(uint64_t x) {
    x += 0x9e3779b97f4a7c15U;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

static inline uint64_t ab_random_bits(uint64_t key, uint64_t position) {
    return ab_mix(ab_mix(key) ^ position);
}

// Uniform in [0, 1).
static inline double ab_random_unit(uint64_t key, uint64_t position) {
    return (double)(ab_random_bits(key, position) >> 11) * 0x1p-53;
}

#endif
