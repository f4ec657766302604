// Computing values while compiling: shape operands, and constants to fold.
#include <math.h>

#include "base/element.h"
#include "base/limits.h"
#include "base/pages.h"
#include "ir/graph.h"
#include "ir/view.h"
#include "ir/work.h"

// What costs no more than its node does is free, so that shapes can always be computed.
bool ab_afford(ab_graph *g, double bytes, double steps) {
    enum { FREE = 256 };
    if (bytes <= FREE && steps <= FREE) return true;
    double earned = AB_FOLDING_PER_STORED_BYTE * (double)g->stored_bytes;
    if (g->evaluated_bytes + bytes > fmin(AB_FOLDING_BYTES + earned, AB_MAX_FOLDING_BYTES) ||
        g->evaluated_steps + steps > AB_FOLDING_STEPS + earned)
        return false;
    g->evaluated_bytes += bytes;
    g->evaluated_steps += steps;
    return true;
}

static void evaluate_view(const ab_node *n, void *result) {
    const ab_value *x = n->in[0];
    int64_t dense[AB_MAX_RANK], from[AB_MAX_RANK], to[AB_MAX_RANK], offset;
    ab_dense_strides(&x->type, NULL, dense);
    ab_view_strides(n, dense, from, &offset);
    ab_dense_strides(&n->out->type, NULL, to);
    const char *first = (const char *)x->data + offset * (int64_t)abele_dtype_size(x->type.dtype);
    ab_copy_strided(&n->out->type, result, to, first, from);
}

// Every primitive that folds has one result.
static bool evaluate(ab_graph *g, ab_node *n) {
    if (n->op == AB_OP_RESHAPE) {
        n->out->data = n->in[0]->data;
        return true;
    }
    size_t bytes = ab_bytes(&n->out->type);
    if (!ab_afford(g, (double)bytes, ab_node_steps(n))) return false;
    void *result = AB_ALLOC(g, char, bytes);
    if (ab_has(n, AB_VIEW))
        evaluate_view(n, result);
    else
        g->evaluate(g, n, result);
    n->out->data = result;
    for (int i = 0; i < n->in_count; i++)
        ab_pages_release(n->in[i]->data, ab_bytes(&n->in[i]->type));
    return true;
}

typedef struct {
    ab_node *node;
    int next; // the first operand that may not be known
} frame;

const void *ab_known(ab_graph *g, ab_value *value) {
    if (value->data || value->varies || value->too_costly) return value->data;
    frame *pending = NULL;
    size_t capacity = 0, depth = 1;
    AB_PUSH(g, pending, capacity, ((frame){value->node, 0}));
    while (depth > 0) {
        frame *top = &pending[depth - 1];
        while (top->next < top->node->in_count && top->node->in[top->next]->data) top->next++;
        const ab_value *missing = top->next < top->node->in_count ? top->node->in[top->next] : NULL;
        if (missing ? missing->too_costly : !evaluate(g, top->node)) break;
        if (!missing) {
            depth--;
            continue;
        }
        if (depth == capacity) AB_PUSH(g, pending, capacity, (frame){0});
        pending[depth++] = (frame){missing->node, 0};
    }
    // The budget only shrinks, so no later call need walk these again.
    while (depth > 0) pending[--depth].node->out->too_costly = true;
    return value->data;
}

bool ab_known_scalar(ab_value *value, double *number) {
    enum { MOST_VIEWS = 16 };
    for (int i = 0; i < MOST_VIEWS && !value->data && ab_has(value->node, AB_VIEW); i++)
        value = value->node->in[0];
    if (!value->data || ab_elements(&value->type) != 1) return false;
    *number = ab_load_real(value->data, value->type.dtype, 0);
    return true;
}
