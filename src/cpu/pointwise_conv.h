// 1x1 convolutions, and their input's gradient, over few pixels or few channels. Each strip of the
// filters is packed just before it is used, into the first-level cache, while the tiles prefetch
// the next.
#ifndef AB_CPU_POINTWISE_CONV_H
#define AB_CPU_POINTWISE_CONV_H

#include "cpu/gemm.h"

// `product` has the caller's part set, for a dense `a`. Where it is large both ways, or one of a
// batch, this is ab_plan_gemm.
ab_kernel ab_plan_pointwise_conv(const ab_target *t, ab_gemm *product, const ab_node *n);

#endif
