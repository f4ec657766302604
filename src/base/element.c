#include "base/element.h"

#include <math.h>
#include <stdlib.h>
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

// And those that whole models go through. They take the usual numbers by their bits.
static void narrow(char *to, abele_dtype dtype, const char *from, int64_t count) {
    uint32_t lost = 23 - (uint32_t)fraction_bits(dtype);
    uint32_t rebias = dtype == ABELE_FLOAT16 ? (127U - 15) << 23 : 0;
    uint32_t least = rebias + (1U << 23), beyond = rebias + (0x7fffU >> (23 - lost) << 23);
    for (int64_t i = 0; i < count; i++) {
        element e;
        memcpy(&e, from + 4 * i, sizeof e.f32);
        uint32_t size = e.u32 & INT32_MAX, tie = (1U << (lost - 1)) - 1 + (size >> lost & 1);
        uint16_t half = size >= least && size < beyond
                            ? (uint16_t)((e.u32 >> 16 & 0x8000) | (size - rebias + tie) >> lost)
                            : to_half(e.f32, fraction_bits(dtype));
        memcpy(to + 2 * i, &half, sizeof half);
    }
}

static void widen(char *to, const char *from, abele_dtype dtype, int64_t count) {
    int bits = fraction_bits(dtype);
    uint32_t rebias = dtype == ABELE_FLOAT16 ? (127U - 15) << 23 : 0;
    for (int64_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, from + 2 * i, sizeof half);
        uint32_t size = half & 0x7fffU, exponent = size >> bits;
        element e = {.u32 = (half & 0x8000U) << 16 | ((size << (23 - bits)) + rebias)};
        if (exponent == 0 || exponent == 0x7fffU >> bits) e.f32 = (float)from_half(half, bits);
        memcpy(to + 4 * i, &e, sizeof e.f32);
    }
}

abele_status ab_convert(void *to, abele_dtype to_dtype, const void *from, abele_dtype from_dtype,
                        int64_t count, abele_error *err) {
    if (to_dtype == from_dtype) {
        if (count) memcpy(to, from, (size_t)count * abele_dtype_size(to_dtype));
        return ABELE_OK;
    }
    if (from_dtype == ABELE_FLOAT32 && ab_is_half(to_dtype)) {
        narrow(to, to_dtype, from, count);
        return ABELE_OK;
    }
    if (to_dtype == ABELE_FLOAT32 && ab_is_half(from_dtype)) {
        widen(to, from, from_dtype, count);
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

typedef struct {
    int64_t count, to, from; // strides are in bytes
} copy_axis;

// Lists the axes above size 1, joined where they can be, from the one on which `from` is densest.
// There are two at least.
static int list_axes(const ab_type *type, const int64_t *to_stride, const int64_t *from_stride,
                     copy_axis *axes) {
    int64_t size = (int64_t)abele_dtype_size(type->dtype);
    int listed = 0, count = 0;
    for (int i = 0; i < type->rank; i++) {
        if (type->dim[i] == 1) continue;
        copy_axis own = {type->dim[i], to_stride[i] * size, from_stride[i] * size};
        int at = listed++;
        for (; at > 0 && llabs(axes[at - 1].from) > llabs(own.from); at--) axes[at] = axes[at - 1];
        axes[at] = own;
    }
    for (int i = 0; i < listed; i++) {
        copy_axis *last = count ? &axes[count - 1] : NULL;
        if (last && axes[i].to == last->to * last->count &&
            axes[i].from == last->from * last->count)
            last->count *= axes[i].count;
        else
            axes[count++] = axes[i];
    }
    while (count < 2) axes[count++] = (copy_axis){1, INT64_MAX, 0};
    return count;
}

static inline void copy_rows(char *to, const char *from, copy_axis rows, copy_axis run,
                             int64_t size) {
    for (int64_t i = 0; i < rows.count; i++)
        for (int64_t j = 0; j < run.count; j++)
            move(to + i * rows.to + j * run.to, from + i * rows.from + j * run.from, size);
}

// Of 4-byte elements, where `from` is dense along the rows and `to` along the run. Returns how many
// rows it has done.
static int64_t transpose_fours(char *to, const char *from, copy_axis rows, copy_axis run) {
    typedef uint32_t four __attribute__((vector_size(16)));
    if (rows.from != 4 || run.to != 4 || run.count % 4) return 0;
    int64_t i = 0;
    for (; i + 4 <= rows.count; i += 4)
        for (int64_t j = 0; j < run.count; j += 4) {
            const char *x = from + 4 * i + j * run.from;
            char *y = to + i * rows.to + 4 * j;
            four a, b, c, d;
            memcpy(&a, x, sizeof a);
            memcpy(&b, x + run.from, sizeof b);
            memcpy(&c, x + 2 * run.from, sizeof c);
            memcpy(&d, x + 3 * run.from, sizeof d);
            memcpy(y, &(four){a[0], b[0], c[0], d[0]}, sizeof a);
            memcpy(y + rows.to, &(four){a[1], b[1], c[1], d[1]}, sizeof a);
            memcpy(y + 2 * rows.to, &(four){a[2], b[2], c[2], d[2]}, sizeof a);
            memcpy(y + 3 * rows.to, &(four){a[3], b[3], c[3], d[3]}, sizeof a);
        }
    return i;
}

static void copy_fours(char *to, const char *from, copy_axis rows, copy_axis run) {
    int64_t done = transpose_fours(to, from, rows, run);
    rows.count -= done;
    if (rows.count) copy_rows(to + done * rows.to, from + done * rows.from, rows, run, 4);
}

static void copy_matrix(char *to, const char *from, copy_axis rows, copy_axis run, int64_t size) {
    if (run.to == size && run.from == size)
        for (int64_t i = 0; i < rows.count; i++)
            memcpy(to + i * rows.to, from + i * rows.from, (size_t)(run.count * size));
    else if (size == 4)
        copy_fours(to, from, rows, run);
    else if (size == 2)
        copy_rows(to, from, rows, run, 2);
    else
        copy_rows(to, from, rows, run, size);
}

// A few elements are written in a run, and the rest is walked in the order of `from`. So a
// transposition reads a few streams and writes whole cache lines.
void ab_copy_strided(const ab_type *type, void *to, const int64_t *to_stride, const void *from,
                     const int64_t *from_stride) {
    enum { RUN = 64 };
    if (ab_elements(type) == 0) return;
    int64_t size = (int64_t)abele_dtype_size(type->dtype);
    copy_axis axes[AB_MAX_RANK];
    int rank = list_axes(type, to_stride, from_stride, axes) - 1, densest = 0;
    for (int i = 1; i <= rank; i++)
        if (llabs(axes[i].to) < llabs(axes[densest].to)) densest = i;
    const copy_axis whole = axes[densest];
    memmove(axes + densest, axes + densest + 1, (size_t)(rank - densest) * sizeof *axes);
    int64_t width = densest == 0 ? whole.count : RUN, at[AB_MAX_RANK] = {0};
    for (int64_t first = 0; first < whole.count; first += width) {
        copy_axis run = {ab_min64(width, whole.count - first), whole.to, whole.from};
        int64_t to_at = first * whole.to, from_at = first * whole.from;
        for (int i = 0; i < rank;) {
            copy_matrix((char *)to + to_at, (const char *)from + from_at, axes[0], run, size);
            for (i = 1; i < rank && ++at[i] == axes[i].count; at[i++] = 0) {
                to_at -= (axes[i].count - 1) * axes[i].to;
                from_at -= (axes[i].count - 1) * axes[i].from;
            }
            to_at += i < rank ? axes[i].to : 0;
            from_at += i < rank ? axes[i].from : 0;
        }
    }
}
