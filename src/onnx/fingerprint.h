// What tells one model from another, as far as a compile can.
#ifndef AB_ONNX_FINGERPRINT_H
#define AB_ONNX_FINGERPRINT_H

#include "abele/model.h"

// A hash of the whole model and of the roles of its stored tensors. It leaves out the values of
// weights and statistics, and where tensors are stored.
uint64_t ab_model_fingerprint(const abele_model *model);

#endif
