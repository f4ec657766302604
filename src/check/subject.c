#include "check/subject.h"

#include <string.h>

#include "base/element.h"
#include "base/random.h"
#include "fit/batches.h"

enum { FREE_BATCH = 2, MOST_DRAWN = 1 << 27 };

static abele_status draw(ab_subject *s, abele_tensor *input, uint64_t key, ab_drawing drawing,
                         abele_error *err) {
    ab_type type;
    AB_TRY(ab_tensor_type(input, &type, err));
    if (ab_elements(&type) > MOST_DRAWN)
        return ab_fail(err, ABELE_UNSUPPORTED, "input '%s' is %s, which is too large to generate",
                       input->name, ab_type_text(&type).text);
    void *data = ab_arena_alloc(&s->arena, ab_bytes(&type), 1);
    if (!data) return ab_no_memory(err);
    bool is_mask = strcasestr(input->name, "mask"), wide = drawing == AB_DRAW_WIDELY;
    for (int64_t i = 0, count = ab_elements(&type); i < count; i++) {
        double unit = ab_random_unit(key, (uint64_t)i);
        double real = wide ? 4 * unit - 2 : 0.05 + 0.9 * unit;
        double whole = wide ? unit < 0.5 : type.dtype == ABELE_BOOL;
        ab_store_real(data, type.dtype, i, is_mask ? 1 : ab_is_float(type.dtype) ? real : whole);
    }
    input->data = data;
    return ABELE_OK;
}

static abele_status draw_inputs(ab_subject *s, ab_drawing drawing, abele_data *out,
                                abele_error *err) {
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    abele_tensor *inputs = AB_NEW(&s->arena, abele_tensor, graph->input_count);
    if (!inputs) return ab_no_memory(err);
    int64_t batch = s->options.batch_size ? s->options.batch_size : FREE_BATCH;
    for (const abele_port *port = graph->inputs; port < graph->inputs + graph->input_count; port++)
        if (!s->options.batch_size && port->rank > 0 && port->shape[0] > 0) batch = 1;
    AB_TRY(abele_model_example_inputs(s->model, batch, inputs, err));
    for (size_t i = 0; i < graph->input_count; i++)
        AB_TRY(draw(s, &inputs[i], ab_random_bits(s->options.seed, i), drawing, err));
    *out = (abele_data){.arrays = inputs, .count = graph->input_count};
    return ABELE_OK;
}

static abele_status pick_inputs(ab_subject *s, const abele_data *data, abele_data *out,
                                abele_error *err) {
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    *out = *data;
    for (size_t i = 0; i < graph->input_count; i++)
        if (graph->inputs[i].is_sequence || graph->inputs[i].is_optional) return ABELE_OK;
    ab_batches batches;
    abele_status status = ab_batches_match(s->model, data, NULL, false, &s->arena, &batches, err);
    if (status != ABELE_OK) ab_error_context(err, "the data");
    AB_TRY(status);
    for (size_t i = 0; i < batches.input_count; i++) {
        const abele_port *port = &graph->inputs[i];
        int64_t size = s->options.batch_size, *rows = batches.inputs[i].shape;
        if (!size && port->rank > 0 && port->shape[0] > 1) size = port->shape[0];
        if (size && batches.inputs[i].rank > 0) *rows = ab_min64(*rows, size);
    }
    *out = (abele_data){.arrays = batches.inputs, .count = batches.input_count};
    return ABELE_OK;
}

// Returns the memory for its data, or NULL.
static void *add_source(ab_subject *s, ab_subject_input source) {
    s->sources[s->source_count] = source;
    return s->data[s->source_count++] = ab_arena_alloc(&s->arena, ab_bytes(&source.type), 1);
}

static abele_status add_feed(ab_subject *s, const ab_feed *feed, abele_error *err) {
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    const char *name = graph->inputs[feed->port].name;
    ab_type type = ab_input_type(graph, feed);
    if (type.dtype != ABELE_NO_TYPE) AB_TRY(ab_type_check(&type, err));
    void *data = add_source(s, (ab_subject_input){name, type, NULL, ab_is_float(type.dtype)});
    if (!data) return ab_no_memory(err);
    if (ab_bytes(&type) == 0) return ABELE_OK;
    const abele_tensor *given = feed->tensor;
    abele_status status = given->data ? ab_convert(data, type.dtype, given->data, given->dtype,
                                                   ab_elements(&type), err)
                                      : ab_fail(err, ABELE_INVALID, "its data is NULL");
    if (status != ABELE_OK) ab_error_context(err, "input '%s'", name);
    return status;
}

// It lies as it does in a session, so that the same kernels are chosen.
static abele_status add_stored(ab_subject *s, const ab_onnx_stored *stored, abele_error *err) {
    const ab_type *type = &stored->tensor->type;
    void *data = add_source(
        s, (ab_subject_input){stored->name, ab_type_permuted(type, stored->order), stored->order,
                              stored->role == ABELE_WEIGHT && stored->trained});
    if (!data) return ab_no_memory(err);
    int64_t to[AB_MAX_RANK], from[AB_MAX_RANK];
    ab_dense_strides(type, stored->order, to);
    ab_dense_strides(type, NULL, from);
    ab_copy_strided(type, data, to, stored->tensor->data, from);
    return ABELE_OK;
}

abele_status ab_gather_sources(ab_subject *s, const abele_data *data, ab_drawing drawing,
                               abele_error *err) {
    abele_data inputs = {0};
    AB_TRY(data ? pick_inputs(s, data, &inputs, err) : draw_inputs(s, drawing, &inputs, err));
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    size_t stored_count;
    const ab_onnx_stored *stored = ab_model_stored(s->model, &stored_count);
    s->feeds = (ab_feeds){AB_NEW(&s->arena, ab_feed, inputs.count), inputs.count};
    s->sources = AB_NEW(&s->arena, ab_subject_input, inputs.count + stored_count);
    s->data = AB_NEW(&s->arena, void *, inputs.count + stored_count + 2);
    size_t *ends = AB_NEW(&s->arena, size_t, graph->input_count);
    if (!s->feeds.at || !s->sources || !s->data || !ends) return ab_no_memory(err);
    AB_TRY(ab_match_inputs(graph, inputs.arrays, inputs.count, s->feeds.at, ends, err));
    for (size_t i = 0; i < inputs.count; i++) AB_TRY(add_feed(s, &s->feeds.at[i], err));
    for (size_t i = 0; i < stored_count; i++)
        if (stored[i].role != ABELE_CONSTANT) AB_TRY(add_stored(s, &stored[i], err));
    s->data[s->source_count] = &s->step;
    s->data[s->source_count + 1] = &s->direction;
    return ABELE_OK;
}
