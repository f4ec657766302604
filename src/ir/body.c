// Building and inlining the bodies of control flow.
#include "ir/build.h"
#include "ir/control.h"

ab_draft ab_begin_body(ab_graph *g) {
    ab_draft draft = {g->main, g->value_count, 0};
    g->main = (ab_region){0};
    g->value_count = 0;
    g->depth++;
    return draft;
}

ab_value *ab_parameter(ab_graph *g, ab_draft *draft, const ab_type *type) {
    return ab_input(g, type, (size_t)draft->parameter_count++);
}

ab_value **ab_parameters_like(ab_graph *g, ab_draft *draft, ab_value *const *values, int count) {
    ab_value **parameters = AB_ALLOC(g, ab_value *, (size_t)count);
    for (int i = 0; i < count; i++) parameters[i] = ab_parameter(g, draft, &values[i]->type);
    return parameters;
}

void ab_leave_body(ab_graph *g, const ab_draft *draft) {
    g->main = draft->outer;
    g->value_count = draft->outer_value_count;
    g->depth--;
}

const ab_body *ab_end_body(ab_graph *g, const ab_draft *draft, ab_value *const *results,
                           int count) {
    ab_type *types = AB_ALLOC(g, ab_type, (size_t)count);
    for (int i = 0; i < count; i++) {
        types[i] = results[i]->type;
        ab_output(g, results[i], (size_t)i);
    }
    ab_prune(g);
    ab_body *body = AB_ALLOC(g, ab_body, 1);
    *body = (ab_body){g->main, g->value_count, {count, types}, false};
    for (size_t i = 0; i < g->main.count; i++) body->has_while |= ab_holds_while(g->main.nodes[i]);
    ab_leave_body(g, draft);
    return body;
}

bool ab_holds_while(const ab_node *n) {
    if (!ab_has(n, AB_CONTROLS)) return false;
    const ab_body *const *bodies = ab_control_of(n)->bodies;
    return n->op == AB_OP_WHILE || bodies[0]->has_while || (bodies[1] && bodies[1]->has_while);
}

ab_value **ab_inline_body(ab_graph *g, const ab_body *body, ab_value *const *arguments) {
    ab_value **copy = AB_ALLOC(g, ab_value *, body->value_count);
    ab_value **results = AB_ALLOC(g, ab_value *, (size_t)body->results.count);
    const char *origin = g->origin;
    for (size_t i = 0; i < body->region.count; i++) {
        const ab_node *n = body->region.nodes[i];
        g->origin = n->origin;
        if (n->op == AB_OP_INPUT)
            copy[n->out->id] = arguments[n->attr->index];
        else if (n->op == AB_OP_OUTPUT)
            results[n->attr->index] = copy[n->in[0]->id];
        else
            ab_emit_copy(g, n, copy);
    }
    g->origin = origin;
    return results;
}
