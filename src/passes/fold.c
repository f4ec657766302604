// Constant folding.
#include "ir/build.h"
#include "passes/passes.h"

// Folding may make constants this large out of nothing. A larger one must not outgrow the constant
// that it comes from: a mask that is broadcast costs less to compute than to keep.
#define SMALL_ELEMENTS ((int64_t)1 << 16)

typedef struct {
    bool *stays; // NULL, or by the id of a value from before the pass
    size_t value_count;
} folding;

static bool visit(ab_graph *g, ab_node *n, void *context) {
    const folding *f = context;
    if (!ab_has(n, AB_FOLDS) || ab_has(n, AB_VIEW) || n->out->varies) return true;
    if (f->stays && n->out->id < f->value_count && f->stays[n->out->id]) return true;
    int64_t limit = SMALL_ELEMENTS;
    for (int i = 0; i < n->in_count; i++) {
        int64_t elements = ab_elements(&n->in[i]->type);
        if (!n->in[i]->data && elements > SMALL_ELEMENTS) return true;
        limit = ab_max64(limit, elements);
    }
    const void *data = ab_elements(&n->out->type) <= limit ? ab_known(g, n->out) : NULL;
    if (data) n->out->replacement = ab_const(g, &n->out->type, data);
    return !data;
}

// The values that come from a tensor with several readers.
static bool *find_shared(ab_graph *g) {
    bool *stays = AB_ALLOC(g, bool, g->value_count);
    const size_t *readers = ab_count_readers(g, &g->main, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        for (int k = 0; k < n->in_count && n->out_count; k++) {
            const ab_value *x = n->in[k];
            stays[n->out->id] |= stays[x->id] || (readers[x->id] > 1 && ab_elements(&x->type) > 1);
        }
    }
    return stays;
}

void ab_fold(ab_graph *g, bool shared) {
    ab_rewrite(g, visit, &(folding){shared ? NULL : find_shared(g), g->value_count});
}
