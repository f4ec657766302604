// Lowering an operator of another domain through the standard operator that does the same work.
#ifndef AB_ONNX_LOWER_STANDARD_H
#define AB_ONNX_LOWER_STANDARD_H

#include "onnx/lower/call.h"

#define AB_STANDARD_SLOTS 8

// A node that is not in the model. What is left zero is omitted.
typedef struct {
    const char *op;
    int opset;
    ab_value *in[AB_STANDARD_SLOTS];
    ab_onnx_attr attrs[AB_STANDARD_SLOTS];
    int more_outputs; // after the first
} ab_standard;

// Returns its outputs. The caller has checked what the operator's row asks of the inputs.
ab_value **ab_lower_standard(ab_call *c, const ab_standard *node);

static inline ab_onnx_attr ab_with_int(const char *name, int64_t value) {
    return (ab_onnx_attr){.name = name, .type = ABELE_ATTR_INT, .i = value};
}

static inline ab_onnx_attr ab_with_float(const char *name, float value) {
    return (ab_onnx_attr){.name = name, .type = ABELE_ATTR_FLOAT, .f = value};
}

// It is omitted unless the list is given.
static inline ab_onnx_attr ab_with_ints(const char *name, ab_ints list) {
    return (ab_onnx_attr){.name = list.given ? name : NULL,
                          .type = ABELE_ATTR_INTS,
                          .count = (size_t)list.count,
                          .ints = list.at};
}

// Lowers `c` itself as the standard operator, which reads its inputs and attributes.
ab_value *ab_lower_as(ab_call *c, const char *op, int opset);

#endif
