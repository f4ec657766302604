// A session's weights, statistics and optimizer state: one copy, which all its programs share.
#include <string.h>

#include "api/session.h"
#include "base/element.h"
#include "base/random.h"
#include "ir/view.h"

static size_t moment_bytes(const ab_variable *v) {
    size_t bytes = ab_bytes(&v->type);
    return ab_align(ab_is_half(v->type.dtype) ? 2 * bytes : bytes);
}

static abele_status list_variables(abele_session *s, abele_error *err) {
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(s->model, &count);
    s->variables = AB_NEW(&s->arena, ab_variable, count);
    if (!s->variables) return ab_no_memory(err);
    s->memory.state_count = AB_SCALAR_STATES;
    for (size_t i = 0; i < count; i++) {
        if (stored[i].role == ABELE_CONSTANT) continue;
        ab_variable *v = &s->variables[s->variable_count++];
        *v = (ab_variable){&stored[i], ab_type_permuted(&stored[i].tensor->type, stored[i].order),
                           s->memory.state_count, 0};
        if (s->options.loss != ABELE_LOSS_NONE && stored[i].role == ABELE_WEIGHT &&
            stored[i].trained)
            v->moment_count = ab_moment_count(&s->options.optimizer);
        s->memory.state_count += 1 + (size_t)v->moment_count;
        s->weight_bytes += ab_align(ab_bytes(&v->type));
        s->optimizer_bytes += (size_t)v->moment_count * moment_bytes(v);
        if (!ab_names_put(&s->variable_names, &s->arena, stored[i].name, v))
            return ab_no_memory(err);
    }
    return ABELE_OK;
}

// The strides with which a variable's state is the tensor of the model.
static void state_strides(const ab_variable *v, int64_t *stride) {
    ab_dense_strides(&v->stored->tensor->type, v->stored->order, stride);
}

static void copy_variable(const ab_variable *v, void *to, const void *from, bool to_state) {
    const ab_type *type = &v->stored->tensor->type;
    int64_t row_major[AB_MAX_RANK], stored[AB_MAX_RANK];
    ab_dense_strides(type, NULL, row_major);
    state_strides(v, stored);
    if (ab_elements(type) > 0 && ab_is_dense(type, stored, NULL))
        memmove(to, from, ab_bytes(type));
    else
        ab_copy_strided(type, to, to_state ? stored : row_major, from,
                        to_state ? row_major : stored);
}

abele_status ab_create_state(abele_session *s, abele_error *err) {
    AB_TRY(list_variables(s, err));
    void **states = s->memory.states = AB_NEW(&s->arena, void *, s->memory.state_count);
    int64_t *scalars = AB_NEW(&s->arena, int64_t, AB_SCALAR_STATES);
    s->state_block = ab_buffer_alloc(s->weight_bytes + s->optimizer_bytes);
    if (!states || !scalars || !s->state_block)
        return ab_fail(err, ABELE_NO_MEMORY,
                       "out of memory: the weights and optimizer state need %zu bytes",
                       s->weight_bytes + s->optimizer_bytes);
    for (int i = 0; i < AB_SCALAR_STATES; i++) states[i] = &scalars[i];
    *(double *)states[AB_STATE_RATE] = s->options.optimizer.learning_rate;
    *(uint64_t *)states[AB_STATE_RANDOM_KEY] = ab_mix(s->options.seed);
    char *weights = s->state_block, *moments = weights + s->weight_bytes;
    for (const ab_variable *v = s->variables; v < s->variables + s->variable_count; v++) {
        states[v->state] = weights;
        copy_variable(v, weights, v->stored->tensor->data, true);
        weights += ab_align(ab_bytes(&v->type));
        for (int k = 1; k <= v->moment_count; k++, moments += moment_bytes(v))
            states[v->state + (size_t)k] = moments;
    }
    return ABELE_OK;
}

abele_status ab_read_variable(abele_session *s, const ab_variable *v, abele_tensor *out,
                              abele_error *err) {
    const ab_type *type = &v->stored->tensor->type;
    void *data = s->memory.states[v->state];
    int64_t stride[AB_MAX_RANK];
    state_strides(v, stride);
    if (!ab_is_dense(type, stride, NULL)) {
        void *rearranged = ab_arena_alloc(&s->reads, ab_bytes(type), 1);
        if (!rearranged) return ab_no_memory(err);
        copy_variable(v, rearranged, data, false);
        data = rearranged;
    }
    *out = ab_tensor_view(v->stored->name, type, data);
    return ABELE_OK;
}

abele_status abele_session_write(abele_session *s, const abele_tensor *value, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!value || !value->name)
        return ab_fail(err, ABELE_INVALID, "the tensor to write, or its name, is NULL");
    const ab_variable *v = ab_names_get(&s->variable_names, value->name);
    if (!v)
        return ab_fail(err, ABELE_INVALID, "the model has no weight or statistic '%s'",
                       value->name);
    const ab_type *type = &v->stored->tensor->type;
    ab_type given;
    AB_TRY(ab_tensor_type(value, &given, err));
    if (!ab_same_shape(&given, type))
        return ab_fail(err, ABELE_INVALID, "'%s' has the shape %s, not %s", value->name,
                       ab_shape_text(type).text, ab_shape_text(&given).text);
    if (!value->data && ab_elements(type) > 0)
        return ab_fail(err, ABELE_INVALID, "the data of '%s' is NULL", value->name);
    void *converted = ab_arena_alloc(&s->reads, ab_bytes(type), 1);
    abele_status status = converted ? ab_convert(converted, type->dtype, value->data, given.dtype,
                                                 ab_elements(type), err)
                                    : ab_no_memory(err);
    if (status == ABELE_OK) copy_variable(v, s->memory.states[v->state], converted, true);
    ab_arena_free(&s->reads);
    return status;
}

static void fetch(void *context, size_t index, void *to) {
    const abele_session *s = context;
    size_t count;
    const ab_onnx_stored *stored = &ab_model_stored(s->model, &count)[index];
    const ab_variable *v = ab_names_get(&s->variable_names, stored->name);
    if (v)
        copy_variable(v, to, s->memory.states[v->state], false);
    else
        memcpy(to, stored->tensor->data, ab_bytes(&stored->tensor->type));
}

abele_status abele_session_save(abele_session *s, const char *path, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!path) return ab_fail(err, ABELE_INVALID, "the path is NULL");
    return ab_model_save_trained(s->model, fetch, s, s->options.loss != ABELE_LOSS_NONE, path, err);
}
