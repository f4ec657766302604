// Group norm over images, whose channels may lie last. All work on the whole image keeps its shape,
// and so fuses with the activation; only the moments of each channel are reshaped into groups.
#ifndef AB_IR_GROUP_NORM_H
#define AB_IR_GROUP_NORM_H

#include "ir/build.h"

// `x` is [N, C, spatial axes] and not empty. `groups` is [N, A, B, 1], where A * B is C and `axis`
// runs within a group. The statistics have its shape, and `scale` and `bias` broadcast to it.
ab_normalized ab_group_norm(ab_graph *g, ab_value *x, ab_value *scale, ab_value *bias,
                            const ab_type *groups, int axis, double epsilon);

#endif
