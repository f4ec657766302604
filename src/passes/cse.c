// Common subexpression elimination.
#include <string.h>

#include "base/names.h"
#include "base/random.h"
#include "passes/passes.h"

typedef struct {
    ab_node **slots;
    size_t mask;
} node_set;

// Small constants are compared by their elements, and larger ones by their address.
static bool is_small_const(const ab_node *n) {
    return n->op == AB_OP_CONST && ab_bytes(&n->out->type) <= 256;
}

static uint64_t hash_node(const ab_node *n) {
    uint64_t operands = 0;
    for (int i = 0; i < n->in_count; i++)
        operands = (ab_has(n, AB_COMMUTES) ? operands : ab_mix(operands)) + ab_mix(n->in[i]->id);
    if (is_small_const(n))
        return ab_hash_bytes(ab_hash_bytes(0, &n->out->type, sizeof n->out->type), n->attr->data,
                             ab_bytes(&n->out->type));
    return ab_hash_bytes(operands + n->op, n->attr, sizeof *n->attr);
}

static bool same_bytes(const void *a, const void *b, size_t size) {
    return a == b || memcmp(a, b, size) == 0;
}

static bool are_twins(const ab_node *a, const ab_node *b) {
    if (a->op != b->op || a->in_count != b->in_count) return false;
    if (is_small_const(a))
        return ab_same_type(&a->out->type, &b->out->type) &&
               same_bytes(a->attr->data, b->attr->data, ab_bytes(&a->out->type));
    bool swapped = ab_has(a, AB_COMMUTES) && a->in[0] == b->in[1] && a->in[1] == b->in[0];
    for (int i = 0; !swapped && i < a->in_count; i++)
        if (a->in[i] != b->in[i]) return false;
    return ab_same_attr(a->attr, b->attr);
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    (void)g;
    if (ab_has(n, AB_EFFECT) || n->body) return true;
    node_set *seen = context;
    size_t at = hash_node(n) & seen->mask;
    while (seen->slots[at] && !are_twins(seen->slots[at], n)) at = (at + 1) & seen->mask;
    if (!seen->slots[at]) {
        seen->slots[at] = n;
        return true;
    }
    for (int k = 0; k < n->out_count; k++) n->out[k].replacement = &seen->slots[at]->out[k];
    return false;
}

void ab_merge_twins(ab_graph *g) {
    size_t capacity = 1;
    while (capacity <= 2 * g->main.count) capacity *= 2;
    node_set seen = {AB_ALLOC(g, ab_node *, capacity), capacity - 1};
    ab_rewrite(g, visit, &seen);
}
