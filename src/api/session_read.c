// Watching and reading tensors and gradients.
#include <string.h>

#include "abele/storage.h"
#include "api/session_plan.h"
#include "api/session_state.h"
#include "onnx/typos.h"
#include "train/step.h"

static const char gradient_prefix[] = "Gradient___";

// The tensor whose gradient this names, or NULL.
static const char *gradient_subject(const char *name) {
    size_t length = sizeof gradient_prefix - 1;
    return strncmp(name, gradient_prefix, length) == 0 ? name + length : NULL;
}

static bool may_be_of_update(const abele_session *s, const char *name) {
    const char *weight;
    if (!ab_trains(s) || !ab_is_update_name(name, &weight)) return false;
    const ab_variable *v = weight ? ab_find_variable(s, weight) : NULL;
    return !weight || (v && v->trained);
}

static abele_status check_tensor(const abele_session *s, const char *name, abele_error *err) {
    if (!name) return ab_fail(err, ABELE_INVALID, "the name is NULL");
    if (!ab_model_has_tensor(s->model, name))
        return ab_no_tensor(s->model, name, err, "the model has no tensor '%s'", name);
    return ABELE_OK;
}

static abele_status check_name(const abele_session *s, const char *name, abele_error *err) {
    if (!name || ab_model_has_tensor(s->model, name)) return check_tensor(s, name, err);
    if (ab_names_get(&s->held_names, name) || may_be_of_update(s, name)) return ABELE_OK;
    if (gradient_subject(name)) return check_tensor(s, gradient_subject(name), err);
    const char *weight;
    if (!ab_trains(s) || !ab_is_update_name(name, &weight)) return check_tensor(s, name, err);
    AB_TRY(check_tensor(s, weight, err));
    return ab_fail(err, ABELE_INVALID, "there is no '%s', as '%s' is no trained weight", name,
                   weight);
}

// ---- Watching ----

static abele_status watch(abele_session *s, ab_watch_list *list, const char *name,
                          abele_error *err) {
    if (ab_names_get(&list->set, name)) return ABELE_OK;
    ab_arena *arena = &s->member->arena;
    const char *copy = ab_arena_string(arena, name);
    const char **names =
        (const char **)ab_arena_grow(arena, (void *)list->names, list->count, sizeof *names);
    if (!copy || !names || !ab_names_put(&list->set, arena, copy, copy)) return ab_no_memory(err);
    names[list->count++] = copy;
    list->names = names;
    ab_drop_programs(s, s->member);
    return ABELE_OK;
}

abele_status abele_session_watch(abele_session *s, const char *name, abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(check_name(s, name, err));
    if (ab_names_get(&s->held_names, name)) return ABELE_OK;
    if (ab_model_has_tensor(s->model, name)) return watch(s, &s->member->watched, name, err);
    const char *subject = gradient_subject(name);
    return subject ? watch(s, &s->member->watched_gradients, subject, err)
                   : watch(s, &s->member->watched_updates, name, err);
}

abele_status abele_session_watch_gradient(abele_session *s, const char *name, abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(check_tensor(s, name, err));
    return watch(s, &s->member->watched_gradients, name, err);
}

const ab_result *ab_find_result(const ab_compiled *c, const char *name) {
    if (!c) return NULL;
    const ab_result *result = ab_names_get(&c->tensors, name);
    const char *subject = result ? NULL : gradient_subject(name);
    return subject ? ab_names_get(&c->gradients, subject) : result;
}

// NULL if the program neither keeps the tensor nor could.
static const ab_type *type_in(const abele_session *s, const ab_compiled *c, const char *name) {
    const ab_held *held = ab_names_get(&s->held_names, name);
    if (held)
        return held->kind == ABELE_MODEL_STATE || !held->owner || held->owner->is_reached
                   ? &held->type
                   : NULL;
    const ab_result *result = ab_find_result(c, name);
    if (!result && s->updates && s->updates->member == c->member)
        result = ab_find_result(s->updates, name);
    if (result) return result->kind == ABELE_TENSOR ? &result->items->type : NULL;
    const ab_value *value = ab_names_get(&c->lowered, name);
    if (value) return ab_is_tensor(value) ? &value->type : NULL;
    const char *subject = gradient_subject(name);
    if (!subject || !c->reaches_loss || ab_names_get(&c->member->watched_gradients.set, subject))
        return NULL;
    value = ab_names_get(&c->lowered, subject);
    return value && ab_is_tensor(value) && c->reaches_loss[value->id] ? &value->type : NULL;
}

abele_status abele_session_describe(abele_session *s, const char *name, abele_tensor *out,
                                    abele_error *err) {
    AB_READ_SESSION(s, err);
    AB_TRY(check_name(s, name, err));
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    AB_TRY(ab_need_program(s, err));
    const ab_type *type = type_in(s, s->programs, name);
    if (type)
        *out = ab_tensor_view(name, type, NULL);
    else if (!abele_model_find_initializer(s->model, name, out))
        return ab_fail(err, ABELE_INVALID, "the program computes no tensor '%s'", name);
    out->data = NULL;
    return ABELE_OK;
}

// ---- Reading ----

static abele_tensor view_item(const ab_compiled *c, const ab_item *item, const char *name) {
    return ab_tensor_view(name, &item->type, ab_at(c->program.outputs[item->output]));
}

static abele_status view_result(const ab_compiled *c, const ab_result *result, const char *name,
                                abele_tensor *out, abele_error *err) {
    if (result->kind != ABELE_TENSOR)
        return ab_fail(err, ABELE_INVALID, "'%s' is %s, not a tensor", name,
                       result->kind == ABELE_SEQUENCE ? "a sequence" : "an empty optional");
    *out = view_item(c, result->items, name);
    return ABELE_OK;
}

abele_status abele_session_read(abele_session *s, const char *name, abele_tensor *out,
                                abele_error *err) {
    AB_READ_SESSION(s, err);
    AB_TRY(check_name(s, name, err));
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    ab_held *held = ab_names_get(&s->held_names, name);
    if (held) return ab_view_held(s, held, out, err);
    const ab_compiled *c = ab_find_result(s->last_run, name) ? s->last_run : s->last_update;
    const ab_result *result = ab_find_result(c, name);
    if (result) return view_result(c, result, name, out, err);
    if (abele_model_find_initializer(s->model, name, out) && out->data) return ABELE_OK;
    if (!s->last_run)
        return ab_fail(err, ABELE_INVALID, "'%s' has no value until a run or a step succeeds",
                       name);
    return ab_fail(err, ABELE_INVALID,
                   "'%s' is no output and was not kept: watch it before the run", name);
}

abele_status abele_session_read_value(abele_session *s, const char *name, abele_value *out,
                                      abele_error *err) {
    AB_READ_SESSION(s, err);
    AB_TRY(check_name(s, name, err));
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    const ab_result *result = s->last_run ? ab_names_get(&s->last_run->tensors, name) : NULL;
    size_t count = result ? result->count : 1;
    abele_tensor *items = AB_NEW(&s->reads, abele_tensor, count);
    if (!items) return ab_no_memory(err);
    *out = (abele_value){result ? result->kind : ABELE_TENSOR, count, items};
    if (out->kind == ABELE_TENSOR) return abele_session_read(s, name, items, err);
    for (size_t i = 0; i < count; i++) items[i] = view_item(s->last_run, &result->items[i], name);
    return ABELE_OK;
}

abele_status abele_session_read_gradient(abele_session *s, const char *name, abele_tensor *out,
                                         abele_error *err) {
    AB_READ_SESSION(s, err);
    AB_TRY(check_tensor(s, name, err));
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    if (!ab_names_get(&s->member->watched_gradients.set, name))
        return ab_fail(err, ABELE_INVALID,
                       "the gradient of '%s' was not kept: watch it before the step", name);
    if (!s->last_run || s->last_run->mode < ABELE_STEP)
        return ab_fail(
            err, ABELE_INVALID,
            "the gradient of '%s' has a value only right after a step or a backward pass", name);
    const ab_result *result = ab_names_get(&s->last_run->gradients, name);
    if (!result) return ab_fail(err, ABELE_INVALID, "no gradient of the loss reaches '%s'", name);
    return view_result(s->last_run, result, name, out, err);
}
