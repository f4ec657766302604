// Mutations that keep the lengths of a serialized ONNX model right.
#ifndef AB_FUZZ_SUPPORT_PROTOBUF_H
#define AB_FUZZ_SUPPORT_PROTOBUF_H

#include <stddef.h>
#include <stdint.h>

// For LLVMFuzzerCustomMutator. Now and then, and for what is no model, it mutates the bytes.
size_t ab_fuzz_mutate_fields(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#endif
