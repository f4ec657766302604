// Replacing calls of model-local functions by their bodies.
#ifndef AB_ONNX_INLINE_H
#define AB_ONNX_INLINE_H

#include "base/limits.h"
#include "base/names.h"
#include "onnx/message.h"

typedef struct {
    ab_names by_name;
    size_t inlined_nodes, inlined_bytes; // see onnx/expansion.h
} ab_functions;

// Indexes the functions of a ModelProto.
abele_status ab_functions_read(ab_arena *arena, const ab_message *root, ab_functions *out,
                               abele_error *err);

// The name under which the function that a node calls would be indexed. NULL without memory.
const char *ab_callee_name(ab_arena *arena, const ab_message *node);

// Adds to `graph` what `node` stands for: nodes that call no function, in their subgraphs either.
// Tensor t of a call of F whose first output is y is named "y/domain.F/t".
abele_status ab_inline(ab_pb_pool *pool, ab_functions *functions, const ab_message *node,
                       ab_message *graph, abele_error *err);

// A copy of a graph in which each name gets `prefix`, unless `bound` gives another name for it.
const ab_message *ab_rename_graph(ab_pb_pool *pool, const ab_message *graph, const ab_names *bound,
                                  const char *prefix);

// An Identity node.
ab_message *ab_identity_new(ab_pb_pool *pool, const char *input, const char *output);

#endif
