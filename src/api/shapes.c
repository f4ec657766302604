// A tensor whose shape is not known has a doubt. It may still have a value in the lowering, of a
// guessed shape: that carries its element type on to the nodes that read it, which share its doubt.
#include "api/shapes.h"

#include <stdlib.h>
#include <string.h>

#include "ir/decide.h"
#include "onnx/model.h"
#include "onnx/schema.h"
#include "onnx/tensor.h"

#define MAX_GUESSED_BYTES ((size_t)1 << 20)

typedef struct {
    const char *why;
    const abele_port *declared; // of an input, or NULL
} doubt;

static const void *guess_zeros(ab_graph *g, ab_observer *observer, ab_value *value) {
    (void)observer;
    size_t bytes = ab_bytes(&value->type);
    return bytes <= MAX_GUESSED_BYTES ? AB_ALLOC(g, char, bytes) : NULL;
}

ab_shapes ab_shapes_make(ab_graph *g, const abele_model *model, unsigned dialect,
                         ab_shapes *outer) {
    return (ab_shapes){g, outer, .lowering = {.model = model, .dialect = dialect}};
}

// The scope stays, since those of the subgraphs point at it.
void ab_shapes_forget(ab_shapes *s) {
    s->lowering.tensors = s->doubts = (ab_names){0};
    s->inputs = s->tensors = s->nodes = 0;
}

static const ab_shapes *owner_of(const ab_shapes *s, const char *name) {
    while (s && !ab_model_has_tensor(s->lowering.model, name)) s = s->outer;
    return s;
}

static void cast_doubt(ab_shapes *s, const char *name, doubt d) {
    ab_bind(s->g, &s->doubts, name, ab_need(s->g, ab_arena_copy(&s->g->arena, &d, sizeof d)));
}

// ---- Inputs and initializers ----

// Gives a name a value of the declared type, with 1 for each free size. True if none is free.
static bool bind_declared(ab_shapes *s, const abele_port *port) {
    ab_type type = {port->dtype, port->rank, {0}};
    bool fixed = true;
    for (int i = 0; i < port->rank; i++) {
        fixed &= port->shape[i] >= 0;
        type.dim[i] = port->shape[i] < 0 ? 1 : port->shape[i];
    }
    if (port->is_sequence || port->is_optional || ab_type_check(&type, NULL) != ABELE_OK)
        return false;
    ab_bind(s->g, &s->lowering.tensors, port->name, ab_input(s->g, &type, 0));
    return fixed;
}

static void take_input(ab_shapes *s, const abele_port *port) {
    if (bind_declared(s, port)) return;
    const char *why = ab_arena_printf(&s->g->arena, "input '%s' has no fixed shape", port->name);
    cast_doubt(s, port->name, (doubt){ab_need(s->g, (void *)why), port});
}

static void take_initializer(ab_shapes *s, const ab_onnx_tensor *tensor) {
    if (tensor->data) {
        ab_bind(s->g, &s->lowering.tensors, tensor->name, ab_tensor_value(s->g, tensor));
        return;
    }
    cast_doubt(s, tensor->name,
               (doubt){"an initializer has an element type that Abele lacks", NULL});
}

// What PopART's embedReplicationFactor has recorded, or 0.
static int64_t embedded_replicas(const ab_shapes *s) {
    if (s->outer) return s->outer->lowering.replicas;
    AB_PB_EACH (entry, s->lowering.model->root, AB_MODEL_METADATA)
        if (strcmp(ab_pb_text(entry->message, AB_ENTRY_KEY), "__replication_factor") == 0)
            return ab_max64(strtoll(ab_pb_text(entry->message, AB_ENTRY_VALUE), NULL, 10), 0);
    return 0;
}

static void take_sources(ab_graph *g, void *context) {
    ab_shapes *s = context;
    const ab_onnx_graph *graph = ab_model_graph(s->lowering.model);
    if (!s->lowering.scope) {
        s->shared.lowering = &s->lowering;
        s->lowering.random_key = ab_input(g, &(ab_type){.dtype = ABELE_INT64}, 0);
        ab_scope *scope = AB_ALLOC(g, ab_scope, 1);
        *scope = (ab_scope){graph, s->outer ? s->outer->lowering.scope : NULL,
                            .values = &s->lowering.tensors};
        s->lowering.scope = scope;
    }
    s->lowering.replicas = embedded_replicas(s);
    for (; s->inputs < graph->input_count; s->inputs++) take_input(s, &graph->inputs[s->inputs]);
    for (; s->tensors < graph->tensor_count; s->tensors++)
        take_initializer(s, &graph->tensors[s->tensors]);
}

// ---- Nodes ----

typedef struct {
    ab_shapes *s;
    const ab_onnx_node *node;
    const char *why; // its outputs are in doubt, or NULL
    bool blind;      // something that it reads has no value
    abele_status status;
    abele_error failure;
} step;

static void check_read(step *t, const char *name) {
    const ab_shapes *owner = owner_of(t->s, name);
    const doubt *d = owner ? ab_names_get(&owner->doubts, name) : NULL;
    if (!d) return;
    if (!t->why) t->why = d->why;
    t->blind |= !ab_names_get(&owner->lowering.tensors, name);
}

// Recurses over the nesting of subgraphs, which the reader bounds.
static void check_reads(step *t, const ab_onnx_node *node) {
    for (size_t i = 0; i < node->input_count; i++) check_read(t, node->inputs[i]);
    for (size_t a = 0; a < node->attr_count; a++) {
        const ab_onnx_graph *graph = node->attrs[a].graph;
        for (size_t i = 0; graph && i < graph->node_count; i++) check_reads(t, &graph->nodes[i]);
        for (size_t i = 0; graph && i < graph->output_count; i++)
            check_read(t, graph->outputs[i].name);
    }
}

static bool is_registered(const char *name) {
    for (const ab_operator *row = NULL; (row = ab_next_custom_operator(row));)
        if (strcmp(row->name, name) == 0) return true;
    return false;
}

// A subgraph shares the table around it. A custom operator that is newer needs a new table.
static void find_operators(ab_shapes *s, const ab_onnx_node *node) {
    ab_graph *g = s->g;
    ab_names *table = &s->shared.operators, fresh = {0};
    if (!table->count && s->outer) *table = s->outer->shared.operators;
    const char *name = ab_need(g, (void *)ab_operator_name(&g->arena, node));
    if (table->count && (ab_names_get(table, name) || !is_registered(name))) return;
    if (!ab_index_operators(&fresh, &g->arena)) ab_need(g, NULL);
    *table = fresh;
}

static void lower(ab_graph *g, void *context) {
    step *t = context;
    find_operators(t->s, t->node);
    t->s->shared.lowered = 0;
    ab_lower_node(g, &t->s->shared, t->s->lowering.scope, t->node);
}

static void try_to_lower(step *t, ab_observer *observer) {
    ab_graph *g = t->s->g;
    g->observer = observer;
    const ab_graph before = *g;
    ab_value *key = t->s->lowering.random_key;
    t->status = ab_graph_try(g, lower, t, &t->failure);
    g->observer = NULL;
    if (t->status == ABELE_OK) return;
    g->main = before.main;
    g->depth = before.depth;
    g->decision_count = before.decision_count;
    t->s->lowering.random_key = key;
}

// What the file declares stands in for what Abele cannot work out.
static bool trust_declaration(ab_shapes *s, const char *name) {
    const abele_model *model = s->lowering.model;
    const ab_symbol *symbol = ab_model_symbol(model, name);
    abele_port port = {.rank = -1};
    if (symbol->info && ab_port_read(symbol->info, &port, NULL) != ABELE_OK) return false;
    for (size_t i = 0; symbol->is_output && i < model->graph.output_count; i++)
        if (ab_model_symbol(model, model->graph.outputs[i].name) == symbol)
            port = model->graph.outputs[i];
    return bind_declared(s, &port);
}

static void settle_outputs(ab_graph *g, void *context) {
    step *t = context;
    bool misfit = !t->why && t->status == ABELE_INVALID;
    if (!t->why && t->status != ABELE_OK)
        t->why = ab_need(g, ab_arena_string(&g->arena, t->failure.message));
    for (size_t i = 0; i < t->node->output_count; i++) {
        const char *name = t->node->outputs[i];
        if (!*name || (!t->why && ab_names_get(&t->s->lowering.tensors, name))) continue;
        if (!misfit && trust_declaration(t->s, name)) continue;
        cast_doubt(t->s, name, (doubt){t->why ? t->why : "Abele lacks that output", NULL});
    }
}

static abele_status take_node(ab_shapes *s, const ab_onnx_node *node, bool checked,
                              abele_error *err) {
    step t = {.s = s, .node = node};
    check_reads(&t, node);
    ab_observer guesser = {.observe = guess_zeros};
    if (!t.blind) try_to_lower(&t, NULL);
    if (t.status == ABELE_NEEDS_DATA) {
        if (!t.why) t.why = ab_arena_string(&s->g->arena, t.failure.message);
        if (!t.why) return ab_no_memory(err);
        try_to_lower(&t, &guesser);
    }
    if (t.status == ABELE_NO_MEMORY) return ab_no_memory(err);
    if (checked && !t.why && t.status == ABELE_INVALID)
        return ab_fail(err, t.status, "%s", t.failure.message);
    return ab_graph_try(s->g, settle_outputs, &t, err);
}

abele_status ab_shapes_follow(ab_shapes *s, bool checked, abele_error *err) {
    if (s->outer) AB_TRY(ab_shapes_follow(s->outer, false, err));
    AB_TRY(ab_graph_try(s->g, take_sources, s, err));
    const ab_onnx_graph *graph = ab_model_graph(s->lowering.model);
    for (; s->nodes < graph->node_count; s->nodes++)
        AB_TRY(take_node(s, &graph->nodes[s->nodes], checked, err));
    return ABELE_OK;
}

abele_status ab_shapes_describe(const ab_shapes *s, const char *name, abele_port *out,
                                const char **why, abele_error *err) {
    const ab_shapes *owner = owner_of(s, name);
    if (!owner) return ab_fail(err, ABELE_INVALID, "the model has no tensor named '%s'", name);
    const ab_value *value = ab_names_get(&owner->lowering.tensors, name);
    const doubt *d = ab_names_get(&owner->doubts, name);
    name = ab_model_symbol(owner->lowering.model, name)->name;
    *why = d ? d->why : NULL;
    *out = (abele_port){name, value ? value->type.dtype : ABELE_NO_TYPE, .rank = -1};
    if (d && d->declared) {
        *out = *d->declared;
    } else if (value && !ab_is_tensor(value)) {
        out->is_optional = ab_is_nothing(value);
        out->is_sequence = !out->is_optional;
        *why = "it is not a tensor";
    } else if (value && !d) {
        *out = ab_port_fixed(name, &value->type);
    }
    return ABELE_OK;
}
