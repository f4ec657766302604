// A node of the model that nothing needs may still have left guards, which would keep its inputs
// alive. So a model with a loss would need labels even where only its scores are wanted.
#include <stdlib.h>

#include "api/session_build.h"

typedef struct {
    const char *origin;
    const ab_lowered_node *node;
    bool is_needed;
} maker;

typedef struct {
    maker *makers; // in the order of their origins' addresses
    size_t count;
    bool *needed; // by value
} search;

static int by_origin(const void *a, const void *b) {
    uintptr_t x = (uintptr_t)((const maker *)a)->origin, y = (uintptr_t)((const maker *)b)->origin;
    return (x > y) - (x < y);
}

static maker *maker_of(const search *s, const ab_node *n) {
    return bsearch(&(maker){.origin = n->origin}, s->makers, s->count, sizeof(maker), by_origin);
}

// A node without outputs is there for its effect.
static bool is_idle_guard(const search *s, const ab_node *n) {
    const maker *m = n->op == AB_OP_GUARD ? maker_of(s, n) : NULL;
    bool idle = m && !m->is_needed && m->node->out_count > 0;
    for (int k = 0; idle && k < m->node->out_count; k++) {
        ab_value *y = m->node->out[k];
        idle = !y || (ab_is_tensor(y) && !s->needed[ab_resolve(y)->id]);
    }
    return idle;
}

// Returns whether it has found more that is needed, which may wake a guard that it has passed.
static bool spread_needs(const ab_graph *g, const search *s) {
    bool found = false;
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        bool keep = (ab_has(n, AB_EFFECT) || n->op == AB_OP_CUSTOM) && !is_idle_guard(s, n);
        for (int k = 0; k < n->out_count; k++) keep |= s->needed[n->out[k].id];
        if (!keep) continue;
        maker *m = maker_of(s, n);
        if (m) m->is_needed = true;
        for (int k = 0; k < n->in_count; k++) {
            bool *needed = &s->needed[ab_resolve(n->in[k])->id];
            found |= !*needed;
            *needed = true;
        }
    }
    return found;
}

static bool keeps(ab_graph *g, ab_node *n, void *context) {
    (void)g;
    return !is_idle_guard(context, n);
}

void ab_drop_idle_guards(ab_graph *g, const ab_lowering *lowering) {
    search s = {AB_ALLOC(g, maker, lowering->node_count), lowering->node_count,
                AB_ALLOC(g, bool, g->value_count)};
    for (size_t i = 0; i < s.count; i++)
        s.makers[i] = (maker){lowering->nodes[i].origin, &lowering->nodes[i], false};
    qsort(s.makers, s.count, sizeof(maker), by_origin);
    while (spread_needs(g, &s)) continue;
    ab_rewrite(g, keeps, &s);
}
