#include "ir/direct.h"

void ab_keep_direct(ab_graph *g, size_t first) {
    for (size_t i = first; i < g->main.count; i++) {
        ab_node *n = g->main.nodes[i];
        if (n->op != AB_OP_CONV && n->op != AB_OP_CONV_DX && n->op != AB_OP_CONV_DW) continue;
        ab_attr *attr = AB_ALLOC(g, ab_attr, 1);
        *attr = *n->attr;
        attr->index = 1;
        n->attr = attr;
    }
}
