// The floating-point mode of kernels: round to nearest, no traps, and denormals taken as zero,
// since a moment that decays through them would otherwise slow a step many times over.
#ifndef AB_CPU_FLOAT_MODE_H
#define AB_CPU_FLOAT_MODE_H

#include <stdint.h>

typedef uint64_t ab_float_mode;

#if defined(__x86_64__)
#include <xmmintrin.h>

static inline ab_float_mode ab_enter_float_mode(void) {
    ab_float_mode before = _mm_getcsr();
    _mm_setcsr(0x9fc0); // flush to zero, all exceptions masked, denormals are zero
    return before;
}

static inline void ab_leave_float_mode(ab_float_mode before) { _mm_setcsr((unsigned)before); }

#elif defined(__aarch64__)

static inline void ab_leave_float_mode(ab_float_mode before) {
    __asm__ volatile("msr fpcr, %0" : : "r"(before) : "memory");
}

static inline ab_float_mode ab_enter_float_mode(void) {
    ab_float_mode before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before));
    ab_leave_float_mode((ab_float_mode)1 << 24); // flush to zero
    return before;
}

#else

static inline ab_float_mode ab_enter_float_mode(void) { return 0; }
static inline void ab_leave_float_mode(ab_float_mode before) { (void)before; }

#endif
#endif
