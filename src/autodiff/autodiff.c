#include "autodiff/autodiff.h"

#include "autodiff/rules.h"
#include "ir/build.h"

// What is known of each value of the tape.
typedef struct {
    bool active; // it depends differentiably on a wanted one
    ab_value *gradient;
} entry;

typedef struct {
    size_t first;
    entry *entries;
} ledger;

static bool is_active(const ledger *l, const ab_value *x) {
    return x && x->id >= l->first && l->entries[x->id - l->first].active;
}

static ab_value *gradient_of(const ledger *l, const ab_value *x) {
    return is_active(l, x) ? l->entries[x->id - l->first].gradient : NULL;
}

static void add_gradient(ab_graph *g, const ledger *l, const ab_value *x, ab_value *dx) {
    if (!dx || !is_active(l, x)) return;
    ab_value **sum = &l->entries[x->id - l->first].gradient;
    dx = ab_sum_to(g, dx, &x->type);
    *sum = *sum ? ab_add(g, *sum, dx) : dx;
}

static void find_active(const ab_graph *g, const ledger *l, ab_tape tape, ab_gradients wanted) {
    for (size_t i = 0; i < wanted.count; i++) {
        const ab_value *x = wanted.values[i];
        if (x) l->entries[x->id - l->first].active = ab_is_float(x->type.dtype);
    }
    for (size_t i = tape.node; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        bool any = false;
        for (int k = 0; k < n->in_count; k++) any |= is_active(l, n->in[k]);
        for (int k = 0; any && k < n->out_count; k++)
            l->entries[n->out[k].id - l->first].active |= ab_carries_gradient(n, k);
    }
}

static void propagate_jointly(ab_graph *g, const ledger *l, const ab_node *n, ab_value *const *dy) {
    bool *active = AB_ALLOC(g, bool, (size_t)n->in_count), any = false;
    ab_value **dx = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++) any |= active[i] = is_active(l, n->in[i]);
    if (any) ab_joint_rules[n->op](g, n, dy, active, dx);
    for (int i = 0; i < n->in_count; i++) add_gradient(g, l, n->in[i], dx[i]);
}

static void propagate(ab_graph *g, const ledger *l, const ab_node *n) {
    ab_value *few[AB_MAX_RESULTS] = {0};
    ab_value **dy = ab_joint_rules[n->op] ? AB_ALLOC(g, ab_value *, (size_t)n->out_count) : few;
    bool reached = false;
    for (int k = 0; k < n->out_count; k++) {
        if (ab_carries_gradient(n, k)) dy[k] = gradient_of(l, &n->out[k]);
        reached |= dy[k] != NULL;
    }
    if (!reached) return;
    g->origin = n->origin;
    if (ab_joint_rules[n->op]) {
        propagate_jointly(g, l, n, dy);
        return;
    }
    // The first operand is usually the activation. It goes last, so that what reads its gradient
    // next can be fused with it.
    for (int i = n->in_count - 1; i >= 0; i--)
        if (is_active(l, n->in[i]))
            add_gradient(g, l, n->in[i], ab_gradient_rules[n->op](g, n, i, dy));
}

void ab_backpropagate(ab_graph *g, ab_tape tape, ab_gradients seeds, ab_gradients wanted) {
    ledger l = {tape.value, AB_ALLOC(g, entry, g->value_count - tape.value)};
    find_active(g, &l, tape, wanted);
    size_t forward = g->main.count;
    const char *origin = g->origin;
    for (size_t i = 0; i < seeds.count; i++)
        add_gradient(g, &l, seeds.values[i], seeds.gradients[i]);
    for (size_t i = forward; i-- > tape.node;) propagate(g, &l, g->main.nodes[i]);
    g->origin = origin;
    for (size_t i = 0; i < wanted.count; i++)
        wanted.gradients[i] = gradient_of(&l, wanted.values[i]);
}
