// What the files of the recomputation pass share.
//
// The pass works on a graph that is laid out, where a view stands for its storage. A "run" is a
// forward pass with its backward pass; a sliced batch has one for each slice.
#ifndef AB_PASSES_RECOMPUTE_H
#define AB_PASSES_RECOMPUTE_H

#include "passes/thrift.h"

// Of a value that is its own storage.
typedef struct {
    size_t born, last_forward_read; // positions of nodes
    bool saved;                     // the backward pass reads it
    bool pinned;                    // it is stored whatever is asked
    bool is_checkpoint;             // by the marks of the model
    bool leaves_region;             // the forward pass reads it outside its region of ab_marks
    bool again;                     // where the backward pass needs it, it is computed again
} ab_stored;

typedef struct {
    ab_graph *g;
    ab_step_part part; // whose values it drops: forward ones, or those that were computed again
    ab_stored *values; // by id
    size_t *runs;      // for each node
    bool has_checkpoints;
} ab_recomputation;

static inline bool ab_is_work_of(const ab_node *n, ab_step_part part) {
    return n->part == part && !ab_has(n, AB_SOURCE | AB_VIEW | AB_EFFECT);
}

static inline bool ab_is_forward_work(const ab_node *n) { return ab_is_work_of(n, AB_FORWARD); }

// Sets `again` within the segments that `thrift` asks for.
void ab_choose_segments(const ab_recomputation *r, const ab_thrift *thrift);

// Sets `again` where a few sweeps over stored values give a value back. Unless `all`, only as far
// as that saves much and costs next to no time.
void ab_choose_cheap(const ab_recomputation *r, bool all);

#endif
