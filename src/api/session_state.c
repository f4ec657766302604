// Making a session's weights, statistics and optimizer state: one copy, which all programs share.
#include <string.h>

#include "api/session.h"
#include "base/element.h"
#include "onnx/model.h"

static const char scale_factor[] = "lossScaleUpdateFactor", scale_clock[] = "lossScaleUpdateClock",
                  previous_scale[] = "previousLossScaling";

// Whether an initializer is state that was saved, and no weight.
static bool is_saved_state(const char *name) {
    static const char *const starts[] = {"Accl___",    "Accl1___",  "Accl2___",
                                         "Accl3___",   "Accum___",  "Step___",
                                         scale_factor, scale_clock, previous_scale};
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
    type.dtype = held->stored_dtype;
    return type;
}

// ---- Places ----

// Programs point into the list of states, so they go when it moves.
static abele_status reserve_states(abele_session *s, size_t more, abele_error *err) {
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

static size_t add_state(abele_session *s, void *data) {
    s->memory.states[s->memory.state_count] = data;
    s->update_memory.state_count = s->memory.state_count + 1;
    return s->memory.state_count++;
}

static abele_status add_block(abele_session *s, size_t bytes, char **out, abele_error *err) {
    if (!AB_GROW(s, blocks, block_count)) return ab_no_memory(err);
    *out = ab_buffer_alloc(bytes);
    if (!*out)
        return ab_fail(err, ABELE_NO_MEMORY,
                       "out of memory: the weights and optimizer state need %zu bytes", bytes);
    s->blocks[s->block_count++] = (ab_block){*out, bytes};
    return ABELE_OK;
}

// SIZE_MAX if that overflows.
static size_t held_bytes(const ab_held *held) {
    size_t one = (size_t)ab_elements(&held->type) * abele_dtype_size(held->stored_dtype), all;
    if (__builtin_mul_overflow(one, (size_t)held->copies, &all) || all > SIZE_MAX / 2)
        return SIZE_MAX;
    return ab_align(all);
}

static abele_status list_held(abele_session *s, ab_held *held, abele_error *err) {
    if (!AB_GROW(s, held, held_count) || !AB_GROW(s, replicated, replicated_count) ||
        !ab_names_put(&s->held_names, &s->arena, held->name, held))
        return ab_no_memory(err);
    s->held[s->held_count++] = held;
    if (held->copies > 1) s->replicated[s->replicated_count++] = held;
    return ABELE_OK;
}

abele_status ab_replicate(abele_session *s, ab_held *held, abele_error *err) {
    if (held->copies == s->options.replicas) return ABELE_OK;
    ab_held spread = *held;
    spread.copies = s->options.replicas;
    if (!AB_GROW(s, replicated, replicated_count)) return ab_no_memory(err);
    AB_TRY(add_block(s, held_bytes(&spread), &spread.data, err));
    size_t bytes = ab_bytes(&held->type);
    for (int64_t r = 0; r < spread.copies; r++)
        memcpy(spread.data + (size_t)r * bytes, held->data, bytes);
    s->weight_bytes += held_bytes(&spread);
    *held = spread;
    s->memory.states[held->index] = held->data;
    s->replicated[s->replicated_count++] = held;
    return ABELE_OK;
}

// ---- First values ----

static abele_status find_saved(const ab_member *member, ab_held *held, abele_error *err) {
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

// The memory is fresh, so zeros need not be written.
static abele_status set_to_start(abele_session *s, const ab_held *held, abele_error *err) {
    const ab_onnx_tensor *initial = &held->initial;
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
    AB_TRY(set_to_start(s, held, err));
    return list_held(s, held, err);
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
            add_state(s, ab_setting_place(&group->settings, k));
    }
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
    AB_TRY(reserve_states(s, AB_SCALAR_STATES + (s->options.group_count + 1) * ABELE_SETTING_COUNT,
                          err));
    int64_t *scalars = AB_NEW(&s->arena, int64_t, AB_SCALAR_STATES);
    if (!scalars) return ab_no_memory(err);
    for (int i = 0; i < AB_SCALAR_STATES; i++) add_state(s, &scalars[i]);
    ab_held random = {.name = ABELE_RANDOM_STATE,
                      .kind = ABELE_GENERATOR_STATE,
                      .type.dtype = ABELE_UINT64,
                      .data = (char *)&s->random_state,
                      .initial = {.type.dtype = ABELE_UINT64, .data = &s->options.seed}};
    AB_TRY(name_scalar(s, random, err));
    return ab_trains(s) ? name_training_scalars(s, err) : ABELE_OK;
}

// ---- Variables ----

enum { VALUE, FIRST_MOMENT, STEPS = FIRST_MOMENT + ABELE_MAX_MOMENTS, ACCUMULATOR, PARTS };

// A variable before it has memory. The name of a part is only its prefix, or NULL if it is absent.
typedef struct {
    const char *name;
    ab_variable variable;
    ab_held parts[PARTS];
} draft;

static ab_held *draft_part(draft *d, int part, const char *prefix, abele_dtype dtype) {
    ab_held *held = &d->parts[part];
    *held = (ab_held){.name = prefix,
                      .kind = part == ACCUMULATOR ? ABELE_ACCUMULATOR_STATE : ABELE_OPTIMIZER_STATE,
                      .type = part == STEPS ? (ab_type){0} : d->parts[VALUE].type,
                      .stored_dtype = part == STEPS ? ABELE_INT64 : dtype,
                      .copies = 1};
    held->type.dtype = dtype;
    return held;
}

static void draft_optimizer_state(const abele_session *s, draft *d) {
    const abele_options *options = &s->options;
    ab_variable *v = &d->variable;
    const ab_group *own = ab_names_get(&s->group_of, d->name);
    v->group = own ? own : s->groups;
    bool clips_all = options->clipping_count && !options->clippings->weights.count;
    v->clipping = clips_all ? options->clippings : ab_names_get(&s->clipping_of, d->name);
    const abele_optimizer *o = &v->group->settings;
    abele_dtype dtype = d->parts[VALUE].type.dtype;
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++) {
        ab_held *moment = draft_part(d, FIRST_MOMENT + k, ab_moment_prefix(o, k),
                                     ab_state_dtype(o, o->moment_types[k], dtype));
        ab_moment_start(o, k, &moment->base, &moment->slope);
    }
    if (ab_counts_steps(o))
        draft_part(d, STEPS, "Step___",
                   options->dialect == ABELE_POPART ? ABELE_FLOAT32 : ABELE_INT64);
    if (ab_micro_batches(options) == 1 || ab_accumulates_in_velocity(options, o, v->clipping))
        return;
    ab_held *sum =
        draft_part(d, ACCUMULATOR, "Accum___", ab_state_dtype(o, o->accumulator_type, dtype));
    if (options->replica_accumulators) sum->copies = options->replicas;
}

// `order` may be NULL. Returns the bytes that it needs, or SIZE_MAX.
static size_t draft_variable(const abele_session *s, const char *name, const ab_onnx_tensor *tensor,
                             const int *order, bool trained, draft *d) {
    *d = (draft){.name = name, .variable.trained = trained};
    for (int i = 0; i < AB_MAX_RANK; i++) d->variable.order[i] = order ? order[i] : i;
    d->parts[VALUE] = (ab_held){.name = "",
                                .type = tensor->type,
                                .stored_dtype = tensor->type.dtype,
                                .copies = 1,
                                .initial = *tensor};
    if (trained) draft_optimizer_state(s, d);
    size_t bytes = 0;
    for (int k = 0; k < PARTS; k++)
        if (d->parts[k].name && __builtin_add_overflow(bytes, held_bytes(&d->parts[k]), &bytes))
            return SIZE_MAX;
    return bytes;
}

// Takes its memory from *next on.
static abele_status add_variable(abele_session *s, const ab_member *member, const draft *d,
                                 char **next, abele_error *err) {
    AB_TRY(reserve_states(s, PARTS + 1, err));
    ab_variable *v = AB_NEW(&s->arena, ab_variable, 1);
    if (!v || !AB_GROW(s, variables, variable_count)) return ab_no_memory(err);
    *v = d->variable;
    v->position = s->variable_count;
    ab_held **places[PARTS] = {&v->held,       &v->moments[0], &v->moments[1],
                               &v->moments[2], &v->steps,      &v->accumulator};
    for (int k = 0; k < PARTS; k++) {
        if (!d->parts[k].name) continue;
        ab_held *held = *places[k] = ab_arena_copy(&s->arena, &d->parts[k], sizeof *held);
        if (held) held->name = ab_arena_printf(&s->arena, "%s%s", held->name, d->name);
        if (!held || !held->name) return ab_no_memory(err);
        held->owner = v;
        held->source = member;
        held->data = *next;
        *next += held_bytes(held);
        held->index = add_state(s, held->data);
        if (k == ACCUMULATOR) add_state(s, held->data);
        *(k == VALUE ? &s->weight_bytes : &s->optimizer_bytes) += held_bytes(held);
        if (k != VALUE) AB_TRY(find_saved(member, held, err));
        AB_TRY(set_to_start(s, held, err));
    }
    // The weight goes last, so that a failure leaves none that a program could read.
    for (int k = PARTS - 1; k > VALUE; k--)
        if (*places[k]) AB_TRY(list_held(s, *places[k], err));
    AB_TRY(list_held(s, v->held, err));
    s->variables[s->variable_count++] = v;
    return ABELE_OK;
}

// False for a tensor that needs no new state.
static bool draft_stored(const abele_session *s, const ab_onnx_stored *stored, draft *d,
                         size_t *bytes) {
    if (stored->role == ABELE_CONSTANT || is_saved_state(stored->name) ||
        ab_names_get(&s->held_names, stored->name))
        return false;
    bool trained = ab_trains(s) && stored->role == ABELE_WEIGHT && stored->trained;
    size_t own = draft_variable(s, stored->name, stored->tensor, stored->order, trained, d);
    if (__builtin_add_overflow(*bytes, own, bytes)) *bytes = SIZE_MAX;
    return true;
}

static abele_status check_listed(const abele_session *s, abele_names list, abele_error *err) {
    for (size_t i = 0; i < list.count; i++) {
        const ab_variable *v = ab_find_variable(s, list.names[i]);
        if (!v || !v->trained)
            return ab_fail(err, ABELE_INVALID, "'%s' is no weight that is trained", list.names[i]);
    }
    return ABELE_OK;
}

static abele_status finish_first_model(abele_session *s, const ab_member *member, size_t scalars,
                                       abele_error *err) {
    const abele_options *o = &s->options;
    for (size_t i = 0; i < scalars; i++) {
        AB_TRY(find_saved(member, s->held[i], err));
        AB_TRY(set_to_start(s, s->held[i], err));
    }
    if (o->dialect != ABELE_STANDARD) return ABELE_OK;
    for (size_t i = 0; i < o->group_count; i++) AB_TRY(check_listed(s, o->groups[i].weights, err));
    for (size_t i = 0; i < o->clipping_count; i++)
        AB_TRY(check_listed(s, o->clippings[i].weights, err));
    return ABELE_OK;
}

abele_status ab_add_state(abele_session *s, const ab_member *member, abele_error *err) {
    size_t count, bytes = 0, held_before = s->held_count;
    const ab_onnx_stored *stored = ab_model_stored(member->model, &count);
    draft d;
    for (size_t i = 0; i < count; i++) draft_stored(s, &stored[i], &d, &bytes);
    char *next;
    AB_TRY(add_block(s, bytes, &next, err));
    // The accumulating programs of other models must learn of new weights.
    if (bytes && ab_micro_batches(&s->options) > 1) ab_drop_programs(s, NULL);
    for (size_t i = 0; i < count; i++)
        if (draft_stored(s, &stored[i], &d, &bytes))
            AB_TRY(add_variable(s, member, &d, &next, err));
    return s->member ? ABELE_OK : finish_first_model(s, member, held_before, err);
}

abele_status ab_promote(abele_session *s, const ab_onnx_tensor *tensor, abele_error *err) {
    if (!tensor->data || ab_names_get(&s->held_names, tensor->name))
        return ab_fail(err, ABELE_UNSUPPORTED, "'%s' cannot become state", tensor->name);
    draft d;
    char *next;
    AB_TRY(add_block(s, draft_variable(s, tensor->name, tensor, NULL, false, &d), &next, err));
    ab_drop_programs(s, NULL);
    return add_variable(s, s->member, &d, &next, err);
}
