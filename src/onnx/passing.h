// Following tensors into and out of subgraphs.
#ifndef AB_ONNX_PASSING_H
#define AB_ONNX_PASSING_H

#include "onnx/model.h"

// Sets `facts.passed` of the inputs of a node's subgraphs that stand for an outer tensor: the
// arguments of a call, what a scan slices, and what a loop carries unchanged.
void ab_find_passed(const abele_model *model, const ab_site *site);

// Visits each tensor that a branch or a callee gives, with the output of the node that it becomes.
void ab_visit_results(const ab_site *site, void (*visit)(ab_symbol *inner, const ab_symbol *outer));

#endif
