// Tensors and their declarations, between messages and the types of graph.h.
#ifndef AB_ONNX_TENSOR_H
#define AB_ONNX_TENSOR_H

#include "onnx/message.h"

// The type of a TensorProto. The shape is checked; the element type may be one that Abele lacks.
abele_status ab_tensor_read_type(ab_arena *arena, const ab_message *message, ab_type *out,
                                 abele_error *err);

// Sets `tensor` in each dense and sparse tensor of a new tree that has no external data.
abele_status ab_decode_tensors(ab_pb_pool *pool, ab_message *root, abele_error *err);

// A decoded TensorProto over `data`, which is not copied.
ab_message *ab_tensor_new(ab_pb_pool *pool, const char *name, const ab_type *type,
                          const void *data);

// The doc string that keeps a floating-point initializer a constant once it is saved.
#define AB_CONSTANT_DOC "Not trained."
bool ab_tensor_says_constant(const ab_message *message);

// Moves the raw data of a new float32, int32 or int64 tensor to the list of its type, where
// programs that read a model's fields directly expect it. Large integer tensors stay raw.
void ab_tensor_list(ab_pb_pool *pool, ab_message *message);

// The raw data of a decoded TensorProto, which may be deferred. It has no bytes when the data is
// a list of an element type that Abele lacks.
ab_field ab_tensor_bytes(const ab_message *message);

// Removes the data of a TensorProto, in whichever form it is.
void ab_tensor_clear(ab_message *message);

// Reads a ValueInfoProto.
abele_status ab_port_read(const ab_message *info, abele_port *out, abele_error *err);
ab_message *ab_port_new(ab_pb_pool *pool, const abele_port *port);
abele_port ab_port_fixed(const char *name, const ab_type *type);

#endif
