// Gathers the updates of weights into runs. Updates that are too small for several threads then
// follow each other with no barrier, at the price of keeping their gradients until the run.
#include "passes/passes.h"

// The bytes that a node assigns to state, or 0 if it does anything else.
static size_t updated_bytes(const ab_node *n, const bool *assigned, const bool *read) {
    const ab_node *head = n->body ? n->body->nodes[0] : n;
    size_t bytes = 0;
    for (int k = 0; k < n->out_count; k++) {
        if (read[n->out[k].id] || !ab_has(head, AB_POINTWISE)) return 0;
        if (assigned[n->out[k].id]) bytes += ab_bytes(&n->out[k].type);
    }
    return bytes;
}

void ab_merge_updates(ab_graph *g, size_t run_bytes) {
    bool *assigned = AB_ALLOC(g, bool, g->value_count), *read = AB_ALLOC(g, bool, g->value_count);
    ab_node **nodes = g->main.nodes, **waiting = AB_ALLOC(g, ab_node *, g->main.count);
    for (size_t i = 0; i < g->main.count; i++)
        for (int k = 0; k < nodes[i]->in_count; k++) {
            assigned[nodes[i]->in[k]->id] |= nodes[i]->op == AB_OP_ASSIGN;
            read[nodes[i]->in[k]->id] |= !ab_has(nodes[i], AB_HANDS_ON);
        }
    size_t placed = 0, waiting_count = 0, waiting_bytes = 0;
    for (size_t i = 0; i < g->main.count; i++) {
        ab_node *n = nodes[i];
        size_t bytes = updated_bytes(n, assigned, read);
        if (!bytes && !ab_has(n, AB_HANDS_ON)) {
            nodes[placed++] = n;
            continue;
        }
        waiting[waiting_count++] = n;
        waiting_bytes += bytes;
        if (bytes && waiting_bytes < run_bytes) continue;
        for (size_t k = 0; k < waiting_count; k++) nodes[placed++] = waiting[k];
        waiting_count = waiting_bytes = 0;
    }
    for (size_t k = 0; k < waiting_count; k++) nodes[placed++] = waiting[k];
}
