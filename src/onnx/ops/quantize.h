// Quantized tensors, and the straight-through gradient that passes their integers.
#ifndef AB_ONNX_OPS_QUANTIZE_H
#define AB_ONNX_OPS_QUANTIZE_H

#include "onnx/lower/call.h"

// round(ratio) + zero_point, held to the range of the zero point's type, and of that type. Through
// ab_levels it has the gradient of `ratio` within that range, and none outside it.
ab_value *ab_quantize(ab_graph *g, ab_value *ratio, ab_value *zero_point);

// q - zero_point in a floating-point type. `zero_point` broadcasts to q, or is NULL. The gradient
// reaches the quantizer that made q, also across nodes that only move, select or clip elements.
ab_value *ab_levels(ab_graph *g, ab_value *q, ab_value *zero_point, abele_dtype dtype);

// The faster floating-point type in which a sum of this many products of 8-bit levels is exact.
abele_dtype ab_exact_sum_type(int64_t terms);

// Such sums as int32, which ab_levels sees through.
ab_value *ab_integer_result(ab_graph *g, ab_value *sums, int64_t terms);

#endif
