// Running results along an axis.
#ifndef AB_ONNX_OPS_CUMULATIVE_H
#define AB_ONNX_OPS_CUMULATIVE_H

#include "onnx/lower/call.h"

// The running product, whose gradient is right where factors are zero too.
ab_value *ab_cumprod(ab_graph *g, ab_value *x, int axis);

#endif
