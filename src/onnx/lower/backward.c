// A backward pass of the model's own, in a form that other runtimes pass over: an If whose
// condition is true. Its first branch gives the values. The other gives them too, and holds the
// backward pass. Three lists of names say how: "__upstream" has a tensor of that branch for the
// gradient of each output, "__gradients" the tensors that it computes from those, and "__of" the
// outer tensors whose gradients they are.
#include "onnx/lower/scope.h"

static const ab_onnx_attr *names(ab_call *c, const char *name, size_t count) {
    const ab_onnx_attr *attr = ab_required_attr(c, name, ABELE_ATTR_STRINGS);
    AB_EXPECT(c->g, attr->count == count, "attribute '%s' has %zu names, but must have %zu", name,
              attr->count, count);
    return attr;
}

static ab_value *float_tensor(ab_graph *g, ab_value *x, const char *name) {
    AB_EXPECT(g, ab_is_tensor(x) && ab_is_float(x->type.dtype), "'%s' is %s, which has no gradient",
              name, ab_value_text(x).text);
    return x;
}

ab_value **ab_lower_with_backward(ab_call *c, const ab_onnx_graph *forward,
                                  const ab_onnx_graph *backward) {
    ab_graph *g = c->g;
    const ab_lowering *lowering = c->shared->lowering;
    const ab_onnx_attr *of = ab_required_attr(c, "__of", ABELE_ATTR_STRINGS);
    const ab_onnx_attr *gradients = names(c, "__gradients", of->count);
    const ab_onnx_attr *upstream = names(c, "__upstream", (size_t)c->out_count);
    ab_own_gradient own = {ab_lower_subgraph(c, forward, NULL),
                           AB_ALLOC(g, ab_value *, upstream->count),
                           AB_ALLOC(g, ab_value *, of->count),
                           AB_ALLOC(g, ab_value *, of->count),
                           c->out_count,
                           (int)of->count};
    for (int i = 0; i < own.x_count; i++)
        own.x[i] =
            float_tensor(g, ab_look_up(g, lowering, c->scope, of->strings[i]), of->strings[i]);

    ab_scope *scope = ab_new_scope(g, backward, c->scope);
    for (int k = 0; k < own.y_count; k++) {
        own.upstream[k] = ab_unary(g, AB_OP_COPY, float_tensor(g, own.y[k], c->node->outputs[k]));
        ab_bind(g, scope->values, upstream->strings[k], own.upstream[k]);
    }
    for (const ab_onnx_node *node = backward->nodes; node < backward->nodes + backward->node_count;
         node++)
        if (node->output_count == 0 || !ab_names_get(scope->values, node->outputs[0]))
            ab_lower_node(g, c->shared, scope, node);
    for (int i = 0; i < own.x_count; i++) {
        const char *name = gradients->strings[i];
        own.dx[i] = float_tensor(g, ab_look_up(g, lowering, scope, name), name);
        AB_EXPECT(g, ab_same_type(&own.dx[i]->type, &own.x[i]->type),
                  "'%s' is %s, but its gradient '%s' is %s", of->strings[i],
                  ab_type_text(&own.x[i]->type).text, name, ab_type_text(&own.dx[i]->type).text);
    }
    return ab_with_gradient(g, &own);
}
