// Saving a model as it is, but for the values of some initializers and for some new ones.
#ifndef AB_ONNX_CHECKPOINT_H
#define AB_ONNX_CHECKPOINT_H

#include "onnx/graph.h"

typedef struct {
    const char *name; // of an initializer, or of no tensor
    ab_type type;
    const char *beside; // a new tensor joins the file of this initializer if it is linked; or NULL
} ab_saved;

// `fetch` gets an index into `tensors`, perhaps twice. When no tensor in the model's own file
// differs and none is new, that file has the bytes that were loaded.
abele_status ab_model_save_with(const abele_model *model, const ab_saved *tensors, size_t count,
                                ab_fetch_fn *fetch, void *context, const char *path,
                                abele_error *err);

#endif
