// Lowering an ONNX graph onto the primitives, for one set of input shapes.
#ifndef AB_ONNX_LOWER_LOWER_H
#define AB_ONNX_LOWER_LOWER_H

#include "base/names.h"
#include "ir/graph.h"
#include "onnx/graph.h"
#include "onnx/lower/value.h"

// How batch norm and dropout behave.
typedef enum {
    AB_AS_WRITTEN, // as the standard has it for the nodes' own attributes and inputs
    AB_INFERENCE,
    AB_TRAINING, // but for a batch norm whose statistics are not trained
} ab_lower_mode;

// Where PopART departs from the standard.
enum {
    AB_INT32_INDICES = 1 << 0,    // ArgMax, ArgMin and TopK give int32
    AB_ROUNDS_AWAY = 1 << 1,      // Round takes halves away from zero
    AB_NORMS_AS_WRITTEN = 1 << 2, // a batch norm follows its outputs, and not the mode
    AB_STRIDED_GROUPS = 1 << 3,   // an option: channel c of a group norm joins group c mod groups
    AB_ANY_ATTRIBUTES = 1 << 4,   // those that an operator does not have are passed over
    AB_POPART_DIALECT = AB_INT32_INDICES | AB_ROUNDS_AWAY | AB_NORMS_AS_WRITTEN | AB_ANY_ATTRIBUTES,
};

// A node as it was lowered. Its primitives, and their gradients, have this very `origin`.
typedef struct {
    const char *origin;
    const ab_onnx_node *node;
    ab_value *const *in, *const *out; // NULL for one that is omitted
    int in_count, out_count;
    bool nested; // it is of a subgraph that was written out
} ab_lowered_node;

typedef struct {
    const abele_model *model;
    ab_lower_mode mode;
    unsigned dialect;
    int64_t replicas;     // that a collective operator spans; 0 stands for 1
    struct ab_turn *turn; // with which replicas exchange values; NULL outside a session
    ab_value *random_key; // an int64 scalar, new for each step

    // The names whose gradients are wanted. Each passes through an AB_OP_COPY, so that all its
    // readers read one value, which is no other name's.
    const ab_names *distinct;

    // On entry, the values of the inputs and of those stored tensors that are not to be constants.
    // On return, also those of every node's outputs.
    ab_names tensors;

    // On return in AB_TRAINING, the new value of each running statistic, by its name.
    ab_names updates;

    struct ab_scope *scope; // of the main graph
    ab_lowered_node *nodes; // in the order in which they were finished, but for those in bodies
    size_t node_count;
} ab_lowering;

void ab_lower(ab_graph *g, ab_lowering *lowering);

// The value of a name of the graph, also of an initializer that no node reads. It may be no
// tensor. Raises if there is none.
ab_value *ab_lowered(ab_graph *g, ab_lowering *lowering, const char *name);

#endif
