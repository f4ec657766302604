// Matching a caller's tensors to a model's inputs, and lowering the model for them.
#ifndef AB_API_INPUTS_H
#define AB_API_INPUTS_H

#include "onnx/lower/lower.h"

// Sets matched[i] to the tensor for the model's input i, by name or else by position, and types[i]
// to its checked type.
abele_status ab_match_inputs(const ab_onnx_graph *graph, const abele_tensor *given, size_t count,
                             const abele_tensor **matched, ab_type *types, abele_error *err);

typedef struct {
    ab_lowering lowering;
    bool trains; // the session does, so that even a fixed batch above 1 may be another size

    // On return: the model's fixed batch and the one that it runs on, or 1 and 1 if they agree.
    int64_t declared, samples;
    bool one_sample; // whether the model has a fixed batch of 1
} ab_forward;

// The type in which the program reads input `index`: the declared element type and the given shape.
ab_type ab_input_type(const ab_onnx_graph *graph, size_t index, const ab_type *given);

// Checks the types against the declared ones, adds the inputs to forward->lowering, and lowers.
void ab_build_forward(ab_graph *g, ab_forward *forward, const ab_type *given);

// The tensor of that name as users see it. `value` may be NULL, or else stands in for its elements.
ab_value *ab_forward_tensor(ab_graph *g, ab_forward *forward, const char *name, ab_value *value);

#endif
