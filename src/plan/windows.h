// Cutting a program into windows: runs of kernels whose part of the files is resident together.
#ifndef AB_PLAN_WINDOWS_H
#define AB_PLAN_WINDOWS_H

#include "plan/offload.h"

// Sets `windows` and `window_bytes` from the rest of `o`, for files of these bytes in all.
void ab_cut_windows(ab_graph *g, const ab_offload_wish *wish, ab_offloading *o, size_t all_files);

// The largest window of the update that follows a program's micro-batches, or 0. `in_file` is by
// the index of a state, and `state_file` is the bytes of those.
size_t ab_update_window(const ab_offload_wish *wish, const bool *in_file, size_t state_file);

#endif
