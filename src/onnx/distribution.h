// What a new layer's tensors are drawn from: PyTorch's defaults, chosen by how a tensor is used.
#ifndef AB_ONNX_DISTRIBUTION_H
#define AB_ONNX_DISTRIBUTION_H

#include "abele/model.h"

// Uniform within `spread` of the centre, or normal with that deviation.
typedef struct {
    double centre, spread;
    bool is_normal;
} ab_distribution;

// For the weight or statistic at this index of ab_model_stored.
ab_distribution ab_first_distribution(const abele_model *model, size_t index);

#endif
