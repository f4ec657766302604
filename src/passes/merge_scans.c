// Taking matrix products out of scans. A backward scan, as autodiff writes it, computes each trip
// again and carries the sum of each weight's gradient. Here it gets the forward scan's products as
// stacks, and leaves each weight's gradient to one product after it.
#include "base/random.h"
#include "ir/build.h"
#include "passes/merge.h"
#include "passes/scan_edit.h"

// For each trip, a scan may stack this many times the bytes of the slices that it reads.
enum { GROWTH = 4 };

typedef struct {
    const ab_value *own;          // of the backward body
    const ab_inner_edit *forward; // the same value in the forward body
} kept_product;

typedef struct {
    ab_scan_edit *edit;
    size_t allowance;
    kept_product *kept;
    size_t kept_count;
} scan;

typedef struct {
    scan **of; // by the id of the first result
    size_t *readers;
    bool *is_transposed; // by some reader
} merger;

static bool affords(scan *s, size_t bytes) {
    if (bytes > s->allowance) return false;
    s->allowance -= bytes;
    return true;
}

// ---- Products that the forward scan has made ----

// The body's nodes by what they compute. Copies of a node share its attribute.
typedef struct {
    const ab_node **slots;
    size_t mask;
} node_table;

static const ab_node **slot_of(const node_table *t, const ab_node *n, ab_value *const *in) {
    uint64_t hash = (uintptr_t)n->attr + n->op;
    for (int k = 0; k < n->in_count; k++) hash = ab_mix(hash) + in[k]->id;
    for (size_t at = ab_mix(hash) & t->mask;; at = (at + 1) & t->mask) {
        const ab_node *other = t->slots[at];
        bool same =
            other && other->op == n->op && other->attr == n->attr && other->in_count == n->in_count;
        for (int k = 0; same && k < n->in_count; k++) same = other->in[k] == in[k];
        if (same || !other) return &t->slots[at];
    }
}

// The operand of the forward scan whose parameter holds, in each trip, what this one's does, or -1.
static int64_t forward_operand(const ab_node *backward, int64_t index, const ab_node *forward) {
    const ab_control *own = ab_control_of(backward), *other = ab_control_of(forward);
    const ab_value *x = backward->in[index],
                   *history = forward->out + forward->out_count - other->carried;
    bool scanned = index < own->carried + own->scanned;
    if (index < own->carried) return -1;
    if (scanned && x->node == forward && x >= history) return x - history;
    for (int i = other->carried; i < forward->in_count; i++)
        if (forward->in[i] == x && scanned == (i < other->carried + other->scanned)) return i;
    return -1;
}

// For each value of the backward body, the equal one of the forward body, or NULL.
static ab_value **find_equals(ab_graph *g, const ab_scan_edit *backward,
                              const ab_scan_edit *forward) {
    size_t capacity = 1;
    while (capacity <= 2 * forward->body->region.count) capacity *= 2;
    node_table table = {AB_ALLOC(g, const ab_node *, capacity), capacity - 1};
    ab_value **parameters = AB_ALLOC(g, ab_value *, (size_t)forward->scan->in_count);
    for (size_t i = 0; i < forward->body->region.count; i++) {
        const ab_node *n = forward->body->region.nodes[i];
        if (n->op == AB_OP_INPUT)
            parameters[n->attr->index] = n->out;
        else if (!ab_has(n, AB_EFFECT) && n->op != AB_OP_CUSTOM)
            *slot_of(&table, n, n->in) = n;
    }
    ab_value **equal = AB_ALLOC(g, ab_value *, backward->body->value_count);
    for (size_t i = 0; i < backward->body->region.count; i++) {
        const ab_node *n = backward->body->region.nodes[i];
        if (n->op == AB_OP_INPUT) {
            int64_t operand = forward_operand(backward->scan, n->attr->index, forward->scan);
            equal[n->out->id] = operand < 0 ? NULL : parameters[operand];
            continue;
        }
        ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
        bool known = true;
        for (int k = 0; k < n->in_count; k++) known &= (in[k] = equal[n->in[k]->id]) != NULL;
        const ab_node *twin = known ? *slot_of(&table, n, in) : NULL;
        for (int k = 0; twin && k < n->out_count; k++) equal[n->out[k].id] = &twin->out[k];
    }
    return equal;
}

// What is added to a product is kept with it, and need not be kept beside it.
static void keep_products(ab_graph *g, scan *backward, scan *forward) {
    const ab_scan_edit *e = backward->edit;
    ab_value **equal = find_equals(g, e, forward->edit);
    bool *is_end = AB_ALLOC(g, bool, e->body->value_count);
    for (size_t i = 0; i < e->body->region.count; i++) {
        const ab_node *n = e->body->region.nodes[i];
        if (!n->out_count || !equal[n->out->id]) continue;
        is_end[n->out->id] = ab_is_plain_product(g, n);
        for (int k = 0; n->op == AB_OP_ADD && k < 2; k++) {
            const ab_value *x = n->in[k];
            if (!is_end[x->id] || e->readers[x->id] > 1 || !ab_same_shape(&x->type, &n->out->type))
                continue;
            is_end[x->id] = false;
            is_end[n->out->id] = true;
        }
    }
    for (size_t i = 0; i < e->body->region.count; i++) {
        const ab_node *n = e->body->region.nodes[i];
        if (!n->out_count || !is_end[n->out->id] || n->out->type.rank == AB_MAX_RANK ||
            !affords(backward, ab_bytes(&n->out->type)))
            continue;
        ab_inner_edit *wish = ab_change(forward->edit, equal[n->out->id]);
        wish->is_stacked = true;
        AB_PUSH(g, backward->kept, backward->kept_count, ((kept_product){n->out, wish}));
    }
}

static void add_scan(ab_graph *g, const merger *m, ab_node *n) {
    const ab_control *control = ab_control_of(n);
    scan *s = m->of[n->out->id] = AB_ALLOC(g, scan, 1), *forward = NULL;
    s->edit = ab_edit_scan(g, n);
    for (int i = control->carried; i < control->carried + control->scanned; i++) {
        const ab_node *maker = n->in[i]->node;
        s->allowance += GROWTH * (ab_bytes(&n->in[i]->type) / (size_t)control->length);
        if (!forward && maker->op == AB_OP_SCAN &&
            n->in[i] - maker->out >= maker->out_count - ab_control_of(maker)->carried)
            forward = m->of[maker->out->id];
    }
    if (forward) keep_products(g, s, forward);
}

// ---- Products before and after the scan ----

static void hoist_input_products(ab_graph *g, ab_scan_edit *e) {
    for (size_t i = 0; i < e->body->region.count; i++) {
        const ab_node *n = e->body->region.nodes[i];
        if (!ab_is_plain_product(g, n) || e->values[n->out->id].slices) continue;
        ab_value *x = ab_scanned_outside(e, n->in[0]);
        bool is_small = ab_bytes(&n->out->type) <= 4 * GROWTH * ab_bytes(&n->in[0]->type);
        ab_value *weight = x && is_small ? ab_shared_outside(g, e, n->in[1]) : NULL;
        if (weight) ab_change(e, n->out)->slices = ab_matmul(g, x, weight);
    }
}

// The term that each trip adds to carried value `k`, if nothing else reads the sum on its way.
static ab_term added_term(const merger *m, const ab_scan_edit *e, int k) {
    int history = e->scan->out_count - ab_control_of(e->scan)->carried + k;
    const ab_value *before = e->results[history], *after = e->results[k];
    const ab_node *add = after->node;
    if (add->op != AB_OP_ADD || add->in[0] != before || e->readers[before->id] != 2 ||
        e->readers[after->id] != 1 || m->readers[e->scan->out[history].id] ||
        !ab_same_shape(&add->in[1]->type, &after->type))
        return (ab_term){0};
    return ab_term_of(add->in[1], e->readers);
}

static size_t bytes_to_stack(const ab_scan_edit *e, const ab_value *inner) {
    return ab_scanned_outside(e, inner) || e->values[inner->id].is_stacked ? 0
                                                                           : ab_bytes(&inner->type);
}

static const ab_value *factor_of(const ab_node *product, int k) {
    return k ? product->in[1] : product->in[0]->node->in[0];
}

static bool hoists_gradient(ab_graph *g, scan *s, const ab_node *product) {
    ab_scan_edit *e = s->edit;
    if (!product || !ab_is_weight_gradient(g, product) ||
        !affords(s, bytes_to_stack(e, factor_of(product, 0)) +
                        bytes_to_stack(e, factor_of(product, 1))))
        return false;
    for (int k = 0; k < 2; k++)
        ab_change(e, factor_of(product, k))->is_stacked =
            !ab_scanned_outside(e, factor_of(product, k));
    return true;
}

static ab_value *all_rows(ab_graph *g, const ab_scan_edit *e, const ab_value *inner) {
    ab_value *stack = ab_scanned_outside(e, inner);
    return ab_flatten(g, stack ? stack : e->values[inner->id].stack, 2);
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    const merger *m = context;
    scan *s = n->op == AB_OP_SCAN && n->out_count ? m->of[n->out->id] : NULL;
    if (!s) return true;
    ab_scan_edit *e = s->edit;
    for (size_t i = 0; i < s->kept_count; i++)
        ab_change(e, s->kept[i].own)->slices = s->kept[i].forward->stack;
    hoist_input_products(g, e);
    int carried = ab_control_of(n)->carried;
    ab_term *hoisted = AB_ALLOC(g, ab_term, (size_t)carried);
    for (int k = 0; k < carried; k++) {
        ab_term term = added_term(m, e, k);
        e->dropped[k] = hoists_gradient(g, s, term.core);
        if (e->dropped[k]) hoisted[k] = term;
    }
    if (!e->changed) return true;
    ab_apply_edit(g, e);
    for (int k = 0; k < carried; k++) {
        ab_term term = hoisted[k];
        if (!term.core) continue;
        // It is made as the weight lies, so that the update can be its epilogue.
        bool turns = m->is_transposed[n->out[k].id] && !term.wrapper_count;
        ab_value *x = ab_move_axis(g, all_rows(g, e, factor_of(term.core, turns)), 0, 1);
        ab_value *sum = ab_matmul(g, x, all_rows(g, e, factor_of(term.core, !turns)));
        if (turns) sum = ab_move_axis(g, sum, 0, 1);
        n->out[k].replacement = ab_add(g, n->in[k], ab_wrap_like(g, &term, sum));
    }
    return false;
}

void ab_merge_scans(ab_graph *g) {
    merger m = {0};
    for (size_t i = 0; i < g->main.count; i++) {
        ab_node *n = g->main.nodes[i];
        if (m.of && n->op == AB_OP_TRANSPOSE) m.is_transposed[n->in[0]->id] = true;
        if (n->op != AB_OP_SCAN || !n->out_count || ab_control_of(n)->length < 2) continue;
        if (!m.of)
            m = (merger){AB_ALLOC(g, scan *, g->value_count),
                         ab_count_readers(g, &g->main, g->value_count),
                         AB_ALLOC(g, bool, g->value_count)};
        add_scan(g, &m, n);
    }
    if (m.of) ab_rewrite(g, visit, &m);
}
