// The float64 twin of a graph: its nodes emitted again, with each floating-point type widened.
//
// A twin has one lane, or three: a base, and two points near it. Those two follow the base in every
// discrete choice, so that comparisons, indices, steps and branches do not change, and they obey
// the rules of detached and straight-through values. Their difference is then what the gradient
// must predict.
#ifndef AB_CHECK_TWIN_H
#define AB_CHECK_TWIN_H

#include "ir/graph.h"

enum { AB_BASE, AB_AHEAD, AB_BEHIND, AB_LANES_AT_MOST };

typedef struct {
    ab_value *at[AB_LANES_AT_MOST];
} ab_lanes;

// Stands in for the rounding of the original types.
typedef struct {
    uint64_t seed;
    double gain;  // operands of arithmetic are off by up to this many roundings, with this sign
    size_t draws; // so far
} ab_noise;

typedef struct {
    int lane_count;
    ab_lanes *of;    // by the id of a value. One that is not set is its own twin.
    ab_noise *noise; // may be NULL
} ab_twin;

// For the values that the graph has now.
ab_twin ab_make_twin(ab_graph *g, int lane_count);

ab_lanes ab_twin_of(const ab_twin *twin, ab_value *x);

// Emits the twin of a node. `in` has the twins of its operands, or is NULL for the usual ones.
void ab_emit_twin(ab_graph *g, const ab_twin *twin, const ab_node *n, const ab_lanes *in);

// The largest machine epsilon among the types that a node works in, its bodies included. With
// `in_custom`, only among those of custom nodes, which a twin cannot widen.
double ab_coarsest(const ab_node *n, bool in_custom);

#endif
