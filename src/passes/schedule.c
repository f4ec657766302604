// The step builder leaves all updates at the end, where they would keep every gradient, and what
// it is made from, alive. An update can run once its operands are there, nothing else reads the
// old state, and nothing can fail any more.
#include "passes/passes.h"

typedef struct slot {
    ab_node *node;
    bool updates, is_read; // some result is assigned to state; some result is computed with
    size_t after;          // the node that it must follow
    struct slot *followers, *next;
} slot;

static bool moves(const slot *s) {
    return s->updates && !s->is_read && !ab_has(s->node, AB_MAY_FAIL);
}

static void at_least(size_t *position, size_t other) {
    if (*position < other) *position = other;
}

// Returns, for each value, the position of its node.
static size_t *find_updates(ab_graph *g, slot *slots) {
    size_t *position = AB_ALLOC(g, size_t, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        ab_node *n = slots[i].node = g->main.nodes[i];
        for (int k = 0; k < n->out_count; k++) position[n->out[k].id] = i;
        for (int k = 0; k < n->in_count; k++) {
            slot *from = &slots[position[n->in[k]->id]];
            from->updates |= n->op == AB_OP_ASSIGN;
            from->is_read |= !ab_has(n, AB_HANDS_ON);
        }
    }
    return position;
}

// An update reads the state that it replaces, so it waits for the other readers of what it reads.
static void find_earliest(ab_graph *g, slot *slots, const size_t *position) {
    size_t *last_read = AB_ALLOC(g, size_t, g->value_count), last_failure = 0;
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = slots[i].node;
        if (ab_has(n, AB_MAY_FAIL)) last_failure = i;
        for (int k = 0; k < n->in_count && !moves(&slots[i]); k++)
            last_read[n->in[k]->storage->id] = i;
    }
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = slots[i].node;
        slots[i].after = last_failure;
        for (int k = 0; k < n->in_count; k++) {
            const ab_value *x = n->in[k];
            if (!ab_has(x->node, AB_SOURCE)) at_least(&slots[i].after, position[x->id]);
            if (x->node->op == AB_OP_STATE) at_least(&slots[i].after, last_read[x->id]);
        }
        // Updates that read one state keep their order, since the last may be the one to replace
        // it.
        for (int k = 0; k < n->in_count && moves(&slots[i]); k++)
            if (n->in[k]->node->op == AB_OP_STATE && n->in[k]->type.rank > 0)
                at_least(&last_read[n->in[k]->id], slots[i].after);
    }
}

void ab_schedule_updates(ab_graph *g) {
    size_t count = g->main.count, placed = 0;
    slot *slots = AB_ALLOC(g, slot, count);
    find_earliest(g, slots, find_updates(g, slots));
    for (size_t i = count; i-- > 0;) {
        if (!moves(&slots[i])) continue;
        slots[i].next = slots[slots[i].after].followers;
        slots[slots[i].after].followers = &slots[i];
    }
    for (size_t i = 0; i < count; i++)
        if (ab_has(slots[i].node, AB_SOURCE)) g->main.nodes[placed++] = slots[i].node;
    for (size_t i = 0; i < count; i++) {
        if (!moves(&slots[i]) && !ab_has(slots[i].node, AB_SOURCE | AB_HANDS_ON))
            g->main.nodes[placed++] = slots[i].node;
        for (const slot *s = slots[i].followers; s; s = s->next) g->main.nodes[placed++] = s->node;
    }
    for (size_t i = 0; i < count; i++)
        if (ab_has(slots[i].node, AB_HANDS_ON)) g->main.nodes[placed++] = slots[i].node;
}
