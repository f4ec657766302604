// NumPy's .npy format, versions 1 to 3.
#ifndef AB_FIT_NPY_H
#define AB_FIT_NPY_H

#include "base/arena.h"
#include "base/type.h"

// ONNX's string type. An array of text is read as this, with no data.
#define AB_TEXT ((abele_dtype)8)

bool ab_is_npy(const void *bytes, size_t size);

// Sets all of `out` but its name. The data is row-major, little-endian and, up to
// AB_ALIGNED_BYTES, aligned; it lies in `bytes` if it is so there, and otherwise in the arena.
abele_status ab_npy_read(const void *bytes, size_t size, ab_arena *arena, abele_tensor *out,
                         abele_error *err);

typedef struct {
    char bytes[512];
    size_t size;
} ab_npy_header;

// What goes before the data of a checked type that NumPy has.
ab_npy_header ab_npy_header_of(const ab_type *type);

#endif
