// Models for the tests of src/onnx.
#ifndef AB_TEST_ONNX_SAMPLE_H
#define AB_TEST_ONNX_SAMPLE_H

#include "onnx/model.h"

// Adds a node that is written as "Op input input > output output".
abele_status ab_sample_node(abele_model *model, const char *text, const abele_attr *attr,
                            abele_error *err);

// x [batch, 16, 2, 2] through a Conv, a call of a local function, a BatchNormalization in training
// mode and a Gemm to y [batch, 16], with no output. As an exporter would, it has the scale "ones"
// stand for the variance too, and "zeros" for both biases and the mean.
abele_status ab_sample_model(abele_model **out, abele_error *err);

// A hash of the bytes that the model encodes to, and of the roles of its stored tensors.
uint64_t ab_sample_hash(const abele_model *model);

// The stored tensor of this name, or NULL.
const ab_onnx_stored *ab_sample_stored(const abele_model *model, const char *name);

#endif
