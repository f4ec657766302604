// Changes to an ONNX model that keep it well-formed, so that the search gets past the reader.
#ifndef AB_FUZZ_SUPPORT_MUTATE_H
#define AB_FUZZ_SUPPORT_MUTATE_H

#include <stddef.h>
#include <stdint.h>

// Changes a few of a model's numbers, shapes, types, wires or operators. Returns its new size, or 0
// if it is no model or would not fit.
size_t ab_fuzz_mutate_model(uint8_t *data, size_t size, size_t room, unsigned seed);

// Writes a model in which the second reads a tensor of the first, or lends it an attribute.
size_t ab_fuzz_cross_models(const uint8_t *first, size_t first_size, const uint8_t *second,
                            size_t second_size, uint8_t *out, size_t room, unsigned seed);

#endif
