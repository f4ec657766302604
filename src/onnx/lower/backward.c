// A backward pass of the model's own, in a form that other runtimes pass over: an If with the
// attribute "__backward", whose condition is true. Its first branch gives the values. The other
// gives them too, and holds the backward pass. There, a node with "__upstream" = k stands for the
// gradient of output k, and CastLike(dx, x) with "__gradient" says that dx is the gradient of the
// outer tensor x.
#include <string.h>

#include "onnx/lower/scope.h"

static const ab_onnx_attr *mark_of(const ab_onnx_node *node, const char *name) {
    for (size_t i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0) return &node->attrs[i];
    return NULL;
}

static ab_value *float_tensor(ab_graph *g, ab_value *x, const char *name) {
    AB_EXPECT(g, ab_is_tensor(x) && ab_is_float(x->type.dtype), "'%s' is %s, which has no gradient",
              name, ab_value_text(x).text);
    return x;
}

static void add_gradient(ab_call *c, ab_scope *scope, const ab_onnx_node *node,
                         ab_own_gradient *own) {
    ab_graph *g = c->g;
    const ab_lowering *lowering = c->shared->lowering;
    AB_EXPECT(g, node->input_count == 2, "a node with '__gradient' has %zu inputs, not 2",
              node->input_count);
    const char *const *names = node->inputs;
    ab_value *dx = float_tensor(g, ab_look_up(g, lowering, scope, names[0]), names[0]);
    ab_value *x = float_tensor(g, ab_look_up(g, lowering, c->scope, names[1]), names[1]);
    AB_EXPECT(g, ab_same_type(&dx->type, &x->type), "'%s' is %s, but its gradient '%s' is %s",
              names[1], ab_type_text(&x->type).text, names[0], ab_type_text(&dx->type).text);
    own->x[own->x_count] = x;
    own->dx[own->x_count++] = dx;
}

ab_value **ab_lower_with_backward(ab_call *c, const ab_onnx_graph *forward,
                                  const ab_onnx_graph *backward) {
    ab_graph *g = c->g;
    ab_own_gradient own = {.y = ab_lower_subgraph(c, forward, NULL),
                           .upstream = AB_ALLOC(g, ab_value *, (size_t)c->out_count),
                           .x = AB_ALLOC(g, ab_value *, backward->node_count),
                           .dx = AB_ALLOC(g, ab_value *, backward->node_count),
                           .y_count = c->out_count};
    for (int k = 0; k < own.y_count; k++)
        own.upstream[k] = ab_unary(g, AB_OP_COPY, float_tensor(g, own.y[k], c->node->outputs[k]));
    ab_scope *scope = ab_new_scope(g, backward, c->scope);
    for (size_t i = 0; i < backward->node_count; i++) {
        const ab_onnx_node *node = &backward->nodes[i];
        const ab_onnx_attr *upstream = mark_of(node, "__upstream");
        if (upstream) {
            AB_EXPECT(g, upstream->i >= 0 && upstream->i < own.y_count && node->output_count == 1,
                      "'__upstream' is %" PRId64
                      " on a node of %zu outputs, but there are %d values",
                      upstream->i, node->output_count, own.y_count);
            ab_bind(g, scope->values, node->outputs[0], own.upstream[upstream->i]);
        } else if (mark_of(node, "__gradient")) {
            add_gradient(c, scope, node, &own);
        } else {
            ab_lower_node(g, c->shared, scope, node);
        }
    }
    return ab_with_gradient(g, &own);
}
