// Reading tensors whose data lies in other files.
#ifndef AB_ONNX_EXTERNAL_H
#define AB_ONNX_EXTERNAL_H

#include "onnx/store.h"

// One of "location", "offset" and "length" of an external TensorProto, or "".
const char *ab_external_entry(const ab_message *tensor, const char *key);

// Turns each external tensor of a new tree into one with raw data, in a file that `store` holds.
// That file must lie under the folder of `model_path`, of what `model_path` links to, or under
// `allowed`. Either may be NULL.
abele_status ab_external_load(ab_store *store, ab_message *root, const char *model_path,
                              const char *allowed, bool *any, abele_error *err);

#endif
