// Frameworks keep the gates of a recurrent layer in their own order, and a graph that comes from
// one cuts the weights up and joins them in the standard's. A layer can read them as they are.
#ifndef AB_ONNX_LOWER_GATE_ORDER_H
#define AB_ONNX_LOWER_GATE_ORDER_H

#include "onnx/lower/recurrence.h"

// `w` and `r` are the operator's inputs. If one direction of both is such a rearrangement, this
// gives `layer` the originals, and its gates and biases their order.
void ab_keep_gate_order(ab_graph *g, ab_recurrence *layer, ab_value *w, ab_value *r, int direction);

#endif
