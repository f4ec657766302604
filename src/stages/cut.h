// Cutting a forward graph into the stages of a pipeline. Every rank cuts the same graph, and so
// knows without asking what its neighbours send and expect.
#ifndef AB_STAGES_CUT_H
#define AB_STAGES_CUT_H

#include "ir/graph.h"

#define AB_MAX_STAGES 64

// Bit i stands for stage i.
typedef uint64_t ab_stage_set;
#define AB_STAGE(stage) ((ab_stage_set)1 << (stage))
#define AB_ALL_STAGES (~(ab_stage_set)0)

static inline int ab_first_stage(ab_stage_set set) { return set ? __builtin_ctzll(set) : 0; }
static inline int ab_last_stage(ab_stage_set set) { return set ? 63 - __builtin_clzll(set) : 0; }

// In place of a stage or a level.
enum {
    AB_EVERYWHERE = -1, // a source, a constant or a view of one: each stage makes its own
    AB_UNNEEDED = -2,
};

// What the cut is told of one state.
typedef struct {
    ab_stage_set holders;   // from the cuts before
    double update_elements; // that its update reads and writes, for each micro-batch
} ab_cut_state;

typedef struct {
    int stages;
    bool trains;           // the cost of a backward pass counts
    ab_value *const *last; // values that the last stage needs
    size_t last_count;
    const ab_cut_state *states;
    size_t state_count;
    bool follows;            // it keeps to an earlier cut, by the states' holders and by `earlier`
    const ab_names *earlier; // NULL, or from origins to their stages, each an int
} ab_cutting;

typedef struct {
    int *stage_of;               // by the position of a node
    ab_stage_set *readers;       // by the id of a value
    ab_stage_set *state_readers; // by the index of a state; the stage that assigns it counts
    bool *is_assigned;           // likewise
} ab_stage_cut;

// Follows the nodes' marks, or an earlier cut, or else balances the cost. A value is never read by
// a stage before the one that makes it.
ab_stage_cut ab_cut_graph(ab_graph *g, const ab_cutting *how);

// Nodes of one level go to one stage, and no node has a lower level than its operands. Returns the
// stage of each level, which are below `count`, for the least cost of the dearest stage.
int *ab_balance_levels(ab_graph *g, const ab_cutting *how, const int *level_of, int count);

#endif
