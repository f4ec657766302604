// Making and freeing sessions, and their options.
#include "api/session.h"

#include <stdlib.h>

#include "cpu/cpu.h"

enum { DEFAULT_MAX_PROGRAMS = 16 };

static abele_status check_options(const abele_model *model, const abele_options *o,
                                  abele_error *err) {
    if ((unsigned)o->loss > ABELE_LOSS_TENSOR)
        return ab_fail(err, ABELE_INVALID, "%d is no kind of loss", (int)o->loss);
    if (o->max_programs < 0)
        return ab_fail(err, ABELE_INVALID, "max_programs must not be negative, but is %d",
                       o->max_programs);
    if (o->loss == ABELE_LOSS_NONE) return ABELE_OK;
    if (o->loss_tensor && !ab_model_has_tensor(model, o->loss_tensor))
        return ab_fail(err, ABELE_INVALID, "the model has no tensor '%s' to take the loss of",
                       o->loss_tensor);
    if (!o->loss_tensor && ab_model_graph(model)->output_count == 0)
        return ab_fail(err, ABELE_INVALID, "the model has no output to take the loss of");
    return ab_check_optimizer(&o->optimizer, err);
}

static bool own_string(abele_session *s, const char **text) {
    if (!*text) return true;
    *text = ab_arena_string(&s->arena, *text);
    return *text != NULL;
}

static abele_status set_up(abele_session *s, const abele_model *model, abele_error *err) {
    abele_options *o = &s->options;
    AB_TRY(abele_model_check_operators(model, err));
    AB_TRY(check_options(model, o, err));
    AB_TRY(ab_passes_without(o->disabled_passes, &s->passes, err));
    AB_TRY(ab_cpu_open(o->threads, &s->device, err));
    AB_TRY(ab_model_snapshot(model, o->loss != ABELE_LOSS_NONE, &s->model, err));
    o->threads = s->device->threads;
    if (o->max_programs == 0) o->max_programs = DEFAULT_MAX_PROGRAMS;
    s->feed_ends = AB_NEW(&s->arena, size_t, ab_model_graph(s->model)->input_count);
    if (!s->feed_ends || !own_string(s, &o->loss_tensor) || !own_string(s, &o->disabled_passes))
        return ab_no_memory(err);
    return ab_create_state(s, err);
}

abele_status abele_session_create(const abele_model *model, const abele_options *options,
                                  abele_session **out, abele_error *err) {
    if (out) *out = NULL;
    if (!model || !out) return ab_fail(err, ABELE_INVALID, "the model or the result is NULL");
    abele_session *s = calloc(1, sizeof *s);
    if (!s) return ab_no_memory(err);
    if (options) s->options = *options;
    abele_status status = set_up(s, model, err);
    if (status == ABELE_OK)
        *out = s;
    else
        abele_session_free(s);
    return status;
}

void abele_session_free(abele_session *s) {
    if (!s) return;
    ab_keep_programs(s, 0);
    for (size_t i = 0; i < s->feed_capacity; i++)
        ab_buffer_free(s->staging[i].data, s->staging[i].capacity);
    ab_buffer_free(s->memory.arena, s->memory.arena_bytes);
    ab_buffer_free(s->state_block, s->weight_bytes + s->optimizer_bytes);
    if (s->device) s->device->close(s->device);
    abele_model_free(s->model);
    ab_arena_free(&s->reads);
    ab_arena_free(&s->arena);
    free(s);
}

const abele_model *abele_session_model(const abele_session *s) { return s ? s->model : NULL; }
const abele_options *abele_session_options(const abele_session *s) {
    return s ? &s->options : NULL;
}
const char *abele_session_isa(const abele_session *s) { return s ? s->device->isa : NULL; }

const char *abele_session_warning(const abele_session *s) {
    return s && *s->warning ? s->warning : NULL;
}

abele_status abele_session_set_learning_rate(abele_session *s, double rate, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (s->options.loss == ABELE_LOSS_NONE)
        return ab_fail(err, ABELE_INVALID, "a session without a loss has no learning rate");
    abele_optimizer changed = s->options.optimizer;
    changed.learning_rate = rate;
    AB_TRY(ab_check_optimizer(&changed, err));
    s->options.optimizer = changed;
    *(double *)s->memory.states[AB_STATE_RATE] = rate;
    return ABELE_OK;
}
