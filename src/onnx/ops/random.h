// Random numbers for operators that have a seed.
#ifndef AB_ONNX_OPS_RANDOM_H
#define AB_ONNX_OPS_RANDOM_H

#include "onnx/lower/call.h"

// As ab_draw. The numbers also depend on `seed`, an integer or float attribute that may be NULL.
ab_value *ab_draw_seeded(ab_call *c, const ab_type *shape, const ab_onnx_attr *seed);

#endif
