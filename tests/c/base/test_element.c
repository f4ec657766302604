#include <math.h>

#include "base/element.h"
#include "base/random.h"
#include "test.h"

static const abele_dtype halves[] = {ABELE_FLOAT16, ABELE_BFLOAT16};

static uint16_t to_bits(abele_dtype dtype, double value) {
    uint16_t bits;
    ab_store_real(&bits, dtype, 0, value);
    return bits;
}

static double from_bits(abele_dtype dtype, int bits) {
    return ab_load_real(&(uint16_t){(uint16_t)bits}, dtype, 0);
}

// Both formats are float32 with fewer bits: float16 once its exponent is moved by 112.
static double by_float32(abele_dtype dtype, uint32_t bits) {
    bool wide = dtype == ABELE_BFLOAT16, special = (bits & 0x7c00) == 0x7c00;
    uint32_t word = wide ? bits << 16 : (bits & 0x8000) << 16 | (bits & 0x7fff) << 13;
    if (!wide && special) word |= 0x7f800000;
    float value;
    memcpy(&value, &word, sizeof value);
    return wide ? value : ldexp(value, 112);
}

static void test_every_half_is_read_and_written_exactly(ab_test *t) {
    for (size_t h = 0; h < AB_LEN(halves); h++)
        for (int bits = 0; bits <= UINT16_MAX; bits++) {
            double got = from_bits(halves[h], bits), want = by_float32(halves[h], (uint32_t)bits);
            uint16_t back = to_bits(halves[h], got);
            AB_REQUIRE(t,
                       isnan(want) ? isnan(got) && isnan(from_bits(halves[h], back))
                                   : got == want && back == bits,
                       "%s %#x: %g, %#x", abele_dtype_name(halves[h]), bits, got, back);
        }
}

static void test_halves_round_to_nearest_even(ab_test *t) {
    for (size_t h = 0; h < AB_LEN(halves); h++) {
        abele_dtype dtype = halves[h];
        int infinity = to_bits(dtype, INFINITY);
        for (int bits = 0; bits < infinity; bits++) {
            double low = from_bits(dtype, bits), high = from_bits(dtype, bits + 1);
            if (isinf(high)) high = 2 * low - from_bits(dtype, bits - 1);
            double tie = (low + high) / 2;
            AB_REQUIRE(t,
                       to_bits(dtype, nextafter(tie, 0)) == bits &&
                           to_bits(dtype, tie) == bits + bits % 2 &&
                           to_bits(dtype, nextafter(tie, INFINITY)) == bits + 1,
                       "%s around %g", abele_dtype_name(dtype), tie);
        }
        AB_CHECK(t, to_bits(dtype, 1e300) == infinity && to_bits(dtype, -1e-300) == 0x8000, "ends");
    }
}

static void test_conversions_lose_no_integer(ab_test *t) {
    static const struct {
        abele_dtype from, to;
        double value;
        bool fits;
    } cases[] = {
        {ABELE_UINT8, ABELE_FLOAT32, 255, true},     {ABELE_FLOAT64, ABELE_FLOAT32, 0.5, true},
        {ABELE_FLOAT32, ABELE_INT64, -3, true},      {ABELE_FLOAT32, ABELE_INT64, 2.5, false},
        {ABELE_FLOAT32, ABELE_INT32, NAN, false},    {ABELE_FLOAT64, ABELE_INT64, 1e19, false},
        {ABELE_FLOAT64, ABELE_UINT64, 1e19, true},   {ABELE_INT64, ABELE_INT32, 0x1p31, false},
        {ABELE_INT64, ABELE_INT32, -0x1p31, true},   {ABELE_INT8, ABELE_UINT64, -1, false},
        {ABELE_UINT64, ABELE_INT64, 0x1p63, false},  {ABELE_INT32, ABELE_BOOL, 1, true},
        {ABELE_INT32, ABELE_BOOL, 2, false},         {ABELE_FLOAT16, ABELE_BFLOAT16, 1.5, true},
        {ABELE_FLOAT64, ABELE_INT64, 0x1p63, false}, {ABELE_FLOAT64, ABELE_UINT64, 0x1p64, false},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        char from[17] = {0}, to[17] = {0}; // used from the second byte on, unaligned
        ab_store_real(from + 1, cases[i].from, 1, cases[i].value);
        abele_error err = {0};
        abele_status status = ab_convert(to + 1, cases[i].to, from + 1, cases[i].from, 2, &err);
        AB_CHECK(t,
                 cases[i].fits ? !status && ab_load_real(to + 1, cases[i].to, 1) == cases[i].value
                               : status == ABELE_INVALID && strstr(err.message, "element 1"),
                 "%g to %s: %s", cases[i].value, abele_dtype_name(cases[i].to), err.message);
    }
}

static void test_strided_copies_permute(ab_test *t) {
    static const abele_dtype dtypes[] = {ABELE_UINT8, ABELE_INT16, ABELE_INT32, ABELE_INT64};
    static int64_t from[3 * 3 * 19 * 19], to[AB_LEN(from)];
    for (uint64_t seed = 0; seed < 200; seed++) {
        ab_type type = {dtypes[seed % 4], (int)(seed % 5), {0}};
        int order[4] = {0, 1, 2, 3};
        for (int i = 0; i < type.rank; i++) {
            uint64_t bits = ab_random_bits(seed, (uint64_t)i);
            type.dim[i] = (int64_t)(bits % (i < type.rank - 2 ? 4 : 20));
            int other = (int)((bits >> 32) % (uint64_t)(i + 1));
            order[i] = order[other];
            order[other] = i;
        }
        int64_t from_stride[4], to_stride[4], count = ab_elements(&type);
        ab_dense_strides(&type, NULL, from_stride);
        ab_dense_strides(&type, order, to_stride);
        for (int64_t i = 0; i < count; i++) ab_store_int(from, type.dtype, i, i + (int64_t)seed);
        ab_copy_strided(&type, to, to_stride, from, from_stride);
        for (int64_t i = 0; i < count; i++) {
            int64_t at = 0;
            for (int k = 0; k < type.rank; k++)
                at = at * type.dim[order[k]] + i / from_stride[order[k]] % type.dim[order[k]];
            AB_REQUIRE(t, ab_load_int(to, type.dtype, at) == ab_load_int(from, type.dtype, i),
                       "%s, element %" PRId64, ab_type_text(&type).text, i);
        }
    }
}

AB_TEST_MAIN(test_every_half_is_read_and_written_exactly, test_halves_round_to_nearest_even,
             test_conversions_lose_no_integer, test_strided_copies_permute)
