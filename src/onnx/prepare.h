// Copies of a model that are ready to be saved with or without the state of training.
//
// Each function works on the stored tensors of the main graph that `chosen` accepts. It gives a
// model that the caller frees, or NULL if there is nothing to change.
#ifndef AB_ONNX_PREPARE_H
#define AB_ONNX_PREPARE_H

#include "onnx/graph.h"

typedef bool ab_choose_fn(const void *context, const char *name);

// Drops initializers that nothing reads.
abele_status ab_model_without_unread(const abele_model *model, ab_choose_fn *chosen,
                                     const void *context, abele_model **out, abele_error *err);

// Turns Constant nodes into initializers.
abele_status ab_model_with_initializers(const abele_model *model, ab_choose_fn *chosen,
                                        const void *context, abele_model **out, abele_error *err);

#endif
