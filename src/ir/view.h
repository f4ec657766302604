// Views as strides.
#ifndef AB_IR_VIEW_H
#define AB_IR_VIEW_H

#include "ir/graph.h"

// The strides of a view node's result, given its operand's, and what it adds to the offset.
// False for a reshape that those strides cannot express.
bool ab_view_strides(const ab_node *n, const int64_t *from, int64_t *to, int64_t *offset);

// The strides with which a tensor is read when it is broadcast to `rank` axes.
void ab_broadcast_strides(const ab_type *type, const int64_t *from, int rank, int64_t *to);

// Whether the strides are the dense ones for `order`; NULL is row-major. Axes of size 1 fit any.
bool ab_is_dense(const ab_type *type, const int64_t *stride, const int *order);

// Whether the strides visit some element more than once.
bool ab_is_broadcast(const ab_type *type, const int64_t *stride);

// The order of axes from the largest stride to the smallest. Axes of size 1 come first.
void ab_stride_order(const ab_type *type, const int64_t *stride, int *order);

// The order in which the layout rule of a primitive puts operand `operand`, or for -1 its result.
void ab_fixed_order(const ab_node *n, int operand, int *order);

// Whether axes [from, to) can be walked with one stride, which goes to `merged`.
bool ab_merge_axes(const ab_type *type, const int64_t *stride, int from, int to, int64_t *merged);

#endif
