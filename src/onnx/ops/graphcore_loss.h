// What the losses of the domain ai.graphcore share.
#ifndef AB_ONNX_OPS_GRAPHCORE_LOSS_H
#define AB_ONNX_OPS_GRAPHCORE_LOSS_H

#include "onnx/lower/call.h"

typedef enum { AB_REDUCE_MEAN, AB_REDUCE_SUM, AB_NO_REDUCTION } ab_loss_reduction;

ab_loss_reduction ab_reduction_attr(ab_call *c);

// A sum or mean is a scalar.
ab_value *ab_reduce_losses(ab_graph *g, ab_loss_reduction how, ab_value *losses);

#endif
