// Reverse-mode differentiation, from IR to more IR.
#ifndef AB_AUTODIFF_AUTODIFF_H
#define AB_AUTODIFF_AUTODIFF_H

#include "ir/graph.h"

// A point in a region that is being built. All zero is its start.
typedef struct {
    size_t node, value;
} ab_tape;

static inline ab_tape ab_start_tape(const ab_graph *g) {
    return (ab_tape){g->main.count, g->value_count};
}

// Values, and their gradients, of which any may be NULL.
typedef struct {
    ab_value *const *values;
    ab_value **gradients;
    size_t count;
} ab_gradients;

// Appends the backward pass of the nodes since `tape`, and takes all before it as constant. It
// starts from the gradients of `seeds`, and sets those of `wanted`, whose values may be NULL.
void ab_backpropagate(ab_graph *g, ab_tape tape, ab_gradients seeds, ab_gradients wanted);

#endif
