// Statuses, element types and tensors.
#ifndef ABELE_TYPES_H
#define ABELE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ABELE_API __attribute__((visibility("default")))

#define ABELE_VERSION "0.1.0"
#define ABELE_MAX_RANK 12

typedef enum {
    ABELE_OK = 0,
    ABELE_INVALID,     // an argument, a model or data is wrong
    ABELE_UNSUPPORTED, // valid, but beyond what Abele does
    ABELE_IO,          // a file could not be read or written
    ABELE_NO_MEMORY,
    ABELE_NOT_FINITE,  // the loss is NaN or infinite
    ABELE_NEEDS_DATA,  // a shape depends on the data, and the call was given none
    ABELE_BUSY,        // the session is in the middle of another call
    ABELE_INTERRUPTED, // the options' `interrupt` has ended the call
} abele_status;

typedef struct {
    abele_status status;
    char message[2048];
} abele_error;

// The values are those of ONNX's TensorProto.DataType.
typedef enum {
    ABELE_NO_TYPE = 0,
    ABELE_FLOAT32 = 1,
    ABELE_UINT8 = 2,
    ABELE_INT8 = 3,
    ABELE_UINT16 = 4,
    ABELE_INT16 = 5,
    ABELE_INT32 = 6,
    ABELE_INT64 = 7,
    ABELE_BOOL = 9,
    ABELE_FLOAT16 = 10,
    ABELE_FLOAT64 = 11,
    ABELE_UINT32 = 12,
    ABELE_UINT64 = 13,
    ABELE_BFLOAT16 = 16,
} abele_dtype;

// A view of a dense, row-major array. It owns nothing.
typedef struct {
    const char *name;
    abele_dtype dtype;
    int rank;
    int64_t shape[ABELE_MAX_RANK];
    const void *data;
} abele_tensor;

// The version of the library that is running, in the form of ABELE_VERSION.
ABELE_API const char *abele_version(void);

// "float32", "int64" and so on. Never NULL.
ABELE_API const char *abele_dtype_name(abele_dtype dtype);

// Bytes in one element, or 0 for a type that Abele does not have.
ABELE_API size_t abele_dtype_size(abele_dtype dtype);

#ifdef __cplusplus
}
#endif

#endif
