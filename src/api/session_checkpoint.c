// Checkpoints: all of a session's state, with notes on what it is the state of.
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "api/checkpoint.h"
#include "api/session_files.h"
#include "api/session_ranks.h"
#include "base/random.h"
#include "onnx/model.h"

static const char version_key[] = "abele checkpoint", version[] = "1";
static const char updates_key[] = "updates", position_key[] = "micro-batches done",
                  shares_key[] = "large shares", terms_key[] = "terms";

// ---- Notes ----

ab_note ab_number_note(ab_arena *arena, const char *key, uint64_t number) {
    return (ab_note){key, ab_arena_printf(arena, "%" PRIu64, number)};
}

abele_status ab_read_number(const ab_tensor_file *f, const char *key, uint64_t most, uint64_t *out,
                            abele_error *err) {
    const char *text = ab_names_get(&f->notes, key);
    if (!text) return ab_fail(err, ABELE_INVALID, "it does not give the %s", key);
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    if (*text >= '0' && *text <= '9' && !*end && !errno && *out <= most) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "it gives '%.40s' for the %s, not a number up to %" PRIu64,
                   text, key, most);
}

abele_status ab_expect_note(const ab_tensor_file *f, ab_note note, abele_error *err) {
    if (!note.value) return ab_no_memory(err);
    const char *saved = ab_names_get(&f->notes, note.key);
    if (saved && strcmp(saved, note.value) == 0) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "the %s differs: it was %.800s, and is now %.800s", note.key,
                   saved ? saved : "not noted", note.value);
}

// ---- What the state is of ----

static uint64_t hash_text(uint64_t hash, const char *text) {
    return text ? ab_hash_bytes(hash, text, strlen(text) + 1) : hash;
}

// It leaves out tensors, whose values may be weights.
static uint64_t hash_node(uint64_t hash, const ab_onnx_node *node) {
    hash = hash_text(hash, node->op);
    for (size_t i = 0; i < node->input_count; i++) hash = hash_text(hash, node->inputs[i]);
    for (const ab_onnx_attr *a = node->attrs; a < node->attrs + node->attr_count; a++) {
        hash = ab_mix(hash_text(hash_text(hash, a->name), a->s) ^ (uint64_t)a->i);
        hash = ab_hash_bytes(hash, &a->f, sizeof a->f);
        if (a->ints) hash = ab_hash_bytes(hash, a->ints, a->count * sizeof *a->ints);
        if (a->floats) hash = ab_hash_bytes(hash, a->floats, a->count * sizeof *a->floats);
    }
    return hash;
}

static const char *describe_graph(const abele_session *s, ab_arena *arena) {
    // Several models over one state are known by that state alone.
    if (s->member_count > 1 || s->options.dialect == ABELE_CAPTURED) return "one of several";
    uint64_t hash = 0;
    for (size_t i = 0; i < s->model->site_count; i++)
        hash = hash_node(hash, &s->model->sites[i]->node);
    return ab_arena_printf(arena, "%zu nodes with the hash %016" PRIx64, s->model->site_count,
                           hash);
}

static const char *describe_optimizers(const abele_session *s, ab_arena *arena) {
    static const char *const kinds[] = {"sgd",  "adam",    "adamw",   "adamax",
                                        "lamb", "adagrad", "rmsprop", "adadelta"};
    if (!ab_trains(s)) return "none";
    const abele_optimizer *first = &s->groups->settings;
    const char *text = kinds[first->kind];
    if (first->variants) text = ab_arena_printf(arena, "%s (variants %#x)", text, first->variants);
    if (!text || !s->options.group_count) return text;
    uint64_t hash = 0;
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_group *group = s->variables[i]->group;
        if (group)
            hash += hash_text((uint64_t)group->settings.kind << 32 | group->settings.variants,
                              s->variables[i]->held->name);
    }
    return ab_arena_printf(arena, "%s and weight groups with the hash %016" PRIx64, text, hash);
}

enum { LOSS, OPTIMIZER, GRAPH, ACCUMULATION, SUBJECTS };

static ab_note describe(const abele_session *s, int subject, ab_arena *arena) {
    static const char *const losses[] = {"none", "cross-entropy", "binary-cross-entropy", "mse",
                                         "l1",   "a tensor"};
    switch (subject) {
    case LOSS: return (ab_note){"loss", losses[s->options.loss]};
    case OPTIMIZER: return (ab_note){"optimizer", describe_optimizers(s, arena)};
    case GRAPH: return (ab_note){"model's graph", describe_graph(s, arena)};
    default:
        return (ab_note){"unfinished update",
                         ab_arena_printf(arena, "of %" PRId64 " micro-batches on %" PRId64,
                                         s->options.accumulation, s->options.replicas)};
    }
}

static const char *copy_name(ab_arena *arena, const ab_held *held, int64_t replica) {
    return replica ? ab_arena_printf(arena, "Replica%" PRId64 "___%s", replica, held->name)
                   : held->name;
}

// ---- Saving ----

static abele_status list_copies(const abele_session *s, const ab_state_file *more, ab_arena *arena,
                                ab_state_file *out, abele_error *err) {
    ab_copy *copies = NULL;
    for (size_t i = 0; i < s->held_count; i++) {
        ab_held *held = s->held[i];
        const ab_variable *v = held->owner;
        if (v && v->spare_velocity && v->is_pending)
            return ab_fail(err, ABELE_INVALID,
                           "gradients accumulate in the velocity of '%s', so its state is saved "
                           "between updates",
                           v->held->name);
        if (held->kind == ABELE_ACCUMULATOR_STATE && !(v && v->is_pending)) continue;
        for (int64_t r = 0; r < held->copies; r++) {
            copies = ab_arena_grow(arena, copies, out->count, sizeof *copies);
            if (!copies) return ab_no_memory(err);
            copies[out->count++] = (ab_copy){copy_name(arena, held, r), held, r};
        }
    }
    for (size_t i = 0; i < more->count; i++) {
        copies = ab_arena_grow(arena, copies, out->count, sizeof *copies);
        if (!copies) return ab_no_memory(err);
        copies[out->count++] = more->copies[i];
    }
    out->copies = copies;
    return ABELE_OK;
}

static abele_status save(abele_session *s, const ab_state_file *more, const char *path,
                         ab_arena *arena, abele_error *err) {
    AB_TRY(ab_merge_sums(s, err));
    ab_note *notes = AB_NEW(arena, ab_note, 5 + SUBJECTS + more->note_count);
    if (!notes) return ab_no_memory(err);
    size_t count = 0;
    notes[count++] = (ab_note){version_key, version};
    notes[count++] = ab_number_note(arena, updates_key, (uint64_t)*ab_counter(s, AB_STATE_STEPS));
    notes[count++] =
        ab_number_note(arena, position_key, (uint64_t)*ab_counter(s, AB_STATE_POSITION));
    notes[count++] =
        ab_number_note(arena, shares_key, (uint64_t)*ab_counter(s, AB_STATE_LARGE_SHARES));
    notes[count++] = ab_number_note(arena, terms_key, (uint64_t)*ab_counter(s, AB_STATE_TERMS));
    for (int subject = 0; subject < SUBJECTS; subject++)
        notes[count++] = describe(s, subject, arena);
    for (size_t i = 0; i < more->note_count; i++) notes[count++] = more->notes[i];
    ab_state_file contents = {.notes = notes, .note_count = count, .sealed = true};
    AB_TRY(list_copies(s, more, arena, &contents, err));
    return ab_write_state(s, &contents, path, err);
}

abele_status ab_save_checkpoint(abele_session *s, const ab_state_file *more, const char *path,
                                abele_error *err) {
    AB_READ_SESSION(s, err);
    ab_arena arena = {0};
    int64_t failures = ab_failures(s->world);
    abele_status status = save(s, more, path, &arena, err);
    ab_arena_free(&arena);
    if (status != ABELE_OK) return ab_share_failure(s->world, failures, status, err);
    return abele_job_agree(s->world, status, err);
}

abele_status abele_session_save_checkpoint(abele_session *s, const char *path, abele_error *err) {
    return ab_save_checkpoint(s, &(ab_state_file){0}, path, err);
}

// ---- Loading ----

abele_status ab_open_checkpoint(const char *path, ab_tensor_file *out, abele_error *err) {
    AB_TRY(ab_tensor_file_open(path, out, err));
    const char *found = ab_names_get(&out->notes, version_key);
    if (!found)
        return ab_fail(err, ABELE_INVALID, "'%s' holds tensors, but is no checkpoint", path);
    if (strcmp(found, version) != 0)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "'%s' is a checkpoint of version %.20s, and this Abele reads version %s",
                       path, found, version);
    if (ab_is_sealed(&out->file)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "'%s' is damaged: its checksum does not match its data",
                   path);
}

typedef struct {
    uint64_t updates, position, shares, terms;
} counters;

static abele_status read_counters(const ab_tensor_file *f, counters *out, abele_error *err) {
    AB_TRY(ab_read_number(f, updates_key, INT64_MAX / 2, &out->updates, err));
    AB_TRY(ab_read_number(f, position_key, INT64_MAX / 2, &out->position, err));
    AB_TRY(ab_read_number(f, terms_key, INT64_MAX, &out->terms, err));
    return ab_read_number(f, shares_key, UINT32_MAX, &out->shares, err);
}

// The session learns only by compiling that a node updates a constant.
static abele_status check_known(abele_session *s, const char *name, abele_error *err) {
    if (ab_names_get(&s->held_names, name) || strcmp(name, AB_CHECKSUM_NAME) == 0 ||
        strncmp(name, AB_BEST_PREFIX, strlen(AB_BEST_PREFIX)) == 0 ||
        (strncmp(name, "Replica", strlen("Replica")) == 0 && strstr(name, "___")))
        return ABELE_OK;
    const ab_symbol *symbol = ab_model_symbol(s->model, name);
    if (symbol && symbol->tensor && !symbol->maker) return ab_promote(s, symbol->tensor, err);
    if (ab_is_saved_state(name))
        return ab_fail(err, ABELE_INVALID,
                       "it holds '%s', which is not kept here: other weights were trained, or "
                       "with other settings",
                       name);
    return ab_fail(err, ABELE_INVALID, "the model differs: it had '%s', and now has not", name);
}

static abele_status check_held(abele_session *s, ab_held *held, const ab_tensor_file *f,
                               ab_arena *arena, abele_error *err) {
    for (int64_t r = 0; r < s->options.replicas; r++) {
        const char *name = copy_name(arena, held, r);
        if (!name) return ab_no_memory(err);
        const abele_tensor *tensor = ab_names_get(&f->by_name, name);
        if (!tensor && (r > 0 || held->kind == ABELE_ACCUMULATOR_STATE)) break;
        if (!tensor)
            return ab_fail(err, ABELE_INVALID, "it lacks '%s': %s", name,
                           held->kind == ABELE_MODEL_STATE
                               ? "the model differs"
                               : "other weights were trained, or with other settings");
        AB_TRY(ab_check_fit(held, tensor, err));
        if (tensor->dtype != held->type.dtype)
            return ab_fail(err, ABELE_INVALID, "the precision differs: '%s' was %s, and is now %s",
                           name, abele_dtype_name(tensor->dtype),
                           abele_dtype_name(held->type.dtype));
        if (r == 1 && held->kind == ABELE_MODEL_STATE && !held->owner->trained)
            AB_TRY(ab_replicate(s, held, err));
    }
    return ABELE_OK;
}

static abele_status check(abele_session *s, const ab_tensor_file *f, ab_arena *arena,
                          abele_error *err) {
    counters c;
    AB_TRY(read_counters(f, &c, err));
    AB_TRY(ab_expect_note(f, describe(s, LOSS, arena), err));
    AB_TRY(ab_expect_note(f, describe(s, OPTIMIZER, arena), err));
    if (c.position && s->chain)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "it holds an unfinished update, which a pipeline cannot take up");
    if (c.position) AB_TRY(ab_expect_note(f, describe(s, ACCUMULATION, arena), err));
    if (c.position >= (uint64_t)ab_micro_batches(&s->options))
        return ab_fail(err, ABELE_INVALID, "an update cannot have %" PRIu64 " micro-batches done",
                       c.position);
    // A weight that differs says more than the graph, and that more than the optimizer's state.
    for (size_t i = 0; i < s->variable_count; i++)
        AB_TRY(check_held(s, s->variables[i]->held, f, arena, err));
    AB_TRY(ab_expect_note(f, describe(s, GRAPH, arena), err));
    for (size_t i = 0; i < f->count; i++) AB_TRY(check_known(s, f->tensors[i].name, err));
    for (size_t i = 0; i < s->held_count; i++) AB_TRY(check_held(s, s->held[i], f, arena, err));
    return ABELE_OK;
}

abele_status ab_check_checkpoint(abele_session *s, const ab_tensor_file *f, abele_error *err) {
    ab_arena arena = {0};
    abele_status status = check(s, f, &arena, err);
    ab_arena_free(&arena);
    return status;
}

// Returns the tensor for each copy of each state in turn, or NULL when memory runs out. A replica
// that the file lacks takes the first one's.
static const abele_tensor **find_tensors(const abele_session *s, const ab_tensor_file *f,
                                         ab_arena *arena) {
    size_t count = 0;
    for (size_t i = 0; i < s->held_count; i++) count += (size_t)s->held[i]->copies;
    const abele_tensor **tensors = AB_NEW(arena, const abele_tensor *, count), **next = tensors;
    for (size_t i = 0; tensors && i < s->held_count; i++)
        for (int64_t r = 0; r < s->held[i]->copies; r++, next++) {
            const char *name = copy_name(arena, s->held[i], r);
            if (!name) return NULL;
            // As in check_held, the first that is missing is the end.
            *next = r > 1 && next[-1] == next[-r] ? NULL : ab_names_get(&f->by_name, name);
            if (r > 0 && (!*next || !next[-r])) *next = next[-r];
        }
    return tensors;
}

abele_status ab_take_checkpoint(abele_session *s, const ab_tensor_file *f, abele_error *err) {
    counters c;
    AB_TRY(read_counters(f, &c, err));
    ab_arena arena = {0};
    const abele_tensor **next = find_tensors(s, f, &arena);
    void *room = ab_room_for_slab(s, &arena);
    if (!next || !room) {
        ab_arena_free(&arena);
        return ab_no_memory(err);
    }
    ab_abandon_batch(s);
    for (size_t i = 0; i < s->held_count; i++) {
        ab_held *held = s->held[i];
        if (held->kind == ABELE_ACCUMULATOR_STATE && c.position) {
            held->owner->is_pending = *next != NULL;
            if (!*next) memset(held->data, 0, ab_bytes(&held->type) * (size_t)held->copies);
        }
        for (int64_t r = 0; r < held->copies; r++, next++)
            if (*next) ab_take_held(s, held, r, *next, room);
    }
    *ab_counter(s, AB_STATE_STEPS) = (int64_t)c.updates;
    *ab_counter(s, AB_STATE_POSITION) = (int64_t)c.position;
    *ab_counter(s, AB_STATE_LARGE_SHARES) = (int64_t)c.shares;
    *ab_counter(s, AB_STATE_TERMS) = (int64_t)c.terms;
    ab_leave_sums_to_first_rank(s);
    ab_arena_free(&arena);
    return ABELE_OK;
}

abele_status abele_session_load_checkpoint(abele_session *s, const char *path, abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(ab_check_files_owned(&s->files, err));
    ab_tensor_file f;
    abele_status status = ab_open_checkpoint(path, &f, err);
    if (status == ABELE_OK) {
        status = ab_check_checkpoint(s, &f, err);
        if (status == ABELE_OK) status = ab_take_checkpoint(s, &f, err);
        if (status != ABELE_OK) ab_error_context(err, "cannot resume from '%s'", path);
    }
    ab_tensor_file_close(&f);
    return status;
}
