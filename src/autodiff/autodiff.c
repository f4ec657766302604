#include "autodiff/autodiff.h"

#include "autodiff/rules.h"
#include "ir/build.h"

// Marks the values that depend differentiably on a wanted one.
static bool *find_active(ab_graph *g, ab_value *const *wanted, size_t count) {
    bool *active = AB_ALLOC(g, bool, g->value_count);
    for (size_t i = 0; i < count; i++) active[wanted[i]->id] = ab_is_float(wanted[i]->type.dtype);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        bool any = false;
        for (int k = 0; k < n->in_count; k++) any |= active[n->in[k]->id];
        for (int k = 0; any && k < n->out_count; k++)
            active[n->out[k].id] |= ab_carries_gradient(n, k);
    }
    return active;
}

static void propagate(ab_graph *g, const ab_node *n, const bool *active, ab_value **gradient) {
    ab_value *dy[AB_MAX_RESULTS] = {0};
    bool reached = false;
    for (int k = 0; k < n->out_count; k++) {
        if (ab_carries_gradient(n, k)) dy[k] = gradient[n->out[k].id];
        reached |= dy[k] != NULL;
    }
    g->origin = n->origin;
    // The first operand is usually the activation. It goes last, so that what reads its gradient
    // next can be fused with it.
    for (int i = n->in_count - 1; reached && i >= 0; i--) {
        const ab_value *x = n->in[i];
        ab_value *dx = active[x->id] ? ab_gradient_rules[n->op](g, n, i, dy) : NULL;
        if (!dx) continue;
        dx = ab_sum_to(g, dx, &x->type);
        gradient[x->id] = gradient[x->id] ? ab_add(g, gradient[x->id], dx) : dx;
    }
}

void ab_differentiate(ab_graph *g, ab_value *loss, ab_value *const *wanted, size_t count,
                      ab_value **gradients) {
    const bool *active = find_active(g, wanted, count);
    ab_value **gradient = AB_ALLOC(g, ab_value *, g->value_count);
    size_t forward = g->main.count;
    if (active[loss->id]) gradient[loss->id] = ab_full(g, &loss->type, 1);
    for (size_t i = forward; i-- > 0;) propagate(g, g->main.nodes[i], active, gradient);
    g->origin = NULL;
    for (size_t i = 0; i < count; i++) gradients[i] = gradient[wanted[i]->id];
}
