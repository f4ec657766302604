// What an exporter has done to a model's weights that changes how it trains.
#ifndef AB_ONNX_WARNINGS_H
#define AB_ONNX_WARNINGS_H

#include "onnx/model.h"

// At most one warning of each kind, for a model whose roles are chosen.
void ab_find_warnings(const abele_model *model, ab_findings *findings);

#endif
