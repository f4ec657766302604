// Saving a session's model: for use, or with all that training needs to go on.
#include <string.h>

#include "api/session_precision.h"
#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "onnx/checkpoint.h"
#include "onnx/prepare.h"

// ---- For use ----

// The state that the session began with no longer suits the weights.
static bool is_old_state(const void *context, const char *name) {
    (void)context;
    return ab_is_saved_state(name);
}

typedef struct {
    const abele_session *s;
    const abele_model *model;
} source;

static void fetch_stored(void *context, size_t index, void *to) {
    const source *from = context;
    size_t count;
    const ab_onnx_stored *stored = &ab_model_stored(from->model, &count)[index];
    const ab_held *held = ab_names_get(&from->s->held_names, stored->name);
    ab_type type = held ? ab_model_type(held) : (ab_type){0};
    if (held && ab_same_type(&type, &stored->tensor->type))
        ab_get_for_model(held, to);
    else
        memcpy(to, stored->tensor->data, ab_bytes(&stored->tensor->type));
}

static abele_status save(abele_session *s, const char *path, abele_error *err) {
    if (!path) return ab_fail(err, ABELE_INVALID, "the path is NULL");
    for (size_t i = 0; i < s->variable_count; i++)
        AB_TRY(ab_fetch_held(s, s->variables[i]->held, AB_STAGE(0), err));
    if (ab_own_stage(s) > 0) return ABELE_OK;
    abele_model *copy;
    AB_TRY(ab_model_without_unread(s->model, is_old_state, NULL, &copy, err));
    source from = {s, copy ? copy : s->model};
    abele_status status =
        ab_model_save_trained(from.model, fetch_stored, &from, ab_trains(s), path, err);
    abele_model_free(copy);
    return status;
}

abele_status abele_session_save(abele_session *s, const char *path, abele_error *err) {
    AB_READ_SESSION(s, err);
    int64_t failures = ab_failures(s->chain);
    abele_status status = save(s, path, err);
    for (size_t i = 0; i < s->variable_count; i++) ab_release_held(s, s->variables[i]->held);
    return ab_agree_stages(s, "saving", failures, status, err);
}

// ---- With its state ----

static bool is_variable(const void *session, const char *name) {
    return ab_find_variable(session, name) != NULL;
}

static void fetch_listed(void *context, size_t index, void *to) {
    ab_get_for_model(((ab_held **)context)[index], to);
}

static bool is_needed_to_resume(const ab_held *held) {
    return held->kind != ABELE_ACCUMULATOR_STATE &&
           (held->kind == ABELE_MODEL_STATE || !held->owner || held->owner->is_reached ||
            held->initial.data || held->was_written);
}

static abele_status save_state(abele_session *s, const abele_model *model, const abele_names *names,
                               const char *path, abele_error *err) {
    if (!path || (names && names->count && !names->names))
        return ab_fail(err, ABELE_INVALID, "the path or the array of names is NULL");
    int64_t position = *ab_counter(s, AB_STATE_POSITION);
    if (!names && ab_trains(s) && position > 0)
        return ab_fail(err, ABELE_INVALID,
                       "state is saved between updates, but %" PRId64 " of %" PRId64
                       " micro-batches have been accumulated",
                       position, ab_micro_batches(&s->options));
    size_t most = names ? names->count : s->held_count, count = 0;
    ab_held **chosen = AB_NEW(&s->reads, ab_held *, most);
    ab_saved *saved = AB_NEW(&s->reads, ab_saved, most);
    if (!chosen || !saved) return ab_no_memory(err);
    for (size_t i = 0; i < most; i++) {
        ab_held *held = names ? NULL : s->held[i];
        if (names) AB_TRY(ab_find_held(s, names->names[i], &held, err));
        if (!names && !is_needed_to_resume(held)) continue;
        chosen[count] = held;
        saved[count++] = (ab_saved){held->name, ab_model_type(held),
                                    held->owner ? held->owner->held->name : NULL};
    }
    if (!model) model = s->model;
    abele_model *copy;
    AB_TRY(ab_model_with_initializers(model, is_variable, s, &copy, err));
    abele_status status = ABELE_OK;
    for (size_t i = 0; i < count && status == ABELE_OK; i++)
        status = ab_fetch_held(s, chosen[i], AB_STAGE(0), err);
    if (status == ABELE_OK && ab_own_stage(s) == 0)
        status = ab_model_save_with(copy ? copy : model, saved, count, fetch_listed, (void *)chosen,
                                    path, err);
    for (size_t i = 0; i < count; i++) ab_release_held(s, chosen[i]);
    abele_model_free(copy);
    return status;
}

abele_status abele_session_save_state(abele_session *s, const abele_model *model,
                                      const abele_names *names, const char *path,
                                      abele_error *err) {
    AB_READ_SESSION(s, err);
    int64_t failures = ab_failures(s->chain);
    return ab_agree_stages(s, "saving", failures, save_state(s, model, names, path, err), err);
}
