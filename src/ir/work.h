// How much work a node is.
#ifndef AB_IR_WORK_H
#define AB_IR_WORK_H

#include "ir/graph.h"

// Whether a node gets a kernel.
static inline bool ab_has_work(const ab_node *n) {
    for (int k = 0; k < n->out_count; k++)
        if (ab_elements(&n->out[k].type) > 0) return !ab_has(n, AB_SOURCE | AB_VIEW);
    return ab_has(n, AB_MAY_FAIL);
}

// Those of its matrix products and convolutions, when computed directly. A multiply-add is two.
double ab_node_flops(const ab_node *n);

// Those of its operands and results. A view counts for no more than it shows.
double ab_node_bytes(const ab_node *n);

// About how many elements it visits, with each multiply-add and each tap of a window. A loop
// whose trips are not known counts one.
double ab_node_steps(const ab_node *n);

#endif
