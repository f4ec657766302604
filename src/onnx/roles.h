// Deciding which stored tensors are weights.
#ifndef AB_ONNX_ROLES_H
#define AB_ONNX_ROLES_H

#include "onnx/model.h"

// Fills in `model->stored` from the symbols' facts, names, values and marks.
void ab_choose_roles(const abele_model *model);

// Whether all the elements of a floating-point tensor are equal.
bool ab_is_uniform(const ab_onnx_tensor *tensor);

#endif
