// Building the program of one stage.
#include "api/session_stages.h"

#include "base/random.h"
#include "ir/build.h"
#include "train/scaling.h"

// ---- The cut ----

static const ab_cut_state *describe_states(ab_graph *g, const abele_session *s) {
    ab_cut_state *states = AB_ALLOC(g, ab_cut_state, s->memory.state_count);
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        double passes = v->trained ? 3 : 0; // the gradient is read, and the weight read and written
        for (int k = 0; k < ABELE_MAX_MOMENTS; k++) passes += v->moments[k] ? 2 : 0;
        states[v->held->index] =
            (ab_cut_state){v->holders, passes * (double)ab_elements(&v->held->type) /
                                           (double)ab_micro_batches(&s->options)};
    }
    return states;
}

static void check_updated_state(ab_graph *g, const abele_session *s, const ab_stage_cut *cut) {
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        ab_stage_set set = cut->state_readers[v->held->index];
        if (v->holders) set |= AB_STAGE(v->home);
        if (cut->is_assigned[v->held->index] && set & (set - 1))
            ab_raise(g, ABELE_UNSUPPORTED,
                     "'%s' changes with each micro-batch, so it must stay in one stage, but "
                     "stages %d and %d use it",
                     v->held->name, ab_first_stage(set), ab_last_stage(set));
    }
}

static void check_supported(ab_graph *g, const ab_builder *b) {
    const abele_session *s = b->s;
    const ab_watch_list *updates = &s->member->watched_updates;
    const char *what = b->c->mode == ABELE_BACKWARD ? "a backward pass outside a step"
                       : ab_count_exchanges(g)      ? "operators that exchange between replicas"
                                                    : NULL;
    if (what) ab_raise(g, ABELE_UNSUPPORTED, "a pipeline across ranks does not support %s", what);
    if (updates->count)
        ab_raise(g, ABELE_UNSUPPORTED, "a pipeline across ranks cannot show '%s' of its update",
                 updates->names[0]);
}

// ---- Gradients, in the whole graph ----

static int stage_with_gradient(ab_graph *g, const ab_builder *b, const ab_value *x,
                               const char *name) {
    const ab_stage_cut *cut = &b->c->staged->cut;
    for (size_t i = 0; i < g->main.count; i++)
        if (g->main.nodes[i] == x->node && cut->stage_of[i] >= 0) return cut->stage_of[i];
    ab_stage_set readers = cut->readers[x->id];
    if (readers & (readers - 1))
        ab_raise(g, ABELE_UNSUPPORTED,
                 "the gradient of '%s' cannot be shown, as stages %d and %d each have a part", name,
                 ab_first_stage(readers), ab_last_stage(readers));
    return ab_first_stage(readers);
}

// Those that are watched, and then those that automatic loss scaling tracks, as in a step.
static const char *gradient_name(const abele_session *s, size_t i) {
    const ab_watch_list *watched = &s->member->watched_gradients;
    return i < watched->count ? watched->names[i]
                              : s->options.auto_scaling.tensors.names[i - watched->count];
}

static const bool *find_gradients(ab_graph *g, ab_builder *b, ab_value *loss) {
    const abele_session *s = b->s;
    ab_staged *staged = b->c->staged;
    size_t count = s->member->watched_gradients.count + s->options.auto_scaling.tensors.count;
    ab_value **wanted = AB_ALLOC(g, ab_value *, s->variable_count + count);
    staged->watched = wanted + s->variable_count;
    for (size_t i = 0; i < s->variable_count; i++)
        if (ab_step_trains(b, s->variables[i])) wanted[i] = ab_resolve(b->states[i]);
    for (size_t i = 0; i < count; i++)
        staged->watched[i] = ab_differentiated(g, b, gradient_name(s, i));
    const bool *found = ab_find_gradients(g, &staged->cut, loss, wanted, s->variable_count + count);
    staged->is_reached = AB_ALLOC(g, bool, s->variable_count);
    for (size_t i = 0; i < s->variable_count; i++)
        staged->is_reached[i] = wanted[i] && found[wanted[i]->id];
    staged->watched_at = AB_ALLOC(g, int, count);
    for (size_t i = 0; i < count; i++) {
        const ab_value *x = staged->watched[i];
        staged->watched_at[i] =
            x && found[x->id] ? stage_with_gradient(g, b, x, gradient_name(s, i)) : -1;
    }
    return found;
}

// ---- This stage ----

static void note_origins(ab_graph *g, ab_staged *staged) {
    const char *last = NULL;
    for (size_t i = 0; i < g->main.count; i++) {
        ab_origin_stage own = {g->main.nodes[i]->origin, staged->cut.stage_of[i]};
        if (!own.origin || own.origin == last || own.stage < 0) continue;
        AB_PUSH(g, staged->origins, staged->origin_count, own);
        last = own.origin;
    }
}

static uint64_t sign(const ab_graph *g, const ab_stage_cut *cut, size_t watched) {
    uint64_t hash = ab_hash_bytes(watched, cut->stage_of, g->main.count * sizeof(int));
    for (size_t i = 0; i < g->main.count; i++)
        for (int k = 0; k < g->main.nodes[i]->out_count; k++)
            hash = ab_mix(hash + ab_bytes(&g->main.nodes[i]->out[k].type));
    return hash;
}

void ab_enter_stage(ab_graph *g, ab_builder *b, ab_loss *loss) {
    const abele_session *s = b->s;
    const ab_pipeline *p = s->pipeline;
    check_supported(g, b);
    if (s->options.dialect == ABELE_POPART) ab_drop_idle_guards(g, &b->forward.lowering);
    ab_staged *staged = b->c->staged = AB_ALLOC(g, ab_staged, 1);
    ab_value *last[] = {loss ? loss->sum : NULL, loss ? loss->count : NULL};
    ab_cutting how = {.stages = abele_job_size(s->chain),
                      .trains = ab_trains(s),
                      .last = last,
                      .last_count = loss ? AB_LEN(last) : 0,
                      .states = describe_states(g, s),
                      .state_count = s->memory.state_count,
                      .follows = p->is_cut,
                      .earlier = p->member == s->member ? &p->origins : NULL};
    staged->cut = ab_cut_graph(g, &how);
    check_updated_state(g, s, &staged->cut);
    staged->signature = sign(g, &staged->cut, s->member->watched_gradients.count);
    if (!p->is_cut) note_origins(g, staged);
    const bool *has_gradient = loss ? find_gradients(g, b, loss->sum) : NULL;

    ab_stage_share *stage = &staged->stage;
    *stage = (ab_stage_share){.own = ab_own_stage(s), .memory = s->memory};
    stage->input_count = b->c->feeds.count;
    ab_keep_stage(g, &staged->cut, has_gradient, stage);
    if (!loss) return;
    bool is_last = stage->own == how.stages - 1;
    loss->sum = is_last ? ab_resolve(loss->sum) : ab_number(g, loss->sum, 0);
    loss->count = is_last ? ab_resolve(loss->count) : ab_await(g, stage, &loss->count->type);
    staged->count = loss->count;
}

void ab_begin_stage_step(ab_builder *b) {
    const ab_staged *staged = b->c->staged;
    b->step.passed_on = staged->stage.passed_on;
    b->step.taken_in = staged->stage.taken_in;
    for (size_t i = 0; i < b->step.watched_count; i++)
        if (staged->watched_at[i] != staged->stage.own) b->step.watched[i] = NULL;
}

void ab_end_stage_step(ab_graph *g, ab_builder *b) {
    ab_staged *staged = b->c->staged;
    if (b->s->options.auto_scaling.tracking) staged->tracked = ab_tracked_elements(g, &b->step);
    staged->stage.taken_in = b->step.taken_in;
    ab_hand_back(g, &staged->stage, staged->count, &b->output_count);
    for (size_t i = 0; i < b->step.watched_count; i++)
        if (staged->watched_at[i] >= 0 && !b->step.watched[i])
            b->step.watched[i] = ab_full(g, &staged->watched[i]->type, 0);
}

// ---- The program ----

static bool drops_stand_ins(ab_graph *g, ab_node *n, void *context) {
    (void)g;
    return n->op != AB_OP_OUTPUT || !((const bool *)context)[n->attr->index];
}

static void share_gradients(ab_graph *g, ab_builder *b) {
    ab_staged *staged = b->c->staged;
    const ab_watch_list *watched = &b->s->member->watched_gradients;
    bool *is_stand_in = AB_ALLOC(g, bool, b->output_count);
    for (size_t i = 0; staged->watched_at && i < watched->count; i++) {
        int at = staged->watched_at[i];
        if (at < 0) continue;
        const ab_result *result = ab_names_get(&b->c->gradients, watched->names[i]);
        ab_add_piece(g, &staged->stage.results[at], result->items->output, &result->items->type);
        is_stand_in[result->items->output] = at != staged->stage.own;
    }
    ab_rewrite(g, drops_stand_ins, is_stand_in);
}

static void compile_stage(ab_graph *g, ab_builder *b) {
    ab_stage_share *stage = &b->c->staged->stage;
    share_gradients(g, b);
    stage->memory.arena = NULL;
    stage->memory.arena_bytes = 0;
    stage->memory.activation_file = (ab_swap){0};
    stage->memory.inputs = AB_ALLOC(g, void *, stage->input_count);
    ab_finish_program(g, b, &stage->memory);
}

void ab_finish_stage(ab_graph *g, ab_builder *b) {
    compile_stage(g, b);
    ab_compiled *c = b->c;
    ab_staged *staged = c->staged;
    ab_program *program = &c->program;
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (n->op == AB_OP_INPUT && (size_t)n->attr->index < c->feeds.count)
            ab_add_piece(g, &staged->feeds, (size_t)n->attr->index, &n->out->type);
    }
    for (size_t i = 0; i < program->kernel_count; i++)
        if (program->kernels[i].origin == staged->stage.departure) staged->forward_kernels = i + 1;
    AB_EXPECT(g, staged->forward_kernels, "internal error: the stage has lost its departure");
    staged->made = program->outputs;
    program->outputs = AB_ALLOC(g, ab_address, b->output_count);
    for (int at = 0; at < AB_MAX_STAGES; at++) {
        const ab_parcel *results = &staged->stage.results[at];
        for (size_t i = 0; i < results->count; i++)
            program->outputs[results->pieces[i].index] =
                (ab_address){&staged->shown[at], (int64_t)results->pieces[i].offset};
    }
}
