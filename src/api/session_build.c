// Building a session's program: the model over the session's state, and its results.
#include "api/session_build.h"

#include "api/session_offload.h"
#include "api/session_precision.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "ir/build.h"
#include "passes/thrift.h"
#include "runtime/probe.h"
#include "train/floats.h"
#include "train/precision.h"

ab_value *ab_state_of(ab_graph *g, const ab_held *held) {
    ab_type type = ab_stored_type(held);
    return ab_state(g, &type, held->index);
}

// ---- The forward pass ----

static ab_lower_mode lowering_mode(const abele_session *s, abele_mode mode) {
    abele_dialect dialect = s->options.dialect;
    if (dialect == ABELE_CAPTURED || (dialect == ABELE_STANDARD && !ab_trains(s)))
        return AB_AS_WRITTEN;
    return mode == ABELE_STEP ? AB_TRAINING : AB_INFERENCE;
}

static void bind_variables(ab_graph *g, ab_builder *b) {
    const abele_session *s = b->s;
    b->states = AB_ALLOC(g, ab_value *, s->variable_count);
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        const ab_held *held = v->held;
        ab_type type = ab_model_type(held);
        b->states[i] = ab_cast(g, ab_state_of(g, held), type.dtype);
        const ab_onnx_tensor *stored = ab_stored_tensor(s->model, held->name);
        if (!stored) continue;
        AB_EXPECT(g, ab_same_type(&stored->type, &type),
                  "'%s' is %s in this model, but %s in the session", held->name,
                  ab_type_text(&stored->type).text, ab_type_text(&type).text);
        ab_bind(g, &b->forward.lowering.tensors, held->name,
                ab_untranspose(g, b->states[i], v->order));
    }
}

ab_value *ab_own_group(ab_graph *g, const abele_session *s, ab_value *x, const int64_t *group_of) {
    int64_t replicas = s->options.replicas;
    group_of += ab_first_replica(&s->options);
    ab_value *position = ab_state(g, &(ab_type){.dtype = ABELE_INT64}, AB_STATE_POSITION);
    ab_value *replica = ab_binary(g, AB_OP_REM, position, ab_int_scalar(g, ABELE_INT64, replicas));
    return ab_gather(g, x, ab_gather(g, ab_int_list(g, group_of, replicas), replica, 0), 0);
}

static void bind_grouped(ab_graph *g, ab_builder *b, const abele_grouped *grouped) {
    ab_names *tensors = &b->forward.lowering.tensors;
    const ab_onnx_tensor *stored = ab_stored_tensor(b->s->model, grouped->name);
    AB_EXPECT(g, stored && stored->data, "'%s' is grouped, but is no initializer", grouped->name);
    const ab_type *type = &stored->type;
    for (int64_t r = 0; r < ab_all_replicas(&b->s->options); r++)
        AB_EXPECT(
            g, type->rank > 0 && grouped->group_of[r] >= 0 && grouped->group_of[r] < type->dim[0],
            "replica %" PRId64 " is in group %" PRId64 " of '%s', which has the shape %s", r,
            grouped->group_of[r], grouped->name, ab_shape_text(type).text);
    ab_value *all = ab_names_get(tensors, grouped->name);
    if (!all) all = ab_const(g, type, stored->data);
    ab_bind(g, tensors, grouped->name, ab_own_group(g, b->s, all, grouped->group_of));
}

static void set_apart(ab_graph *g, const abele_session *s, ab_names *distinct, abele_names names) {
    for (size_t i = 0; i < names.count; i++)
        if (!ab_find_variable(s, names.names[i])) ab_bind(g, distinct, names.names[i], "");
}

static void build_forward(ab_graph *g, ab_builder *b) {
    const abele_session *s = b->s;
    const abele_options *o = &s->options;
    ab_lowering *lowering = &b->forward.lowering;
    b->forward.trains = ab_trains(s) && o->dialect == ABELE_STANDARD;
    b->forward.passes = s->passes;
    lowering->model = s->model;
    lowering->mode = lowering_mode(s, b->c->mode);
    lowering->dialect = (o->dialect == ABELE_POPART ? AB_POPART_DIALECT : 0) |
                        (o->strided_groups ? AB_STRIDED_GROUPS : 0);
    lowering->replicas = ab_all_replicas(o);
    lowering->turn = &b->s->turn;
    lowering->random_key = ab_state(g, &(ab_type){.dtype = ABELE_INT64}, AB_STATE_RANDOM_KEY);
    bind_variables(g, b);
    for (size_t i = 0; i < o->grouped_count; i++) bind_grouped(g, b, &o->grouped[i]);
    ab_names *distinct = AB_ALLOC(g, ab_names, 1);
    if (b->c->mode >= ABELE_STEP) {
        const ab_watch_list *watched = &s->member->watched_gradients;
        set_apart(g, s, distinct, (abele_names){watched->names, watched->count});
        set_apart(g, s, distinct, o->auto_scaling.tensors);
    }
    lowering->distinct = distinct;
    ab_build_forward(g, &b->forward, b->c->feeds);
    if (b->forward.samples == b->forward.declared) b->c->lowered = lowering->tensors;
}

static bool is_float_tensor(const ab_value *x) {
    return x && ab_is_tensor(x) && ab_is_float(x->type.dtype);
}

// An infinity is an overflow only in a node whose operands have none. Constants are meant.
static void check_node(ab_graph *g, const ab_lowered_node *n) {
    g->origin = n->origin;
    ab_value *unbounded = ab_scalar(g, ABELE_BOOL, 0);
    for (int i = 0; i < n->in_count; i++) {
        if (!is_float_tensor(n->in[i])) continue;
        ab_value *own = ab_not(g, ab_is_bounded(g, ab_resolve(n->in[i])));
        own = ab_total(g, ab_cast(g, own, ABELE_FLOAT32));
        unbounded = ab_binary(g, AB_OP_MAX, unbounded, ab_cast(g, own, ABELE_BOOL));
    }
    for (int k = 0; k < n->out_count; k++)
        if (is_float_tensor(n->out[k]) && n->out[k]->varies)
            ab_guard_finite(g, ab_resolve(n->out[k]), unbounded, "the result holds");
    g->origin = NULL;
}

// ---- Stored tensors that nodes update ----

static bool applies_updates(const ab_builder *b) {
    return b->c->mode == (ab_trains(b->s) ? ABELE_STEP : ABELE_RUN);
}

// An initializer that is updated, though it was lowered as a constant, or NULL.
static const ab_onnx_tensor *updated_constant(const ab_builder *b, size_t *index) {
    const ab_onnx_graph *graph = ab_model_graph(b->s->model);
    for (; applies_updates(b) && *index < graph->tensor_count; ++*index) {
        const ab_onnx_tensor *tensor = &graph->tensors[*index];
        if (ab_names_get(&b->forward.lowering.updates, tensor->name) &&
            !ab_find_variable(b->s, tensor->name))
            return tensor;
    }
    return NULL;
}

static void update_stored(ab_graph *g, const ab_builder *b) {
    for (size_t i = 0; i < b->s->variable_count; i++) {
        const ab_variable *v = b->s->variables[i];
        ab_held *held = v->held;
        ab_value *updated = ab_names_get(&b->forward.lowering.updates, held->name);
        if (!updated) continue;
        if (v->group_of)
            ab_raise(g, ABELE_UNSUPPORTED, "a node cannot update '%s', which is grouped",
                     held->name);
        updated = ab_resolve(updated);
        if (ab_is_narrowed(held))
            ab_raise(g, ABELE_UNSUPPORTED, "a node cannot update '%s', which is kept in %s",
                     held->name, abele_dtype_name(held->type.dtype));
        AB_EXPECT(g, ab_same_type(&updated->type, &held->type),
                  "the new value of '%s' is %s, not %s", held->name,
                  ab_type_text(&updated->type).text, ab_type_text(&held->type).text);
        ab_assign(g, ab_transpose(g, updated, v->order), held->index);
        abele_status status = ab_replicate(b->s, held, g->err);
        if (status != ABELE_OK) ab_reraise(g, status);
    }
}

// ---- Results ----

void ab_keep_item(ab_graph *g, ab_builder *b, ab_result *result, ab_value *value) {
    AB_PUSH(g, result->items, result->count, ((ab_item){b->output_count, value->type}));
    ab_output(g, value, b->output_count++);
}

static void keep_tensor(ab_graph *g, ab_builder *b, const char *name) {
    if (ab_names_get(&b->c->tensors, name)) return;
    ab_value *lowered = ab_lowered(g, &b->forward.lowering, name);
    const ab_sequence *sequence = ab_as_sequence(lowered);
    ab_result *result = AB_ALLOC(g, ab_result, 1);
    result->kind = sequence                 ? ABELE_SEQUENCE
                   : ab_is_nothing(lowered) ? ABELE_NOTHING
                                            : ABELE_TENSOR;
    if (result->kind == ABELE_TENSOR)
        ab_keep_item(g, b, result, ab_as_seen(g, &b->forward, lowered, NULL));
    for (size_t i = 0; sequence && i < sequence->count; i++)
        ab_keep_item(g, b, result, ab_as_seen(g, &b->forward, sequence->items[i], NULL));
    ab_bind(g, &b->c->tensors, name, result);
}

ab_value *ab_float_tensor(ab_graph *g, ab_builder *b, const char *name) {
    ab_value *lowered = ab_lowered(g, &b->forward.lowering, name);
    return ab_is_tensor(lowered) && ab_is_float(lowered->type.dtype)
               ? ab_as_seen(g, &b->forward, lowered, NULL)
               : NULL;
}

// ---- The program ----

void ab_note_feeds(ab_graph *g, const abele_session *s, ab_compiled *c, ab_feeds feeds) {
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    c->feeds = (ab_feeds){AB_ALLOC(g, ab_feed, feeds.count), feeds.count};
    c->needed = AB_ALLOC(g, ab_type, feeds.count);
    for (size_t i = 0; i < feeds.count; i++) {
        ab_feed *feed = &c->feeds.at[i];
        *feed = feeds.at[i];
        feed->tensor = NULL;
        if (feed->name) feed->name = ab_need(g, ab_arena_string(&g->arena, feed->name));
        if (feed->port < graph->input_count) c->needed[i] = feed->type;
    }
}

void ab_set_thrift(ab_graph *g, const abele_session *s, ab_compiled *c) {
    const abele_memory_options *options = &s->options.memory;
    ab_thrift *thrift = &c->thrift;
    thrift->offload = ab_offload_wish_of(g, s);
    thrift->outline_threshold = options->outline_threshold;
    thrift->merged_update_bytes = options->merged_update_bytes;
    g->thrift = thrift;
}

void ab_finish_program(ab_graph *g, ab_builder *b, ab_memory *memory) {
    if (b->s->options.precision) ab_narrow_activations(g, b->s->options.precision);
    if (b->s->options.stochastic_rounding) ab_round_stochastically(g, AB_STATE_RANDOM_KEY);
    ab_set_thrift(g, b->s, b->c);
    b->c->program = ab_compile(g, b->s->device, memory, b->output_count, b->s->passes);
}

typedef struct {
    ab_builder builder;
    ab_feeds feeds;
    ab_built_fn *visit; // if not NULL, it is called in place of compiling
    void *context;
    bool lacks_state; // on return: nothing was built, as some constant must become state first
} job;

static void build(ab_graph *g, void *context) {
    job *j = context;
    ab_builder *b = &j->builder;
    const abele_session *s = b->s;
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    ab_lowering *lowering = &b->forward.lowering;
    ab_note_feeds(g, s, b->c, j->feeds);
    build_forward(g, b);
    j->lacks_state = updated_constant(b, &(size_t){0}) != NULL;
    if (j->lacks_state) return;
    for (size_t i = 0; s->options.check_floats && i < lowering->node_count; i++)
        check_node(g, &lowering->nodes[i]);
    // Results are handed on before the backward pass, which keeps their work in the forward one.
    // Those of a pipeline go to all its stages, so with a loss they have to be asked for.
    b->is_staged = s->chain && !j->visit;
    bool keeps_outputs =
        s->options.dialect == ABELE_STANDARD && (!s->chain || b->c->mode == ABELE_RUN);
    for (size_t i = 0; keeps_outputs && i < graph->output_count; i++)
        keep_tensor(g, b, graph->outputs[i].name);
    const ab_watch_list *watched = &s->member->watched;
    for (size_t i = 0; i < watched->count; i++) keep_tensor(g, b, watched->names[i]);
    if (b->is_staged && applies_updates(b)) update_stored(g, b);
    if (b->is_staged && (b->c->mode == ABELE_RUN || b->c->mode == ABELE_BACKWARD))
        ab_enter_stage(g, b, NULL);
    if (b->c->mode == ABELE_BACKWARD)
        ab_build_backward(g, b);
    else if (b->c->mode != ABELE_RUN)
        ab_build_training(g, b);
    bool steps = b->c->mode == ABELE_STEP;
    ab_built built = {lowering, steps ? b->step.backward_from : g->main.count,
                      steps ? b->step.updates_from : g->main.count, steps ? &b->step : NULL};
    if (!b->is_staged && applies_updates(b)) update_stored(g, b);
    if (j->visit) {
        j->visit(g, &built, j->context);
        return;
    }
    if (b->is_staged) {
        ab_finish_stage(g, b);
        return;
    }
    if (s->options.dialect == ABELE_POPART) ab_drop_idle_guards(g, lowering);
    ab_finish_program(g, b, &b->s->memory);
}

static bool has_data(const abele_session *s) {
    for (size_t i = 0; i < s->feeds.count; i++) {
        const ab_feed *feed = &s->feeds.at[i];
        if (!feed->tensor->data && feed->type.dtype != ABELE_NO_TYPE &&
            ab_elements(&feed->type) > 0)
            return false;
    }
    return true;
}

// The first `settled` decisions are those of `earlier`.
static abele_status try_to_build(job *j, const ab_compiled *earlier, size_t settled,
                                 abele_error *err) {
    abele_session *s = j->builder.s;
    ab_compiled *c = j->builder.c;
    j->builder.output_count = AB_METRIC_OUTPUTS;
    ab_prober prober = ab_make_prober(s->device, s->passes);
    prober.memory = &s->memory;
    prober.fetch = !j->visit && has_data(s) ? ab_feed_input : NULL;
    prober.context = s;
    prober.observer.settled = earlier ? earlier->graph.decisions : NULL;
    prober.observer.settled_count = settled;
    c->member = s->member;
    c->graph.evaluate = s->device->evaluate;
    c->graph.observer = s->chain ? NULL : &prober.observer;
    abele_status status = ab_graph_try(&c->graph, build, j, err);
    c->graph.observer = NULL;
    ab_free_prober(&prober);
    if (status != ABELE_NEEDS_DATA || !s->chain) return status;
    ab_error_context(err, "a pipeline across ranks is compiled from shapes alone");
    if (err) err->status = ABELE_UNSUPPORTED;
    return ABELE_UNSUPPORTED;
}

abele_status ab_build_program(abele_session *s, ab_compiled *c, const ab_compiled *missed,
                              abele_error *err) {
    job j = {.builder = {.s = s, .c = c}, .feeds = s->feeds};
    size_t settled = missed ? ab_decisions_held(missed) : 0;
    settled += missed && settled < missed->graph.decision_count;
    AB_TRY(try_to_build(&j, missed, settled, err));
    while (j.lacks_state) { // this frees `missed`
        const ab_onnx_tensor *tensor;
        for (size_t i = 0; (tensor = updated_constant(&j.builder, &i)) != NULL;)
            AB_TRY(ab_promote(s, tensor, err));
        ab_arena_free(&c->graph.arena);
        *c = (ab_compiled){.mode = c->mode, .thrift = c->thrift};
        j = (job){.builder = {.s = s, .c = c}, .feeds = s->feeds};
        AB_TRY(try_to_build(&j, NULL, 0, err));
    }
    return ABELE_OK;
}

abele_status ab_visit_program(abele_session *s, ab_built_fn *visit, void *context,
                              abele_error *err) {
    AB_NEED_SESSION(s, err);
    const ab_compiled *latest = s->programs;
    if (!latest || latest->member != s->member)
        return ab_fail(err, ABELE_INVALID, "the session has compiled no program yet");
    ab_compiled c = {.mode = latest->mode};
    job j = {{.s = s, .c = &c}, latest->feeds, visit, context, false};
    abele_status status = try_to_build(&j, latest, latest->graph.decision_count, err);
    ab_arena_free(&c.graph.arena);
    return status;
}
