// Reverse-mode differentiation, from IR to more IR.
#ifndef AB_AUTODIFF_AUTODIFF_H
#define AB_AUTODIFF_AUTODIFF_H

#include "ir/graph.h"

// Appends the backward pass of `loss`, a floating-point tensor whose elements are summed.
// gradients[i] becomes the gradient with respect to wanted[i], or NULL if none reaches it.
void ab_differentiate(ab_graph *g, ab_value *loss, ab_value *const *wanted, size_t count,
                      ab_value **gradients);

#endif
