// Giving the uses of a stored tensor copies of their own.
#ifndef AB_ONNX_UNTIE_H
#define AB_ONNX_UNTIE_H

#include "onnx/model.h"

// A copy of an analysed model in which the main graph's uses of each stored tensor i with
// `chosen[i]` are apart. With `chosen` NULL, it is the uses as a batch norm's statistics.
abele_status ab_untie(const abele_model *model, const bool *chosen, abele_model **out,
                      abele_error *err);

#endif
