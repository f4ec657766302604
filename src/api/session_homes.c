// Which stage keeps which state.
//
// A variable is held by the stages that read it, and one of them is its home. Only that has its
// optimizer state and updates it. The cut needs the shapes of the inputs, so a session reserves
// addresses for all state, and leaves them untouched until its first program has placed it.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "api/session_ranks.h"
#include "api/session_stages.h"
#include "api/session_state.h"
#include "base/element.h"
#include "base/pages.h"
#include "base/random.h"
#include "train/scaling.h"

// How much of a tied weight's gradient is received and added at once.
#define CHUNK_BYTES ((size_t)1 << 20)

// ---- Places ----

typedef struct {
    ab_stage_set holders;
    int home;
} place;

// `c` is NULL, or a program whose cut has yet to be adopted.
static place place_of(const ab_variable *v, const ab_compiled *c) {
    ab_stage_set readers = c && c->staged ? c->staged->cut.state_readers[v->held->index] : 0;
    return (place){v->holders | readers, v->holders ? v->home : ab_first_stage(readers)};
}

static bool is_tied(const ab_variable *v) { return v->holders & (v->holders - 1); }

static bool is_elsewhere(const abele_session *s, const ab_held *held, const ab_compiled *c) {
    if (!s->chain || !held->owner) return false;
    place at = place_of(held->owner, c);
    ab_stage_set keepers = held->kind == ABELE_OPTIMIZER_STATE ? AB_STAGE(at.home) : at.holders;
    return at.holders && !(keepers & AB_STAGE(ab_own_stage(s)));
}

bool ab_is_elsewhere(const abele_session *s, const ab_held *held) {
    return is_elsewhere(s, held, NULL);
}

bool ab_stage_holds(const ab_builder *b, const ab_variable *v) {
    return place_of(v, b->c).holders & AB_STAGE(ab_own_stage(b->s));
}

bool ab_stage_updates(const ab_builder *b, const ab_variable *v) {
    return place_of(v, b->c).home == ab_own_stage(b->s);
}

size_t ab_bytes_elsewhere(const abele_session *s, const ab_compiled *c, bool of_weights) {
    size_t bytes = 0;
    for (size_t i = 0; s->chain && i < s->held_count; i++) {
        const ab_held *held = s->held[i];
        if ((held->kind == ABELE_MODEL_STATE) == of_weights && is_elsewhere(s, held, c))
            bytes += ab_held_bytes(held);
    }
    return bytes;
}

static void give_up_pages(const abele_session *s, const ab_held *held) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = ab_held_bytes(held);
    size_t skipped = (page - (uintptr_t)held->data % page) % page;
    ab_pages_release(held->data, bytes);
    for (size_t i = 0; bytes >= skipped + page && i < s->block_count; i++)
        if ((uintptr_t)held->data - (uintptr_t)s->blocks[i].data < s->blocks[i].bytes)
            madvise(held->data + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

abele_status ab_start_if_deferred(abele_session *s, ab_held *held, abele_error *err) {
    if (!held->is_deferred) return ABELE_OK;
    AB_TRY(ab_set_to_start(s, held, err));
    held->is_deferred = false;
    return ABELE_OK;
}

static abele_status remember_origins(abele_session *s, const ab_compiled *c, abele_error *err) {
    ab_pipeline *p = s->pipeline;
    for (size_t i = 0; i < c->staged->origin_count; i++) {
        const ab_origin_stage *own = &c->staged->origins[i];
        const char *origin = ab_arena_string(&s->arena, own->origin);
        const int *stage = ab_arena_copy(&s->arena, &own->stage, sizeof own->stage);
        if (!origin || !stage || !ab_names_put(&p->origins, &s->arena, origin, stage))
            return ab_no_memory(err);
    }
    p->member = c->member;
    p->is_cut = true;
    return ABELE_OK;
}

abele_status ab_adopt_cut(abele_session *s, const ab_compiled *c, abele_error *err) {
    if (!s->chain) return ABELE_OK;
    for (size_t i = 0; i < s->held_count; i++) {
        ab_held *held = s->held[i];
        if (held->owner && place_of(held->owner, c).holders && !is_elsewhere(s, held, c))
            AB_TRY(ab_start_if_deferred(s, held, err));
    }
    if (!s->pipeline->is_cut) AB_TRY(remember_origins(s, c, err));
    bool has_moved = false;
    for (size_t i = 0; i < s->held_count; i++) {
        ab_held *held = s->held[i];
        if (!is_elsewhere(s, held, c) || held->owner->holders) continue;
        if (!held->is_deferred) give_up_pages(s, held);
        held->is_deferred = false;
    }
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        place at = place_of(v, c);
        if (at.holders == v->holders) continue;
        has_moved = true;
        v->holders = at.holders;
        v->home = at.home;
        v->has_stale_copies = is_tied(v);
    }
    // Each step must clear the accumulators of all that its stage holds.
    if (has_moved && ab_trains(s)) ab_drop_programs(s, NULL);
    return ABELE_OK;
}

// ---- Tied weights ----

static size_t stored_bytes(const ab_held *held) {
    ab_type type = ab_stored_type(held);
    return ab_bytes(&type) * (size_t)held->copies;
}

// All ranks go through the tensors in one order, so blocking is safe.
static abele_status move(const abele_session *s, void *data, size_t bytes, int from,
                         ab_stage_set to, abele_error *err) {
    int own = ab_own_stage(s);
    if (own != from)
        return ab_trade(s->chain, from, AB_TAG_HOME, NULL, 0, data, to & AB_STAGE(own) ? bytes : 0,
                        err);
    for (int stage = 0; stage < abele_job_size(s->chain); stage++)
        if (stage != own && to & AB_STAGE(stage))
            AB_TRY(ab_trade(s->chain, stage, AB_TAG_HOME, data, bytes, NULL, 0, err));
    return ABELE_OK;
}

abele_status ab_refresh_copies(abele_session *s, const ab_compiled *next, abele_error *err) {
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        if (v->has_stale_copies)
            AB_TRY(move(s, v->held->data, stored_bytes(v->held), v->home, v->holders, err));
        v->has_stale_copies = is_tied(v) && next->staged->cut.is_assigned[v->held->index];
    }
    return ABELE_OK;
}

static void add_up(char *sum, const char *part, abele_dtype dtype, int64_t count) {
    for (int64_t i = 0; dtype == ABELE_FLOAT32 && i < count; i++)
        ((float *)sum)[i] += ((const float *)part)[i];
    for (int64_t i = 0; dtype != ABELE_FLOAT32 && i < count; i++)
        ab_store_real(sum, dtype, i, ab_load_real(sum, dtype, i) + ab_load_real(part, dtype, i));
}

static abele_status sum_at_home(abele_session *s, const ab_variable *v, abele_error *err) {
    const ab_held *sum = v->accumulator;
    bool is_home = v->home == ab_own_stage(s);
    size_t bytes = stored_bytes(sum), size = abele_dtype_size(sum->stored_dtype);
    for (int from = 0; from < abele_job_size(s->chain); from++) {
        if (from == v->home || !(v->holders & AB_STAGE(from))) continue;
        for (size_t at = 0; at < bytes; at += CHUNK_BYTES) {
            size_t own = bytes - at < CHUNK_BYTES ? bytes - at : CHUNK_BYTES;
            char *part = is_home ? s->pipeline->chunk.data : sum->data + at;
            AB_TRY(move(s, part, own, from, AB_STAGE(v->home), err));
            if (is_home) add_up(sum->data + at, part, sum->stored_dtype, (int64_t)(own / size));
        }
    }
    return ABELE_OK;
}

// The share of large gradients becomes that of all stages.
static abele_status join_shares(abele_session *s, abele_error *err) {
    float *share = s->memory.states[AB_STATE_LARGE_SHARES];
    double sums[AB_TALLIES] = {*share * s->pipeline->tracked, s->pipeline->tracked};
    AB_TRY(ab_add_up(s->chain, "counting large gradients", sums, ABELE_OK, err));
    if (sums[1] == 0 && s->pipeline->has_stepped)
        return ab_fail(err, ABELE_INVALID, AB_NOTHING_TO_TRACK);
    *share = sums[1] > 0 ? (float)(sums[0] / sums[1]) : 0;
    return ABELE_OK;
}

abele_status ab_bring_gradients_home(abele_session *s, abele_error *err) {
    if (!s->chain) return ABELE_OK;
    ab_block *chunk = &s->pipeline->chunk;
    bool has_room = ab_buffer_reserve(&chunk->data, &chunk->bytes, CHUNK_BYTES);
    uint64_t places = 0;
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        if (v->trained) places = ab_mix(places + v->holders) + (uint64_t)v->home;
    }
    AB_TRY(
        ab_roll_call(s->chain, "updating", places, has_room ? ABELE_OK : ab_no_memory(err), err));
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        if (!is_tied(v) || !v->trained || !v->is_reached) continue;
        AB_TRY(sum_at_home(s, v, err));
        v->has_stale_copies = true;
    }
    if (s->options.auto_scaling.tracking) AB_TRY(join_shares(s, err));
    return ab_roll_call(s->options.job, "comparing the cuts of their pipelines", places, ABELE_OK,
                        err);
}

// ---- Reading ----

abele_status ab_fetch_held(abele_session *s, ab_held *held, ab_stage_set to, abele_error *err) {
    if (!ab_is_elsewhere(s, held)) {
        AB_TRY(ab_start_if_deferred(s, held, err));
        AB_TRY(ab_fetch_shards(s, held, err));
    }
    const ab_variable *v = held->owner;
    if (!s->chain || !v || !v->holders) return ABELE_OK;
    bool is_shard = held->shard.count, receives = to & AB_STAGE(ab_own_stage(s));
    size_t bytes = is_shard ? ab_bytes(&held->type) : stored_bytes(held);
    if (is_shard && receives && !held->whole) held->whole = ab_buffer_alloc(bytes);
    char doing[48];
    snprintf(doing, sizeof doing, "reading '%.36s'", held->name);
    AB_TRY(ab_roll_call(s->chain, doing, held->index,
                        is_shard && receives && !held->whole ? ab_no_memory(err) : ABELE_OK, err));
    if (held->kind == ABELE_ACCUMULATOR_STATE) to &= ~v->holders; // each has its own part
    AB_TRY(move(s, is_shard ? held->whole : held->data, bytes, v->home, to, err));
    ab_pages_release(held->data, ab_held_bytes(held));
    return ABELE_OK;
}

void ab_release_held(const abele_session *s, ab_held *held) {
    ab_release_shards(held);
    if (ab_is_elsewhere(s, held)) give_up_pages(s, held);
}

abele_status ab_agree_stages(abele_session *s, const char *done, int64_t failures,
                             abele_status status, abele_error *err) {
    if (status != ABELE_OK) return ab_share_failure(s->chain, failures, status, err);
    return ab_roll_call(s->chain, done, 0, ABELE_OK, err);
}
