// Tensor types: an element type and a static shape.
#ifndef AB_BASE_TYPE_H
#define AB_BASE_TYPE_H

#include "base/limits.h"
#include "base/status.h"

typedef struct {
    abele_dtype dtype;
    int rank;
    int64_t dim[AB_MAX_RANK];
} ab_type;

// Text returned by value, for use within one call: printf("%s", ab_type_text(&type).text).
typedef struct {
    char text[24 * AB_MAX_RANK + 16];
} ab_short_text;

static inline int64_t ab_min64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t ab_max64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline size_t ab_min_size(size_t a, size_t b) { return a < b ? a : b; }
static inline size_t ab_max_size(size_t a, size_t b) { return a > b ? a : b; }
static inline int64_t ab_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t ab_round_up(int64_t a, int64_t b) { return ab_ceil_div(a, b) * b; }

bool ab_is_float(abele_dtype dtype);
bool ab_is_half(abele_dtype dtype);    // float16 or bfloat16
bool ab_is_integer(abele_dtype dtype); // not bool
bool ab_is_unsigned(abele_dtype dtype);

// Checks the element type, the rank, the signs of the dimensions and AB_MAX_ELEMENTS.
abele_status ab_type_check(const ab_type *type, abele_error *err);

// The checked type of a caller's tensor. An error names the tensor.
abele_status ab_tensor_type(const abele_tensor *tensor, ab_type *out, abele_error *err);
abele_tensor ab_tensor_view(const char *name, const ab_type *type, const void *data);

// The product of dimensions [from, to).
int64_t ab_dim_product(const ab_type *type, int from, int to);
int64_t ab_elements(const ab_type *type);
size_t ab_bytes(const ab_type *type);
bool ab_same_shape(const ab_type *a, const ab_type *b);
bool ab_same_type(const ab_type *a, const ab_type *b);

// Dimension i of the result is dimension order[i] of `type`.
ab_type ab_type_permuted(const ab_type *type, const int *order);

// Element strides of a dense tensor whose axes lie in `order`, outermost first; NULL is row-major.
void ab_dense_strides(const ab_type *type, const int *order, int64_t *stride);

ab_short_text ab_ints_text(const int64_t *values, int count); // "[2, 3]"
ab_short_text ab_shape_text(const ab_type *type);             // "[2, 3]"
ab_short_text ab_type_text(const ab_type *type);              // "float32[2, 3]"

#endif
