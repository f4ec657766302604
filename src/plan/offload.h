// Choosing what lives in a file.
#ifndef AB_PLAN_OFFLOAD_H
#define AB_PLAN_OFFLOAD_H

#include "passes/thrift.h"
#include "plan/plan.h"

// One of a session's states.
typedef struct {
    unsigned kind; // an ABELE_OFFLOAD_*, or 0 if it cannot move to a file
    bool in_file;
    bool shows_previous; // it is another view of the state before it, and lies where that does
    size_t bytes;        // that leave memory if it moves
    // NULL, or the weight with whose other states a separate program updates it. Those are
    // adjacent.
    const void *updated_with;
} ab_stored_state;

// What is offloaded already, and what is to be.
struct ab_offload_wish {
    const abele_offload *options;
    const ab_names *locations;     // by the name of a tensor, to its ab_location
    const ab_stored_state *states; // by index
    size_t state_count;
    size_t state_bytes; // all of them, wherever they lie
    size_t budget;      // of the process
};

// A tensor in a file that the kernels of a window use.
typedef struct {
    ab_place place;
    size_t bytes;
    bool written;
    bool fetched; // it is read from the disk while the window before runs
    bool sparse;  // only some of its rows are read
} ab_window_use;

typedef struct {
    size_t from; // the position of its first node
    ab_window_use *uses;
    size_t use_count;
} ab_page_window;

typedef struct {
    ab_plan plan;
    bool *state_in_file; // by index; NULL if nothing is offloaded
    ab_page_window *windows;
    size_t window_count;
    size_t file_bytes;   // for activations
    size_t window_bytes; // the most of the files that is resident at once
    // The state in memory, and the largest window of this program or its update.
    size_t resident_state_bytes;
} ab_offloading;

// ab_make_plan, with offloading if `wish` is not NULL. If `target` is not 0, it also offloads as
// little as it can for the arena and `resident_state_bytes` to fit that, or else all that it can.
ab_offloading ab_plan_offloading(ab_graph *g, size_t state_count, bool reuse,
                                 const ab_offload_wish *wish, size_t target);

// The place of a kind in abele_offload's `min_elements`.
static inline int ab_offload_index(unsigned kind) { return __builtin_ctz(kind); }

#endif
