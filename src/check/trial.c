#include "check/trial.h"

#include <math.h>

#include "base/random.h"
#include "ir/build.h"
#include "ir/control.h"

static void add_output(ab_graph *g, ab_trial *t, const ab_forward *forward, const char *name,
                       ab_value *lowered) {
    const ab_sequence *sequence = ab_as_sequence(lowered);
    for (size_t i = 0, count = sequence ? sequence->count : ab_is_tensor(lowered); i < count; i++) {
        ab_value *x = ab_as_seen(g, forward, sequence ? sequence->items[i] : lowered, NULL);
        AB_PUSH(g, t->outputs, t->output_count, ((ab_named){name, x}));
    }
}

static void add_unread(ab_graph *g, ab_trial *t, const ab_forward *forward) {
    const ab_onnx_node *nodes = ab_model_graph(t->subject->model)->nodes;
    ab_names read = {0};
    for (const ab_onnx_node *node = nodes; node < nodes + t->cut; node++)
        for (size_t k = 0; k < node->input_count; k++) ab_bind(g, &read, node->inputs[k], node);
    for (const ab_onnx_node *node = nodes; node < nodes + t->cut; node++)
        for (size_t k = 0; k < node->output_count; k++) {
            const char *name = node->outputs[k];
            ab_value *lowered = ab_names_get(&forward->lowering.tensors, name);
            if (lowered && !ab_names_get(&read, name)) add_output(g, t, forward, name, lowered);
        }
}

static void lower(ab_graph *g, ab_trial *t) {
    const ab_subject *s = t->subject;
    ab_forward forward = {.passes = t->passes, .trains = s->options.training};
    forward.lowering = (ab_lowering){
        .model = s->model,
        .mode = s->options.training ? AB_TRAINING : AB_AS_WRITTEN,
        .random_key = ab_int_scalar(g, ABELE_INT64, (int64_t)ab_mix(s->options.seed)),
    };
    for (size_t i = s->feeds.count; i < s->source_count; i++) {
        const ab_subject_input *source = &s->sources[i];
        ab_bind(g, &forward.lowering.tensors, source->name,
                ab_untranspose(g, ab_input(g, &source->type, i), source->order));
    }
    ab_build_forward(g, &forward, s->feeds);
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    for (size_t i = 0; !t->cut && i < graph->output_count; i++) {
        const char *name = graph->outputs[i].name;
        add_output(g, t, &forward, name, ab_lowered(g, &forward.lowering, name));
    }
    add_unread(g, t, &forward);
}

typedef struct {
    ab_opening opening;
    bool changed;
} opener;

// An opened node stays in the graph, ahead of its replacement, since a while counts the trips.
static bool open_node(ab_graph *g, ab_node *n, void *context) {
    opener *o = context;
    bool wanted = o->opening == AB_OPEN_ALL ? ab_has(n, AB_CONTROLS) : ab_holds_while(n);
    if (!wanted || n->out_count == 0 || n->out->replacement) return true;
    AB_PUSH(g, g->main.nodes, g->main.count, n);
    ab_value **results = ab_open(g, n, n->in);
    for (int k = 0; k < n->out_count; k++)
        if (results[k] != &n->out[k]) n->out[k].replacement = results[k];
    o->changed = true;
    return false;
}

static void begin(ab_graph *g, void *context) {
    ab_trial *t = context;
    lower(g, t);
    for (opener o = {t->opening, t->opening != AB_OPEN_NOTHING}; o.changed;) {
        o.changed = false;
        ab_rewrite(g, open_node, &o);
    }
    for (size_t i = 0; i < t->output_count; i++)
        t->outputs[i].value = ab_resolve(t->outputs[i].value);
    t->leaves = AB_ALLOC(g, ab_value *, t->subject->source_count);
    for (size_t i = 0; i < g->main.count; i++) {
        ab_node *n = g->main.nodes[i];
        if (n->op == AB_OP_INPUT && t->subject->sources[n->attr->index].is_leaf)
            t->leaves[n->attr->index] = ab_resolve(n->out);
    }
    t->work(g, t->context);
}

static abele_status is_in_place(void *context, size_t input, const ab_type *type,
                                abele_error *err) {
    (void)context, (void)input, (void)type, (void)err;
    return ABELE_OK;
}

abele_status ab_try(ab_trial *trial, void (*work)(ab_graph *g, void *context), void *context,
                    abele_error *err) {
    ab_device *device = trial->subject->device;
    trial->work = work;
    trial->context = context;
    trial->memory = (ab_memory){.inputs = trial->subject->data};
    ab_prober prober = ab_make_prober(device, trial->passes);
    prober.memory = &trial->memory;
    prober.fetch = is_in_place;
    ab_graph g = {.evaluate = device->evaluate, .observer = &prober.observer};
    abele_status status = ab_graph_try(&g, begin, trial, err);
    ab_buffer_free(trial->memory.arena, trial->memory.arena_bytes);
    ab_arena_free(&g.arena);
    ab_free_prober(&prober);
    return status;
}

int64_t ab_key_for(uint64_t seed, int purpose) {
    return (int64_t)ab_random_bits(~seed, (uint64_t)purpose);
}

ab_value *ab_draw_like(ab_graph *g, ab_value *key, size_t index, const ab_type *type) {
    ab_value *unit = ab_random(g, key, (int64_t)index, type);
    return ab_cast(g, ab_shift(g, ab_scale(g, unit, 2), -1), type->dtype);
}

ab_value *ab_is_finite(ab_graph *g, ab_value *x) {
    return ab_binary(g, AB_OP_LT, ab_unary(g, AB_OP_ABS, x), ab_number(g, x, INFINITY));
}

ab_value *ab_upstream(ab_graph *g, const ab_trial *trial, size_t index, ab_value *y) {
    int64_t key = ab_key_for(trial->subject->options.seed, AB_FOR_UPSTREAM);
    ab_value *drawn = ab_draw_like(g, ab_int_scalar(g, ABELE_INT64, key), index, &y->type);
    return ab_mask(g, ab_is_finite(g, y), drawn);
}
