// A session's program in the terms of its model: what runs forward, backward and in the update.
#ifndef ABELE_OUTLINE_H
#define ABELE_OUTLINE_H

#include "abele/session.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ABELE_PART_FORWARD,      // a node of the model
    ABELE_PART_GRADIENT,     // it reads the gradients of a node's outputs, and gives its inputs'
    ABELE_PART_ACCUMULATION, // it reads a weight's gradient
    ABELE_PART_UPDATE,       // it reads a weight, its gradient and its moments
} abele_part_kind;

// Its tensors have no data, and a gradient is named "Gradient___" + its tensor's name. One with an
// empty name is omitted. It is valid until the visitor returns.
typedef struct {
    abele_part_kind kind;
    const char *graph;     // the name of the graph that it belongs to
    size_t graph_index;    // 0 for the main graph, and another number for each subgraph
    const char *op, *name; // of its node, or empty for a weight's part
    size_t input_count, output_count, attr_count;
    const abele_tensor *inputs, *outputs;
    const abele_attr *attrs;        // of its node; those that hold a tensor or a graph are left out
    bool is_identity;               // its node hands on the first input unchanged
    abele_optimizer_kind optimizer; // of an update
} abele_part;

// Returns ABELE_OK to go on, or another status with a message in err->message.
typedef abele_status abele_part_visitor(const abele_part *part, void *context, abele_error *err);

// Visits the parts of the program that was last compiled or run, in the order in which they were
// built, before any optimisation. Nodes that no result needs, and those that follow from constants,
// are left out. A subgraph that is written out shows once, and a loop's or a branch's body does
// not.
ABELE_API abele_status abele_session_outline(abele_session *session, abele_part_visitor *visit,
                                             void *context, abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
