#include "api/inputs.h"

#include <stdio.h>
#include <string.h>

#include "abele/suggest.h"
#include "ir/build.h"
#include "ir/decide.h"
#include "passes/passes.h"

typedef struct {
    char text[512];
} long_text;

static AB_PRINTF(2, 3) void append(long_text *out, const char *format, ...) {
    size_t length = strlen(out->text);
    va_list args;
    va_start(args, format);
    vsnprintf(out->text + length, sizeof out->text - length, format, args);
    va_end(args);
}

static long_text input_names(const ab_onnx_graph *graph) {
    long_text out = {""};
    for (size_t i = 0; i < graph->input_count; i++)
        append(&out, "%s'%s'", i ? ", " : "", graph->inputs[i].name);
    if (graph->input_count == 0) append(&out, "none");
    return out;
}

// The input for the tensor at `position`, or input_count.
static size_t port_of(const ab_onnx_graph *graph, const abele_tensor *tensor, size_t position) {
    if (position < graph->input_count &&
        (!tensor->name || strcmp(tensor->name, graph->inputs[position].name) == 0))
        return position;
    size_t i = tensor->name ? 0 : graph->input_count;
    while (i < graph->input_count && strcmp(tensor->name, graph->inputs[i].name) != 0) i++;
    return i;
}

static abele_status no_input(const ab_onnx_graph *graph, const char *name, abele_error *err) {
    ab_set_error(err, ABELE_INVALID, "the model has no input '%s'; its inputs are %s", name,
                 input_names(graph).text);
    abele_suggestion meant = {.word = name};
    for (size_t i = 0; i < graph->input_count; i++) abele_suggest(&meant, graph->inputs[i].name);
    abele_add_suggestion(err, &meant);
    return ABELE_INVALID;
}

static abele_status count_given(const ab_onnx_graph *graph, const abele_tensor *given, size_t count,
                                size_t *counts, abele_error *err) {
    for (size_t i = 0; i < graph->input_count; i++) counts[i] = 0;
    if (count && !given) return ab_fail(err, ABELE_INVALID, "the array of inputs is NULL");
    for (size_t k = 0; k < count; k++) {
        size_t i = port_of(graph, &given[k], k);
        if (i == graph->input_count && given[k].name) return no_input(graph, given[k].name, err);
        if (i == graph->input_count)
            return ab_fail(err, ABELE_INVALID, "%zu inputs are given, and the model's are %s",
                           count, input_names(graph).text);
        if (counts[i]++ && !graph->inputs[i].is_sequence)
            return ab_fail(err, ABELE_INVALID, "input '%s' is given twice", graph->inputs[i].name);
    }
    return ABELE_OK;
}

abele_status ab_match_inputs(const ab_onnx_graph *graph, const abele_tensor *given, size_t count,
                             ab_feed *out, size_t *ends, abele_error *err) {
    AB_TRY(count_given(graph, given, count, ends, err));
    for (size_t i = 0, first = 0; i < graph->input_count; i++) {
        size_t own = ends[i];
        if (own == 0 && !graph->inputs[i].is_optional)
            return ab_fail(err, ABELE_INVALID, "input '%s' is missing; the model's inputs are %s",
                           graph->inputs[i].name, input_names(graph).text);
        ends[i] = first;
        first += own;
    }
    for (size_t k = 0; k < count; k++) {
        size_t i = port_of(graph, &given[k], k);
        ab_feed *feed = &out[ends[i]++];
        *feed = (ab_feed){.tensor = &given[k], .port = i};
        if (given[k].dtype != ABELE_NO_TYPE || !graph->inputs[i].is_sequence)
            AB_TRY(ab_tensor_type(&given[k], &feed->type, err));
    }
    return ABELE_OK;
}

ab_type ab_input_type(const ab_onnx_graph *graph, const ab_feed *feed) {
    ab_type type = feed->type;
    abele_dtype declared = graph->inputs[feed->port].dtype;
    if (declared != ABELE_NO_TYPE && type.dtype != ABELE_NO_TYPE) type.dtype = declared;
    return type;
}

// Whether the input may be given another number of samples than it declares.
static bool has_open_batch(const ab_forward *forward, const abele_port *port) {
    return port->rank > 0 && !port->is_sequence &&
           (port->shape[0] == 1 || (port->shape[0] > 1 && forward->trains));
}

static void check_shape(ab_graph *g, const ab_forward *forward, const abele_port *port,
                        const ab_type *given) {
    bool fits = port->rank < 0 || port->rank == given->rank, rest_fits = fits;
    for (int i = has_open_batch(forward, port); rest_fits && i < port->rank; i++) {
        bool same = port->shape[i] < 0 || port->shape[i] == given->dim[i];
        fits &= same;
        rest_fits &= same || i == 0;
    }
    if (fits) return;
    long_text declared = {""};
    for (int i = 0; i < port->rank; i++) {
        if (port->shape[i] >= 0)
            append(&declared, "%s%" PRId64, i ? ", " : "", port->shape[i]);
        else
            append(&declared, "%s%s", i ? ", " : "", port->dim_names[i] ? port->dim_names[i] : "?");
    }
    ab_raise(g, ABELE_INVALID, "input '%s' has the shape %s, but the model takes [%s]%s",
             port->name, ab_shape_text(given).text, declared.text,
             rest_fits ? "; a model exported with a free batch size, or a batch of 1, takes any"
                       : "");
}

// Finds the batch that is given to inputs declared for another.
static void count_samples(ab_graph *g, ab_forward *forward, const ab_onnx_graph *graph,
                          ab_feeds feeds) {
    forward->declared = forward->samples = 1;
    const abele_port *first = NULL;
    for (const ab_feed *feed = feeds.at; feed < feeds.at + feeds.count; feed++) {
        const abele_port *port = &graph->inputs[feed->port];
        int64_t given = feed->type.dim[0];
        if (!has_open_batch(forward, port)) continue;
        forward->one_sample |= port->shape[0] == 1;
        if (given == port->shape[0]) continue;
        AB_EXPECT(g, !first || (forward->samples == given && forward->declared == port->shape[0]),
                  "input '%s' has %" PRId64 " samples for the model's %" PRId64
                  ", but input '%s' has %" PRId64 " for %" PRId64,
                  first->name, forward->samples, forward->declared, port->name, given,
                  port->shape[0]);
        forward->declared = port->shape[0];
        forward->samples = given;
        first = port;
    }
}

// The caller may have made further inputs, after the feeds.
static size_t count_inputs(const ab_graph *g, size_t feeds) {
    size_t count = feeds;
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (n->op == AB_OP_INPUT && (size_t)n->attr->index >= count)
            count = (size_t)n->attr->index + 1;
    }
    return count;
}

// Returns, for each input, whether it has another number of samples than the model.
static bool *bind_inputs(ab_graph *g, ab_forward *forward, const ab_onnx_graph *graph,
                         ab_feeds feeds) {
    bool *batched = AB_ALLOC(g, bool, count_inputs(g, feeds.count));
    for (size_t i = 0, k = 0; i < graph->input_count; i++) {
        const abele_port *port = &graph->inputs[i];
        g->origin = ab_need(g, ab_arena_printf(&g->arena, "input '%s'", port->name));
        bool is_given = k < feeds.count && feeds.at[k].port == i;
        ab_value **items = NULL;
        size_t count = 0;
        for (; k < feeds.count && feeds.at[k].port == i; k++) {
            ab_type type = ab_input_type(graph, &feeds.at[k]);
            if (type.dtype == ABELE_NO_TYPE) continue;
            batched[k] = has_open_batch(forward, port) && type.dim[0] != port->shape[0];
            if (batched[k]) type.dim[0] = forward->declared;
            AB_PUSH(g, items, count, ab_input(g, &type, k));
        }
        ab_value *value = port->is_sequence && is_given
                              ? ab_make_sequence(g, port->dtype, items, count)
                          : count ? items[0]
                                  : ab_make_nothing(g);
        ab_bind(g, &forward->lowering.tensors, port->name, value);
    }
    g->origin = NULL;
    return batched;
}

void ab_build_forward(ab_graph *g, ab_forward *forward, ab_feeds feeds) {
    const ab_onnx_graph *graph = ab_model_graph(forward->lowering.model);
    while (feeds.count && feeds.at[feeds.count - 1].port >= graph->input_count) feeds.count--;
    for (const ab_feed *feed = feeds.at; feed < feeds.at + feeds.count; feed++)
        if (!graph->inputs[feed->port].is_sequence)
            check_shape(g, forward, &graph->inputs[feed->port], &feed->type);
    count_samples(g, forward, graph, feeds);
    const bool *batched = bind_inputs(g, forward, graph, feeds);
    bool differs = forward->samples != forward->declared;
    if (differs && g->observer)
        g->observer->refusal = ab_need(
            g, ab_arena_printf(&g->arena,
                               "the model takes only batches of %" PRId64 ", not of %" PRId64
                               "; use that size, or export it with a free batch size",
                               forward->declared, forward->samples));
    ab_lower(g, &forward->lowering);
    if (g->observer) g->observer->refusal = NULL;
    if (forward->passes & AB_PASS_RECOGNIZE) ab_recognize(g);
    if (differs && forward->declared == 1) ab_batch(g, forward->samples, batched);
    if (differs && forward->declared > 1)
        ab_resize_batch(g, forward->declared, forward->samples, batched);
}

ab_value *ab_as_seen(ab_graph *g, const ab_forward *forward, ab_value *lowered,
                     ab_value *elements) {
    ab_type shape = forward->declared == 1 ? ab_batched_shape(g, lowered, forward->samples)
                                           : ab_resolve(lowered)->type;
    return ab_reshape(g, elements ? elements : ab_resolve(lowered), &shape);
}

ab_value *ab_forward_tensor(ab_graph *g, ab_forward *forward, const char *name, ab_value *value) {
    ab_value *lowered = ab_lowered(g, &forward->lowering, name);
    AB_EXPECT(g, ab_is_tensor(lowered), "'%s' is %s, not a tensor", name,
              ab_value_text(lowered).text);
    return ab_as_seen(g, forward, lowered, value);
}
