// The activations that other operators hold. Their operands are not half-precision.
#ifndef AB_ONNX_OPS_ACTIVATION_H
#define AB_ONNX_OPS_ACTIVATION_H

#include "onnx/lower/call.h"

ab_value *ab_leaky(ab_graph *g, ab_value *x, ab_value *slope);
ab_value *ab_thresholded(ab_graph *g, ab_value *x, double alpha);
ab_value *ab_hard_sigmoid(ab_graph *g, ab_value *x, double alpha, double beta);

// x if it is positive, and alpha * (exp(x * rate) - 1) if not.
ab_value *ab_elu(ab_graph *g, ab_value *x, double alpha, double rate);

ab_value *ab_softplus(ab_graph *g, ab_value *x);
ab_value *ab_softsign(ab_graph *g, ab_value *x);
ab_value *ab_swish(ab_graph *g, ab_value *x, double alpha);

#endif
