// Types and shapes of a model's tensors, found by lowering it.
#include <string.h>

#include "api/inputs.h"
#include "cpu/cpu.h"
#include "ir/build.h"
#include "onnx/typos.h"
#include "runtime/probe.h"

typedef struct {
    const abele_model *model;
    const abele_tensor *inputs;
    size_t input_count;
    const char *name; // may be NULL, to see only whether the model takes the inputs
    ab_type type;
    bool reads_weights, hid_weights;
} inference;

// Shapes seldom depend on a large weight, and as a constant it might have to be copied.
static void hide_large_weights(ab_graph *g, inference *job, ab_names *tensors) {
    enum { LARGE_BYTES = 256 << 10 };
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(job->model, &count);
    for (size_t i = 0; i < count; i++) {
        const ab_type *type = &stored[i].tensor->type;
        if (stored[i].role != ABELE_WEIGHT || ab_bytes(type) < LARGE_BYTES) continue;
        ab_bind(g, tensors, stored[i].name, ab_state(g, type, i));
        job->hid_weights = true;
    }
}

static void infer(ab_graph *g, void *context) {
    inference *job = context;
    const ab_onnx_graph *graph = ab_model_graph(job->model);
    ab_feeds feeds = {AB_ALLOC(g, ab_feed, job->input_count), job->input_count};
    abele_status status = ab_match_inputs(graph, job->inputs, job->input_count, feeds.at,
                                          AB_ALLOC(g, size_t, graph->input_count), g->err);
    if (status != ABELE_OK) ab_reraise(g, status);
    ab_forward forward = {.lowering = {.model = job->model, .mode = AB_AS_WRITTEN}};
    forward.lowering.random_key = ab_int_scalar(g, ABELE_INT64, 0);
    if (!job->reads_weights) hide_large_weights(g, job, &forward.lowering.tensors);
    ab_build_forward(g, &forward, feeds);
    if (job->name) job->type = ab_forward_tensor(g, &forward, job->name, NULL)->type;
}

// A loop over constants may never end. The device asks ten times a second.
static bool has_waited_enough(void *context) {
    enum { MOST_ASKS = 5 };
    return ++*(int *)context >= MOST_ASKS;
}

static abele_status try_to_infer(inference *job, abele_error *err) {
    ab_device *device;
    AB_TRY(ab_cpu_open(1, &device, err));
    int asks = 0;
    device->interrupt = has_waited_enough;
    device->interrupt_context = &asks;
    ab_prober prober = ab_make_prober(device, AB_PASS_ALL);
    ab_graph g = {.evaluate = device->evaluate, .observer = &prober.observer};
    abele_status status = ab_graph_try(&g, infer, job, err);
    ab_arena_free(&g.arena);
    ab_free_prober(&prober);
    device->close(device);
    if (status == ABELE_INTERRUPTED)
        return ab_fail(err, ABELE_NEEDS_DATA,
                       "a shape depends on a loop that only a run can finish");
    if (status != ABELE_NEEDS_DATA || !job->hid_weights || job->reads_weights) return status;
    job->reads_weights = true;
    return try_to_infer(job, err);
}

// Returns whether any dimension took `size`.
static bool shape_example(const abele_port *port, int64_t batch, int64_t size,
                          abele_tensor *input) {
    bool sized = false;
    *input = (abele_tensor){.name = port->name, .dtype = port->dtype, .rank = port->rank};
    for (int i = 0; i < port->rank; i++) {
        bool free = port->shape[i] < 0;
        input->shape[i] = i == 0 && (free || port->shape[0] == 1) ? batch
                          : free                                  ? size
                                                                  : port->shape[i];
        sized |= free && i > 0;
    }
    return sized;
}

enum { MOST_SIZES = 24 };

// The usual sizes, and then those of the weights, since a free width must fit the first layer.
static size_t list_sizes(const abele_model *model, int64_t *sizes) {
    static const int64_t usual[] = {32, 224, 28, 128, 64, 256, 16, 8, 3, 1};
    memcpy(sizes, usual, sizeof usual);
    size_t count = AB_LEN(usual), stored_count;
    const ab_onnx_stored *stored = ab_model_stored(model, &stored_count);
    for (size_t i = 0; i < stored_count; i++) {
        const ab_type *type = &stored[i].tensor->type;
        if (stored[i].role != ABELE_WEIGHT || type->rank < 2) continue;
        for (int axis = 0; axis < 2 && count < MOST_SIZES; axis++) {
            size_t k = 0;
            while (k < count && sizes[k] != type->dim[axis]) k++;
            if (k == count && type->dim[axis] > 0) sizes[count++] = type->dim[axis];
        }
    }
    return count;
}

abele_status abele_model_example_inputs(const abele_model *model, int64_t batch,
                                        abele_tensor *inputs, abele_error *err) {
    if (!model) return ab_fail(err, ABELE_INVALID, "the model is NULL");
    if (batch < 1)
        return ab_fail(err, ABELE_INVALID, "the batch size must be positive, not %" PRId64, batch);
    const ab_onnx_graph *graph = ab_model_graph(model);
    if (graph->input_count && !inputs)
        return ab_fail(err, ABELE_INVALID, "the array of inputs is NULL");
    for (size_t i = 0; i < graph->input_count; i++)
        if (graph->inputs[i].rank < 0 || graph->inputs[i].dtype == ABELE_NO_TYPE)
            return ab_fail(err, ABELE_INVALID,
                           "the model does not declare the type and rank of input '%s'",
                           graph->inputs[i].name);
    inference job = {.model = model, .inputs = inputs, .input_count = graph->input_count};
    abele_status first = ABELE_OK;
    bool sized = true;
    int64_t sizes[MOST_SIZES];
    for (size_t k = 0, count = list_sizes(model, sizes); k < count && sized; k++) {
        sized = false;
        for (size_t i = 0; i < graph->input_count; i++)
            sized |= shape_example(&graph->inputs[i], batch, sizes[k], &inputs[i]);
        abele_status status = try_to_infer(&job, k == 0 ? err : NULL);
        if (status == ABELE_OK || status == ABELE_NEEDS_DATA) return ABELE_OK;
        if (k == 0) first = status;
    }
    if (sized)
        ab_error_context(err, "no usual size suits the free dimensions; with %" PRId64, sizes[0]);
    return first;
}

abele_status abele_model_infer(const abele_model *model, const abele_tensor *inputs,
                               size_t input_count, const char *name, abele_tensor *out,
                               abele_error *err) {
    if (!model || !name || !out)
        return ab_fail(err, ABELE_INVALID, "the model, the name or the result is NULL");
    if (!ab_model_has_tensor(model, name))
        return ab_no_tensor(model, name, err, "the model has no tensor '%s'", name);
    inference job = {.model = model, .inputs = inputs, .input_count = input_count, .name = name};
    ab_arena arena = {0};
    abele_status status = ABELE_OK;
    if (input_count == 0) {
        job.input_count = ab_model_graph(model)->input_count;
        abele_tensor *examples = AB_NEW(&arena, abele_tensor, job.input_count);
        status = examples ? abele_model_example_inputs(model, 1, examples, err) : ab_no_memory(err);
        job.inputs = examples;
    }
    if (status == ABELE_OK) status = try_to_infer(&job, err);
    ab_arena_free(&arena);
    if (status == ABELE_OK) *out = ab_tensor_view(name, &job.type, NULL);
    return status;
}
