// What the files of ab_batch share. batch.c describes the merged and the split form.
#ifndef AB_PASSES_BATCHER_H
#define AB_PASSES_BATCHER_H

#include "ir/build.h"
#include "ir/control.h"

typedef struct {
    ab_graph *g;
    int64_t size;
    bool *batched; // for each value from before the pass
} ab_batcher;

static inline bool ab_is_batched(const ab_batcher *b, const ab_value *x) {
    return b->batched[x->id];
}

// Given which values and which inputs of the node's region have samples.
bool ab_reads_samples(const ab_node *n, const bool *values, const bool *inputs);

ab_type ab_merged_type(const ab_batcher *b, const ab_type *type);

// The forms of a value from before the pass. One that all samples share is broadcast.
ab_value *ab_split_form(const ab_batcher *b, ab_value *x);
ab_value *ab_merged_form(const ab_batcher *b, ab_value *x);

// ab_batch, for the main graph or for a body that is being built.
ab_batcher ab_batch_region(ab_graph *g, int64_t size, const bool *batched_inputs);

// The results in the split form, or NULL if the body cannot be batched.
ab_value **ab_batch_scan(const ab_batcher *b, const ab_node *n);

#endif
