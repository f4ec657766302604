// The walk over a graph's nodes: names, scopes, and the checks that a row of the table asks for.
#include "onnx/lower/lower.h"

#include <string.h>

#include "onnx/lower/call.h"

static const char *describe(ab_graph *g, const ab_onnx_node *node) {
    if (*node->name || !node->output_count)
        return ab_need(g, ab_arena_printf(&g->arena, "node '%s' (%s)", node->name, node->op));
    return ab_need(
        g, ab_arena_printf(&g->arena, "the node that makes '%s' (%s)", node->outputs[0], node->op));
}

// ---- Names ----

ab_value *ab_tensor_value(ab_graph *g, const ab_onnx_tensor *tensor) {
    if (!abele_dtype_size(tensor->type.dtype))
        ab_raise(g, ABELE_UNSUPPORTED, "tensor '%s' has element type %s, which is not supported",
                 tensor->name ? tensor->name : "", abele_dtype_name(tensor->type.dtype));
    return ab_const(g, &tensor->type, tensor->data);
}

static ab_value *define(ab_graph *g, const ab_lowering *lowering, ab_scope *scope, const char *name,
                        ab_value *value) {
    if (!scope->outer && lowering->distinct && ab_names_get(lowering->distinct, name))
        value = ab_unary(g, AB_OP_COPY, value);
    ab_bind(g, scope->values, name, value);
    return value;
}

// A lowering leaves out the outputs that it lacks, so that only reading one is an error.
static _Noreturn void raise_undefined(ab_graph *g, const ab_scope *scope, const char *name) {
    for (; scope; scope = scope->outer)
        for (size_t i = 0; i < scope->graph->node_count; i++) {
            const ab_onnx_node *node = &scope->graph->nodes[i];
            for (size_t k = 1; k < node->output_count; k++)
                if (strcmp(node->outputs[k], name) == 0)
                    ab_raise(g, ABELE_UNSUPPORTED, "output %zu ('%s') of %s is not supported", k,
                             name, describe(g, node));
        }
    ab_raise(g, ABELE_INVALID, "the model has no tensor '%s'", name);
}

static ab_value *look_up(ab_graph *g, const ab_lowering *lowering, ab_scope *inner,
                         const char *name) {
    for (ab_scope *scope = inner; scope; scope = scope->outer) {
        ab_value *value = ab_names_get(scope->values, name);
        if (value) return value;
        const ab_onnx_tensor *tensor = ab_names_get(&scope->initializers, name);
        if (tensor) return define(g, lowering, scope, name, ab_tensor_value(g, tensor));
    }
    raise_undefined(g, inner, name);
}

// ---- One node ----

static void check_count(ab_graph *g, size_t count, int least, int most, const char *what) {
    if (count >= (size_t)least && count <= (size_t)most) return;
    bool few = count < (size_t)least;
    const char *bound = least == most ? "" : few ? "at least " : "at most ";
    ab_raise(g, ABELE_INVALID, "the number of %s is %zu, but must be %s%d", what, count, bound,
             few ? least : most);
}

// Empty names at the end of a list stand for nothing.
static size_t named_count(const char *const *names, size_t count) {
    while (count && !*names[count - 1]) count--;
    return count;
}

static ab_value **make_slots(ab_graph *g, int count, int most) {
    return AB_ALLOC(g, ab_value *, (size_t)(most == AB_MANY ? count : most));
}

static void bind_inputs(ab_graph *g, ab_call *c, const ab_operator *row) {
    const char *const *names = c->node->inputs;
    size_t count = named_count(names, c->node->input_count);
    check_count(g, count, row->min_inputs, row->max_inputs, "inputs");
    c->in_count = (int)count;
    c->in = make_slots(g, c->in_count, row->max_inputs);
    for (int i = 0; i < c->in_count; i++) {
        bool optional = i > 0 && i >= row->min_inputs && row->max_inputs != AB_MANY;
        if (optional && !*names[i]) continue;
        AB_EXPECT(g, *names[i], "input %d is omitted, but is not optional", i);
        c->in[i] = look_up(g, c->shared->lowering, c->scope, names[i]);
        if (i == 0) ab_expect_kind(g, c->in[0], row->flags & AB_ANY_TYPE, names[0]);
        AB_EXPECT(g, !(row->flags & AB_ALIKE) || c->in[i]->type.dtype == c->in[0]->type.dtype,
                  "'%s' is %s and '%s' is %s, but they must have one element type", names[0],
                  ab_type_text(&c->in[0]->type).text, names[i], ab_type_text(&c->in[i]->type).text);
    }
}

static ab_value *apply(ab_graph *g, ab_call *c, const ab_operator *row) {
    if (!(row->flags & AB_WIDENS)) return row->lower(g, c);
    abele_dtype dtype = c->in[0]->type.dtype;
    for (int i = 0; i < c->in_count; i++)
        if (c->in[i]) c->in[i] = ab_widen(g, c->in[i]);
    return ab_cast(g, row->lower(g, c), dtype);
}

// An attribute that nothing read may belong to another opset, so it cannot be passed over.
static void check_all_read(ab_graph *g, const ab_call *c) {
    for (size_t i = 0; i < c->node->attr_count; i++) {
        const char *name = c->node->attrs[i].name;
        bool is_note = strncmp(name, "__", 2) == 0; // the standard leaves such names to tools
        AB_EXPECT(g, c->was_read[i] || is_note, "%s has no attribute '%s' in opset %d", c->node->op,
                  name, c->opset);
    }
}

static void lower_node(ab_graph *g, ab_shared *shared, ab_scope *scope, const ab_onnx_node *node) {
    const char *name = ab_need(g, (void *)ab_operator_name(&g->arena, node));
    const ab_operator *row = ab_names_get(&shared->operators, name); // ab_lower has checked it
    ab_call c = {.g = g, .shared = shared, .scope = scope, .node = node, .variant = row->variant};
    c.opset = abele_model_opset(shared->lowering->model);
    c.was_read = AB_ALLOC(g, bool, node->attr_count);
    bind_inputs(g, &c, row);

    size_t count = node->output_count;
    if (row->max_outputs != AB_MANY) count = named_count(node->outputs, count);
    check_count(g, count, 1, row->max_outputs, "outputs");
    c.out_count = (int)count;
    c.out = make_slots(g, c.out_count, row->max_outputs);
    c.out[0] = apply(g, &c, row);
    check_all_read(g, &c);
    for (int i = 0; i < c.out_count; i++)
        if (c.out[i] && *node->outputs[i])
            define(g, shared->lowering, scope, node->outputs[i], c.out[i]);
}

// ---- Graphs ----

static void lower_graph(ab_graph *g, ab_shared *shared, ab_scope *scope) {
    const ab_onnx_graph *graph = scope->graph;
    const char *origin = g->origin;
    for (size_t i = 0; i < graph->tensor_count; i++)
        ab_bind(g, &scope->initializers, graph->tensors[i].name, &graph->tensors[i]);
    for (size_t i = 0; i < graph->node_count; i++) {
        g->origin = describe(g, &graph->nodes[i]);
        lower_node(g, shared, scope, &graph->nodes[i]);
    }
    g->origin = origin;
}

void ab_lower_inline(ab_call *c, const ab_onnx_graph *graph) {
    AB_EXPECT(c->g, graph->input_count == 0 && graph->output_count == (size_t)c->out_count,
              "the subgraph has %zu inputs and %zu outputs, but must have 0 and %d",
              graph->input_count, graph->output_count, c->out_count);
    ab_names values = {0};
    ab_scope scope = {.graph = graph, .outer = c->scope, .values = &values};
    lower_graph(c->g, c->shared, &scope);
    for (int i = 0; i < c->out_count; i++)
        c->out[i] = look_up(c->g, c->shared->lowering, &scope, graph->outputs[i].name);
}

static ab_scope main_scope(ab_lowering *lowering) {
    return (ab_scope){.graph = ab_model_graph(lowering->model), .values = &lowering->tensors};
}

// Passes a value that the caller gave through `define`, as all others pass.
static void adopt(ab_graph *g, const ab_lowering *lowering, ab_scope *scope, const char *name) {
    ab_value *given = ab_names_get(scope->values, name);
    if (given) define(g, lowering, scope, name, given);
}

void ab_lower(ab_graph *g, ab_lowering *lowering) {
    abele_status status = abele_model_check_operators(lowering->model, g->err);
    if (status != ABELE_OK) ab_reraise(g, status);

    ab_shared shared = {.lowering = lowering};
    if (!ab_index_operators(&shared.operators, &g->arena)) ab_need(g, NULL);
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(lowering->model, &count);
    for (size_t i = 0; i < count; i++) ab_bind(g, &shared.stored, stored[i].name, &stored[i]);

    ab_scope scope = main_scope(lowering);
    for (size_t i = 0; i < scope.graph->input_count; i++)
        adopt(g, lowering, &scope, scope.graph->inputs[i].name);
    for (size_t i = 0; i < scope.graph->tensor_count; i++)
        adopt(g, lowering, &scope, scope.graph->tensors[i].name);
    lower_graph(g, &shared, &scope);
}

ab_value *ab_lowered(ab_graph *g, ab_lowering *lowering, const char *name) {
    ab_value *value = ab_names_get(&lowering->tensors, name);
    if (value) return value;
    ab_scope scope = main_scope(lowering);
    for (size_t i = 0; i < scope.graph->tensor_count; i++) {
        const ab_onnx_tensor *tensor = &scope.graph->tensors[i];
        if (strcmp(tensor->name, name) == 0)
            return define(g, lowering, &scope, tensor->name, ab_tensor_value(g, tensor));
    }
    raise_undefined(g, &scope, name);
}
