// Constant folding.
#include "ir/build.h"
#include "passes/passes.h"

// Folding may make constants this large out of nothing. A larger one must not outgrow the constant
// that it comes from: a mask that is broadcast costs less to compute than to keep.
#define SMALL_ELEMENTS ((int64_t)1 << 16)

static bool visit(ab_graph *g, ab_node *n, void *context) {
    (void)context;
    if (!ab_has(n, AB_FOLDS) || ab_has(n, AB_VIEW) || n->out->varies) return true;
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

void ab_fold(ab_graph *g) { ab_rewrite(g, visit, NULL); }
