// The passes, each from IR to IR, and their order.
#ifndef AB_PASSES_PASSES_H
#define AB_PASSES_PASSES_H

#include "ir/graph.h"

// The optimisations that can be left out.
enum {
    AB_PASS_FOLD = 1 << 0,
    AB_PASS_SIMPLIFY = 1 << 1,
    AB_PASS_CSE = 1 << 2,
    AB_PASS_LAYOUT = 1 << 3,
    AB_PASS_FUSE = 1 << 4,
    AB_PASS_EPILOGUE = 1 << 5,
    AB_PASS_SCHEDULE = 1 << 6,
    AB_PASS_REUSE = 1 << 7, // of memory, by the planner
    AB_PASS_RECOGNIZE = 1 << 8,
    AB_PASS_OUTLINE = 1 << 9,
    AB_PASS_FOLD_SHARED = 1 << 10,
    AB_PASS_RECOMPUTE = 1 << 11, // what is cheap, unasked
    AB_PASS_MERGE = 1 << 12,
    AB_PASS_PACK = 1 << 13,
    AB_PASS_OVERLAP = 1 << 14,  // of kernels, by the runtime
    AB_PASS_WINOGRAD = 1 << 15, // by the device
    AB_PASS_FUSE_SUMS = 1 << 16,
    AB_PASS_SLICE = 1 << 17, // a batch of images, unasked
    AB_PASS_ALL = (1 << 18) - 1,
};

// The passes that remain when those in a list such as "cse,fuse" are left out. It may be NULL.
abele_status ab_passes_without(const char *list, unsigned *passes, abele_error *err);

// Whether the device has a tuned kernel for a layer. Only such a kernel takes an epilogue.
typedef bool ab_is_tuned_fn(const ab_node *n);

// Puts whole layers in the place of what exporters write them as. It runs on a forward graph,
// before its batch is changed. Only a layer's last value gets a replacement, and those within it
// stay for whoever reads them. No layer reaches across an AB_OP_COPY, whose gradient may be wanted.
void ab_recognize(ab_graph *g);

// Takes a whole program to the form that is planned. `strip_cols` is the device's.
void ab_optimize(ab_graph *g, unsigned passes, ab_is_tuned_fn *is_tuned, int strip_cols);

// Writes the layers that have no tuned kernel in simpler primitives.
void ab_expand(ab_graph *g, ab_is_tuned_fn *is_tuned);

// Removes work that changes nothing, and replaces work by cheaper work.
void ab_simplify(ab_graph *g);

// These two are parts of "simplify". The first lets convolutions do the padding with zeros that
// precedes them, and the second turns sums of unslices into concatenations.
void ab_absorb_padding(ab_graph *g);
void ab_join_slices(ab_graph *g);

// Turns what depends on constants alone into constants. Unless `shared`, it leaves a node whose
// result would be kept beside a constant tensor that has other readers.
void ab_fold(ab_graph *g, bool shared);

// Merges nodes that compute the same.
void ab_merge_twins(ab_graph *g);

// Moves the widening of half precision to where its result is read. It is a part of "recompute".
void ab_widen_late(ab_graph *g);

// Gives each value its strides, and copies operands that do not lie as their kernel needs. Unless
// `free_order`, every view is copied and every result that may be row-major is.
void ab_lay_out(ab_graph *g, bool free_order);

// The most nodes in one fused body.
#define AB_MAX_FUSED 32

// Gathers pointwise work and reductions into fused nodes. With `is_tuned`, which may be NULL, they
// also become the epilogues of layers. With `sums`, one sweep may add many parts of a gradient,
// which are then all kept until the last is there.
void ab_fuse(ab_graph *g, ab_is_tuned_fn *is_tuned, bool sums);

// Moves each update of state to the first point where it can be written in place.
void ab_schedule_updates(ab_graph *g);

// Lets updates that are kernels of their own wait for each other, until they write `run_bytes`.
void ab_merge_updates(ab_graph *g, size_t run_bytes);

// Sets `unread` on the results that a kernel can leave out.
void ab_mark_unread(ab_graph *g);

// Rewrites a forward graph for one sample into one for `size` samples that never mix, but in the
// statistics of batch norms. batched[i] says whether input i has a sample each. A value that varies
// by sample is replaced by one whose first axis is `size` times as long.
void ab_batch(ab_graph *g, int64_t size, const bool *batched);

// The shape in which users see `value`, a value from before ab_batch: the samples go along its
// first axis if that had size 1, and along a new one otherwise.
ab_type ab_batched_shape(ab_graph *g, ab_value *value, int64_t size);

// Rewrites a forward graph for `from` samples, along the first axis of the `batched` inputs, into
// one for `to`. Raises at a node that may mix samples.
void ab_resize_batch(ab_graph *g, int64_t from, int64_t to, const bool *batched);

// Whether result `k` is a batch norm's mean or variance, which all samples share.
static inline bool ab_is_batch_statistic(const ab_node *n, int k) {
    return n->op == AB_OP_NORM && n->attr->index && k > 0;
}

#endif
