// Sources of a matrix product that pack the patches of an image, one panel at a time. A patch is
// all that one output pixel reads, by tap and then by channel. The context is the ab_geometry.
#ifndef AB_CPU_PATCHES_H
#define AB_CPU_PATCHES_H

#include "cpu/gemm.h"

// The rows are the patches.
ab_source_fn ab_patches_as_rows;

// The sum runs over the patches.
ab_source_fn ab_patches_as_depth;

#endif
