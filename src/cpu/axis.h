// What the kernels along one axis of row-major tensors share.
#ifndef AB_CPU_AXIS_H
#define AB_CPU_AXIS_H

#include "base/element.h"
#include "cpu/kernel.h"

// The tensor with the axis is [outer, length, inner], and what is picked [outer, picks, inner].
typedef struct {
    ab_op op;
    int64_t outer, length, inner, picks, size;
    abele_dtype dtype;
    ab_address x, indices, y;
} ab_axis_plan;

// `type` is that of the tensor with the axis.
const ab_axis_plan *ab_plan_along(const ab_target *t, const ab_node *n, const ab_type *type);

#endif
