// Conditions that other operators hold.
#ifndef AB_ONNX_OPS_LOGIC_H
#define AB_ONNX_OPS_LOGIC_H

#include "onnx/lower/call.h"

static inline ab_value *ab_either(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_MAX, x, y);
}

// Whether low <= x <= high. The type of x must hold both numbers.
ab_value *ab_is_within(ab_graph *g, ab_value *x, double low, double high);

// Ends the run unless that is so everywhere. `what` is the operand's name in the standard.
void ab_guard_range(ab_graph *g, ab_value *x, double low, double high, const char *what);

#endif
