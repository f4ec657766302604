// Indexing that several families use.
#ifndef AB_ONNX_OPS_INDEXING_H
#define AB_ONNX_OPS_INDEXING_H

#include "onnx/lower/call.h"

// [B, S, ...] from x of [B, T, ...], with each row's own int64 positions [B, S] in [0, T).
ab_value *ab_take_per_row(ab_graph *g, ab_value *x, ab_value *positions);

// x with its first `count` axes as one.
ab_value *ab_merge_leading(ab_graph *g, ab_value *x, int count);

// For tuples along the last axis of `indices`, as in GatherND, checked offsets into the axes of
// `shape` that the `batch` axes and the tuples span.
ab_value *ab_tuple_offsets(ab_graph *g, const ab_type *shape, ab_value *indices, int batch);

// Input 1, checked as the indices of GatherElements into input 0.
ab_value *ab_element_indices(ab_graph *g, ab_call *c, int axis);

// x with `length` elements along an axis: cut off, or with zeros after it.
ab_value *ab_fit_axis(ab_graph *g, ab_value *x, int axis, int64_t length);
// The node's second input, which indexes an axis of its first. With the attribute "__from_start" a
// negative index ends the run, as in PyTorch.
ab_value *ab_indices_into(ab_graph *g, ab_call *c, int axis);

#endif
