// What the attention operators of the domain com.microsoft share.
#ifndef AB_ONNX_OPS_MICROSOFT_H
#define AB_ONNX_OPS_MICROSOFT_H

#include "ir/attention.h"
#include "onnx/lower/call.h"

enum { BATCH, HEADS, POSITIONS, WIDTH };

// Each has those four axes.
typedef struct {
    ab_value *q, *k, *v;
} ab_heads;

// The attribute "scale", for which 0 also means the default.
double ab_score_scale_attr(ab_call *c, const ab_value *q);

// The shape of the scores, with the element type that they are computed in. Raises unless the
// three fit together.
ab_type ab_score_type(ab_graph *g, ab_heads x);

// Raises unless the cache differs from `now`, the new keys or values, in its length alone.
void ab_expect_cache(ab_graph *g, const ab_value *cache, const ab_value *now, const char *what);

// Input `index`, checked to broadcast to the scores, and in their type. NULL if it is omitted.
ab_value *ab_score_bias_input(ab_call *c, int index, const ab_type *scores);

#endif
