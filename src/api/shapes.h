// The types of a growing model's tensors, from a lowering that is kept beside it and never run.
#ifndef AB_API_SHAPES_H
#define AB_API_SHAPES_H

#include "onnx/lower/scope.h"

typedef struct ab_shapes {
    ab_graph *g; // of the whole family of a model and its subgraphs
    struct ab_shapes *outer;
    ab_lowering lowering;
    ab_shared shared;
    ab_names doubts;
    size_t inputs, tensors, nodes; // how many of the model's are taken in
} ab_shapes;

ab_shapes ab_shapes_make(ab_graph *g, const abele_model *model, unsigned dialect, ab_shapes *outer);

// Takes in what the model and those around it have gained. It fails only for lack of memory, or if
// `checked` and a node does not fit; the caller must then take that node out of the model.
abele_status ab_shapes_follow(ab_shapes *s, bool checked, abele_error *err);

// Makes the next ab_shapes_follow start afresh, after a node has changed.
void ab_shapes_forget(ab_shapes *s);

// See abele_builder_describe. It knows what has been taken in.
abele_status ab_shapes_describe(const ab_shapes *s, const char *name, abele_port *out,
                                const char **why, abele_error *err);

#endif
