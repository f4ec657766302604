// Errors for a name that a model does not have.
#ifndef AB_ONNX_TYPOS_H
#define AB_ONNX_TYPOS_H

#include "abele/model.h"
#include "base/status.h"

// Ends the message of an ABELE_INVALID with the tensor of the main graph that is nearest to `name`.
void ab_suggest_tensor(const abele_model *model, const char *name, abele_error *err);

// The same for a pattern that matches no stored tensor. One with wildcards at its ends is compared
// with the parts of names, and keeps them.
void ab_suggest_pattern(const abele_model *model, const char *pattern, abele_error *err);

// As ab_fail, with that suggestion.
#define ab_no_tensor(model, name, err, ...)                                                        \
    (ab_set_error(err, ABELE_INVALID, __VA_ARGS__), ab_suggest_tensor(model, name, err),           \
     ABELE_INVALID)

#endif
