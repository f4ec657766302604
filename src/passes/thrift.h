// The passes that trade time for memory, and what a compile asks of them.
#ifndef AB_PASSES_THRIFT_H
#define AB_PASSES_THRIFT_H

#include "abele/memory.h"
#include "ir/graph.h"

typedef struct ab_offload_wish ab_offload_wish;

struct ab_thrift {
    abele_recomputation recomputation;
    int64_t batch_slices;
    size_t offload_to; // if not 0, the most bytes of state and activations to keep resident
    const ab_offload_wish *offload; // see plan/offload.h
    double outline_threshold;       // this one holds in bodies too
    size_t merged_update_bytes;
};

#endif
