// What the author of a model has said about its nodes.
//
// Marks hang on a node's `origin`, so they reach its primitives, their gradients, and all that
// passes make of them. A fused node has the origin of the first node of its body.
#ifndef AB_IR_MARKS_H
#define AB_IR_MARKS_H

#include "ir/graph.h"

typedef enum { AB_LOCATION_UNSAID, AB_RESIDENT, AB_OFFLOADED } ab_location;

// The axis of [M, K] x [K, N] along which a matmul is serialized.
typedef enum { AB_SERIAL_NONE, AB_SERIAL_M, AB_SERIAL_K, AB_SERIAL_N } ab_serial_axis;

typedef struct {
    const char *name;             // of the model's tensor that the node makes, or NULL
    const char *layer, *op;       // its name in a profile and its operator, or NULL
    int64_t stage, phase, device; // pipeline stage, execution phase, virtual graph; -1 for none
    ab_location location;         // of its results
    bool recomputed;              // the backward pass computes its results again
    int64_t region; // if not 0: likewise, but for results that are read outside this region
    ab_serial_axis serial_axis;
    int64_t serial_factor;
} ab_marks;

// Never NULL. An origin without marks, which may be NULL, gives those that say nothing.
const ab_marks *ab_marks_at(const ab_graph *g, const char *origin);

static inline const ab_marks *ab_marks_of(const ab_graph *g, const ab_node *n) {
    return ab_marks_at(g, n->origin);
}

// `origin` is told from others by its address.
void ab_set_marks(ab_graph *g, const char *origin, const ab_marks *marks);

// Says that a value of the main region is stored for the backward pass, and never recomputed.
void ab_mark_checkpoint(ab_graph *g, ab_value *value);

// Whether each value of the main region, by id, is a checkpoint or stands for one.
bool *ab_find_checkpoints(ab_graph *g);

#endif
