// Running, evaluating and stepping.
#include <math.h>

#include "api/session.h"
#include "base/element.h"

// A result of the last run may come back as an input, and this run would write over it.
static bool is_in_arena(const abele_session *s, const void *data) {
    return (uintptr_t)data - (uintptr_t)s->memory.arena < s->memory.arena_bytes;
}

static abele_status feed(abele_session *s, size_t index, const ab_type *type, abele_error *err) {
    const abele_tensor *tensor = s->matched[index];
    if (!tensor->data && ab_elements(type) > 0)
        return ab_fail(err, ABELE_INVALID, "its data is NULL");
    s->memory.inputs[index] = (void *)tensor->data;
    if (tensor->data && tensor->dtype == type->dtype && !is_in_arena(s, tensor->data) &&
        (uintptr_t)tensor->data % abele_dtype_size(type->dtype) == 0)
        return ABELE_OK;
    ab_staging *staging = &s->staging[index];
    if (!ab_buffer_reserve(&staging->data, &staging->capacity, ab_bytes(type)))
        return ab_no_memory(err);
    s->memory.inputs[index] = staging->data;
    return ab_convert(staging->data, type->dtype, tensor->data, tensor->dtype, ab_elements(type),
                      err);
}

static abele_status feed_all(abele_session *s, const ab_compiled *c, abele_error *err) {
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    for (size_t i = 0, count = ab_feed_count(s, c->mode); i < count; i++) {
        abele_status status = feed(s, i, &c->needed[i], err);
        if (status == ABELE_OK) continue;
        if (i < graph->input_count)
            ab_error_context(err, "input '%s'", graph->inputs[i].name);
        else
            ab_error_context(err, "the target");
        return status;
    }
    return ABELE_OK;
}

static double metric(const ab_compiled *c, size_t output) {
    return ab_load_real(ab_at(c->program.outputs[output]), c->loss_dtype, 0);
}

static abele_status run(abele_session *s, abele_mode mode, const abele_tensor *inputs,
                        size_t input_count, const abele_tensor *target, abele_metrics *metrics,
                        abele_error *err) {
    AB_NEED_SESSION(s, err);
    ab_compiled *c;
    AB_TRY(ab_find_program(s, mode, inputs, input_count, target, &c, err));
    AB_TRY(feed_all(s, c, err));
    s->last_run = NULL;
    AB_TRY(ab_program_run(&c->program, s->device, &s->memory, err));
    s->last_run = c;
    ab_arena_free(&s->reads);
    // Inference between training steps draws nothing, so it leaves their random numbers alone.
    if (mode == ABELE_STEP || s->options.loss == ABELE_LOSS_NONE)
        ++*(uint64_t *)s->memory.states[AB_STATE_RANDOM_KEY];
    if (mode == ABELE_STEP) ++*(int64_t *)s->memory.states[AB_STATE_STEPS];
    if (!metrics) return ABELE_OK;
    double count = metric(c, AB_OUT_LOSS_COUNT);
    *metrics = (abele_metrics){count > 0 ? metric(c, AB_OUT_LOSS_SUM) / count : NAN,
                               count > 0 && c->classifies ? metric(c, AB_OUT_CORRECT) / count : NAN,
                               count};
    return ABELE_OK;
}

abele_status abele_session_run(abele_session *s, const abele_tensor *inputs, size_t input_count,
                               abele_error *err) {
    return run(s, ABELE_RUN, inputs, input_count, NULL, NULL, err);
}

abele_status abele_session_evaluate(abele_session *s, const abele_tensor *inputs,
                                    size_t input_count, const abele_tensor *target,
                                    abele_metrics *metrics, abele_error *err) {
    return run(s, ABELE_EVALUATE, inputs, input_count, target, metrics, err);
}

abele_status abele_session_step(abele_session *s, const abele_tensor *inputs, size_t input_count,
                                const abele_tensor *target, abele_metrics *metrics,
                                abele_error *err) {
    return run(s, ABELE_STEP, inputs, input_count, target, metrics, err);
}
