// Reading, writing, converting and rearranging elements of any type, aligned or not.
#ifndef AB_BASE_ELEMENT_H
#define AB_BASE_ELEMENT_H

#include "base/type.h"

// Element `index` of an array. Integers wrap; a float becomes an integer by truncation, with NaN
// as 0 and the ends of int64 for what lies beyond them. Halves round to nearest, ties to even.
double ab_load_real(const void *data, abele_dtype dtype, int64_t index);
int64_t ab_load_int(const void *data, abele_dtype dtype, int64_t index);
void ab_store_real(void *data, abele_dtype dtype, int64_t index, double value);
void ab_store_int(void *data, abele_dtype dtype, int64_t index, int64_t value);

// Converts `count` elements. Rounding to a floating-point type is allowed; a value that an integer
// type or bool cannot hold exactly is an error that names it.
abele_status ab_convert(void *to, abele_dtype to_dtype, const void *from, abele_dtype from_dtype,
                        int64_t count, abele_error *err);

// Copies a tensor between two arrangements, each given by element strides.
void ab_copy_strided(const ab_type *type, void *to, const int64_t *to_stride, const void *from,
                     const int64_t *from_stride);

#endif
