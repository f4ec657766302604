// The outline of a program, which is read off its primitives and the nodes that they come from.
#include "abele/outline.h"

#include "api/session.h"
#include "autodiff/rules.h"
#include "onnx/attr.h"
#include "passes/passes.h"

// What is known of a value.
enum {
    NEEDED = 1 << 0,  // a result or an effect depends on it
    ACTIVE = 1 << 1,  // it depends differentiably on a tensor whose gradient is wanted
    REACHED = 1 << 2, // it is active, and the loss depends on it
};

typedef struct {
    const ab_onnx_graph *graph;
    size_t index;
    bool *shown; // for each node
} holder;

typedef struct {
    abele_session *s;
    abele_part_visitor *visit;
    void *context;
    uint8_t *marks;         // by a value's id
    ab_names read, on_path; // the names that are needed, and those that the loss depends on
    holder *holders;
    size_t holder_count;
    abele_part
        *parts[2]; // for each lowered node, forward and backward; without `op` if it has none
} outliner;

static bool has(const outliner *o, const ab_value *x, int mark) {
    return x && ab_is_tensor(x) && o->marks[x->id] & mark;
}

static void mark(const outliner *o, const ab_value *x, int mark) {
    if (x && ab_is_tensor(x)) o->marks[x->id] |= (uint8_t)mark;
}

static void note_name(ab_graph *g, outliner *o, const char *name, bool on_path) {
    ab_bind(g, &o->read, name, o);
    if (on_path) ab_bind(g, &o->on_path, name, o);
}

static void note_roots(ab_graph *g, outliner *o) {
    const ab_member *member = o->s->member;
    for (size_t i = 0; i < member->watched.count; i++)
        note_name(g, o, member->watched.names[i], false);
    if (member->loss_tensor) note_name(g, o, member->loss_tensor, true);
    // In PopART, anchors alone decide what is computed.
    const ab_onnx_graph *graph = ab_model_graph(member->model);
    for (size_t i = 0; o->s->options.dialect != ABELE_POPART && i < graph->output_count; i++)
        note_name(g, o, graph->outputs[i].name, !member->loss_tensor);
}

// ---- What the primitives tell ----

static void mark_needed(const ab_graph *g, const outliner *o) {
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        bool needed = ab_has(n, AB_EFFECT) || (n->op == AB_OP_CUSTOM && n->attr->index);
        for (int k = 0; k < n->out_count; k++) needed |= has(o, &n->out[k], NEEDED);
        for (int k = 0; needed && k < n->out_count; k++) mark(o, &n->out[k], NEEDED);
        for (int k = 0; needed && k < n->in_count; k++) mark(o, n->in[k], NEEDED);
    }
}

static void mark_active(ab_graph *g, const outliner *o, const ab_built *built) {
    const ab_member *member = o->s->member;
    for (size_t i = 0; i < built->step->weight_count; i++)
        mark(o, built->step->weights[i].value, ACTIVE);
    for (size_t i = 0; i < member->watched_gradients.count; i++) {
        const ab_value *x = ab_lowered(g, built->lowering, member->watched_gradients.names[i]);
        if (ab_is_float(x->type.dtype)) mark(o, x, ACTIVE);
    }
    for (size_t i = 0; i < built->backward_from; i++) {
        const ab_node *n = g->main.nodes[i];
        bool active = false;
        for (int k = 0; k < n->in_count; k++) active |= has(o, n->in[k], ACTIVE);
        for (int k = 0; active && k < n->out_count; k++)
            if (ab_carries_gradient(n, k)) mark(o, &n->out[k], ACTIVE);
    }
    const ab_onnx_graph *graph = ab_model_graph(member->model);
    for (size_t i = 0; i < (member->loss_tensor ? 1 : graph->output_count); i++) {
        const char *name = member->loss_tensor ? member->loss_tensor : graph->outputs[i].name;
        const ab_value *loss = ab_lowered(g, built->lowering, name);
        if (has(o, loss, ACTIVE)) mark(o, loss, REACHED);
    }
}

// ---- Parts ----

static abele_tensor named(ab_graph *g, const char *prefix, const char *name, const ab_type *type) {
    return ab_tensor_view(ab_need(g, ab_arena_printf(&g->arena, "%s%s", prefix, name)), type, NULL);
}

// With REACHED, the gradients of those values that have one.
static const abele_tensor *tensors(ab_graph *g, const outliner *o, const char *const *names,
                                   ab_value *const *values, int count, int only) {
    abele_tensor *list = AB_ALLOC(g, abele_tensor, (size_t)count);
    for (int i = 0; i < count; i++) {
        bool present = values[i] && *names[i] && (!only || has(o, values[i], only));
        list[i] = present ? named(g, only ? "Gradient___" : "", names[i], &values[i]->type)
                          : (abele_tensor){.name = ""};
    }
    return list;
}

static void copy_attrs(ab_graph *g, const ab_onnx_node *node, abele_part *part) {
    abele_attr *attrs = NULL;
    for (const ab_onnx_attr *a = node->attrs; a < node->attrs + node->attr_count; a++) {
        if (a->tensor || a->graph || a->type > ABELE_ATTR_STRINGS) continue;
        AB_PUSH(g, attrs, part->attr_count, ab_attr_public(a));
    }
    part->attrs = attrs;
}

static bool is_identity(const ab_lowered_node *n) {
    const ab_value *y = n->out_count ? n->out[0] : NULL;
    while (y && ab_is_tensor(y) && y->node->op == AB_OP_COPY && y->node->origin == n->origin)
        y = y->node->in[0];
    for (size_t k = 0; k < n->node->attr_count; k++)
        if (n->node->attrs[k].graph) return false;
    return y && n->in_count && y == n->in[0];
}

static abele_part node_part(ab_graph *g, const outliner *o, const ab_lowered_node *n,
                            const holder *h, bool backward) {
    const ab_onnx_node *node = n->node;
    abele_part part = {backward ? ABELE_PART_GRADIENT : ABELE_PART_FORWARD,
                       h->graph->name,
                       h->index,
                       node->op,
                       node->name,
                       .is_identity = is_identity(n)};
    int only = backward ? REACHED : 0;
    const abele_tensor *in = tensors(g, o, node->inputs, n->in, n->in_count, only);
    const abele_tensor *out = tensors(g, o, node->outputs, n->out, n->out_count, only);
    part.inputs = backward ? out : in;
    part.input_count = (size_t)(backward ? n->out_count : n->in_count);
    part.outputs = backward ? in : out;
    part.output_count = (size_t)(backward ? n->in_count : n->out_count);
    copy_attrs(g, node, &part);
    return part;
}

// ---- The walk. It goes backwards, so a node comes before those of its subgraphs. ----

static void add_holder(ab_graph *g, outliner *o, const ab_onnx_graph *graph) {
    for (size_t i = 0; i < o->holder_count; i++)
        if (o->holders[i].graph == graph) return;
    holder h = {graph, o->holder_count, AB_ALLOC(g, bool, graph->node_count)};
    AB_PUSH(g, o->holders, o->holder_count, h);
}

// NULL for a node of a subgraph whose own node is left out.
static const holder *holder_of(const outliner *o, const ab_lowered_node *n) {
    for (size_t i = n->nested ? o->holder_count : 1; i-- > 0;) {
        const ab_onnx_graph *graph = o->holders[i].graph;
        if ((uintptr_t)n->node - (uintptr_t)graph->nodes < graph->node_count * sizeof *n->node)
            return &o->holders[i];
    }
    return NULL;
}

// An output that is only one of the node's inputs has the marks of that, so its name decides.
static bool counts(const ab_lowered_node *n, int k, const ab_names *names) {
    for (int i = 0; i < n->in_count; i++)
        if (n->in[i] == n->out[k]) return ab_names_get(names, n->node->outputs[k]);
    return true;
}

static void outline_node(ab_graph *g, outliner *o, const ab_lowered_node *n, size_t position) {
    bool runs = n->out_count == 0, has_gradient = false;
    for (int k = 0; k < n->out_count; k++) {
        const ab_value *y = n->out[k];
        runs |= has(o, y, NEEDED) && y->varies && counts(n, k, &o->read);
        runs |= y && !ab_is_tensor(y);
        if (!has(o, y, REACHED) || !counts(n, k, &o->on_path)) continue;
        has_gradient = true;
        // A tensor whose gradient is watched is a copy of what the node's subgraph has made.
        if (y->node->op == AB_OP_COPY && has(o, y->node->in[0], ACTIVE))
            mark(o, y->node->in[0], REACHED);
    }
    const holder *h = holder_of(o, n);
    if (!h || !(runs || has_gradient)) return;
    for (int i = 0; i < n->in_count; i++) {
        mark(o, n->in[i], has_gradient && has(o, n->in[i], ACTIVE) ? NEEDED | REACHED : NEEDED);
        if (n->in[i]) note_name(g, o, n->node->inputs[i], has_gradient);
    }
    bool *shown = &h->shown[n->node - h->graph->nodes];
    if (!*shown) o->parts[0][position] = node_part(g, o, n, h, false);
    if (!*shown && has_gradient) o->parts[1][position] = node_part(g, o, n, h, true);
    *shown = true;
    for (size_t k = 0; k < n->node->attr_count; k++) {
        const ab_onnx_graph *inner = n->node->attrs[k].graph;
        if (!inner) continue;
        add_holder(g, o, inner);
        for (size_t i = 0; i < inner->output_count; i++)
            note_name(g, o, inner->outputs[i].name, has_gradient);
    }
}

static void show(ab_graph *g, const outliner *o, const abele_part *part) {
    if (!part->op) return;
    abele_error err = {.message = "the visitor stopped"};
    abele_status status = o->visit(part, o->context, &err);
    if (status != ABELE_OK) ab_raise(g, status, "%.*s", (int)sizeof err.message - 1, err.message);
}

static void show_weight(ab_graph *g, const outliner *o, const ab_trained *w) {
    const ab_variable *v = ab_find_variable(o->s, w->name);
    const ab_type *type = &v->held->type;
    abele_tensor in[2 + ABELE_MAX_MOMENTS] = {named(g, "", w->name, type),
                                              named(g, "Gradient___", w->name, type)};
    abele_part part = {ABELE_PART_ACCUMULATION,
                       o->holders->graph->name,
                       0,
                       "",
                       "",
                       .input_count = 1,
                       .output_count = 1,
                       .inputs = in + 1,
                       .optimizer = w->group->settings.kind};
    if (ab_micro_batches(&o->s->options) > 1) {
        const ab_held *sum = v->accumulator ? v->accumulator : v->moments[0];
        abele_tensor accumulator = named(g, "", sum->name, &sum->type);
        part.outputs = &accumulator;
        show(g, o, &part);
        in[1] = accumulator;
    }
    abele_tensor updated = named(g, "UpdatedVar___", w->name, type);
    part.kind = ABELE_PART_UPDATE;
    part.inputs = in;
    part.input_count = 2;
    part.outputs = &updated;
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++)
        if (v->moments[k])
            in[part.input_count++] = named(g, "", v->moments[k]->name, &v->moments[k]->type);
    show(g, o, &part);
}

static void outline(ab_graph *g, const ab_built *built, void *context) {
    outliner *o = context;
    const ab_lowering *lowering = built->lowering;
    size_t count = lowering->node_count;
    if (!o->s->programs->lowered.count && count)
        ab_raise(g, ABELE_UNSUPPORTED,
                 "a program for another batch than the model's has no outline");
    o->marks = AB_ALLOC(g, uint8_t, g->value_count);
    mark_needed(g, o);
    note_roots(g, o);
    if (built->step) mark_active(g, o, built);
    add_holder(g, o, ab_model_graph(lowering->model));
    for (int side = 0; side < 2; side++) o->parts[side] = AB_ALLOC(g, abele_part, count);
    for (size_t i = count; i-- > 0;) outline_node(g, o, &lowering->nodes[i], i);

    for (size_t i = 0; i < count; i++) show(g, o, &o->parts[0][i]);
    for (size_t i = count; i-- > 0;) show(g, o, &o->parts[1][i]);
    for (size_t i = 0; built->step && i < built->step->weight_count; i++)
        if (built->step->weights[i].gradient) show_weight(g, o, &built->step->weights[i]);
}

abele_status abele_session_outline(abele_session *session, abele_part_visitor *visit, void *context,
                                   abele_error *err) {
    AB_NEED_SESSION(session, err);
    if (!visit) return ab_fail(err, ABELE_INVALID, "the visitor is NULL");
    // Recognising layers would replace the values that the nodes were lowered to.
    unsigned passes = session->passes;
    session->passes &= ~(unsigned)AB_PASS_RECOGNIZE;
    outliner o = {.s = session, .visit = visit, .context = context};
    abele_status status = ab_visit_program(session, outline, &o, err);
    session->passes = passes;
    return status;
}
