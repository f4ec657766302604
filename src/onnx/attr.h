// Attributes, between messages and the types of the API and of graph.h.
#ifndef AB_ONNX_ATTR_H
#define AB_ONNX_ATTR_H

#include "onnx/message.h"

// The API's form of an attribute, without any tensor or graph. It points into the same memory.
abele_attr ab_attr_public(const ab_onnx_attr *attr);

// The strings of a repeated field, or NULL when memory runs out.
const char **ab_strings_read(ab_arena *arena, const ab_message *message, uint32_t number,
                             size_t *count);

// Reads all but a subgraph.
abele_status ab_attr_read(ab_arena *arena, const ab_message *message, ab_onnx_attr *out,
                          abele_error *err);

// The numbers of a Constant node, in whichever attribute they are. NULL for any other node.
abele_status ab_constant_read(ab_arena *arena, const ab_onnx_node *node, const ab_onnx_tensor **out,
                              abele_error *err);

// An AttributeProto that has no value yet.
ab_message *ab_attr_new(ab_pb_pool *pool, const char *name, abele_attr_type type);

// ---- Of a NodeProto ----

// Whether it is this operator of the default domain.
bool ab_node_is(const ab_message *node, const char *op);

// NULL if it has none of this name.
const ab_message *ab_node_attr(const ab_message *node, const char *name);

// A copy without the attribute `name`, and with `attr` unless that is NULL.
ab_message *ab_node_with_attr(ab_pb_pool *pool, const ab_message *node, const char *name,
                              const ab_message *attr);
ab_message *ab_node_with_int(ab_pb_pool *pool, const ab_message *node, const char *name,
                             int64_t value);

// A copy with the tensor "value" in place of the attribute `replaced`.
ab_message *ab_node_with_value(ab_pb_pool *pool, const ab_message *node, const char *replaced,
                               const ab_message *tensor);

#endif
