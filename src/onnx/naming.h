// What the names in an exported file tell.
#ifndef AB_ONNX_NAMING_H
#define AB_ONNX_NAMING_H

#include "onnx/model.h"

typedef enum {
    AB_NAME_PLAIN,
    AB_NAME_GENERATED, // "onnx::Add_12", "val_3", "/fc/Constant_output_0"
    AB_NAME_PARAMETER, // "fc.weight", "cls_token", "w1"
    AB_NAME_BUFFER,    // "eps", "causal_mask", "pixel_mean"
} ab_name_kind;

ab_name_kind ab_classify_name(const char *name);

// What torch.export recorded about a stored tensor: a parameter, a buffer (or other tensor that is
// not trained), or nothing, which is AB_NAME_PLAIN.
ab_name_kind ab_recorded_kind(const ab_symbol *symbol);

typedef struct {
    char text[256];
} ab_label;

// The PyTorch module that a node was exported from, such as "layer1.0.conv1", or "".
ab_label ab_module_of(const ab_site *site);

// What PyTorch would call an input of that node, such as "layer1.0.conv1.weight", or "".
ab_label ab_parameter_of(const ab_site *site, size_t input);

// Whether an exporter has folded a batch norm into this Conv.
bool ab_has_folded_norm(const ab_site *site);

// Matches a whole name. `*` stands for any run of characters and `?` for one.
bool ab_pattern_matches(const char *pattern, const char *name);

// Whether a node has a name from TorchScript's exporter.
bool ab_is_traced(const ab_site *site);

// Whether that exporter wrote and named the tensor as a Constant node.
bool ab_is_traced_constant(const ab_symbol *symbol);

#endif
