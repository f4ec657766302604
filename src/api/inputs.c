#include "api/inputs.h"

#include <stdio.h>
#include <string.h>

#include "ir/build.h"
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

abele_status ab_match_inputs(const ab_onnx_graph *graph, const abele_tensor *given, size_t count,
                             const abele_tensor **matched, ab_type *types, abele_error *err) {
    for (size_t i = 0; i < graph->input_count; i++) matched[i] = NULL;
    if (count && !given) return ab_fail(err, ABELE_INVALID, "the array of inputs is NULL");
    for (size_t k = 0; k < count; k++) {
        size_t i = given[k].name ? 0 : k;
        while (given[k].name && i < graph->input_count &&
               strcmp(given[k].name, graph->inputs[i].name) != 0)
            i++;
        if (i >= graph->input_count && given[k].name)
            return ab_fail(err, ABELE_INVALID, "the model has no input '%s'; its inputs are %s",
                           given[k].name, input_names(graph).text);
        if (i >= graph->input_count)
            return ab_fail(err, ABELE_INVALID, "%zu inputs are given, and the model's are %s",
                           count, input_names(graph).text);
        if (matched[i])
            return ab_fail(err, ABELE_INVALID, "input '%s' is given twice", graph->inputs[i].name);
        matched[i] = &given[k];
        AB_TRY(ab_tensor_type(&given[k], &types[i], err));
    }
    for (size_t i = 0; i < graph->input_count; i++)
        if (!matched[i])
            return ab_fail(err, ABELE_INVALID, "input '%s' is missing; the model's inputs are %s",
                           graph->inputs[i].name, input_names(graph).text);
    return ABELE_OK;
}

ab_type ab_input_type(const ab_onnx_graph *graph, size_t index, const ab_type *given) {
    ab_type type = *given;
    if (graph->inputs[index].dtype != ABELE_NO_TYPE) type.dtype = graph->inputs[index].dtype;
    return type;
}

// Whether the input may be given another number of samples than it declares.
static bool has_open_batch(const ab_forward *forward, const abele_port *port) {
    return port->rank > 0 && (port->shape[0] == 1 || (port->shape[0] > 1 && forward->trains));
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
                          const ab_type *given) {
    forward->declared = forward->samples = 1;
    const abele_port *first = NULL;
    for (size_t i = 0; i < graph->input_count; i++) {
        const abele_port *port = &graph->inputs[i];
        forward->one_sample |= port->rank > 0 && port->shape[0] == 1;
        if (!has_open_batch(forward, port) || given[i].dim[0] == port->shape[0]) continue;
        AB_EXPECT(g,
                  !first ||
                      (forward->samples == given[i].dim[0] && forward->declared == port->shape[0]),
                  "input '%s' has %" PRId64 " samples for the model's %" PRId64
                  ", but input '%s' has %" PRId64 " for %" PRId64,
                  first->name, forward->samples, forward->declared, port->name, given[i].dim[0],
                  port->shape[0]);
        forward->declared = port->shape[0];
        forward->samples = given[i].dim[0];
        first = port;
    }
}

void ab_build_forward(ab_graph *g, ab_forward *forward, const ab_type *given) {
    const ab_onnx_graph *graph = ab_model_graph(forward->lowering.model);
    for (size_t i = 0; i < graph->input_count; i++)
        check_shape(g, forward, &graph->inputs[i], &given[i]);
    count_samples(g, forward, graph, given);
    bool differs = forward->samples != forward->declared,
         *batched = AB_ALLOC(g, bool, graph->input_count);
    for (size_t i = 0; i < graph->input_count; i++) {
        const abele_port *port = &graph->inputs[i];
        ab_type type = ab_input_type(graph, i, &given[i]);
        batched[i] = differs && port->rank > 0 && type.dim[0] == forward->samples &&
                     (port->shape[0] < 0 || port->shape[0] == forward->declared);
        if (batched[i]) type.dim[0] = forward->declared;
        g->origin = ab_need(g, ab_arena_printf(&g->arena, "input '%s'", port->name));
        ab_bind(g, &forward->lowering.tensors, port->name, ab_input(g, &type, i));
    }
    g->origin = NULL;
    ab_lower(g, &forward->lowering);
    g->origin = NULL;
    if (differs && forward->declared == 1) ab_batch(g, forward->samples, batched);
    if (differs && forward->declared > 1)
        ab_resize_batch(g, forward->declared, forward->samples, batched);
}

ab_value *ab_forward_tensor(ab_graph *g, ab_forward *forward, const char *name, ab_value *value) {
    ab_value *lowered = ab_lowered(g, &forward->lowering, name);
    ab_type shape = forward->declared == 1 ? ab_batched_shape(g, lowered, forward->samples)
                                           : ab_resolve(lowered)->type;
    return ab_reshape(g, value ? value : ab_resolve(lowered), &shape);
}
