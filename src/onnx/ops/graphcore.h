// What the families of the domain ai.graphcore share.
#ifndef AB_ONNX_OPS_GRAPHCORE_H
#define AB_ONNX_OPS_GRAPHCORE_H

#include "onnx/lower/call.h"

typedef enum { AB_REDUCE_MEAN, AB_REDUCE_SUM, AB_NO_REDUCTION } ab_reduction;

ab_reduction ab_reduction_attr(ab_call *c);

// A sum or mean is a scalar.
ab_value *ab_reduce_losses(ab_graph *g, ab_reduction how, ab_value *losses);

static inline ab_ints ab_required_ints(ab_call *c, const char *name) {
    ab_required_attr(c, name, ABELE_ATTR_INTS);
    return ab_ints_attr(c, name);
}

// Ends the run unless each int64 of x is in [0, most]. `what` names one of them.
static inline void ab_guard_range(ab_graph *g, ab_value *x, int64_t most, const char *what) {
    ab_value *below = ab_binary(g, AB_OP_LE, x, ab_int_scalar(g, ABELE_INT64, most));
    char *text = ab_arena_printf(&g->arena, "%s must be from 0 to %" PRId64 ", but is", what, most);
    ab_guard(g, ab_both(g, below, ab_not(g, ab_is_negative(g, x))), x, ABELE_INVALID,
             ab_need(g, text));
}

#endif
