// Outlining: a run of kernels that repeats an earlier one is planned once, and called.
//
// The shared plans find their tensors through slots, and a call points the slots at its own. It
// copies no tensor, so the memory plan and the results are those of the program written out.
#ifndef AB_RUNTIME_OUTLINING_H
#define AB_RUNTIME_OUTLINING_H

#include "runtime/device.h"

typedef struct ab_outlining ab_outlining;

// Finds the repeats in a planned graph. `threshold` is the fewest kernels in a row that are worth
// a call. 0 takes long runs or, if there are none, short ones whose calls are free, and with
// infinity nothing is shared.
ab_outlining *ab_find_repeats(ab_graph *g, ab_address *addresses, double threshold);

// The next two are for each node that has work, in order. The first gives the entry that must go
// before the node's kernel, if a call begins there.
bool ab_begins_call(const ab_outlining *o, ab_kernel *call_entry);
ab_kernel ab_next_kernel(ab_outlining *o, const ab_device *device);

// How many kernels use the plan of an earlier one.
size_t ab_shared_kernels(const ab_outlining *o);

// The memory of the plans so far, and of the calls and their slots.
size_t ab_plan_bytes(const ab_outlining *o);

#endif
