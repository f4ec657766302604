// Writing a ModelProto to a file, and its tensors to a second one when they are too large for it.
#ifndef AB_ONNX_SAVE_H
#define AB_ONNX_SAVE_H

#include "onnx/message.h"

// Writes the `field->value` bytes of a deferred field to `to`.
typedef void ab_fill_fn(void *context, const ab_field *field, void *to);

// `fill` may be NULL for a tree with no deferred fields.
abele_status ab_save_tree(const ab_message *root, ab_fill_fn *fill, void *context, const char *path,
                          abele_error *err);

#endif
