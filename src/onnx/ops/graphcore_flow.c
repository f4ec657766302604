// The operators of the domain ai.graphcore that direct values and gradients, and compute nothing.
#include "onnx/lower/call.h"

static ab_value *lower_detach(ab_graph *g, ab_call *c) {
    return ab_is_float(c->in[0]->type.dtype) ? ab_unary(g, AB_OP_DETACH, c->in[0]) : c->in[0];
}

static ab_value *lower_nop(ab_graph *g, ab_call *c) {
    (void)g;
    return c->in[0];
}

static ab_value *lower_remap(ab_graph *g, ab_call *c) {
    ab_find_attr(c, "remap_type", ABELE_ATTR_INT); // it places data on an IPU's tiles
    return lower_nop(g, c);
}

// The callee is written out, so its types are those of each call.
static ab_value *lower_call(ab_graph *g, ab_call *c) {
    const ab_onnx_graph *callee = ab_required_attr(c, "callee", ABELE_ATTR_GRAPH)->graph;
    int64_t declared = ab_int_attr(c, "num_outputs", c->out_count);
    AB_EXPECT(g, declared == c->out_count, "'num_outputs' is %" PRId64 ", but there are %d outputs",
              declared, c->out_count);
    AB_EXPECT(g,
              callee->input_count == (size_t)c->in_count &&
                  callee->output_count == (size_t)c->out_count,
              "the call has %d inputs and %d outputs, but the callee has %zu and %zu", c->in_count,
              c->out_count, callee->input_count, callee->output_count);
    ab_value **results = ab_lower_subgraph(c, callee, c->in);
    for (int i = 0; i < c->out_count; i++) c->out[i] = results[i];
    return results[0];
}

// The initializer of the main graph that has this value, under whatever name a callee knows it.
static const char *initializer_of(const ab_call *c, const ab_value *x) {
    return x->name && ab_names_get(&c->shared->lowering->scope->initializers, x->name) ? x->name
                                                                                       : NULL;
}

static ab_value *lower_copy_update(ab_graph *g, ab_call *c) {
    const ab_value *old = c->in[0];
    AB_EXPECT(g, ab_same_type(&old->type, &c->in[1]->type), "'%s' is %s, but its new value is %s",
              c->node->inputs[0], ab_type_text(&old->type).text,
              ab_type_text(&c->in[1]->type).text);
    // Outside a session only types are wanted, and a subgraph's callers may not be known yet.
    if (!c->shared->lowering->turn) return c->in[1];
    const char *name = initializer_of(c, old);
    AB_EXPECT(g, name, "'%s' is no initializer, so it cannot be updated", c->node->inputs[0]);
    ab_value *now = ab_unary(g, AB_OP_DETACH, c->in[1]);
    ab_update_stored(c, name, now);
    return now;
}

static ab_value *lower_abort(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0] ? c->in[0] : ab_scalar(g, ABELE_BOOL, 1);
    ab_guard(g, ab_equals(g, x, 0), x, ABELE_INVALID, "the run was aborted, as the condition is");
    return NULL;
}

const ab_operator ab_graphcore_flow_operators[] = {
    {"ai.graphcore.Abort", 0, 0, 1, 0, AB_ANY_TYPE, lower_abort, 0},
    {"ai.graphcore.Call", 0, 0, AB_MANY, AB_MANY, AB_ANY_TYPE, lower_call, 0},
    {"ai.graphcore.CopyVarUpdate", 0, 2, 2, 1, AB_ANY_TYPE, lower_copy_update, 0},
    {"ai.graphcore.Detach", 0, 1, 1, 1, AB_ANY_TYPE, lower_detach, 0},
    {"ai.graphcore.Nop", 0, 1, 1, 1, AB_ANY_TYPE, lower_nop, 0},
    {"ai.graphcore.TensorRemap", 0, 1, 1, 1, AB_ANY_TYPE, lower_remap, 0},
    {0},
};
