// How much work a node is.
#ifndef AB_IR_WORK_H
#define AB_IR_WORK_H

#include "ir/graph.h"

// Those of its matrix products and convolutions, when computed directly. A multiply-add is two.
double ab_node_flops(const ab_node *n);

// Those of its operands and results. A view counts for no more than it shows.
double ab_node_bytes(const ab_node *n);

#endif
