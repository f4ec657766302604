// The walk over a graph's nodes, with the checks that a row of the table asks for.
#include "onnx/lower/lower.h"

#include <string.h>

#include "base/limits.h"
#include "onnx/lower/marks.h"
#include "onnx/lower/scope.h"

const char *ab_describe_node(ab_graph *g, const ab_onnx_node *node) {
    if (*node->name || !node->output_count)
        return ab_need(g, ab_arena_printf(&g->arena, "node '%s' (%s)", node->name, node->op));
    return ab_need(
        g, ab_arena_printf(&g->arena, "the node that makes '%s' (%s)", node->outputs[0], node->op));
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
    enum { SPARE = 2 };
    return AB_ALLOC(g, ab_value *, (size_t)(most == AB_MANY ? count + SPARE : most));
}

static void check_input(ab_graph *g, const ab_call *c, int i) {
    const char *const *names = c->node->inputs;
    const ab_value *x = c->in[i];
    unsigned flags = c->row->flags;
    AB_EXPECT(g, ab_is_tensor(x) || flags & AB_TAKES_SEQUENCES, "'%s' must be a tensor, but is %s",
              names[i], ab_value_text(x).text);
    if (i == 0 && ab_is_tensor(x)) ab_expect_kind(g, x, flags & AB_ANY_TYPE, names[0]);
    AB_EXPECT(g, !(flags & AB_ALIKE) || !c->in[0] || x->type.dtype == c->in[0]->type.dtype,
              "'%s' is %s and '%s' is %s, but they must have one element type", names[0],
              ab_type_text(&c->in[0]->type).text, names[i], ab_type_text(&x->type).text);
}

// PopART computed int64 in 32 bits, so its programs mix the two.
static void join_integer_types(ab_graph *g, const ab_call *c) {
    bool wide = strcmp(c->row->name, "Loop") == 0;
    int count = wide ? c->in_count > 0 : c->in_count;
    if (!wide && !(c->row->flags & AB_ALIKE) && strcmp(c->row->name, "Where") != 0) return;
    for (int i = 0; i < count; i++) wide |= c->in[i] && c->in[i]->type.dtype == ABELE_INT64;
    for (int i = 0; wide && i < count; i++)
        if (c->in[i] && ab_is_tensor(c->in[i]) && c->in[i]->type.dtype == ABELE_INT32)
            c->in[i] = ab_cast(g, c->in[i], ABELE_INT64);
}

static void bind_inputs(ab_graph *g, ab_call *c) {
    const ab_operator *row = c->row;
    const char *const *names = c->node->inputs;
    size_t count = named_count(names, c->node->input_count);
    check_count(g, count, row->min_inputs, row->max_inputs, "inputs");
    c->in_count = (int)count;
    c->in = make_slots(g, c->in_count, row->max_inputs);
    for (int i = 0; i < c->in_count; i++) {
        bool optional = i > 0 && i >= row->min_inputs && row->max_inputs != AB_MANY;
        if ((optional || row->flags & AB_OMITS_ANY) && !*names[i]) continue;
        AB_EXPECT(g, *names[i], "input %d is omitted, but is not optional", i);
        c->in[i] = ab_look_up(g, c->shared->lowering, c->scope, names[i]);
    }
    if (c->shared->lowering->dialect & AB_INT32_INDICES) join_integer_types(g, c);
    for (int i = 0; i < c->in_count; i++)
        if (c->in[i]) check_input(g, c, i);
}

static void stop_gradients(ab_graph *g, const ab_call *c) {
    for (int i = 0; i < c->out_count; i++)
        if (c->out[i] && ab_is_tensor(c->out[i]) && ab_is_float(c->out[i]->type.dtype))
            c->out[i] = ab_unary(g, AB_OP_DETACH, c->out[i]);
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

void ab_expect_room(ab_graph *g, const ab_shared *shared, int64_t trips, size_t nodes) {
    if (nodes && (size_t)trips > (AB_MAX_LOWERED_NODES - shared->lowered) / nodes)
        ab_raise(g, ABELE_UNSUPPORTED,
                 "the model has more than %zu nodes once its loops are written out",
                 AB_MAX_LOWERED_NODES);
}

void ab_lower_node(ab_graph *g, ab_shared *shared, ab_scope *scope, const ab_onnx_node *node) {
    const char *origin = g->origin;
    g->origin = ab_describe_node(g, node);
    ab_expect_room(g, shared, 1, 1);
    shared->lowered++;
    const char *name = ab_need(g, (void *)ab_operator_name(&g->arena, node));
    const ab_operator *row = ab_names_get(&shared->operators, name);
    if (!row) ab_raise(g, ABELE_UNSUPPORTED, "the operator %s is not supported", name);
    ab_call c = {.g = g, .shared = shared, .scope = scope, .node = node, .row = row};
    c.variant = row->variant;
    c.opset = abele_model_opset(shared->lowering->model);
    c.was_read = AB_ALLOC(g, bool, node->attr_count);
    ab_read_marks(&c, origin);
    bind_inputs(g, &c);

    size_t count = node->output_count;
    if (row->max_outputs != AB_MANY) count = named_count(node->outputs, count);
    check_count(g, count, row->max_outputs > 0, row->max_outputs, "outputs");
    c.out_count = (int)count;
    c.out = make_slots(g, c.out_count, row->max_outputs ? row->max_outputs : 1);
    const void *given =
        ab_arena_copy(&g->arena, (const void *)c.in, (size_t)c.in_count * sizeof(ab_value *));
    c.out[0] = ab_apply_row(&c);
    if (ab_flag_attr(&c, "__no_gradient", false)) stop_gradients(g, &c);
    ab_read_checkpoint(&c);
    if (!(shared->lowering->dialect & AB_ANY_ATTRIBUTES)) check_all_read(g, &c);
    for (int i = 0; i < c.out_count; i++)
        if (c.out[i] && *node->outputs[i])
            c.out[i] = ab_define(g, shared->lowering, scope, node->outputs[i], c.out[i]);
    ab_lowered_node done = {g->origin,
                            node,
                            (ab_value *const *)ab_need(g, (void *)given),
                            c.out,
                            c.in_count,
                            c.out_count,
                            scope != shared->lowering->scope};
    if (g->depth == 0) AB_PUSH(g, shared->lowering->nodes, shared->lowering->node_count, done);
    g->origin = origin;
}

// ---- Graphs ----

ab_value **ab_lower_within(ab_call *c, const ab_onnx_graph *graph, ab_scope *outer,
                           ab_value *const *inputs) {
    ab_graph *g = c->g;
    ab_scope *scope = ab_new_scope(g, graph, outer);
    for (size_t i = 0; i < graph->input_count; i++)
        ab_bind(g, scope->values, graph->inputs[i].name, inputs[i]);
    for (size_t i = 0; i < graph->node_count; i++)
        ab_lower_node(g, c->shared, scope, &graph->nodes[i]);
    ab_value **outputs = AB_ALLOC(g, ab_value *, graph->output_count);
    for (size_t i = 0; i < graph->output_count; i++)
        outputs[i] = ab_look_up(g, c->shared->lowering, scope, graph->outputs[i].name);
    return outputs;
}

ab_value **ab_lower_subgraph(ab_call *c, const ab_onnx_graph *graph, ab_value *const *inputs) {
    return ab_lower_within(c, graph, c->scope, inputs);
}

// Passes a value that the caller gave through ab_define, as all others pass.
static void adopt(ab_graph *g, const ab_lowering *lowering, const char *name) {
    ab_value *given = ab_names_get(&lowering->tensors, name);
    if (given) ab_define(g, lowering, lowering->scope, name, given);
}

void ab_lower(ab_graph *g, ab_lowering *lowering) {
    abele_status status = abele_model_check_operators(lowering->model, g->err);
    if (status != ABELE_OK) ab_reraise(g, status);

    ab_shared shared = {.lowering = lowering};
    if (!ab_index_operators(&shared.operators, &g->arena)) ab_need(g, NULL);
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(lowering->model, &count);
    for (size_t i = 0; i < count; i++) ab_bind(g, &shared.stored, stored[i].name, &stored[i]);

    const ab_onnx_graph *graph = ab_model_graph(lowering->model);
    for (size_t i = 0; i < graph->tensor_count; i++)
        if (graph->tensors[i].data) g->stored_bytes += ab_bytes(&graph->tensors[i].type);
    lowering->scope = ab_new_scope(g, graph, NULL);
    lowering->scope->values = &lowering->tensors;
    for (size_t i = 0; i < graph->input_count; i++) adopt(g, lowering, graph->inputs[i].name);
    for (size_t i = 0; i < graph->tensor_count; i++) adopt(g, lowering, graph->tensors[i].name);
    for (size_t i = 0; i < graph->node_count; i++)
        ab_lower_node(g, &shared, lowering->scope, &graph->nodes[i]);
}

ab_value *ab_lowered(ab_graph *g, ab_lowering *lowering, const char *name) {
    return ab_look_up(g, lowering, lowering->scope, name);
}
