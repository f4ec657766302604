// Preparing a model as the flags say.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"

// Patterns apply to the model as it came, so that --freeze '*' leaves a new head to be trained.
// One that fits nothing there gets its turn after the head is added.
static abele_status edit_with_head(const arguments *args, abele_model *model, bool *waiting,
                                   abele_error *err) {
    for (size_t i = 0; i < args->edit_count; i++) {
        abele_status status = args->edits[i].apply(model, args->edits[i].pattern, err);
        waiting[i] = status == ABELE_INVALID && args->classes;
        if (!waiting[i]) TRY(status);
    }
    if (!args->classes) return ABELE_OK;
    abele_head head = {args->classes, args->from, (abele_pool)args->pool, args->seed};
    TRY(abele_model_add_head(model, &head, err));
    for (size_t i = 0; i < args->edit_count; i++)
        if (waiting[i]) TRY(args->edits[i].apply(model, args->edits[i].pattern, err));
    return ABELE_OK;
}

abele_status open_model(const arguments *args, abele_model **out, abele_error *err) {
    TRY(abele_model_load(args->model, out, err));
    bool *waiting = calloc(args->edit_count + 1, sizeof *waiting);
    abele_status status = waiting ? edit_with_head(args, *out, waiting, err) : no_memory(err);
    free(waiting);
    return status;
}

abele_options inference_options(const arguments *args) {
    static const abele_dtype precisions[] = {ABELE_NO_TYPE, ABELE_FLOAT16, ABELE_BFLOAT16};
    return (abele_options){.memory = args->memory,
                           .precision = precisions[args->precision],
                           .cache_folder = args->cache};
}

static const char *const losses[] = {
    [ABELE_LOSS_CROSS_ENTROPY] = "cross-entropy",
    [ABELE_LOSS_BINARY_CROSS_ENTROPY] = "binary-cross-entropy",
    [ABELE_LOSS_MSE] = "mse",
    [ABELE_LOSS_L1] = "l1",
};

abele_options training_options(const arguments *args) {
    abele_options options = inference_options(args);
    options.loss = ABELE_LOSS_TENSOR;
    options.optimizer = abele_optimizer_defaults((abele_optimizer_kind)args->optimizer);
    options.seed = args->seed;
    for (size_t i = 0; args->loss && i < LEN(losses); i++)
        if (losses[i] && strcmp(args->loss, losses[i]) == 0) options.loss = (abele_loss)i;
    if (options.loss == ABELE_LOSS_TENSOR) options.loss_tensor = args->loss;
    if (!isnan(args->learning_rate)) options.optimizer.learning_rate = args->learning_rate;
    if (!isnan(args->weight_decay)) options.optimizer.weight_decay = args->weight_decay;
    options.optimizer.momentum = args->momentum;
    return options;
}

abele_status create_trainer(const abele_model *model, const abele_options *options,
                            abele_session **out, abele_error *err) {
    abele_status status = abele_session_create(model, options, out, err);
    const char *tensor = options->loss_tensor;
    if (status != ABELE_INVALID || !tensor || !strstr(err->message, tensor)) return status;
    static const char known[] =
        "--loss takes cross-entropy, binary-cross-entropy, mse, l1 or the name of a tensor";
    abele_suggestion meant = {.word = tensor};
    for (size_t i = 0; i < LEN(losses); i++) abele_suggest(&meant, losses[i]);
    if (!meant.nearest) return refuse(err, "%s, and %s", known, err->message);
    set_error(err, status, "%s, not '%s'", known, tensor);
    abele_add_suggestion(err, &meant);
    return status;
}

int64_t element_count(const abele_tensor *tensor) {
    int64_t count = 1;
    for (int i = 0; i < tensor->rank; i++) count *= tensor->shape[i];
    return count;
}

weight_count count_trained(const abele_model *model) {
    weight_count count = {0};
    abele_stored stored;
    for (size_t i = 0; abele_model_stored(model, i, &stored); i++) {
        if (!stored.trained || stored.role != ABELE_WEIGHT) continue;
        count.tensors++;
        count.values += element_count(&stored.tensor);
    }
    return count;
}

size_t planned_bytes(const abele_plan *plan) {
    return plan->weight_bytes + plan->optimizer_bytes + plan->constant_bytes +
           plan->activation_bytes + plan->scratch_bytes - plan->offloaded_bytes;
}

abele_status make_examples(const arguments *args, const abele_model *model, int64_t usual_batch,
                           example_inputs *out, abele_error *err) {
    *out = (example_inputs){.batch = args->batch_size ? args->batch_size : usual_batch};
    int64_t fixed = 0;
    for (abele_port port; abele_model_input(model, out->count, &port); out->count++)
        if (out->count == 0 && port.rank > 0 && port.shape[0] > 1) fixed = port.shape[0];
    if (fixed && args->batch_size && args->batch_size != fixed)
        return refuse(err, "the model takes only batches of %" PRId64 ", not of %" PRId64, fixed,
                      args->batch_size);
    if (fixed) out->batch = fixed;
    out->tensors = calloc(out->count + 1, sizeof *out->tensors);
    if (!out->tensors) return no_memory(err);
    return abele_model_example_inputs(model, fixed ? 1 : out->batch, out->tensors, err);
}
