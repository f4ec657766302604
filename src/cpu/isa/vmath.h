// Elementary functions on vectors, within a few units in the last place. The coefficients are
// minimax fits over the stated ranges, highest power first.
#ifndef AB_CPU_ISA_VMATH_H
#define AB_CPU_ISA_VMATH_H

#include <math.h>

#include "cpu/isa/vec.h"

// ln 2 in two parts, the first so short that its products with exponents are exact.
#define AB_LN2_HIGH 0.693145751953125F
#define AB_LN2_LOW 1.42860682e-6F

AB_INLINE ab_vec ab_vhorner(ab_vec x, const float *coefficients, int count) {
    ab_vec sum = ab_vsplat(coefficients[0]);
    AB_UNROLL for (int i = 1; i < count; i++) sum = ab_vfma(sum, x, ab_vsplat(coefficients[i]));
    return sum;
}

#define AB_POLYNOMIAL(x, coefficients) ab_vhorner(x, coefficients, AB_LEN(coefficients))

// NaN passes through.
AB_INLINE ab_vec ab_vclamp(ab_vec x, float low, float high) {
    return ab_vselect(x < low, ab_vsplat(low), ab_vselect(x > high, ab_vsplat(high), x));
}

// 2^n * exp(r), with |r| <= ln 2 / 2.
AB_INLINE ab_vec ab_vexp(ab_vec x) {
    static const float series[] = {
        0.00139504764F, 0.00836888235F, 0.041666206F, 0.166665182F, 0.5F, 1, 1};
    const float shifter = 0x1.8p23F; // adding it leaves a rounded integer in the low bits
    x = ab_vclamp(x, -104, 89);
    ab_vec shifted = ab_vfma(x, ab_vsplat((float)M_LOG2E), ab_vsplat(shifter)),
           n = shifted - shifter;
    ab_vec r = ab_vfma(n, ab_vsplat(-AB_LN2_LOW), ab_vfma(n, ab_vsplat(-AB_LN2_HIGH), x));
    // 2^n goes in as two factors, since near both ends it is no float.
    ab_uvec exponents = (ab_uvec)shifted - (ab_uvec)ab_vsplat(shifter) + 2 * 127,
            half = exponents >> 1;
    return AB_POLYNOMIAL(r, series) * (ab_vec)(half << 23) * (ab_vec)((exponents - half) << 23);
}

// x = 2^n * m, with m in [sqrt(1/2), sqrt(2)), and log m = 2 atanh((m - 1) / (m + 1)). Denormals
// count as zero.
AB_INLINE ab_vec ab_vlog(ab_vec x) {
    static const float series[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3};
    ab_ivec exponent = (ab_ivec)((ab_uvec)x - (ab_uvec)ab_vsplat((float)M_SQRT1_2)) >> 23;
    ab_vec f = (ab_vec)((ab_uvec)x - ((ab_uvec)exponent << 23)) - 1;
    ab_vec n = __builtin_convertvector(exponent, ab_vec), s = f / (f + 2), square = s * s;
    ab_vec y = ab_vfma(s, ab_vfma(square, AB_POLYNOMIAL(square, series), -f), f); // 2s = f - sf
    y = ab_vfma(n, ab_vsplat(AB_LN2_HIGH), ab_vfma(n, ab_vsplat(AB_LN2_LOW), y));
    y = ab_vselect(x < INFINITY, ab_vselect(x < 0x1p-126F, ab_vsplat(-INFINITY), y), x);
    return ab_vselect(x < 0, ab_vsplat(NAN), y);
}

// The factor makes up for what rounding 1 + x has lost.
AB_INLINE ab_vec ab_vlog1p(ab_vec x) {
    ab_vec sum = x + 1;
    return ab_vselect((sum == 1) | (x == INFINITY), x, ab_vlog(sum) * (x / (sum - 1)));
}

AB_INLINE ab_vec ab_vtanh(ab_vec x) {
    static const float near[] = {-0.00590586057F, 0.0208053775F, -0.0537866801F, 0.133319587F,
                                 -0.333332986F}; // |x| < 0.6
    ab_vec size = ab_vabs(x), square = x * x;
    ab_vec small = ab_vfma(size * square, AB_POLYNOMIAL(square, near), size);
    return ab_vwith_sign(ab_vselect(size < 0.6F, small, 1 - 2 / (ab_vexp(size + size) + 1)), x);
}

AB_INLINE ab_vec ab_vsigmoid(ab_vec x) { return 1 / (1 + ab_vexp(-x)); }

AB_INLINE ab_vec ab_verf(ab_vec x) {
    static const float near[] = {7.8891193e-05F, -0.000802084105F, 0.00518953521F, -0.0268544443F,
                                 0.112836003F,   -0.37612626F,     0.128379166F}; // |x| < 1
    static const float log_erfc[] = {-1.94024906e-05F, 0.000277386047F, -0.00198831945F,
                                     0.0100251473F,    -0.0415543094F,  -0.843108833F,
                                     -2.63896751F,     -1.84960556F}; // 1 to 4
    ab_vec size = ab_vabs(x), small = size * (AB_POLYNOMIAL(x * x, near) + 1);
    ab_vec beyond = ab_vselect(size > 4, ab_vsplat(3), size - 1);
    return ab_vwith_sign(ab_vselect(size < 1, small, 1 - ab_vexp(AB_POLYNOMIAL(beyond, log_erfc))),
                         x);
}

#endif
