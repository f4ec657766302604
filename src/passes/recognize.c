// Recognising layers. A node is looked at once its operands have been replaced, so that layers
// build on each other: a softmax becomes its logarithm, and that a cross-entropy.
#include "ir/control.h"
#include "passes/match.h"
#include "passes/passes.h"

// By the primitive that ends the layer.
static ab_recognizer *const recognizers[AB_OP_COUNT][3] = {
    [AB_OP_ADD] = {ab_match_norm, ab_match_gelu},
    [AB_OP_SUB] = {ab_match_softmax},
    [AB_OP_MUL] = {ab_match_norm, ab_match_gelu},
    [AB_OP_DIV] = {ab_match_norm, ab_match_gelu, ab_match_softmax},
    [AB_OP_LOG] = {ab_match_softmax},
    [AB_OP_GATHER] = {ab_match_cross_entropy},
    [AB_OP_MATMUL] = {ab_match_attention},
    [AB_OP_CAST] = {ab_match_attention},
};

static bool recognize(ab_graph *g);

// Bodies never change, so this makes another if it finds a layer.
static const ab_body *recognized_body(ab_graph *g, const ab_body *body) {
    ab_draft draft = ab_begin_body(g);
    ab_value **copy = AB_ALLOC(g, ab_value *, body->value_count);
    ab_value **results = AB_ALLOC(g, ab_value *, (size_t)body->results.count);
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *n = body->region.nodes[i];
        g->origin = n->origin;
        if (n->op == AB_OP_OUTPUT)
            results[n->attr->index] = copy[n->in[0]->id];
        else
            ab_emit_copy(g, n, copy);
    }
    if (!recognize(g)) {
        ab_leave_body(g, &draft);
        return body;
    }
    for (int k = 0; k < body->results.count; k++) results[k] = ab_resolve(results[k]);
    return ab_end_body(g, &draft, results, body->results.count);
}

static bool recognize_in_bodies(ab_graph *g, ab_node *n) {
    ab_control *control = AB_ALLOC(g, ab_control, 1);
    *control = *ab_control_of(n);
    bool found = false;
    for (int i = 0; i < 2 && control->bodies[i]; i++) {
        control->bodies[i] = recognized_body(g, control->bodies[i]);
        found |= control->bodies[i] != ab_control_of(n)->bodies[i];
    }
    if (!found) return false;
    ab_attr *attr = AB_ALLOC(g, ab_attr, 1);
    *attr = *n->attr;
    attr->data = control;
    n->attr = attr;
    return true;
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    bool *found = context, varies = n->op == AB_OP_COPY;
    // A constant whose gradient may be wanted must not become an attribute.
    for (int i = 0; i < n->in_count; i++) varies |= n->in[i]->varies;
    for (int k = 0; k < n->out_count; k++) n->out[k].varies |= varies;

    if (ab_has(n, AB_CONTROLS)) *found |= recognize_in_bodies(g, n);
    if (!recognizers[n->op][0] || !ab_is_float(n->out->type.dtype) || !n->out->varies) return true;
    const ab_matcher m = {g, n->out->type.dtype};
    for (size_t i = 0; i < AB_LEN(recognizers[0]) && recognizers[n->op][i]; i++) {
        ab_value *y = recognizers[n->op][i](&m, n);
        if (!y || y == n->out || !ab_same_shape(&y->type, &n->out->type)) continue;
        n->out->replacement = ab_cast(g, y, m.dtype);
        *found = true;
        return false;
    }
    return true;
}

// Autodiff takes values to be numbered in the order of their nodes.
static void renumber(const ab_region *region) {
    size_t id = 0;
    for (size_t i = 0; i < region->count; i++)
        for (int k = 0; k < region->nodes[i]->out_count; k++) region->nodes[i]->out[k].id = id++;
}

static bool recognize(ab_graph *g) {
    bool found = false;
    ab_rewrite(g, visit, &found);
    if (found) renumber(&g->main);
    return found;
}

void ab_recognize(ab_graph *g) { recognize(g); }
