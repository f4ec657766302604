// Matching the tensors of a call, and putting their data where programs read it.
#include <string.h>

#include "api/session.h"
#include "base/element.h"
#include "onnx/typos.h"

// Programs point into the list of inputs, so they go when it moves.
static abele_status make_room(abele_session *s, size_t count, abele_error *err) {
    if (count <= s->feed_capacity && s->feeds.at) return ABELE_OK;
    size_t capacity = 2 * count + ab_model_graph(s->model)->input_count + 1;
    ab_feed *feeds = AB_NEW(&s->arena, ab_feed, capacity);
    ab_staging *staging = AB_NEW(&s->arena, ab_staging, capacity);
    void **inputs = AB_NEW(&s->arena, void *, capacity);
    if (!feeds || !staging || !inputs) return ab_no_memory(err);
    if (s->staging) memcpy(staging, s->staging, s->feed_capacity * sizeof *staging);
    ab_drop_programs(s, NULL);
    s->feeds.at = feeds;
    s->staging = staging;
    s->memory.inputs = inputs;
    s->feed_capacity = capacity;
    return ABELE_OK;
}

static abele_status check_mode(const abele_session *s, const ab_request *r, abele_error *err) {
    if ((unsigned)r->mode > ABELE_BACKWARD)
        return ab_fail(err, ABELE_INVALID, "%d is no mode", (int)r->mode);
    if (r->extra_count && !r->extra)
        return ab_fail(err, ABELE_INVALID, "the array of upstream gradients is NULL");
    if (r->mode == ABELE_RUN || r->mode == ABELE_BACKWARD) return ABELE_OK;
    if (s->options.loss == ABELE_LOSS_NONE)
        return ab_fail(err, ABELE_INVALID,
                       "the session has no loss, so it can run but not train or evaluate");
    if (s->options.loss == ABELE_LOSS_TENSOR && r->extra)
        return ab_fail(err, ABELE_INVALID,
                       "the loss is a tensor of the model, and takes no target");
    if (s->options.loss != ABELE_LOSS_TENSOR && !r->extra)
        return ab_fail(err, ABELE_INVALID, "the loss needs a target");
    return ABELE_OK;
}

static abele_status match_extra(const abele_session *s, abele_mode mode, const abele_tensor *tensor,
                                ab_feed *out, abele_error *err) {
    *out = (ab_feed){.tensor = tensor, .port = AB_TARGET_PORT};
    if (mode == ABELE_BACKWARD) {
        if (!tensor->name || !ab_model_has_tensor(s->model, tensor->name))
            return ab_no_tensor(s->model, tensor->name, err,
                                "the model has no tensor '%s' for an upstream gradient",
                                tensor->name ? tensor->name : "");
        out->port = AB_UPSTREAM_PORT;
        out->name = tensor->name;
    }
    return ab_tensor_type(tensor, &out->type, err);
}

abele_status ab_match_request(abele_session *s, const ab_request *r, abele_error *err) {
    AB_TRY(check_mode(s, r, err));
    size_t extra_count = r->mode == ABELE_RUN ? 0 : r->extra_count;
    AB_TRY(make_room(s, r->input_count + extra_count, err));
    for (size_t i = 0; i < extra_count; i++)
        AB_TRY(match_extra(s, r->mode, &r->extra[i], &s->feeds.at[r->input_count + i], err));
    AB_TRY(ab_match_inputs(ab_model_graph(s->model), r->inputs, r->input_count, s->feeds.at,
                           s->member->feed_ends, err));
    s->feeds.count = r->input_count + extra_count;
    // Data of any type is converted to the declared one, and needs no program of its own.
    for (size_t i = 0; i < r->input_count; i++)
        s->feeds.at[i].type = ab_input_type(ab_model_graph(s->model), &s->feeds.at[i]);
    for (size_t i = 0; i < s->feeds.count; i++) s->staging[i].fed = ABELE_NO_TYPE;
    return ABELE_OK;
}

// A result of the last run may come back as an input, and this run would write over it.
static bool is_in_arena(const abele_session *s, const void *data) {
    return (uintptr_t)data - (uintptr_t)s->memory.arena < s->memory.arena_bytes;
}

static abele_status stage(abele_session *s, size_t index, const ab_type *type, abele_error *err) {
    const abele_tensor *tensor = s->feeds.at[index].tensor;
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

abele_status ab_feed_input(void *context, size_t index, const ab_type *type, abele_error *err) {
    abele_session *s = context;
    if (s->staging[index].fed == type->dtype) return ABELE_OK;
    abele_status status = stage(s, index, type, err);
    const ab_feed *feed = &s->feeds.at[index];
    if (status == ABELE_OK)
        s->staging[index].fed = type->dtype;
    else if (feed->port == AB_TARGET_PORT)
        ab_error_context(err, "the target");
    else if (feed->port == AB_UPSTREAM_PORT)
        ab_error_context(err, "the upstream gradient of '%s'", feed->name);
    else
        ab_error_context(err, "input '%s'", ab_model_graph(s->model)->inputs[feed->port].name);
    return status;
}
