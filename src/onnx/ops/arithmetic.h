// Elementwise arithmetic that other operators hold.
#ifndef AB_ONNX_OPS_ARITHMETIC_H
#define AB_ONNX_OPS_ARITHMETIC_H

#include "onnx/lower/call.h"

// The lowering of an operator that is the unary primitive in its row's `variant`.
ab_value *ab_lower_unary(ab_graph *g, ab_call *c);

// The second input of a binary operator, in a shape that NumPy's rule broadcasts as is meant.
// Before opset 7 the attributes "broadcast" and "axis" say how it lines up with the first.
ab_value *ab_second_operand(ab_graph *g, ab_call *c);

// y, from which x gets the gradient zero. That is not the same as none: it can be read, and weight
// decay still acts.
ab_value *ab_with_zero_gradient(ab_graph *g, ab_value *y, ab_value *x);

ab_value *ab_ceil(ab_graph *g, ab_value *x);

// The nearest integer, with halves taken away from zero.
ab_value *ab_round_away(ab_graph *g, ab_value *x);

// x - floor(x / y) * y, which has the sign of y.
ab_value *ab_floor_mod(ab_graph *g, ab_value *x, ab_value *y);

#endif
