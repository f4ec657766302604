// The models of a session.
#include <stdlib.h>

#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "onnx/model.h"
#include "onnx/typos.h"

static abele_status check_loss(const abele_session *s, const abele_model *model, const char *name,
                               abele_error *err) {
    if (!ab_trains(s)) return ABELE_OK;
    if (name && !ab_model_has_tensor(model, name))
        return ab_no_tensor(model, name, err, "the model has no tensor '%s' to take the loss of",
                            name);
    if (!name && ab_model_graph(model)->output_count == 0)
        return ab_fail(err, ABELE_INVALID, "the model has no output to take the loss of");
    return ABELE_OK;
}

void ab_free_member(ab_member *member) {
    if (!member) return;
    abele_model_free(member->model);
    ab_arena_free(&member->arena);
    free(member);
}

static void drop(abele_session *s, size_t index) {
    ab_member *member = s->members[index];
    ab_drop_programs(s, member);
    for (size_t i = 0; i < s->held_count; i++)
        s->held[i]->has_no_start |= s->held[i]->source == member;
    ab_free_member(member);
    s->members[index] = NULL;
}

static bool has_merged_statistics(const abele_model *model) {
    ab_model_analyse(model);
    for (size_t i = 0; i < model->stored_count; i++)
        if (ab_is_entangled(&model->stored_symbols[i]->facts)) return true;
    return false;
}

static abele_status fill(abele_session *s, ab_member *member, const abele_model *model,
                         const char *loss_tensor, abele_error *err) {
    // Statistics are set apart for inference too, so that it takes the weights that training saves.
    bool untie =
        s->options.dialect == ABELE_STANDARD && (ab_trains(s) || has_merged_statistics(model));
    AB_TRY(ab_model_snapshot(model, untie, &member->model, err));
    if (!s->member) AB_TRY(ab_take_first_orders(s, member->model, err));
    member->feed_ends = AB_NEW(&member->arena, size_t, ab_model_graph(member->model)->input_count);
    if (loss_tensor) member->loss_tensor = ab_arena_string(&member->arena, loss_tensor);
    if (!member->feed_ends || (loss_tensor && !member->loss_tensor)) return ab_no_memory(err);
    return ab_add_state(s, member, err);
}

abele_status abele_session_add_model(abele_session *s, const abele_model *model,
                                     const char *loss_tensor, size_t *index, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!model || !index) return ab_fail(err, ABELE_INVALID, "the model or the result is NULL");
    AB_TRY(abele_model_check_operators(model, err));
    AB_TRY(check_loss(s, model, loss_tensor, err));
    size_t at = 0;
    while (at < s->member_count && s->members[at]) at++;
    if (at == s->member_count) {
        if (!AB_GROW(s, members, member_count)) return ab_no_memory(err);
        s->members[s->member_count++] = NULL;
    }
    s->members[at] = calloc(1, sizeof(ab_member));
    if (!s->members[at]) return ab_no_memory(err);
    abele_status status = fill(s, s->members[at], model, loss_tensor, err);
    if (status == ABELE_OK)
        *index = at;
    else
        drop(s, at);
    return status;
}

static abele_status check_index(const abele_session *s, size_t index, abele_error *err) {
    if (index < s->member_count && s->members[index]) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "the session has no model %zu", index);
}

abele_status abele_session_select_model(abele_session *s, size_t index, abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(check_index(s, index, err));
    if (s->member != s->members[index]) s->last_run = s->last_update = NULL;
    s->member = s->members[index];
    s->model = s->member->model;
    s->options.loss_tensor = s->member->loss_tensor;
    return ABELE_OK;
}

abele_status abele_session_drop_model(abele_session *s, size_t index, abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(check_index(s, index, err));
    if (s->member == s->members[index])
        return ab_fail(err, ABELE_INVALID, "model %zu is selected, and cannot be dropped", index);
    for (size_t i = 0; i < s->held_count; i++)
        if (s->held[i]->source == s->members[index])
            AB_TRY(ab_start_if_deferred(s, s->held[i], err));
    if (s->pipeline && s->pipeline->member == s->members[index]) s->pipeline->member = NULL;
    drop(s, index);
    return ABELE_OK;
}
