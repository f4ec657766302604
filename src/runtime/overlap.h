// Kernels that do not touch each other's memory need no barrier between them.
#ifndef AB_RUNTIME_OVERLAP_H
#define AB_RUNTIME_OVERLAP_H

#include "runtime/device.h"

// Sets `follows_at_once` and `thread` in a program's kernels. `addresses` has those of its storages
// by id. If it is NULL, every kernel is taken to touch everything.
void ab_overlap_kernels(ab_kernel *kernels, size_t count, const ab_address *addresses, int threads);

#endif
