#include "runtime/probe.h"

#include "ir/build.h"
#include "ir/work.h"

// Beside what is asked for, a probe keeps its latest values. So a chain of decisions, as in an
// unrolled loop, computes each value about once.
#define KEPT_BY_ONE ((size_t)32 << 20)
#define KEPT_BY_ALL ((size_t)1 << 30)

typedef struct {
    ab_prober *prober;
    ab_graph *from;
    ab_value *wanted;
    ab_value **copy; // by the id of a value of `from`
    size_t *copied;  // those ids
    size_t copied_count;
    double steps;
    ab_value **made; // the values of `from` that the probe computes, in order
    size_t made_count;
    bool lacks_data;
    ab_memory memory;
} probe;

static bool has_inputs(const ab_prober *prober) {
    return prober->fetch && !prober->observer.refusal;
}

static bool get_data(ab_graph *g, const ab_prober *prober, const ab_node *n) {
    if (n->op == AB_OP_STATE) return prober->memory != NULL;
    if (n->op != AB_OP_INPUT) return true;
    if (!has_inputs(prober)) return false;
    abele_status status =
        prober->fetch(prober->context, (size_t)n->attr->index, &n->out->type, g->err);
    g->origin = NULL;
    if (status != ABELE_OK) ab_reraise(g, status);
    return true;
}

typedef struct {
    const ab_node *node;
    int next; // the first operand that may have no copy
} frame;

// Returns an operand that must be copied first, or NULL.
static const ab_value *missing_operand(ab_graph *g, probe *p, frame *f) {
    for (; f->next < f->node->in_count; f->next++) {
        const ab_value *x = f->node->in[f->next];
        if (p->copy[x->id]) continue;
        if (!x->data && !x->seen) return x;
        AB_PUSH(g, p->copied, p->copied_count, x->id);
        p->copy[x->id] = ab_const(g, &x->type, x->data ? x->data : x->seen);
    }
    return NULL;
}

static void copy_cone(ab_graph *g, probe *p, const ab_node *root) {
    frame *pending = NULL;
    size_t capacity = 0;
    AB_PUSH(g, pending, capacity, ((frame){root, 0}));
    for (size_t depth = 1; depth > 0 && !p->lacks_data;) {
        const ab_node *n = pending[depth - 1].node;
        const ab_value *missing = missing_operand(g, p, &pending[depth - 1]);
        if (missing) {
            if (depth++ == capacity) AB_PUSH(g, pending, capacity, (frame){0});
            pending[depth - 1] = (frame){missing->node, 0};
            continue;
        }
        depth--;
        p->lacks_data = !get_data(g, p->prober, n);
        g->origin = n->origin;
        p->steps += ab_node_steps(n);
        for (int k = 0; k < n->out_count; k++) AB_PUSH(g, p->copied, p->copied_count, n->out[k].id);
        ab_emit_copy(g, n, p->copy);
        for (int k = 0; k < n->out_count && !ab_has(n, AB_SOURCE | AB_VIEW); k++)
            AB_PUSH(g, p->made, p->made_count, &n->out[k]);
    }
}

// Kernels may rely on guards that their operands do not lead to, so those are run too.
static void copy_guards(ab_graph *g, probe *p) {
    const ab_region *nodes = &p->from->main;
    size_t first = p->prober->checked <= nodes->count ? p->prober->checked : 0;
    for (size_t i = first; i < nodes->count; i++) {
        const ab_node *n = nodes->nodes[i];
        if (n->op == AB_OP_GUARD && (has_inputs(p->prober) || !n->in[0]->varies))
            copy_cone(g, p, n);
    }
}

static ab_value **choose_outputs(ab_graph *g, const probe *p, size_t *count) {
    ab_value **outputs = NULL;
    size_t room = p->prober->kept_bytes < KEPT_BY_ALL ? KEPT_BY_ONE : 0;
    AB_PUSH(g, outputs, *count, p->wanted);
    for (size_t i = p->made_count; i-- > 0;) {
        size_t bytes = ab_bytes(&p->made[i]->type);
        if (p->made[i] == p->wanted || bytes > room) continue;
        room -= bytes;
        AB_PUSH(g, outputs, *count, p->made[i]);
    }
    for (size_t i = 0; i < *count; i++) ab_output(g, p->copy[outputs[i]->id], i);
    return outputs;
}

static void run_probe(ab_graph *g, void *context) {
    probe *p = context;
    ab_prober *prober = p->prober;
    if (prober->copy_count < p->from->value_count) {
        prober->copy = (ab_value **)ab_need(
            g, (void *)AB_NEW(&prober->kept, ab_value *, 2 * p->from->value_count));
        prober->copy_count = 2 * p->from->value_count;
    }
    p->copy = prober->copy;
    copy_guards(g, p);
    if (!p->copy[p->wanted->id]) copy_cone(g, p, p->wanted->node);
    // Without inputs nobody has asked for a run, so this is work on constants, which has a budget.
    if (p->lacks_data || (!has_inputs(prober) && !ab_afford(p->from, 0, p->steps))) return;
    size_t count = 0;
    ab_value **outputs = choose_outputs(g, p, &count);
    ab_program program = ab_compile(g, prober->device, &p->memory, count, prober->passes);
    abele_status status = ab_offer_interrupt(prober->device, g->err);
    if (status == ABELE_OK) status = ab_program_run(&program, prober->device, &p->memory, g->err);
    if (status != ABELE_OK) ab_reraise(g, status);
    prober->checked = p->from->main.count;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = ab_bytes(&outputs[i]->type);
        outputs[i]->seen =
            ab_need(g, ab_arena_copy(&prober->kept, ab_at(program.outputs[i]), bytes));
        prober->kept_bytes += bytes;
    }
}

static const void *observe(ab_graph *g, ab_observer *observer, ab_value *value) {
    if (value->seen) return value->seen;
    ab_prober *prober = (ab_prober *)observer;
    probe p = {.prober = prober, .from = g, .wanted = value};
    if (prober->memory) p.memory = *prober->memory;
    p.memory.arena = NULL;
    p.memory.arena_bytes = 0;
    ab_graph part = {.evaluate = g->evaluate};
    abele_status status = ab_graph_try(&part, run_probe, &p, g->err);
    ab_buffer_free(p.memory.arena, p.memory.arena_bytes);
    for (size_t i = 0; i < p.copied_count; i++) p.copy[p.copied[i]] = NULL;
    ab_arena_free(&part.arena);
    if (status == ABELE_OK) return value->seen;
    g->origin = NULL; // the message names the node that failed
    ab_reraise(g, status);
}

ab_prober ab_make_prober(ab_device *device, unsigned passes) {
    return (ab_prober){.observer.observe = observe, .device = device, .passes = passes};
}
