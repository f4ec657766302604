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

// NaN passes through both.
AB_INLINE ab_vec ab_vrelu(ab_vec x) { return ab_vlarger(ab_vsplat(0), x); }
AB_INLINE ab_vec ab_vcap(ab_vec x, ab_vec cap) { return ab_vselect(cap < x, cap, x); }

// exp(x) = 2^n * exp(r), with |r| <= ln 2 / 2. This returns exp(r), and gives n.
AB_INLINE ab_vec ab_vexp_parts(ab_vec x, ab_uvec *exponent) {
    static const float series[] = {
        0.00139504764F, 0.00836888235F, 0.041666206F, 0.166665182F, 0.5F, 1, 1};
    const float shifter = 0x1.8p23F; // adding it leaves a rounded integer in the low bits
    ab_vec shifted = ab_vfma(x, ab_vsplat((float)M_LOG2E), ab_vsplat(shifter)),
           n = shifted - shifter;
    ab_vec r = ab_vfma(n, ab_vsplat(-AB_LN2_LOW), ab_vfma(n, ab_vsplat(-AB_LN2_HIGH), x));
    *exponent = (ab_uvec)shifted - (ab_uvec)ab_vsplat(shifter);
    return AB_POLYNOMIAL(r, series);
}

// 2^n goes in as two factors, since near both ends it is no float.
AB_INLINE ab_vec ab_vexp(ab_vec x) {
    ab_uvec n;
    ab_vec y = ab_vexp_parts(ab_vclamp(x, -104, 89), &n);
    ab_uvec exponents = n + 2 * 127, half = exponents >> 1;
    return y * (ab_vec)(half << 23) * (ab_vec)((exponents - half) << 23);
}

// The same for x that is not positive, in fewer steps. It is 0 below -87.
AB_INLINE ab_vec ab_vexp_to_one(ab_vec x) {
    ab_uvec n;
    ab_vec y = ab_vexp_parts(x, &n);
    return ab_vselect(x < -87, ab_vsplat(0), y * (ab_vec)((n + 127) << 23));
}

// exp(x * scale) for a product that is not positive, given `rate`, which is scale * log2(e), and
// `lowest`, which is -127 / rate. From there down it is 0. It is the quickest, and within 2e-7
// plus 6e-8 for each halving of the result, which suits the terms of a softmax.
AB_INLINE ab_vec ab_vexp_term(ab_vec x, ab_vec rate, ab_vec lowest) {
    static const float series[] = {0.00132647271F, 0.00967151286F, 0.0555073375F,
                                   0.240222421F,   0.693146978F,   1};
    const float shifter = 0x1.8p23F + 127;
    x = ab_vlarger(lowest, x);
    ab_vec shifted = ab_vfma(x, rate, ab_vsplat(shifter)), r = ab_vfma(x, rate, shifter - shifted);
    return AB_POLYNOMIAL(r, series) * (ab_vec)((ab_uvec)shifted << 23);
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

// 1 + exp(x), for x from -30 to 89. It is infinite a little early, where its inverse is denormal.
AB_INLINE ab_vec ab_vone_plus_exp(ab_vec x) {
    ab_uvec n;
    ab_vec y = ab_vexp_parts(x, &n);
    return ab_vfma(y, (ab_vec)((n + 127) << 23), ab_vsplat(1));
}

AB_INLINE ab_vec ab_vtanh(ab_vec x) {
    static const float near[] = {-0.00590586057F, 0.0208053775F, -0.0537866801F, 0.133319587F,
                                 -0.333332986F}; // |x| < 0.6
    ab_vec size = ab_vabs(x), square = x * x;
    ab_vec small = ab_vfma(size * square, AB_POLYNOMIAL(square, near), size);
    ab_vec large = 1 - 2 / ab_vone_plus_exp(-ab_vlarger(ab_vsplat(-30), size * -2));
    return ab_vwith_sign(ab_vselect(size < 0.6F, small, large), x);
}

AB_INLINE ab_vec ab_vsigmoid(ab_vec x) {
    return 1 / ab_vone_plus_exp(ab_vlarger(ab_vsplat(-30), -ab_vlarger(ab_vsplat(-89), x)));
}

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

AB_INLINE ab_vec ab_vexpm1(ab_vec x) {
    static const float near[] = {1.0F / 362880, 1.0F / 40320, 1.0F / 5040, 1.0F / 720,
                                 1.0F / 120,    1.0F / 24,    1.0F / 6,    0.5F}; // |x| < 0.7
    ab_vec small = ab_vfma(x * x, AB_POLYNOMIAL(x, near), x);
    return ab_vselect(x == 0, x, ab_vselect(ab_vabs(x) < 0.7F, small, ab_vexp(x) - 1));
}

// sin(x + quarters * pi / 2), for 0 or 1 quarters. x = n pi / 2 + r is solved in float64, with the
// first part of pi / 2 so short that its products with n are exact. Beyond that, libm does it.
AB_INLINE ab_vec ab_vsine(ab_vec x, int quarters) {
    typedef double wide __attribute__((vector_size(2 * sizeof(ab_vec))));
    static const float odd[] = {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6};
    static const float even[] = {-1.0F / 3628800, 1.0F / 40320, -1.0F / 720, 1.0F / 24, -0.5F, 1};
    if (!(ab_vlargest(ab_vabs(x)) < 1e5F)) {
        for (int i = 0; i < AB_LANES; i++) x[i] = quarters ? cosf(x[i]) : sinf(x[i]);
        return x;
    }
    ab_vec n = ab_vround(x * (float)M_2_PI);
    wide turns = __builtin_convertvector(n, wide);
    ab_vec r =
        __builtin_convertvector(__builtin_convertvector(x, wide) - turns * 1.57079632673412561417 -
                                    turns * 6.07710050650619224932e-11,
                                ab_vec);
    ab_ivec quadrant = __builtin_convertvector(n, ab_ivec) + quarters;
    ab_vec square = r * r, sine = ab_vfma(r * square, AB_POLYNOMIAL(square, odd), r);
    ab_vec y = ab_vselect((quadrant & 1) == 0, sine, AB_POLYNOMIAL(square, even));
    return ab_vselect((quadrant & 2) == 0, y, -y);
}

// GELU is x times a distribution function. This gives that function, and x times its density.
AB_INLINE ab_vec ab_vgelu_gate(ab_vec x, ab_gelu_form form, ab_vec *x_density) {
    x = ab_vclamp(x, -15, 15);
    ab_vec square = x * x, tail;
    if (form == AB_GELU_ERF) {
        // The normal tail over exp(-x^2 / 2), in t = 1 / (1 + 9 |x| / 32).
        static const float ratio[] = {0.0159652234F, -0.0483716182F,  -0.00413389794F,
                                      0.103188474F,  -0.00357793248F, 0.11628575F,
                                      0.0951492762F, 0.113359753F,    0.11213498F};
        ab_vec bell = ab_vexp_to_one(square * -0.5F), t = 1 / (ab_vabs(x) * 0.28125F + 1);
        tail = bell * (t * AB_POLYNOMIAL(t, ratio));
        *x_density = x * bell * (float)(M_2_SQRTPI * M_SQRT1_2 / 2);
    } else {
        const float linear = (float)(M_2_SQRTPI * M_SQRT2), cubic = linear * (float)AB_GELU_CUBIC;
        ab_vec odds = ab_vexp_to_one(-ab_vabs(x) * (square * cubic + linear)),
               share = 1 / (1 + odds);
        tail = odds * share;
        *x_density = x * (square * (3 * cubic) + linear) * (tail * share);
    }
    return ab_vselect(x < 0, tail, 1 - tail);
}

AB_INLINE ab_vec ab_vgelu(ab_vec x, ab_gelu_form form) {
    ab_vec unused;
    return x * ab_vgelu_gate(x, form, &unused);
}

AB_INLINE ab_vec ab_vgelu_slope(ab_vec x, ab_gelu_form form) {
    ab_vec x_density, gate = ab_vgelu_gate(x, form, &x_density);
    return gate + x_density;
}

#endif
