// The attribute of a node that calls the caller's own code.
#ifndef AB_IR_CUSTOM_H
#define AB_IR_CUSTOM_H

#include "abele/operator.h"
#include "ir/graph.h"

// The node runs the operator's kernel. If `backward`, it runs its gradient: the operands are then
// the inputs, the outputs and the outputs' gradients, and the results are the inputs' gradients.
// A node whose attribute has an `index` other than 0 is kept though nothing reads it.
typedef struct {
    ab_signature results;
    const abele_operator *op;
    const abele_attr *attrs;
    size_t attr_count;
    bool backward;
} ab_custom;

#endif
