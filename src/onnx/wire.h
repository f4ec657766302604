// The protobuf wire format, with 64-bit sizes.
#ifndef AB_ONNX_WIRE_H
#define AB_ONNX_WIRE_H

#include "base/limits.h"
#include "onnx/message.h"

#define AB_MAX_VARINT_BYTES 10

// It checks all the bytes, and the limits, before it allocates. Strings are copied, and all other
// bytes stay where they are.
abele_status ab_pb_parse(ab_pb_pool *pool, ab_pb_kind kind, const void *bytes, size_t size,
                         ab_message **out, abele_error *err);

// A repeated number field, packed or not, whose elements have wire type `wire`. Each element is the
// first `size` bytes of its number. The result may be unaligned.
abele_status ab_pb_numbers(ab_arena *arena, const ab_message *message, uint32_t number,
                           ab_wire_type wire, size_t size, const void **out, size_t *count,
                           abele_error *err);

// How many elements that would give. False if the list is damaged.
bool ab_pb_count_numbers(const ab_message *message, uint32_t number, ab_wire_type wire,
                         size_t *count);

typedef struct {
    void (*put)(void *context, const void *bytes, size_t size);
    // Puts `field->value` bytes. It may be NULL for a tree with no deferred fields.
    void (*put_deferred)(void *context, const ab_field *field);
    void *context;
} ab_pb_sink;

uint64_t ab_pb_size(const ab_message *message);
void ab_pb_encode(const ab_message *message, const ab_pb_sink *sink);
void ab_pb_write(const ab_message *message, void *to); // ab_pb_size bytes

// Writes a varint, of at most AB_MAX_VARINT_BYTES, and returns its size.
size_t ab_pb_varint(uint64_t value, uint8_t *to);

#endif
