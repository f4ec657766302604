#include "api/session_offload.h"

#include <stdio.h>
#include <string.h>

#include "api/session_budget.h"
#include "api/session_stages.h"
#include "api/session_state.h"
#include "ir/marks.h"
#include "onnx/typos.h"
#include "plan/offload.h"

enum { ALL_KINDS = 2 * ABELE_OFFLOAD_ACTIVATIONS - 1 };

// A budget leaves smaller tensors in memory.
enum { MIN_CROWDED_BYTES = 16 << 10 };

// ---- Options ----

static abele_status adopt_locations(abele_session *s, abele_names *list, ab_location location,
                                    abele_error *err) {
    static const ab_location locations[] = {AB_LOCATION_UNSAID, AB_RESIDENT, AB_OFFLOADED};
    return ab_adopt_names(s, list, &s->locations, &locations[location],
                          "list of offloaded or resident tensors", err);
}

abele_status ab_adopt_offload_options(abele_session *s, abele_error *err) {
    abele_offload *o = &s->options.memory.offload;
    if ((o->kinds | o->on_demand) & ~(unsigned)ALL_KINDS)
        return ab_fail(err, ABELE_INVALID, "%u is no set of the kinds that can be offloaded",
                       o->kinds | o->on_demand);
    if (o->folder && !*o->folder)
        return ab_fail(err, ABELE_INVALID, "the name of the folder to offload to is empty");
    if (o->folder) {
        o->folder = ab_arena_string(&s->arena, o->folder);
        if (!o->folder) return ab_no_memory(err);
    }
    s->files.folder = o->folder;
    s->memory.files = s->update_memory.files = &s->files;
    AB_TRY(adopt_locations(s, &o->tensors, AB_OFFLOADED, err));
    return adopt_locations(s, &o->resident, AB_RESIDENT, err);
}

abele_status ab_check_offloaded_names(const abele_session *s, const abele_model *model,
                                      abele_error *err) {
    const abele_offload *o = &s->options.memory.offload;
    for (size_t i = 0; i < o->tensors.count + o->resident.count; i++) {
        const char *name =
            i < o->tensors.count ? o->tensors.names[i] : o->resident.names[i - o->tensors.count];
        if (!ab_names_get(&s->held_names, name) && !ab_model_has_tensor(model, name))
            return ab_no_tensor(model, name, err,
                                "the model has no tensor '%s' to offload or to keep resident",
                                name);
    }
    return ABELE_OK;
}

// 0 for a scalar, such as a count.
static unsigned kind_of(const ab_held *held) {
    if (held->type.rank == 0 || ab_elements(&held->type) == 0) return 0;
    return held->kind == ABELE_MODEL_STATE         ? ABELE_OFFLOAD_WEIGHTS
           : held->kind == ABELE_ACCUMULATOR_STATE ? ABELE_OFFLOAD_ACCUMULATORS
                                                   : ABELE_OFFLOAD_OPTIMIZER;
}

static ab_location location_of(const abele_session *s, const char *prefix, const char *suffix) {
    char joined[1024];
    const char *name = *prefix ? prefix : suffix;
    if (*prefix && *suffix) {
        if (snprintf(joined, sizeof joined, "%s%s", prefix, suffix) >= (int)sizeof joined)
            return AB_LOCATION_UNSAID;
        name = joined;
    }
    const ab_location *location = ab_names_get(&s->locations, name);
    return location ? *location : AB_LOCATION_UNSAID;
}

// ---- Files ----

static bool lies_in(const void *data, const void *block, size_t bytes) {
    return (uintptr_t)data - (uintptr_t)block < bytes;
}

static bool is_in_file(const abele_session *s, const ab_held *held) {
    for (const ab_swap *file = s->files.first; file; file = file->next)
        if (lies_in(held->data, file->data, file->bytes)) return true;
    return false;
}

// The spare copy of a velocity lies where the velocity does.
static char **spare_of(const ab_held *held) {
    ab_variable *v = held->owner;
    return v && v->spare_velocity && v->moments[0] == held ? &v->spare_velocity : NULL;
}

static size_t bytes_with_spare(const ab_held *held) {
    return ab_held_bytes(held) * (spare_of(held) ? 2 : 1);
}

size_t ab_state_in_files(const abele_session *s, bool all) {
    size_t bytes = 0;
    for (size_t i = 0; s->files.first && i < s->held_count; i++) {
        const ab_held *held = s->held[i];
        if ((all || held->kind == ABELE_MODEL_STATE) && is_in_file(s, held) &&
            !ab_is_elsewhere(s, held))
            bytes += bytes_with_spare(held);
    }
    return bytes;
}

abele_status ab_add_file(abele_session *s, size_t bytes, char **out, abele_error *err) {
    AB_TRY(ab_check_files_owned(&s->files, err));
    ab_swap *file = AB_NEW(&s->arena, ab_swap, 1);
    if (!file) return ab_no_memory(err);
    AB_TRY(ab_swap_open(s->files.folder, bytes, file, err));
    file->next = s->files.first;
    s->files.first = file;
    *out = file->data;
    return ABELE_OK;
}

void ab_close_files(abele_session *s) {
    for (ab_swap *file = s->files.first, *next; file; file = next) {
        next = file->next;
        ab_swap_close(file);
    }
    ab_swap_close(&s->memory.activation_file);
    ab_swap_close(&s->update_memory.activation_file);
}

// ---- New state ----

// State that leaves next to no room goes to the file before it is ever resident. Of that, weights
// stay as far as they leave room for activations, since they cost the most to offload. A compile
// moves more if it must.
ab_sharing ab_begin_sharing(const abele_session *s, size_t bytes) {
    size_t budget = s->options.memory.budget;
    size_t elsewhere = ab_bytes_elsewhere(s, NULL, true) + ab_bytes_elsewhere(s, NULL, false);
    size_t held = ab_bytes_to_compile(s) + s->weight_bytes + s->optimizer_bytes - elsewhere -
                  ab_state_in_files(s, true);
    size_t room = budget > held ? budget - held : 0;
    return (ab_sharing){.is_crowded = bytes > room / 8 * 7, .weight_room = room / 8 * 5};
}

static bool is_crowded_out(ab_sharing *sharing, unsigned kind, size_t bytes) {
    if (!sharing->is_crowded || bytes < MIN_CROWDED_BYTES) return false;
    if (kind != ABELE_OFFLOAD_WEIGHTS || bytes > sharing->weight_room) return true;
    sharing->weight_room -= bytes;
    return false;
}

bool ab_starts_in_file(const abele_session *s, ab_sharing *sharing, const ab_held *held,
                       const char *suffix, size_t bytes) {
    const abele_offload *o = &s->options.memory.offload;
    unsigned kind = kind_of(held);
    ab_location location = kind ? location_of(s, held->name, suffix) : AB_RESIDENT;
    bool in_file = location == AB_OFFLOADED;
    if (location == AB_LOCATION_UNSAID)
        in_file = ((o->kinds & kind) &&
                   ab_elements(&held->type) >= o->min_elements[ab_offload_index(kind)]) ||
                  is_crowded_out(sharing, kind, bytes);
    if (__builtin_add_overflow(sharing->bytes[in_file], bytes, &sharing->bytes[in_file]))
        sharing->bytes[in_file] = SIZE_MAX;
    return in_file;
}

// ---- Programs ----

const ab_offload_wish *ab_offload_wish_of(ab_graph *g, const abele_session *s) {
    ab_stored_state *states = AB_ALLOC(g, ab_stored_state, s->memory.state_count);
    bool apart = ab_updates_apart(&s->options);
    for (size_t i = 0; i < s->held_count; i++) {
        const ab_held *held = s->held[i];
        if (!kind_of(held) || location_of(s, held->name, "") == AB_RESIDENT) continue;
        states[held->index] =
            (ab_stored_state){.kind = kind_of(held),
                              .in_file = is_in_file(s, held),
                              .bytes = bytes_with_spare(held),
                              .updated_with = apart && held->owner->trained ? held->owner : NULL};
        if (held->kind == ABELE_ACCUMULATOR_STATE)
            states[held->index + 1] =
                (ab_stored_state){.kind = kind_of(held), .shows_previous = true};
    }
    // A rank's own parts of a weight and of its accumulator lie within those.
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        for (size_t k = 0; v->shard.count && k < 2; k++) {
            const ab_held *whole = k == 0 ? v->held : v->accumulator;
            if (whole && is_in_file(s, whole))
                states[v->part_index + k] =
                    (ab_stored_state){.kind = kind_of(whole), .in_file = true};
        }
    }
    ab_offload_wish *wish = AB_ALLOC(g, ab_offload_wish, 1);
    *wish = (ab_offload_wish){&s->options.memory.offload,
                              &s->locations,
                              states,
                              s->memory.state_count,
                              s->weight_bytes + s->optimizer_bytes,
                              s->options.memory.budget};
    return wish;
}

static bool must_move(const abele_session *s, const ab_program *program, const ab_held *held) {
    return kind_of(held) && program->state_in_file[held->index] && !is_in_file(s, held);
}

// Moves the bytes at *data to *next, which it advances.
static void move_bytes(const abele_session *s, char **data, size_t bytes, char **next) {
    bool is_own = false;
    for (size_t i = 0; i < s->block_count; i++)
        is_own |= lies_in(*data, s->blocks[i].data, s->blocks[i].bytes);
    ab_swap_take(*next, *data, bytes, is_own);
    *data = *next;
    *next += bytes;
}

static void move_held(abele_session *s, ab_held *held, char **next) {
    void **place = &s->memory.states[held->index];
    ptrdiff_t selected = (char *)*place - held->data;
    move_bytes(s, &held->data, ab_held_bytes(held), next);
    place[0] = held->data + selected;
    if (held->kind == ABELE_ACCUMULATOR_STATE) place[1] = held->data;
    if (spare_of(held)) move_bytes(s, spare_of(held), ab_held_bytes(held), next);
}

abele_status ab_offload_for(abele_session *s, ab_compiled *c, abele_error *err) {
    size_t bytes = 0;
    for (size_t i = 0; c->program.state_in_file && i < s->held_count; i++)
        if (must_move(s, &c->program, s->held[i])) bytes += bytes_with_spare(s->held[i]);
    if (bytes) {
        char *next;
        AB_TRY(ab_add_file(s, bytes, &next, err));
        for (size_t i = 0; i < s->held_count; i++)
            if (must_move(s, &c->program, s->held[i])) move_held(s, s->held[i], &next);
        ab_page_out(s->files.first);
    }
    c->newest_file = s->files.first;
    return ABELE_OK;
}
