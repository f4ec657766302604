// The verifier: order of definitions, types, bodies and, once they are set, layouts.
#include "ir/graph.h"

typedef struct {
    // For each value, the scope that may read it: 0 for none yet, MAIN, or one for each body.
    size_t *readable;
    size_t scopes;
} verifier;

enum { MAIN = 1 };

#define HOLD(condition, rule)                                                                      \
    AB_EXPECT(g, condition, "internal error: a %s node %s", ab_ops[n->op].name, rule)

static void verify_bounds(ab_graph *g, const ab_node *n, const ab_value *v) {
    if (!v->storage || ab_elements(&v->type) == 0) return;
    int64_t low = v->offset, high = v->offset;
    for (int i = 0; i < v->type.rank; i++)
        *(v->stride[i] < 0 ? &low : &high) += (v->type.dim[i] - 1) * v->stride[i];
    HOLD(low >= 0 && high < ab_elements(&v->storage->type), "has a result outside its storage");
}

static void verify_node(ab_graph *g, const ab_node *n, size_t *readable, size_t scope) {
    const ab_op_info *info = &ab_ops[n->op];
    HOLD(info->inputs < 0 || n->in_count == info->inputs, "has a wrong number of operands");
    HOLD(info->outputs < 0 || n->out_count == info->outputs, "has a wrong number of results");
    for (int i = 0; i < n->in_count; i++)
        HOLD(readable[n->in[i]->id] == scope, "reads a value that is not defined before it");
    ab_type types[AB_MAX_RESULTS];
    if (info->shape) info->shape(g, n, types);
    for (int i = 0; i < n->out_count; i++) {
        const ab_value *v = &n->out[i];
        HOLD(v->node == n && !readable[v->id], "defines a value that is defined elsewhere");
        HOLD(info->outputs < 0 || !info->shape || ab_same_type(&v->type, &types[i]),
             "has a result of a wrong type");
        verify_bounds(g, n, v);
        readable[v->id] = scope;
    }
}

static void verify_body(ab_graph *g, const ab_node *n, verifier *v) {
    size_t scope = ++v->scopes;
    for (int i = 0; i < n->in_count; i++) v->readable[n->in[i]->id] = scope;
    for (size_t i = 0; i < n->body->count; i++) {
        const ab_node *inner = n->body->nodes[i];
        HOLD(ab_has(inner, AB_POINTWISE | AB_REDUCES) ||
                 (i == 0 && ab_has(inner, AB_TAKES_EPILOGUE)),
             "holds a primitive that cannot be fused");
        verify_node(g, inner, v->readable, scope);
    }
    for (int i = 0; i < n->out_count; i++) {
        const ab_value *result = n->body->results[i];
        HOLD(v->readable[result->id] == scope && ab_same_type(&result->type, &n->out[i].type),
             "has a result that its body does not give");
    }
    for (int i = 0; i < n->in_count; i++) v->readable[n->in[i]->id] = MAIN;
}

void ab_verify(ab_graph *g) {
    verifier v = {AB_ALLOC(g, size_t, g->value_count), MAIN};
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        g->origin = n->origin;
        HOLD((n->body != NULL) == (n->op == AB_OP_FUSED), "has a body, or lacks one, wrongly");
        verify_node(g, n, v.readable, MAIN);
        if (n->body) verify_body(g, n, &v);
    }
    g->origin = NULL;
}
