// Building what follows the forward pass: the loss, gradients, and the step over the session's
// state.
#include "api/session_build.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "autodiff/autodiff.h"
#include "autodiff/rules.h"
#include "ir/build.h"

// ---- Watched gradients ----

ab_value *ab_differentiated(ab_graph *g, ab_builder *b, const char *name) {
    const ab_variable *v = ab_find_variable(b->s, name);
    ab_value *x = v ? b->states[v->position] : ab_lowered(g, &b->forward.lowering, name);
    return ab_is_tensor(x) ? ab_resolve(x) : NULL;
}

// The watched values, and after them those of `more`.
static ab_value **watched_values(ab_graph *g, ab_builder *b, abele_names more) {
    const ab_watch_list *watched = &b->s->member->watched_gradients;
    ab_value **values = AB_ALLOC(g, ab_value *, watched->count + more.count);
    for (size_t i = 0; i < watched->count + more.count; i++)
        values[i] = ab_differentiated(
            g, b, i < watched->count ? watched->names[i] : more.names[i - watched->count]);
    return values;
}

static void keep_gradients(ab_graph *g, ab_builder *b, ab_value *const *gradients) {
    const ab_watch_list *watched = &b->s->member->watched_gradients;
    for (size_t i = 0; i < watched->count; i++) {
        const char *name = watched->names[i];
        const ab_variable *v = ab_find_variable(b->s, name);
        if (!gradients[i]) continue;
        ab_value *seen = v ? ab_untranspose(g, gradients[i], v->order)
                           : ab_forward_tensor(g, &b->forward, name, gradients[i]);
        if (v && v->group_of) seen = ab_own_group(g, b->s, seen, v->group_of);
        ab_result *result = AB_ALLOC(g, ab_result, 1);
        ab_keep_item(g, b, result, seen);
        ab_bind(g, &b->c->gradients, name, result);
    }
}

void ab_build_backward(ab_graph *g, ab_builder *b) {
    const ab_onnx_graph *graph = ab_model_graph(b->s->model);
    ab_feeds feeds = b->c->feeds;
    size_t most = feeds.count + graph->output_count, count = 0;
    ab_value **seeded = AB_ALLOC(g, ab_value *, most), **seeds = AB_ALLOC(g, ab_value *, most);
    for (size_t i = 0; i < feeds.count; i++) {
        const ab_feed *feed = &feeds.at[i];
        if (feed->port != AB_UPSTREAM_PORT) continue;
        ab_value *y = ab_float_tensor(g, b, feed->name);
        AB_EXPECT(g, y, "'%s' is no floating-point tensor, so it takes no gradient", feed->name);
        AB_EXPECT(g, ab_same_shape(&y->type, &feed->type),
                  "'%s' has the shape %s, but its upstream gradient has %s", feed->name,
                  ab_shape_text(&y->type).text, ab_shape_text(&feed->type).text);
        b->c->needed[i] = y->type;
        seeded[count] = y;
        seeds[count++] = ab_input(g, &y->type, i);
    }
    for (size_t i = 0, outputs = count ? 0 : graph->output_count; i < outputs; i++) {
        seeded[count] = ab_float_tensor(g, b, graph->outputs[i].name);
        if (!seeded[count]) continue;
        seeds[count] = ab_full(g, &seeded[count]->type, 1);
        count++;
    }
    size_t watched = b->s->member->watched_gradients.count;
    ab_gradients wanted = {watched_values(g, b, (abele_names){0}), AB_ALLOC(g, ab_value *, watched),
                           watched};
    g->part = AB_BACKWARD;
    ab_backpropagate(g, (ab_tape){0}, (ab_gradients){seeded, seeds, count}, wanted);
    keep_gradients(g, b, wanted.gradients);
}

// ---- The loss ----

static ab_value *prediction_of(ab_graph *g, ab_builder *b, const char *name) {
    ab_value *y = ab_forward_tensor(g, &b->forward, name, NULL);
    AB_EXPECT(g, ab_is_float(y->type.dtype), "a loss cannot be taken of '%s', which is %s", name,
              ab_type_text(&y->type).text);
    // A model for one sample may have squeezed its batch axis away, which larger batches bring
    // back.
    bool squeezed = b->forward.one_sample && b->forward.samples == 1 && y->type.rank == 1 &&
                    y->type.dim[0] != 1;
    return squeezed ? ab_unsqueeze(g, y, 0) : y;
}

// A classifier may give its labels first, and its scores after them.
static const char *first_float_output(ab_graph *g, ab_builder *b) {
    const ab_onnx_graph *graph = ab_model_graph(b->s->model);
    for (size_t i = 0; i < graph->output_count; i++) {
        const char *name = graph->outputs[i].name;
        if (ab_float_tensor(g, b, name)) return name;
    }
    return graph->outputs[0].name;
}

static ab_loss loss_of_all_outputs(ab_graph *g, ab_builder *b) {
    const ab_onnx_graph *graph = ab_model_graph(b->s->model);
    ab_value *sum = NULL;
    for (size_t i = 0; i < graph->output_count; i++) {
        ab_value *y = ab_float_tensor(g, b, graph->outputs[i].name);
        if (!y) continue;
        ab_loss part = ab_build_loss(g, ABELE_LOSS_TENSOR, y, NULL);
        ab_value *mean = ab_div(g, part.sum, part.count);
        sum = sum ? ab_add(g, sum, ab_cast(g, mean, sum->type.dtype)) : mean;
    }
    AB_EXPECT(g, sum, "the model has no floating-point output to take a loss of");
    return (ab_loss){.sum = sum, .count = ab_number(g, sum, 1)};
}

static ab_loss summed_loss(ab_graph *g, ab_builder *b, const char *name) {
    ab_value *y = prediction_of(g, b, name);
    AB_EXPECT(g, b->s->options.dialect != ABELE_POPART || ab_elements(&y->type) == 1,
              "the loss '%s' must have one element, but has the shape %s", name,
              ab_shape_text(&y->type).text);
    ab_value *sum = ab_total(g, ab_widen(g, y));
    return (ab_loss){.sum = sum, .count = ab_number(g, sum, 1)};
}

static ab_loss build_loss(ab_graph *g, ab_builder *b) {
    const abele_options *o = &b->s->options;
    if (o->loss == ABELE_LOSS_TENSOR && !o->loss_tensor) return loss_of_all_outputs(g, b);
    if (o->loss == ABELE_LOSS_TENSOR && o->dialect != ABELE_STANDARD)
        return summed_loss(g, b, o->loss_tensor);
    ab_value *prediction =
        prediction_of(g, b, o->loss_tensor ? o->loss_tensor : first_float_output(g, b));
    ab_value *target = NULL;
    if (o->loss != ABELE_LOSS_TENSOR) {
        size_t index = b->c->feeds.count - 1;
        b->c->needed[index] = ab_target_type(g, o->loss, prediction, &b->c->feeds.at[index].type);
        target = ab_input(g, &b->c->needed[index], index);
    }
    return ab_build_loss(g, o->loss, prediction, target);
}

// Which values the loss has a gradient for, were it asked.
static bool *find_paths_to(ab_graph *g, const ab_value *loss) {
    bool *reaches = AB_ALLOC(g, bool, g->value_count);
    reaches[loss->id] = true;
    for (size_t i = g->main.count; i-- > 0;) {
        const ab_node *n = g->main.nodes[i];
        bool any = false;
        for (int k = 0; k < n->out_count; k++)
            any |= reaches[n->out[k].id] && ab_carries_gradient(n, k);
        for (int k = 0; any && k < n->in_count; k++)
            reaches[n->in[k]->id] |= ab_is_float(n->in[k]->type.dtype);
    }
    return reaches;
}

// ---- The step ----

static void begin_step(ab_graph *g, ab_builder *b) {
    const abele_session *s = b->s;
    const ab_watch_list *wanted = &s->member->watched_updates;
    b->step = (ab_step){.options = &s->options,
                        .stages = s->chain,
                        .groups = s->groups,
                        .weights = AB_ALLOC(g, ab_trained, s->variable_count),
                        .wanted = {wanted->names, wanted->count}};
    b->c->reached = AB_ALLOC(g, ab_variable *, s->variable_count);
}

static ab_trained *add_weight(ab_graph *g, ab_builder *b, const ab_variable *v, ab_value *value) {
    if (v->group_of && (v->clipping || v->group->settings.kind == ABELE_LAMB))
        ab_raise(g, ABELE_UNSUPPORTED,
                 "'%s' has a value for each group of replicas, so it can be neither clipped nor "
                 "trained by LAMB",
                 v->held->name);
    ab_trained *w = &b->step.weights[b->step.weight_count++];
    *w = (ab_trained){.name = v->held->name,
                      .order = v->order,
                      .group = v->group,
                      .clipping = v->clipping,
                      .steps = v->counts_alone ? v->steps->index : AB_STATE_STEPS,
                      .replica_groups = v->group_of ? v->held->type.dim[0] : 1,
                      .value = value->node->op == AB_OP_CAST ? value->node->in[0] : value,
                      .read = value};
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++)
        if (v->moments[k]) w->moments[k] = ab_state_of(g, v->moments[k]);
    if (v->accumulator) w->accumulator = ab_state_of(g, v->accumulator);
    return w;
}

static void keep_shown(ab_graph *g, ab_builder *b) {
    for (size_t i = 0; i < b->step.wanted.count; i++) {
        const char *name = b->step.wanted.names[i];
        ab_value *value = ab_names_get(&b->step.shown, name);
        if (!value) continue;
        ab_result *result = AB_ALLOC(g, ab_result, 1);
        ab_keep_item(g, b, result, value);
        ab_bind(g, &b->c->tensors, name, result);
    }
}

static ab_value *count_samples(ab_graph *g, const ab_compiled *c) {
    const ab_feed *feed = c->feeds.at, *end = feed + c->feeds.count;
    while (feed < end && feed->type.rank == 0) feed++;
    return ab_scalar(g, ABELE_FLOAT64, feed < end ? (double)feed->type.dim[0] : 1);
}

bool ab_step_trains(const ab_builder *b, const ab_variable *v) {
    return v->trained && !ab_names_get(&b->forward.lowering.updates, v->held->name);
}

// A stage knows what the whole step reaches, and updates what has its home there.
static void note_reached(ab_graph *g, const ab_builder *b) {
    const abele_session *s = b->s;
    ab_compiled *c = b->c;
    const ab_trained *w = b->step.weights;
    c->unreached = AB_ALLOC(g, const char *, s->variable_count);
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        if (!ab_step_trains(b, v)) continue;
        bool is_reached = b->is_staged ? c->staged->is_reached[i] : (w++)->gradient != NULL;
        v->is_reached |= is_reached;
        if (!is_reached)
            c->unreached[c->unreached_count++] = v->held->name;
        else if (!b->is_staged || ab_stage_updates(b, v))
            c->reached[c->reached_count++] = v;
    }
}

static void build_step(ab_graph *g, ab_builder *b, const ab_loss *loss) {
    const abele_session *s = b->s;
    ab_compiled *c = b->c;
    ab_step *step = &b->step;
    if (!b->is_staged) c->reaches_loss = find_paths_to(g, loss->sum);
    begin_step(g, b);
    step->watched = watched_values(g, b, s->options.auto_scaling.tensors);
    step->tracked_count = s->options.auto_scaling.tensors.count;
    step->watched_count = s->member->watched_gradients.count + step->tracked_count;
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        if (ab_step_trains(b, v) && (!b->is_staged || ab_stage_holds(b, v)))
            add_weight(g, b, v, ab_resolve(b->states[i]));
    }
    step->terms = s->options.loss == ABELE_LOSS_TENSOR ? count_samples(g, c) : loss->count;
    if (b->is_staged) ab_begin_stage_step(b);
    ab_build_step(g, loss, step);
    if (b->is_staged) ab_end_stage_step(g, b);
    note_reached(g, b);
    keep_gradients(g, b, step->watched);
    keep_shown(g, b);
}

void ab_build_training(ab_graph *g, ab_builder *b) {
    ab_loss loss = build_loss(g, b);
    b->c->loss_dtype = loss.sum->type.dtype;
    b->c->classifies = loss.correct != NULL;
    ab_output(g, loss.sum, AB_OUT_LOSS_SUM);
    ab_output(g, loss.count, AB_OUT_LOSS_COUNT);
    if (loss.correct) ab_output(g, loss.correct, AB_OUT_CORRECT);
    if (b->is_staged) ab_enter_stage(g, b, b->c->mode == ABELE_STEP ? &loss : NULL);
    if (b->c->mode == ABELE_STEP) build_step(g, b, &loss);
}

// ---- The update from accumulators ----

static void take_own_part(ab_graph *g, const abele_session *s, const ab_variable *v,
                          ab_trained *w) {
    ab_type part = {v->held->stored_dtype, 1, {v->shard.count}};
    w->value = ab_state(g, &part, v->part_index);
    part.dtype = v->accumulator->stored_dtype;
    w->accumulator = ab_state(g, &part, v->part_index + 1);
    w->sharded_over = s->options.job;
}

static void build_update(ab_graph *g, void *context) {
    ab_builder *b = context;
    abele_session *s = b->s;
    g->part = AB_UPDATE;
    begin_step(g, b);
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        if (!v->is_pending) continue;
        b->c->reached[b->c->reached_count++] = v;
        ab_trained *w = add_weight(g, b, v, ab_state_of(g, v->held));
        if (v->shard.count) take_own_part(g, s, v, w);
        const ab_held *sums = v->accumulator;
        if (!sums || sums->copies == 1) continue;
        ab_type all = {sums->stored_dtype, 2, {sums->copies, ab_elements(&sums->type)}};
        w->accumulator = ab_state(g, &all, sums->index + 1);
    }
    ab_build_updates(g, &b->step);
    keep_shown(g, b);
    ab_finish_program(g, b, &s->update_memory);
}

abele_status ab_build_update(abele_session *s, ab_compiled *c, abele_error *err) {
    c->member = s->member;
    c->mode = ABELE_STEP;
    c->graph.evaluate = s->device->evaluate;
    return ab_graph_try(&c->graph, build_update, &(ab_builder){.s = s, .c = c}, err);
}
