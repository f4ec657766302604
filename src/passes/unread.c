// Finds the gradients of attention that nothing reads. They get no memory, and are not computed.
#include "passes/passes.h"

void ab_mark_unread(ab_graph *g) {
    bool *read = AB_ALLOC(g, bool, g->value_count);
    for (size_t i = g->main.count; i-- > 0;) {
        ab_node *n = g->main.nodes[i];
        for (int k = 0; n->op == AB_OP_ATTENTION_GRADIENTS && k < n->out_count; k++)
            n->out[k].unread = !read[n->out[k].id];
        for (int k = 0; k < n->in_count; k++) read[n->in[k]->id] = true;
    }
}
