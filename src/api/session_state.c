// The memory and the names of a session's state: one copy, which all its programs share.
#include "api/session_state.h"

#include <string.h>

#include "api/session_precision.h"
#include "api/session_stages.h"
#include "onnx/model.h"

static const char scale_factor[] = "lossScaleUpdateFactor", scale_clock[] = "lossScaleUpdateClock",
                  previous_scale[] = "previousLossScaling";

bool ab_is_saved_state(const char *name) {
    static const char *const starts[] = {
        "Accl___", "Accl1___",   "Accl2___",  "Accl3___",     "Accum___",
        "Step___", scale_factor, scale_clock, previous_scale, ABELE_RANDOM_STATE};
    for (size_t i = 0; i < AB_LEN(starts); i++)
        if (strncmp(name, starts[i], strlen(starts[i])) == 0) return true;
    return false;
}

const ab_onnx_tensor *ab_stored_tensor(const abele_model *model, const char *name) {
    const ab_symbol *symbol = ab_model_symbol(model, name);
    return symbol ? symbol->tensor : NULL;
}

ab_variable *ab_find_variable(const abele_session *s, const char *name) {
    const ab_held *held = ab_names_get(&s->held_names, name);
    return held && held->kind == ABELE_MODEL_STATE ? held->owner : NULL;
}

ab_type ab_stored_type(const ab_held *held) {
    ab_type type = held->type.rank ? ab_type_permuted(&held->type, held->owner->order) : held->type;
    if (held->shard.count) type = (ab_type){.rank = 1, .dim = {held->shard.count}};
    type.dtype = held->stored_dtype;
    return type;
}

// ---- Places ----

// Programs point into the list of states, so they go when it moves.
abele_status ab_reserve_places(abele_session *s, size_t more, abele_error *err) {
    size_t count = s->memory.state_count;
    if (count + more <= s->state_capacity) return ABELE_OK;
    void **states = AB_NEW(&s->arena, void *, 2 * (count + more));
    if (!states) return ab_no_memory(err);
    if (count) memcpy((void *)states, (void *)s->memory.states, count * sizeof *states);
    ab_drop_programs(s, NULL);
    s->memory.states = s->update_memory.states = states;
    s->state_capacity = 2 * (count + more);
    return ABELE_OK;
}

size_t ab_add_place(abele_session *s, void *data) {
    s->memory.states[s->memory.state_count] = data;
    s->update_memory.state_count = s->memory.state_count + 1;
    return s->memory.state_count++;
}

abele_status ab_add_block(abele_session *s, size_t bytes, char **out, abele_error *err) {
    if (!AB_GROW(s, blocks, block_count)) return ab_no_memory(err);
    *out = ab_buffer_alloc(bytes);
    if (!*out)
        return ab_fail(err, ABELE_NO_MEMORY,
                       "out of memory: the weights and optimizer state need %zu bytes", bytes);
    s->blocks[s->block_count++] = (ab_block){*out, bytes};
    return ABELE_OK;
}

size_t ab_held_bytes(const ab_held *held) {
    int64_t count = held->shard.count ? held->shard.count : ab_elements(&held->type);
    size_t one = (size_t)count * abele_dtype_size(held->stored_dtype), all;
    if (__builtin_mul_overflow(one, (size_t)held->copies, &all) || all > SIZE_MAX / 2)
        return SIZE_MAX;
    return ab_align(all);
}

abele_status ab_list_held(abele_session *s, ab_held *held, abele_error *err) {
    if (!AB_GROW(s, held, held_count) || !AB_GROW(s, replicated, replicated_count) ||
        !ab_names_put(&s->held_names, &s->arena, held->name, held))
        return ab_no_memory(err);
    s->held[s->held_count++] = held;
    if (held->copies > 1) s->replicated[s->replicated_count++] = held;
    return ABELE_OK;
}

abele_status ab_replicate(abele_session *s, ab_held *held, abele_error *err) {
    if (held->copies == s->options.replicas) return ABELE_OK;
    AB_TRY(ab_start_if_deferred(s, held, err));
    ab_held spread = *held;
    spread.copies = s->options.replicas;
    if (!AB_GROW(s, replicated, replicated_count)) return ab_no_memory(err);
    AB_TRY(ab_add_block(s, ab_held_bytes(&spread), &spread.data, err));
    size_t bytes = ab_bytes(&held->type);
    for (int64_t r = 0; r < spread.copies; r++)
        memcpy(spread.data + (size_t)r * bytes, held->data, bytes);
    s->weight_bytes += ab_held_bytes(&spread);
    *held = spread;
    s->memory.states[held->index] = held->data + (size_t)s->turn.replica * bytes;
    s->replicated[s->replicated_count++] = held;
    return ABELE_OK;
}

// ---- First values ----

abele_status ab_find_saved(const ab_member *member, ab_held *held, abele_error *err) {
    const ab_onnx_tensor *saved = ab_stored_tensor(member->model, held->name);
    if (!saved || held->kind == ABELE_ACCUMULATOR_STATE) return ABELE_OK;
    bool fits =
        held->type.rank ? ab_same_shape(&saved->type, &held->type) : ab_elements(&saved->type) == 1;
    if (!fits || !saved->data)
        return ab_fail(err, ABELE_INVALID, "the saved state '%s' is %s, but the session's is %s",
                       held->name, ab_type_text(&saved->type).text, ab_type_text(&held->type).text);
    held->initial = *saved;
    held->source = member;
    return ABELE_OK;
}

abele_status ab_set_to_start(abele_session *s, ab_held *held, abele_error *err) {
    const ab_onnx_tensor *initial = &held->initial;
    if (ab_is_narrowed(held)) return ab_start_narrowed(s, held, err);
    if (initial->data && initial->type.dtype == held->type.dtype) {
        ab_set_held(s, held, ABELE_EVERY_REPLICA, initial->data);
    } else if (initial->data || held->base != 0 || held->slope != 0) {
        void *start = ab_buffer_alloc(ab_bytes(&held->type));
        if (!start) return ab_no_memory(err);
        ab_get_start(held, start);
        ab_set_held(s, held, ABELE_EVERY_REPLICA, start);
        ab_buffer_free(start, ab_bytes(&held->type));
    }
    return ABELE_OK;
}

// ---- Scalars ----

static abele_status name_scalar(abele_session *s, ab_held draft, abele_error *err) {
    ab_held *held = AB_NEW(&s->arena, ab_held, 1);
    if (!held) return ab_no_memory(err);
    *held = draft;
    held->stored_dtype = held->type.dtype;
    held->copies = 1;
    if (!held->data) held->data = s->memory.states[held->index];
    AB_TRY(ab_set_to_start(s, held, err));
    return ab_list_held(s, held, err);
}

static ab_held optimizer_scalar(const char *name, abele_dtype dtype, size_t index, double start) {
    return (ab_held){.name = name,
                     .kind = ABELE_OPTIMIZER_STATE,
                     .type.dtype = dtype,
                     .index = index,
                     .base = start};
}

static abele_status name_training_scalars(abele_session *s, abele_error *err) {
    bool scaled_moments = false;
    for (size_t i = 0; i <= s->options.group_count; i++) {
        ab_group *group = &s->groups[i];
        scaled_moments |= (group->settings.variants & ABELE_SCALED_MOMENTS) != 0;
        group->first_state = s->memory.state_count;
        for (abele_setting k = 0; k < ABELE_SETTING_COUNT; k++)
            ab_add_place(s, ab_setting_place(&group->settings, k));
    }
    if (s->options.precision) // it keys the rounding of updates
        AB_TRY(name_scalar(s, optimizer_scalar("Step___", ABELE_INT64, AB_STATE_STEPS, 0), err));
    double scale = s->options.optimizer.loss_scaling;
    if (scaled_moments)
        AB_TRY(name_scalar(
            s, optimizer_scalar(previous_scale, ABELE_FLOAT32, AB_STATE_PREVIOUS_SCALE, scale),
            err));
    if (s->options.auto_scaling.tracking == ABELE_TRACK_NOTHING) return ABELE_OK;
    AB_TRY(name_scalar(s, optimizer_scalar(scale_factor, ABELE_FLOAT32, AB_STATE_SCALE_FACTOR, 1),
                       err));
    return name_scalar(s, optimizer_scalar(scale_clock, ABELE_INT64, AB_STATE_SCALE_CLOCK, 0), err);
}

abele_status ab_create_state(abele_session *s, abele_error *err) {
    AB_TRY(ab_reserve_places(
        s, AB_SCALAR_STATES + (s->options.group_count + 1) * ABELE_SETTING_COUNT, err));
    int64_t *scalars = AB_NEW(&s->arena, int64_t, AB_SCALAR_STATES);
    if (!scalars) return ab_no_memory(err);
    for (int i = 0; i < AB_SCALAR_STATES; i++) ab_add_place(s, &scalars[i]);
    ab_held random = {.name = ABELE_RANDOM_STATE,
                      .kind = ABELE_GENERATOR_STATE,
                      .type.dtype = ABELE_UINT64,
                      .data = (char *)&s->random_state,
                      .initial = {.type.dtype = ABELE_UINT64, .data = &s->options.seed}};
    AB_TRY(name_scalar(s, random, err));
    return ab_trains(s) ? name_training_scalars(s, err) : ABELE_OK;
}
