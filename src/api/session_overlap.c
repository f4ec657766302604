// Finding the points in a step at which gradients are complete, so that they can leave early.
#include "api/session_overlap.h"

#include "ir/decide.h"

typedef struct {
    abele_session *s;
    const ab_compiled *c;
    const ab_variable *v;
} milestone;

static void pass_milestone(const void *plan, ab_worker *worker) {
    (void)worker;
    const milestone *m = plan;
    ab_offer_gradient(m->s, m->c, m->v);
}

// For each storage, the last kernel that writes or reads it. It is SIZE_MAX if the storage is
// still needed after the run.
static size_t *find_last_uses(ab_graph *g, const ab_program *p) {
    size_t *last = AB_ALLOC(g, size_t, g->value_count);
    for (size_t i = 0; i < p->kernel_count; i++) {
        const ab_node *n = p->kernels[i].timing ? p->kernels[i].timing->node : NULL;
        for (int k = 0; n && k < n->out_count; k++) last[n->out[k].id] = i;
        for (int k = 0; n && k < n->in_count; k++) last[n->in[k]->storage->id] = i;
    }
    bool *is_handed_on = AB_ALLOC(g, bool, g->value_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (n->op != AB_OP_OUTPUT && n->op != AB_OP_ASSIGN) continue;
        size_t id = n->in[0]->storage->id;
        if (is_handed_on[id]) last[id] = SIZE_MAX;
        is_handed_on[id] = true;
    }
    return last;
}

typedef struct stop {
    milestone milestone;
    struct stop *next;
} stop;

// An accumulator that is written in place is written after the last guard.
static void add_milestones(ab_graph *g, void *context) {
    abele_session *s = ((milestone *)context)->s;
    ab_compiled *c = (ab_compiled *)((milestone *)context)->c;
    ab_program *p = &c->program;
    AB_EXPECT(g, !g->decision_count || !ab_count_exchanges(g),
              "replicas cannot exchange tensors in a program that is compiled for %s",
              g->decisions[0]->what);
    if (c->mode != ABELE_STEP || s->chain || s->options.replica_accumulators) return;
    const ab_variable **owners = AB_ALLOC(g, const ab_variable *, s->memory.state_count);
    for (size_t i = 0; i < s->variable_count; i++)
        if (s->variables[i]->accumulator)
            owners[s->variables[i]->accumulator->index] = s->variables[i];
    for (size_t i = 0; i < p->write_count; i++)
        owners[p->writes[i].to.base - s->memory.states] = NULL;

    const size_t *last = find_last_uses(g, p);
    stop **after = AB_ALLOC(g, stop *, p->kernel_count);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        const ab_variable *v = n->op == AB_OP_ASSIGN ? owners[n->attr->index] : NULL;
        size_t at =
            v && ab_elements(&v->accumulator->type) ? last[n->in[0]->storage->id] : SIZE_MAX;
        if (at >= p->kernel_count) continue;
        stop *own = AB_ALLOC(g, stop, 1);
        *own = (stop){{s, c, v}, after[at]};
        after[at] = own;
    }
    ab_kernel *kernels = AB_ALLOC(g, ab_kernel, p->kernel_count + s->variable_count);
    size_t count = 0;
    for (size_t i = 0; i < p->kernel_count; i++) {
        kernels[count++] = p->kernels[i];
        for (const stop *own = after[i]; own; own = own->next)
            kernels[count++] = (ab_kernel){.run = pass_milestone, .plan = &own->milestone};
    }
    p->kernels = kernels;
    p->entry_count += count - p->kernel_count;
    p->kernel_count = count;
}

abele_status ab_overlap_reduction(abele_session *s, ab_compiled *c, abele_error *err) {
    if (!s->options.job) return ABELE_OK;
    if (c->mode == ABELE_STEP) AB_TRY(ab_prepare_reduction(s, err));
    return ab_graph_try(&c->graph, add_milestones, &(milestone){s, c, NULL}, err);
}
