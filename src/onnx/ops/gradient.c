// The Gradient operator of the training domain. The part of the graph between the named tensors is
// lowered again on the node's inputs, and differentiated.
#include "autodiff/autodiff.h"
#include "onnx/lower/scope.h"

static void want_inputs(ab_graph *g, ab_names *wanted, const ab_onnx_node *node) {
    for (size_t k = 0; k < node->input_count; k++) ab_bind(g, wanted, node->inputs[k], node);
    for (size_t a = 0; a < node->attr_count; a++) {
        const ab_onnx_graph *inner = node->attrs[a].graph;
        for (size_t i = 0; inner && i < inner->node_count; i++)
            want_inputs(g, wanted, &inner->nodes[i]);
        for (size_t i = 0; inner && i < inner->output_count; i++)
            ab_bind(g, wanted, inner->outputs[i].name, node);
    }
}

// Lowers the nodes that `name` comes from, back to the names that `scope` already has.
static ab_value *lower_back_from(ab_graph *g, ab_call *c, ab_scope *scope, const char *name) {
    const ab_onnx_graph *graph = c->scope->graph;
    bool *needed = AB_ALLOC(g, bool, graph->node_count);
    ab_names wanted = {0}, given = *scope->values;
    ab_bind(g, &wanted, name, name);
    for (size_t i = graph->node_count; i-- > 0;) {
        const ab_onnx_node *node = &graph->nodes[i];
        for (size_t k = 0; k < node->output_count; k++)
            needed[i] |= *node->outputs[k] && ab_names_get(&wanted, node->outputs[k]) &&
                         !ab_names_get(&given, node->outputs[k]);
        AB_EXPECT(g, !needed[i] || node != c->node, "'%s' depends on this node's outputs", name);
        if (needed[i]) want_inputs(g, &wanted, node);
    }
    static const ab_onnx_graph empty;
    ab_scope *made = ab_new_scope(g, &empty, c->scope);
    scope->outer = made;
    for (size_t i = 0; i < graph->node_count; i++) {
        const ab_onnx_node *node = &graph->nodes[i];
        if (!needed[i]) continue;
        // Each node gets a scope of its own, so that none of its outputs hides a given name.
        ab_scope *own = ab_new_scope(g, &empty, scope);
        ab_lower_node(g, c->shared, own, node);
        for (size_t k = 0; k < node->output_count; k++)
            ab_bind(g, made->values, node->outputs[k], ab_names_get(own->values, node->outputs[k]));
    }
    return ab_look_up(g, c->shared->lowering, scope, name);
}

static ab_value *lower_gradient(ab_graph *g, ab_call *c) {
    static const ab_onnx_graph empty;
    const ab_onnx_attr *xs = ab_required_attr(c, "xs", ABELE_ATTR_STRINGS);
    const ab_onnx_attr *zs = ab_find_attr(c, "zs", ABELE_ATTR_STRINGS);
    const char *target = ab_required_attr(c, "y", ABELE_ATTR_STRING)->s;
    size_t count = xs->count + (zs ? zs->count : 0);
    AB_EXPECT(g, count == (size_t)c->in_count && (size_t)c->out_count <= xs->count,
              "it has %d inputs and %d outputs, but 'xs' has %zu names and 'zs' %zu", c->in_count,
              c->out_count, xs->count, count - xs->count);
    AB_EXPECT(g, c->shared->gradient_depth++ < 8, "Gradient nodes depend on each other in a cycle");

    ab_tape tape = ab_start_tape(g);
    ab_scope *scope = ab_new_scope(g, &empty, NULL);
    for (size_t i = 0; i < count; i++) {
        const char *name = i < xs->count ? xs->strings[i] : zs->strings[i - xs->count];
        if (i < xs->count) ab_expect_kind(g, c->in[i], AB_FLOATS, name);
        c->in[i] = ab_unary(g, AB_OP_COPY, c->in[i]);
        ab_bind(g, scope->values, name, c->in[i]);
    }
    ab_value *y = lower_back_from(g, c, scope, target);
    AB_EXPECT(g, ab_is_tensor(y) && ab_is_float(y->type.dtype), "'%s' is %s, which has no gradient",
              target, ab_value_text(y).text);
    ab_value *ones = ab_full(g, &y->type, 1);
    ab_backpropagate(g, tape, (ab_gradients){&y, &ones, 1},
                     (ab_gradients){c->in, c->out, (size_t)c->out_count});
    for (int i = 0; i < c->out_count; i++)
        if (!c->out[i]) c->out[i] = ab_full(g, &c->in[i]->type, 0);
    c->shared->gradient_depth--;
    return c->out[0];
}

const ab_operator ab_gradient_operators[] = {
    {"ai.onnx.preview.training.Gradient", 0, 1, AB_MANY, AB_MANY, AB_ANY_TYPE, lower_gradient, 0},
    {0},
};
