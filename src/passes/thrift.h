// The passes that trade time for memory, and what a compile asks of them.
#ifndef AB_PASSES_THRIFT_H
#define AB_PASSES_THRIFT_H

#include "abele/memory.h"
#include "ir/graph.h"

typedef struct ab_offload_wish ab_offload_wish;

struct ab_thrift {
    abele_recomputation recomputation;
    bool only_as_asked; // what is cheap is not recomputed unasked: PopART's programs say it all
    size_t spare_bytes; // of activations, which recomputed segments may store all the same
    int64_t batch_slices;
    int64_t batch_size; // an input with this size on `batch_axis` is taken to hold the samples
    int batch_axis;
    bool slices_matmuls; // as their marks say
    size_t offload_to;   // if not 0, the most bytes of state and activations to keep resident
    const ab_offload_wish *offload; // see plan/offload.h
    double outline_threshold;       // this one holds in bodies too
    size_t merged_update_bytes;
};

// The most pieces that work is cut into. Each is written out.
#define AB_MAX_PIECES 256

// These two do work in pieces, forward and backward, on a graph that is not yet laid out. Results
// change only in the order of their sums.
void ab_slice_batch(ab_graph *g, const ab_thrift *thrift);
void ab_slice_matmuls(ab_graph *g);

// Has the backward pass of a graph that is laid out compute values again, as the marks and `thrift`
// ask. With `cheap`, also those that cost next to no time.
void ab_recompute(ab_graph *g, const ab_thrift *thrift, bool cheap);

#endif
