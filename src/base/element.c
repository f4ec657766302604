#include "base/element.h"

#include <math.h>
#include <string.h>

// The two 16-bit formats differ only in how they share 15 bits between exponent and fraction.
static int fraction_bits(abele_dtype dtype) { return dtype == ABELE_FLOAT16 ? 10 : 7; }

static double from_half(uint16_t half, int bits) {
    int top = 0x7fff >> bits, bias = top / 2;
    int exponent = (half & 0x7fff) >> bits, fraction = half & ((1 << bits) - 1);
    double size = exponent == top ? (fraction ? NAN : INFINITY)
                  : exponent == 0 ? ldexp(fraction, 1 - bias - bits)
                                  : ldexp(fraction + (1 << bits), exponent - bias - bits);
    return half & 0x8000 ? -size : size;
}

static uint16_t to_half(double value, int bits) {
    int top = 0x7fff >> bits, bias = top / 2, infinity = top << bits;
    int sign = signbit(value) ? 0x8000 : 0;
    if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (bits - 1));
    if (isinf(value)) return (uint16_t)(sign | infinity);
    int64_t exponent = value == 0 ? 1 - bias : ab_max64(ilogb(value), 1 - bias);
    // A fraction that rounds up to 2 carries into the exponent, as it should.
    int64_t fraction = llrint(ldexp(fabs(value), bits - (int)exponent));
    return (uint16_t)(sign | ab_min64(((exponent + bias - 1) << bits) + fraction, infinity));
}

typedef union {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    uint64_t u64;
    int64_t i64;
    float f32;
    double f64;
} element;

// Constant sizes turn each memcpy into one move.
static inline void move(void *to, const void *from, int64_t size) {
    switch (size) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    default: memcpy(to, from, 8);
    }
}

static element load(const void *data, abele_dtype dtype, int64_t index) {
    element e = {.u64 = 0};
    int64_t size = (int64_t)abele_dtype_size(dtype);
    move(&e, (const char *)data + index * size, size);
    return e;
}

static void store(void *data, abele_dtype dtype, int64_t index, element e) {
    int64_t size = (int64_t)abele_dtype_size(dtype);
    move((char *)data + index * size, &e, size);
}

static int64_t truncated(double value) {
    if (isnan(value)) return 0;
    return value >= 0x1p63 ? INT64_MAX : value <= -0x1p63 ? INT64_MIN : (int64_t)value;
}

static double real_of(element e, abele_dtype dtype) {
    if (dtype == ABELE_FLOAT32) return e.f32;
    return dtype == ABELE_FLOAT64 ? e.f64 : from_half(e.u16, fraction_bits(dtype));
}

static element element_of(double value, abele_dtype dtype) {
    if (dtype == ABELE_FLOAT32) return (element){.f32 = (float)value};
    if (dtype == ABELE_FLOAT64) return (element){.f64 = value};
    return (element){.u16 = to_half(value, fraction_bits(dtype))};
}

int64_t ab_load_int(const void *data, abele_dtype dtype, int64_t index) {
    element e = load(data, dtype, index);
    switch (dtype) {
    case ABELE_BOOL: return e.u8 != 0;
    case ABELE_UINT8: return e.u8;
    case ABELE_INT8: return e.i8;
    case ABELE_UINT16: return e.u16;
    case ABELE_INT16: return e.i16;
    case ABELE_UINT32: return e.u32;
    case ABELE_INT32: return e.i32;
    case ABELE_UINT64:
    case ABELE_INT64: return e.i64;
    default: return truncated(real_of(e, dtype));
    }
}

double ab_load_real(const void *data, abele_dtype dtype, int64_t index) {
    if (ab_is_float(dtype)) return real_of(load(data, dtype, index), dtype);
    int64_t value = ab_load_int(data, dtype, index);
    return dtype == ABELE_UINT64 ? (double)(uint64_t)value : (double)value;
}

void ab_store_int(void *data, abele_dtype dtype, int64_t index, int64_t value) {
    // Abele runs on little-endian machines, where a narrower integer is the first bytes.
    element e = {.i64 = dtype == ABELE_BOOL ? value != 0 : value};
    store(data, dtype, index, ab_is_float(dtype) ? element_of((double)value, dtype) : e);
}

void ab_store_real(void *data, abele_dtype dtype, int64_t index, double value) {
    if (ab_is_float(dtype))
        store(data, dtype, index, element_of(value, dtype));
    else if (dtype == ABELE_UINT64 && value >= 0x1p63)
        store(data, dtype, index, (element){.u64 = value < 0x1p64 ? (uint64_t)value : UINT64_MAX});
    else
        ab_store_int(data, dtype, index, dtype == ABELE_BOOL ? value != 0 : truncated(value));
}

// The two conversions that whole data sets go through.
static bool convert_to_float32(char *to, const char *from, abele_dtype dtype, int64_t count) {
    if (dtype != ABELE_UINT8 && dtype != ABELE_FLOAT64) return false;
    for (int64_t i = 0; i < count; i++) {
        double wide = 0;
        if (dtype == ABELE_FLOAT64) memcpy(&wide, from + 8 * i, sizeof wide);
        float value = dtype == ABELE_FLOAT64 ? (float)wide : (float)(uint8_t)from[i];
        memcpy(to + 4 * i, &value, sizeof value);
    }
    return true;
}

abele_status ab_convert(void *to, abele_dtype to_dtype, const void *from, abele_dtype from_dtype,
                        int64_t count, abele_error *err) {
    if (to_dtype == from_dtype) {
        if (count) memcpy(to, from, (size_t)count * abele_dtype_size(to_dtype));
        return ABELE_OK;
    }
    if (to_dtype == ABELE_FLOAT32 && convert_to_float32(to, from, from_dtype, count))
        return ABELE_OK;
    for (int64_t i = 0; i < count; i++) {
        double value = ab_load_real(from, from_dtype, i);
        if (ab_is_float(from_dtype) || ab_is_float(to_dtype))
            ab_store_real(to, to_dtype, i, value);
        else
            ab_store_int(to, to_dtype, i, ab_load_int(from, from_dtype, i));
        // The largest 64-bit integers read back as the power of two that they stand in for.
        bool clamped =
            ab_is_float(from_dtype) && value >= (to_dtype == ABELE_UINT64 ? 0x1p64 : 0x1p63);
        if (!ab_is_float(to_dtype) && (clamped || ab_load_real(to, to_dtype, i) != value))
            return ab_fail(err, ABELE_INVALID,
                           "%s is needed, but the data is %s and element %" PRId64 " is %.9g",
                           abele_dtype_name(to_dtype), abele_dtype_name(from_dtype), i, value);
    }
    return ABELE_OK;
}

// Copies a matrix in square blocks, so that a transposition reuses each cache line.
static void copy_matrix(int64_t size, const int64_t *dim, char *to, const int64_t *to_stride,
                        const char *from, const int64_t *from_stride) {
    enum { BLOCK = 16 };
    for (int64_t top = 0; top < dim[0]; top += BLOCK)
        for (int64_t left = 0; left < dim[1]; left += BLOCK)
            for (int64_t i = top; i < ab_min64(top + BLOCK, dim[0]); i++)
                for (int64_t j = left; j < ab_min64(left + BLOCK, dim[1]); j++)
                    move(to + (i * to_stride[0] + j * to_stride[1]) * size,
                         from + (i * from_stride[0] + j * from_stride[1]) * size, size);
}

void ab_copy_strided(const ab_type *type, void *to, const int64_t *to_stride, const void *from,
                     const int64_t *from_stride) {
    if (ab_elements(type) == 0) return;
    int64_t size = (int64_t)abele_dtype_size(type->dtype);
    int outer = type->rank < 2 ? 0 : type->rank - 2;
    int64_t dim[2] = {1, 1}, to_step[2] = {0}, from_step[2] = {0};
    for (int axis = outer; axis < type->rank; axis++) {
        dim[axis + 2 - type->rank] = type->dim[axis];
        to_step[axis + 2 - type->rank] = to_stride[axis];
        from_step[axis + 2 - type->rank] = from_stride[axis];
    }
    for (int64_t i = 0, count = ab_dim_product(type, 0, outer); i < count; i++) {
        int64_t to_at = 0, from_at = 0, rest = i;
        for (int axis = outer - 1; axis >= 0; rest /= type->dim[axis--]) {
            to_at += rest % type->dim[axis] * to_stride[axis];
            from_at += rest % type->dim[axis] * from_stride[axis];
        }
        copy_matrix(size, dim, (char *)to + to_at * size, to_step,
                    (const char *)from + from_at * size, from_step);
    }
}
