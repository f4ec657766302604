#include "base/type.h"

#include <stdio.h>
#include <string.h>

// Every ONNX element type has a name, for messages; those that Abele lacks have no size.
static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    {"undefined", 0},      {"float32", 4},      {"uint8", 1},          {"int8", 1},
    {"uint16", 2},         {"int16", 2},        {"int32", 4},          {"int64", 8},
    {"string", 0},         {"bool", 1},         {"float16", 2},        {"float64", 8},
    {"uint32", 4},         {"uint64", 8},       {"complex64", 0},      {"complex128", 0},
    {"bfloat16", 2},       {"float8e4m3fn", 0}, {"float8e4m3fnuz", 0}, {"float8e5m2", 0},
    {"float8e5m2fnuz", 0}, {"uint4", 0},        {"int4", 0},           {"float4e2m1", 0},
    {"float8e8m0", 0},     {"uint2", 0},        {"int2", 0},
};

const char *abele_dtype_name(abele_dtype dtype) {
    return (size_t)dtype < AB_LEN(dtypes) ? dtypes[dtype].name : "unknown";
}

size_t abele_dtype_size(abele_dtype dtype) {
    return (size_t)dtype < AB_LEN(dtypes) ? dtypes[dtype].size : 0;
}

bool ab_is_half(abele_dtype dtype) { return dtype == ABELE_FLOAT16 || dtype == ABELE_BFLOAT16; }

bool ab_is_float(abele_dtype dtype) {
    return dtype == ABELE_FLOAT32 || dtype == ABELE_FLOAT64 || ab_is_half(dtype);
}

bool ab_is_integer(abele_dtype dtype) {
    return abele_dtype_size(dtype) && dtype != ABELE_BOOL && !ab_is_float(dtype);
}

bool ab_is_unsigned(abele_dtype dtype) {
    return dtype == ABELE_UINT8 || dtype == ABELE_UINT16 || dtype == ABELE_UINT32 ||
           dtype == ABELE_UINT64;
}

abele_status ab_type_check(const ab_type *type, abele_error *err) {
    if (!abele_dtype_size(type->dtype))
        return ab_fail(err, ABELE_UNSUPPORTED, "element type %s (%d) is not supported",
                       abele_dtype_name(type->dtype), (int)type->dtype);
    if (type->rank < 0 || type->rank > AB_MAX_RANK)
        return ab_fail(err, ABELE_UNSUPPORTED, "rank %d is outside 0 to %d", type->rank,
                       AB_MAX_RANK);
    int64_t product = 1;
    for (int i = 0; i < type->rank; i++) {
        if (type->dim[i] < 0)
            return ab_fail(err, ABELE_INVALID, "shape %s has a negative dimension",
                           ab_shape_text(type).text);
        if (__builtin_mul_overflow(product, ab_max64(type->dim[i], 1), &product) ||
            product >= AB_MAX_ELEMENTS)
            return ab_fail(err, ABELE_INVALID, "shape %s has too many elements",
                           ab_shape_text(type).text);
    }
    return ABELE_OK;
}

abele_status ab_tensor_type(const abele_tensor *tensor, ab_type *out, abele_error *err) {
    *out = (ab_type){.dtype = tensor->dtype, .rank = tensor->rank};
    for (int i = 0; i < tensor->rank && i < AB_MAX_RANK; i++) out->dim[i] = tensor->shape[i];
    abele_status status = ab_type_check(out, err);
    if (status != ABELE_OK && tensor->name) ab_error_context(err, "tensor '%s'", tensor->name);
    return status;
}

abele_tensor ab_tensor_view(const char *name, const ab_type *type, const void *data) {
    abele_tensor tensor = {.name = name, .dtype = type->dtype, .rank = type->rank, .data = data};
    memcpy(tensor.shape, type->dim, (size_t)type->rank * sizeof(int64_t));
    return tensor;
}

int64_t ab_dim_product(const ab_type *type, int from, int to) {
    int64_t product = 1;
    for (int i = from; i < to; i++) product *= type->dim[i];
    return product;
}

int64_t ab_elements(const ab_type *type) { return ab_dim_product(type, 0, type->rank); }

size_t ab_bytes(const ab_type *type) {
    return (size_t)ab_elements(type) * abele_dtype_size(type->dtype);
}

bool ab_same_shape(const ab_type *a, const ab_type *b) {
    return a->rank == b->rank && memcmp(a->dim, b->dim, (size_t)a->rank * sizeof(int64_t)) == 0;
}

bool ab_same_type(const ab_type *a, const ab_type *b) {
    return a->dtype == b->dtype && ab_same_shape(a, b);
}

ab_type ab_type_permuted(const ab_type *type, const int *order) {
    ab_type permuted = *type;
    for (int i = 0; i < type->rank; i++) permuted.dim[i] = type->dim[order[i]];
    return permuted;
}

void ab_dense_strides(const ab_type *type, const int *order, int64_t *stride) {
    int64_t step = 1;
    for (int i = type->rank - 1; i >= 0; i--) {
        int axis = order ? order[i] : i;
        stride[axis] = step;
        step *= ab_max64(type->dim[axis], 1);
    }
}

static ab_short_text list_text(const char *prefix, const int64_t *values, int count) {
    ab_short_text out;
    int at = snprintf(out.text, sizeof out.text, "%.14s[", prefix);
    for (int i = 0; i < count && i < AB_MAX_RANK; i++)
        at += snprintf(out.text + at, sizeof out.text - (size_t)at, "%s%" PRId64, i ? ", " : "",
                       values[i]);
    snprintf(out.text + at, sizeof out.text - (size_t)at, "%s]",
             count > AB_MAX_RANK ? ", ..." : "");
    return out;
}

ab_short_text ab_ints_text(const int64_t *values, int count) {
    return list_text("", values, count);
}

ab_short_text ab_shape_text(const ab_type *type) { return list_text("", type->dim, type->rank); }

ab_short_text ab_type_text(const ab_type *type) {
    return list_text(abele_dtype_name(type->dtype), type->dim, type->rank);
}
