// Making state of a model's weights and statistics, with the optimizer's state for each.
#include "abele/suggest.h"
#include "api/session_offload.h"
#include "api/session_precision.h"
#include "api/session_ranks.h"
#include "api/session_state.h"
#include "train/precision.h"

enum { VALUE, FIRST_MOMENT, STEPS = FIRST_MOMENT + ABELE_MAX_MOMENTS, ACCUMULATOR, PARTS };

// A variable before it has memory. The name of a part is only its prefix, or NULL if it is absent.
typedef struct {
    const char *name;
    ab_variable variable;
    ab_held parts[PARTS];
    size_t spare_bytes; // for `spare_velocity`
    bool in_file[PARTS];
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
    v->shard = ab_choose_shard(s, &d->parts[VALUE].type);
    abele_dtype usual =
        ab_is_narrowed(&d->parts[VALUE]) ? ab_narrow_moment_dtype(o) : ABELE_NO_TYPE;
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++) {
        abele_dtype asked = o->moment_types[k] ? o->moment_types[k] : usual;
        ab_held *moment = draft_part(d, FIRST_MOMENT + k, ab_moment_prefix(o, k),
                                     ab_state_dtype(o, asked, dtype));
        moment->shard = v->shard;
        ab_moment_start(o, k, &moment->base, &moment->slope);
    }
    if (ab_counts_steps(o))
        draft_part(d, STEPS, "Step___",
                   options->dialect == ABELE_POPART ? ABELE_FLOAT32 : ABELE_INT64);
    if (!ab_updates_apart(options)) return;
    if (ab_accumulates_in_velocity(options, o, v->clipping)) {
        d->spare_bytes = ab_held_bytes(&d->parts[FIRST_MOMENT]);
        return;
    }
    ab_held *sum =
        draft_part(d, ACCUMULATOR, "Accum___", ab_state_dtype(o, o->accumulator_type, dtype));
    if (options->replica_accumulators) sum->copies = options->replicas;
}

// `order` may be NULL. Returns the bytes that it needs, or SIZE_MAX.
static size_t draft_variable(const abele_session *s, const char *name, const ab_onnx_tensor *tensor,
                             const int *order, abele_role role, bool trained, draft *d) {
    *d = (draft){.name = name, .variable.trained = trained};
    d->variable.group_of = ab_names_get(&s->replica_groups, name);
    for (int i = 0; i < AB_MAX_RANK; i++) d->variable.order[i] = order ? order[i] : i;
    d->parts[VALUE] = (ab_held){.name = "",
                                .type = tensor->type,
                                .stored_dtype = tensor->type.dtype,
                                .copies = 1,
                                .initial = *tensor};
    if (s->options.precision && role == ABELE_WEIGHT && tensor->type.dtype == ABELE_FLOAT32)
        d->parts[VALUE].type.dtype = d->parts[VALUE].stored_dtype = s->options.precision;
    if (trained) draft_optimizer_state(s, d);
    size_t bytes = d->spare_bytes;
    for (int k = 0; k < PARTS; k++)
        if (d->parts[k].name && __builtin_add_overflow(bytes, ab_held_bytes(&d->parts[k]), &bytes))
            return SIZE_MAX;
    return bytes;
}

static void share_out(const abele_session *s, draft *d, ab_sharing *sharing) {
    for (int k = 0; k < PARTS; k++) {
        if (!d->parts[k].name) continue;
        size_t bytes = ab_held_bytes(&d->parts[k]);
        if (k == FIRST_MOMENT && bytes < SIZE_MAX) bytes += d->spare_bytes;
        d->in_file[k] = ab_starts_in_file(s, sharing, &d->parts[k], d->name, bytes);
    }
}

// Gives the two cursors of add_variable.
static abele_status take_memory(abele_session *s, const ab_sharing *sharing, char **next,
                                abele_error *err) {
    AB_TRY(ab_add_block(s, sharing->bytes[0], &next[0], err));
    return sharing->bytes[1] ? ab_add_file(s, sharing->bytes[1], &next[1], err) : ABELE_OK;
}

// Takes its memory from next[0] on, and its part of a file from next[1] on.
static abele_status add_variable(abele_session *s, const ab_member *member, const draft *d,
                                 char **next, abele_error *err) {
    AB_TRY(ab_reserve_places(s, PARTS + 3, err));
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
        held->data = next[d->in_file[k]];
        next[d->in_file[k]] += ab_held_bytes(held);
        held->index = ab_add_place(s, held->data);
        if (k == ACCUMULATOR) ab_add_place(s, held->data);
        *(k == VALUE ? &s->weight_bytes : &s->optimizer_bytes) += ab_held_bytes(held);
        if (k != VALUE) AB_TRY(ab_find_saved(member, held, err));
        held->is_deferred = s->chain && held->type.rank && k != ACCUMULATOR;
        if (!held->is_deferred) AB_TRY(ab_set_to_start(s, held, err));
    }
    if (v->shard.count) {
        v->part_index = ab_add_place(s, NULL);
        ab_add_place(s, NULL);
    }
    if (d->spare_bytes) v->spare_velocity = next[d->in_file[FIRST_MOMENT]];
    next[d->in_file[FIRST_MOMENT]] += d->spare_bytes;
    s->optimizer_bytes += d->spare_bytes;
    // The weight goes last, so that a failure leaves none that a program could read.
    for (int k = PARTS - 1; k > VALUE; k--)
        if (*places[k]) AB_TRY(ab_list_held(s, *places[k], err));
    AB_TRY(ab_list_held(s, v->held, err));
    s->variables[s->variable_count++] = v;
    return ABELE_OK;
}

// False for a tensor that needs no new state.
static bool draft_stored(const abele_session *s, const ab_onnx_stored *stored, draft *d,
                         size_t *bytes) {
    if (stored->role == ABELE_CONSTANT || ab_is_saved_state(stored->name) ||
        ab_names_get(&s->held_names, stored->name))
        return false;
    bool trained = ab_trains(s) && stored->role == ABELE_WEIGHT && stored->trained;
    size_t own =
        draft_variable(s, stored->name, stored->tensor, stored->order, stored->role, trained, d);
    if (__builtin_add_overflow(*bytes, own, bytes)) *bytes = SIZE_MAX;
    return true;
}

static abele_status check_listed(const abele_session *s, abele_names list, abele_error *err) {
    for (size_t i = 0; i < list.count; i++) {
        const ab_variable *v = ab_find_variable(s, list.names[i]);
        if (v && v->trained) continue;
        ab_set_error(err, ABELE_INVALID, "'%s' is no weight that is trained", list.names[i]);
        abele_suggestion meant = {.word = list.names[i]};
        for (size_t k = 0; !v && k < s->variable_count; k++)
            if (s->variables[k]->trained) abele_suggest(&meant, s->variables[k]->held->name);
        abele_add_suggestion(err, &meant);
        return ABELE_INVALID;
    }
    return ABELE_OK;
}

static abele_status finish_first_model(abele_session *s, const ab_member *member, size_t scalars,
                                       abele_error *err) {
    const abele_options *o = &s->options;
    for (size_t i = 0; i < scalars; i++) {
        AB_TRY(ab_find_saved(member, s->held[i], err));
        AB_TRY(ab_set_to_start(s, s->held[i], err));
    }
    if (o->dialect != ABELE_STANDARD) return ABELE_OK;
    AB_TRY(ab_check_offloaded_names(s, member->model, err));
    for (size_t i = 0; i < o->group_count; i++) AB_TRY(check_listed(s, o->groups[i].weights, err));
    for (size_t i = 0; i < o->clipping_count; i++)
        AB_TRY(check_listed(s, o->clippings[i].weights, err));
    return ABELE_OK;
}

abele_status ab_add_state(abele_session *s, const ab_member *member, abele_error *err) {
    size_t count, bytes = 0, held_before = s->held_count;
    const ab_onnx_stored *stored = ab_model_stored(member->model, &count);
    draft d;
    bool any = false;
    for (size_t i = 0; i < count; i++) any |= draft_stored(s, &stored[i], &d, &bytes);
    ab_sharing sharing = ab_begin_sharing(s, bytes / (size_t)s->options.stages),
               rehearsal = sharing;
    for (size_t i = 0; i < count; i++)
        if (draft_stored(s, &stored[i], &d, &bytes)) share_out(s, &d, &rehearsal);
    char *next[2] = {0};
    if (any) AB_TRY(take_memory(s, &rehearsal, next, err));
    // The accumulating programs of other models must learn of new weights.
    if (any && ab_updates_apart(&s->options)) ab_drop_programs(s, NULL);
    for (size_t i = 0; i < count; i++) {
        if (!draft_stored(s, &stored[i], &d, &bytes)) continue;
        share_out(s, &d, &sharing);
        AB_TRY(add_variable(s, member, &d, next, err));
    }
    if (s->files.first) ab_page_out(s->files.first);
    return s->member ? ABELE_OK : finish_first_model(s, member, held_before, err);
}

abele_status ab_promote(abele_session *s, const ab_onnx_tensor *tensor, abele_error *err) {
    if (!tensor->data || ab_names_get(&s->held_names, tensor->name))
        return ab_fail(err, ABELE_UNSUPPORTED, "'%s' cannot become state", tensor->name);
    draft d;
    char *next[2] = {0};
    ab_sharing sharing = ab_begin_sharing(
        s, draft_variable(s, tensor->name, tensor, NULL, ABELE_CONSTANT, false, &d));
    share_out(s, &d, &sharing);
    AB_TRY(take_memory(s, &sharing, next, err));
    ab_drop_programs(s, NULL);
    return add_variable(s, s->member, &d, next, err);
}
