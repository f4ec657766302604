// Building a session's program: the model over the session's state, then the loss and the step.
#include "api/session.h"
#include "autodiff/autodiff.h"
#include "ir/build.h"
#include "runtime/probe.h"
#include "train/step.h"

typedef struct {
    abele_session *s;
    ab_compiled *c;
    ab_forward forward;
    ab_value **states; // of each variable
    size_t output_count;
} builder;

static ab_value *scalar_state(ab_graph *g, abele_dtype dtype, size_t index) {
    return ab_state(g, &(ab_type){.dtype = dtype}, index);
}

static void build_forward(ab_graph *g, builder *b) {
    const abele_session *s = b->s;
    ab_lowering *lowering = &b->forward.lowering;
    b->forward.trains = s->options.loss != ABELE_LOSS_NONE;
    lowering->model = s->model;
    lowering->passes = s->passes;
    lowering->mode = b->c->mode == ABELE_STEP             ? AB_TRAINING
                     : s->options.loss == ABELE_LOSS_NONE ? AB_AS_WRITTEN
                                                          : AB_INFERENCE;
    lowering->random_key = scalar_state(g, ABELE_INT64, AB_STATE_RANDOM_KEY);
    b->states = AB_ALLOC(g, ab_value *, s->variable_count);
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = &s->variables[i];
        b->states[i] = ab_state(g, &v->type, v->state);
        ab_bind(g, &lowering->tensors, v->stored->name,
                ab_untranspose(g, b->states[i], v->stored->order));
    }
    ab_names *distinct = AB_ALLOC(g, ab_names, 1);
    for (size_t i = 0; b->c->mode >= ABELE_STEP && i < s->watched_gradients.count; i++) {
        const char *name = s->watched_gradients.names[i];
        if (!ab_names_get(&s->variable_names, name)) ab_bind(g, distinct, name, name);
    }
    lowering->distinct = distinct;
    ab_build_forward(g, &b->forward, s->feeds);
}

static void keep_item(ab_graph *g, builder *b, ab_result *result, ab_value *value) {
    AB_PUSH(g, result->items, result->count, ((ab_item){b->output_count, value->type}));
    ab_output(g, value, b->output_count++);
}

static void keep_tensor(ab_graph *g, builder *b, const char *name) {
    if (ab_names_get(&b->c->tensors, name)) return;
    ab_value *lowered = ab_lowered(g, &b->forward.lowering, name);
    const ab_sequence *sequence = ab_as_sequence(lowered);
    ab_result *result = AB_ALLOC(g, ab_result, 1);
    result->kind = sequence                 ? ABELE_SEQUENCE
                   : ab_is_nothing(lowered) ? ABELE_NOTHING
                                            : ABELE_TENSOR;
    if (result->kind == ABELE_TENSOR)
        keep_item(g, b, result, ab_as_seen(g, &b->forward, lowered, NULL));
    for (size_t i = 0; sequence && i < sequence->count; i++)
        keep_item(g, b, result, ab_as_seen(g, &b->forward, sequence->items[i], NULL));
    ab_bind(g, &b->c->tensors, name, result);
}

// NULL unless it is a floating-point tensor.
static ab_value *float_tensor(ab_graph *g, builder *b, const char *name) {
    ab_value *lowered = ab_lowered(g, &b->forward.lowering, name);
    return ab_is_tensor(lowered) && ab_is_float(lowered->type.dtype)
               ? ab_as_seen(g, &b->forward, lowered, NULL)
               : NULL;
}

// ---- Watched gradients ----

static ab_value **watched_values(ab_graph *g, builder *b) {
    const abele_session *s = b->s;
    ab_value **values = AB_ALLOC(g, ab_value *, s->watched_gradients.count);
    for (size_t i = 0; i < s->watched_gradients.count; i++) {
        const char *name = s->watched_gradients.names[i];
        const ab_variable *v = ab_names_get(&s->variable_names, name);
        ab_value *x = v ? b->states[v - s->variables] : ab_lowered(g, &b->forward.lowering, name);
        values[i] = ab_is_tensor(x) ? ab_resolve(x) : NULL;
    }
    return values;
}

static void keep_gradients(ab_graph *g, builder *b, ab_value *const *gradients) {
    const abele_session *s = b->s;
    for (size_t i = 0; i < s->watched_gradients.count; i++) {
        const char *name = s->watched_gradients.names[i];
        const ab_variable *v = ab_names_get(&s->variable_names, name);
        if (!gradients[i]) continue;
        ab_result *result = AB_ALLOC(g, ab_result, 1);
        keep_item(g, b, result,
                  v ? ab_untranspose(g, gradients[i], v->stored->order)
                    : ab_forward_tensor(g, &b->forward, name, gradients[i]));
        ab_bind(g, &b->c->gradients, name, result);
    }
}

static void build_backward(ab_graph *g, builder *b) {
    const ab_onnx_graph *graph = ab_model_graph(b->s->model);
    ab_feeds feeds = b->c->feeds;
    size_t most = feeds.count + graph->output_count, count = 0;
    ab_value **seeded = AB_ALLOC(g, ab_value *, most), **seeds = AB_ALLOC(g, ab_value *, most);
    for (size_t i = 0; i < feeds.count; i++) {
        const ab_feed *feed = &feeds.at[i];
        if (feed->port != AB_UPSTREAM_PORT) continue;
        ab_value *y = float_tensor(g, b, feed->name);
        AB_EXPECT(g, y, "'%s' is no floating-point tensor, so it takes no gradient", feed->name);
        AB_EXPECT(g, ab_same_shape(&y->type, &feed->type),
                  "'%s' has the shape %s, but its upstream gradient has %s", feed->name,
                  ab_shape_text(&y->type).text, ab_shape_text(&feed->type).text);
        b->c->needed[i] = y->type;
        seeded[count] = y;
        seeds[count++] = ab_input(g, &y->type, i);
    }
    for (size_t i = 0, outputs = count ? 0 : graph->output_count; i < outputs; i++) {
        seeded[count] = float_tensor(g, b, graph->outputs[i].name);
        if (!seeded[count]) continue;
        seeds[count] = ab_full(g, &seeded[count]->type, 1);
        count++;
    }
    size_t watched = b->s->watched_gradients.count;
    ab_gradients wanted = {watched_values(g, b), AB_ALLOC(g, ab_value *, watched), watched};
    ab_backpropagate(g, (ab_tape){0}, (ab_gradients){seeded, seeds, count}, wanted);
    keep_gradients(g, b, wanted.gradients);
}

// ---- The loss ----

static ab_value *prediction_of(ab_graph *g, builder *b, const char *name) {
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
static const char *first_float_output(ab_graph *g, builder *b) {
    const ab_onnx_graph *graph = ab_model_graph(b->s->model);
    for (size_t i = 0; i < graph->output_count; i++) {
        const char *name = graph->outputs[i].name;
        if (float_tensor(g, b, name)) return name;
    }
    return graph->outputs[0].name;
}

static ab_loss loss_of_all_outputs(ab_graph *g, builder *b) {
    const ab_onnx_graph *graph = ab_model_graph(b->s->model);
    ab_value *sum = NULL;
    for (size_t i = 0; i < graph->output_count; i++) {
        ab_value *y = float_tensor(g, b, graph->outputs[i].name);
        if (!y) continue;
        ab_loss part = ab_build_loss(g, ABELE_LOSS_TENSOR, y, NULL);
        ab_value *mean = ab_div(g, part.sum, part.count);
        sum = sum ? ab_add(g, sum, ab_cast(g, mean, sum->type.dtype)) : mean;
    }
    AB_EXPECT(g, sum, "the model has no floating-point output to take a loss of");
    return (ab_loss){sum, ab_number(g, sum, 1), NULL};
}

static ab_loss build_loss(ab_graph *g, builder *b) {
    const abele_options *o = &b->s->options;
    if (o->loss == ABELE_LOSS_TENSOR && !o->loss_tensor) return loss_of_all_outputs(g, b);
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

// ---- The step ----

static void list_weights(ab_graph *g, const builder *b, ab_step *step, const char **names) {
    for (size_t i = 0; i < b->s->variable_count; i++) {
        const ab_variable *v = &b->s->variables[i];
        if (v->stored->role != ABELE_WEIGHT || !v->stored->trained) continue;
        names[step->weight_count] = v->stored->name;
        ab_trained *weight = &step->weights[step->weight_count++];
        weight->value = ab_resolve(b->states[i]);
        ab_type moment = v->type;
        if (ab_is_half(moment.dtype)) moment.dtype = ABELE_FLOAT32;
        for (int k = 0; k < v->moment_count; k++)
            weight->moments[k] = ab_state(g, &moment, v->state + 1 + (size_t)k);
    }
}

static void update_statistics(ab_graph *g, const builder *b) {
    for (const ab_variable *v = b->s->variables; v < b->s->variables + b->s->variable_count; v++) {
        ab_value *updated = ab_names_get(&b->forward.lowering.updates, v->stored->name);
        if (!updated) continue;
        updated = ab_transpose(g, ab_resolve(updated), v->stored->order);
        AB_EXPECT(g, ab_same_type(&updated->type, &v->type), "the new value of '%s' is %s, not %s",
                  v->stored->name, ab_type_text(&updated->type).text, ab_type_text(&v->type).text);
        ab_assign(g, updated, v->state);
    }
}

static void build_step(ab_graph *g, builder *b, const ab_loss *loss) {
    const abele_session *s = b->s;
    const ab_watch_list *watched = &s->watched_gradients;
    ab_step step = {.optimizer = &s->options.optimizer,
                    .weights = AB_ALLOC(g, ab_trained, s->variable_count),
                    .watched = watched_values(g, b),
                    .watched_count = watched->count};
    step.rate = scalar_state(g, ABELE_FLOAT64, AB_STATE_RATE);
    step.steps_done = scalar_state(g, ABELE_INT64, AB_STATE_STEPS);
    const char **names = b->c->unreached = AB_ALLOC(g, const char *, s->variable_count);
    list_weights(g, b, &step, names);
    ab_build_step(g, loss, &step);
    update_statistics(g, b);
    for (size_t i = 0; i < step.weight_count; i++)
        if (!step.weights[i].gradient) names[b->c->unreached_count++] = names[i];
    keep_gradients(g, b, step.watched);
}

static void note_feeds(ab_graph *g, const abele_session *s, ab_compiled *c) {
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    c->feeds = (ab_feeds){AB_ALLOC(g, ab_feed, s->feeds.count), s->feeds.count};
    c->needed = AB_ALLOC(g, ab_type, s->feeds.count);
    for (size_t i = 0; i < s->feeds.count; i++) {
        ab_feed *feed = &c->feeds.at[i];
        *feed = s->feeds.at[i];
        feed->tensor = NULL;
        if (feed->name) feed->name = ab_need(g, ab_arena_string(&g->arena, feed->name));
        if (feed->port < graph->input_count) c->needed[i] = ab_input_type(graph, feed);
    }
}

static void build(ab_graph *g, void *context) {
    builder *b = context;
    abele_session *s = b->s;
    ab_compiled *c = b->c;
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    note_feeds(g, s, c);
    build_forward(g, b);
    // Results are handed on before the backward pass, which keeps their work in the forward one.
    for (size_t i = 0; i < graph->output_count; i++) keep_tensor(g, b, graph->outputs[i].name);
    for (size_t i = 0; i < s->watched.count; i++) keep_tensor(g, b, s->watched.names[i]);
    if (c->mode == ABELE_BACKWARD) {
        build_backward(g, b);
    } else if (c->mode != ABELE_RUN) {
        ab_loss loss = build_loss(g, b);
        c->loss_dtype = loss.sum->type.dtype;
        c->classifies = loss.correct != NULL;
        ab_output(g, loss.sum, AB_OUT_LOSS_SUM);
        ab_output(g, loss.count, AB_OUT_LOSS_COUNT);
        if (loss.correct) ab_output(g, loss.correct, AB_OUT_CORRECT);
        if (c->mode == ABELE_STEP) build_step(g, b, &loss);
    }
    c->program = ab_compile(g, s->device, &s->memory, b->output_count, s->passes);
}

static bool has_data(const abele_session *s) {
    for (const ab_feed *feed = s->feeds.at; feed < s->feeds.at + s->feeds.count; feed++)
        if (!feed->tensor->data && feed->type.dtype != ABELE_NO_TYPE &&
            ab_elements(&feed->type) > 0)
            return false;
    return true;
}

abele_status ab_build_program(abele_session *s, ab_compiled *c, const ab_compiled *missed,
                              abele_error *err) {
    builder b = {.s = s, .c = c, .output_count = AB_METRIC_OUTPUTS};
    ab_prober prober = ab_make_prober(s->device, s->passes);
    prober.memory = &s->memory;
    prober.fetch = has_data(s) ? ab_feed_input : NULL;
    prober.context = s;
    if (missed) {
        prober.observer.settled = missed->graph.decisions;
        prober.observer.settled_count = ab_decisions_held(missed) + 1;
    }
    c->graph.evaluate = s->device->evaluate;
    c->graph.observer = &prober.observer;
    abele_status status = ab_graph_try(&c->graph, build, &b, err);
    c->graph.observer = NULL;
    ab_free_prober(&prober);
    return status;
}
