// Watching and reading tensors and gradients.
#include <string.h>

#include "api/session.h"

static abele_status check_name(const abele_session *s, const char *name, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!name) return ab_fail(err, ABELE_INVALID, "the name is NULL");
    if (!ab_model_has_tensor(s->model, name))
        return ab_fail(err, ABELE_INVALID, "the model has no tensor '%s'", name);
    return ABELE_OK;
}

static bool is_watched(const ab_watch_list *list, const char *name) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->names[i], name) == 0) return true;
    return false;
}

static abele_status watch(abele_session *s, ab_watch_list *list, const char *name,
                          abele_error *err) {
    if (is_watched(list, name)) return ABELE_OK;
    const char *copy = ab_arena_string(&s->arena, name);
    const char **names =
        (const char **)ab_arena_grow(&s->arena, (void *)list->names, list->count, sizeof *names);
    if (!copy || !names) return ab_no_memory(err);
    names[list->count++] = copy;
    list->names = names;
    ab_keep_programs(s, 0);
    return ABELE_OK;
}

abele_status abele_session_watch(abele_session *s, const char *name, abele_error *err) {
    AB_TRY(check_name(s, name, err));
    return ab_names_get(&s->variable_names, name) ? ABELE_OK : watch(s, &s->watched, name, err);
}

abele_status abele_session_watch_gradient(abele_session *s, const char *name, abele_error *err) {
    AB_TRY(check_name(s, name, err));
    return watch(s, &s->watched_gradients, name, err);
}

static abele_tensor view_item(const abele_session *s, const ab_item *item, const char *name) {
    return ab_tensor_view(name, &item->type, ab_at(s->last_run->program.outputs[item->output]));
}

static abele_status view_result(const abele_session *s, const ab_result *result, const char *name,
                                abele_tensor *out, abele_error *err) {
    if (result->kind != ABELE_TENSOR)
        return ab_fail(err, ABELE_INVALID, "'%s' is %s, not a tensor", name,
                       result->kind == ABELE_SEQUENCE ? "a sequence" : "an empty optional");
    *out = view_item(s, result->items, name);
    return ABELE_OK;
}

static bool read_constant(const abele_session *s, const char *name, abele_tensor *out) {
    const ab_onnx_graph *graph = ab_model_graph(s->model);
    for (const ab_onnx_tensor *t = graph->tensors; t < graph->tensors + graph->tensor_count; t++) {
        if (!t->data || strcmp(t->name, name) != 0) continue;
        *out = ab_tensor_view(t->name, &t->type, t->data);
        return true;
    }
    return false;
}

abele_status abele_session_read(abele_session *s, const char *name, abele_tensor *out,
                                abele_error *err) {
    AB_TRY(check_name(s, name, err));
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    const ab_variable *v = ab_names_get(&s->variable_names, name);
    if (v) return ab_read_variable(s, v, out, err);
    const ab_result *result = s->last_run ? ab_names_get(&s->last_run->tensors, name) : NULL;
    if (result) return view_result(s, result, name, out, err);
    if (read_constant(s, name, out)) return ABELE_OK;
    if (!s->last_run)
        return ab_fail(err, ABELE_INVALID, "'%s' has no value until a run or a step succeeds",
                       name);
    return ab_fail(err, ABELE_INVALID,
                   "'%s' is no output and was not kept: watch it before the run", name);
}

abele_status abele_session_read_value(abele_session *s, const char *name, abele_value *out,
                                      abele_error *err) {
    AB_TRY(check_name(s, name, err));
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    const ab_result *result = s->last_run ? ab_names_get(&s->last_run->tensors, name) : NULL;
    size_t count = result ? result->count : 1;
    abele_tensor *items = AB_NEW(&s->reads, abele_tensor, count);
    if (!items) return ab_no_memory(err);
    *out = (abele_value){result ? result->kind : ABELE_TENSOR, count, items};
    if (out->kind == ABELE_TENSOR) return abele_session_read(s, name, items, err);
    for (size_t i = 0; i < count; i++) items[i] = view_item(s, &result->items[i], name);
    return ABELE_OK;
}

abele_status abele_session_read_gradient(abele_session *s, const char *name, abele_tensor *out,
                                         abele_error *err) {
    AB_TRY(check_name(s, name, err));
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    if (!is_watched(&s->watched_gradients, name))
        return ab_fail(err, ABELE_INVALID,
                       "the gradient of '%s' was not kept: watch it before the step", name);
    if (!s->last_run || s->last_run->mode < ABELE_STEP)
        return ab_fail(
            err, ABELE_INVALID,
            "the gradient of '%s' has a value only right after a step or a backward pass", name);
    const ab_result *result = ab_names_get(&s->last_run->gradients, name);
    if (!result) return ab_fail(err, ABELE_INVALID, "no gradient of the loss reaches '%s'", name);
    return view_result(s, result, name, out, err);
}
