// Decisions: compiling for a value that depends on the data, and checking it in the program.
#ifndef AB_IR_DECIDE_H
#define AB_IR_DECIDE_H

#include "ir/graph.h"

// The elements that a program was compiled for. A run that finds others ends with
// ABELE_NEEDS_DATA, and leaves them in `found`.
struct ab_decision {
    const void *data;
    size_t bytes;
    const char *origin, *what;
    const void *found; // in the run's memory, or NULL
};

// The source of data while compiling.
struct ab_observer {
    // The elements of a value for the data at hand. NULL if some data that it needs is not there.
    const void *(*observe)(ab_graph *g, ab_observer *observer, ab_value *value);

    // The first decisions are taken from an earlier run. Rounding cannot then set them against it.
    ab_decision *const *settled;
    size_t settled_count;

    const char *refusal; // if not NULL, why the program may not depend on data
};

// The row-major elements of a value. Unless they follow from constants, they are those for the data
// at hand, and the program checks them. NULL where there is no such data, as within a body.
const void *ab_try_to_decide(ab_graph *g, ab_value *value, const char *what);

// The same, but it raises. `what` names the value in messages.
const void *ab_decide(ab_graph *g, ab_value *value, const char *what);

// Raises if this many more trips of this many nodes would make the graph too large.
void ab_expect_unrollable(ab_graph *g, int64_t trips, int64_t nodes);

#endif
