// Bounds on what the calls of model-local functions stand for. A few of them can stand for more
// than any machine holds.
#ifndef AB_ONNX_EXPANSION_H
#define AB_ONNX_EXPANSION_H

#include "onnx/inline.h"

// Counts the nodes that the calls of a main graph stand for, in time that follows the file's size,
// and fails above AB_MAX_NODES. It leaves out graphs that are passed as attributes.
abele_status ab_check_calls(const ab_functions *functions, const ab_message *graph,
                            abele_error *err);

// Adds a node of a call's body, `depth` messages down in the main graph, to what has been inlined.
// Fails above AB_MAX_INLINED_BYTES, AB_MAX_NODES or AB_MAX_NESTING.
abele_status ab_count_inlined(ab_functions *functions, const ab_message *message, int depth,
                              abele_error *err);
abele_status ab_count_inlined_bytes(ab_functions *functions, size_t bytes, abele_error *err);

abele_status ab_calls_too_deep(const char *function, abele_error *err);

#endif
