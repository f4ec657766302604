// Summing gradients over the ranks while the backward pass goes on.
//
// Nothing is sent before a rank's last micro-batch is past its last guard, so ranks may compile,
// fail and retry on their own until then. A roll call comes first, then word of which weights each
// rank has a gradient for, and then the buckets. Each has a tag of its own and goes when it is
// complete, so ranks that run different programs need not agree on an order.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/session_overlap.h"
#include "base/pages.h"

enum {
    BUCKET_BYTES = 1 << 21, // with two ranks; a part then fits the cache that it is summed in
    PACKED_BELOW = 1 << 17, // the bytes of a gradient that shares its bucket
    SLOTS = 4,              // how many buckets may be arriving at once
};

// A range of one accumulator, or several small accumulators that are copied together.
typedef struct {
    ab_reducer reducer;
    ab_variable **members;
    size_t member_count, missing; // the second are not complete yet
    size_t offset;                // in the accumulator
    char *packed;
} bucket;

typedef struct {
    size_t first, count; // its buckets
    bool is_complete;
} entry;

typedef struct ab_reduction {
    ab_arena arena;
    size_t variable_count, weight_count, bytes, buffer_bytes;
    entry *entries; // by the position of a variable
    bucket *buckets, **queue;
    size_t bucket_count, queued, offered, finished; // the queue is in the order of completion
    char *slots[SLOTS];
    bucket *tenants[SLOTS];

    // Each rank's key for the update, and a bit for each trained weight that it has a gradient for.
    unsigned char *news;
    size_t news_bytes;
    ab_transfer news_transfer;
    enum { RESTING, CALLING, TELLING, REDUCING } phase;
    abele_error fault;
} ab_reduction;

static size_t accumulator_bytes(const ab_variable *v) {
    return ab_bytes(&v->accumulator->type) * (size_t)v->accumulator->copies;
}

// ---- Laying buckets out ----

static bucket *add_bucket(ab_reduction *r, const ab_variable *v) {
    bucket *grown = ab_arena_grow(&r->arena, r->buckets, r->bucket_count, sizeof *grown);
    if (!grown) return NULL;
    r->buckets = grown;
    grown[r->bucket_count] = (bucket){.reducer = {.dtype = v->accumulator->stored_dtype,
                                                  .scatters = true,
                                                  .gathers = !v->shard.count,
                                                  .tag = AB_TAG_BUCKET + (int)r->bucket_count}};
    return &grown[r->bucket_count++];
}

static bool add_member(ab_reduction *r, bucket *b, ab_variable *v, size_t bytes) {
    if (!b) return false;
    b->members = (ab_variable **)ab_arena_grow(&r->arena, (void *)b->members, b->member_count,
                                               sizeof(ab_variable *));
    if (!b->members) return false;
    b->members[b->member_count++] = v;
    b->reducer.count += (int64_t)(bytes / abele_dtype_size(b->reducer.dtype));
    entry *e = &r->entries[v->position];
    if (e->count++ == 0) e->first = (size_t)(b - r->buckets);
    return true;
}

static size_t bucket_bytes(const bucket *b) {
    return (size_t)b->reducer.count * abele_dtype_size(b->reducer.dtype);
}

// A bucket of a sharded weight has a stretch of each rank's part.
static bool cut_shards(ab_reduction *r, ab_variable *v, int ranks, size_t limit) {
    const ab_held *sum = v->accumulator;
    int64_t width = (int64_t)(limit / abele_dtype_size(sum->stored_dtype)) / ranks;
    for (int64_t skip = 0; skip < ab_ceil_div(ab_elements(&sum->type), ranks); skip += width) {
        bucket *b = add_bucket(r, v);
        if (!add_member(r, b, v, accumulator_bytes(v))) return false;
        b->reducer.skip = skip;
        b->reducer.width = width;
    }
    return true;
}

static bool cut_into_buckets(const abele_session *s, ab_reduction *r, size_t limit) {
    size_t open = SIZE_MAX; // the bucket that takes small accumulators
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        if (!v->accumulator) continue;
        size_t bytes = accumulator_bytes(v);
        if (bytes && bytes < PACKED_BELOW && !v->shard.count) {
            if (open == SIZE_MAX || bucket_bytes(&r->buckets[open]) + bytes > limit ||
                r->buckets[open].reducer.dtype != v->accumulator->stored_dtype) {
                open = r->bucket_count;
                if (!add_bucket(r, v)) return false;
            }
            if (!add_member(r, &r->buckets[open], v, bytes)) return false;
            continue;
        }
        if (v->shard.count && !cut_shards(r, v, s->options.job->size, limit)) return false;
        for (size_t at = 0; !v->shard.count && at < bytes; at += limit) {
            bucket *b = add_bucket(r, v);
            if (!add_member(r, b, v, bytes - at < limit ? bytes - at : limit)) return false;
            b->offset = at;
        }
    }
    return true;
}

static char *take_buffer(ab_reduction *r, size_t bytes) {
    r->buffer_bytes += bytes;
    return AB_NEW(&r->arena, char, bytes);
}

static bool lay_out(const abele_session *s, ab_reduction *r) {
    abele_job *job = s->options.job;
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_variable *v = s->variables[i];
        r->weight_count += v->accumulator != NULL;
        r->bytes += v->accumulator ? accumulator_bytes(v) : 0;
    }
    // Buckets grow with the job, so that their parts are still worth a message.
    size_t limit = BUCKET_BYTES, scratch = 0;
    while (limit / (size_t)job->size < PACKED_BELOW || r->bytes / limit > AB_TAG_END / 4)
        limit *= 2;
    r->entries = AB_NEW(&r->arena, entry, s->variable_count);
    if (!r->entries || !cut_into_buckets(s, r, limit)) return false;
    for (bucket *b = r->buckets; b < r->buckets + r->bucket_count; b++) {
        b->reducer.transfers = AB_NEW(&r->arena, ab_transfer, 2 * (size_t)job->size);
        if (b->member_count > 1) b->packed = take_buffer(r, bucket_bytes(b));
        if (!b->reducer.transfers || (b->member_count > 1 && !b->packed)) return false;
        if (ab_reducer_scratch(job, &b->reducer) > scratch)
            scratch = ab_reducer_scratch(job, &b->reducer);
    }
    for (size_t k = 0; k < SLOTS; k++) {
        r->slots[k] = take_buffer(r, scratch);
        if (!r->slots[k]) return false;
    }
    r->news_bytes = sizeof s->update_key + (r->weight_count + 7) / 8;
    r->news = ab_arena_alloc(&r->arena, (size_t)job->size, r->news_bytes);
    r->queue = AB_NEW(&r->arena, bucket *, r->bucket_count);
    return r->news && r->queue;
}

static void rest(ab_reduction *r) {
    for (size_t i = 0; i < r->variable_count; i++) r->entries[i].is_complete = false;
    for (bucket *b = r->buckets; b < r->buckets + r->bucket_count; b++) {
        b->missing = b->member_count;
        b->reducer.phase = AB_IDLE;
    }
    memset((void *)r->tenants, 0, sizeof r->tenants);
    r->queued = r->offered = r->finished = 0;
    r->phase = RESTING;
    r->fault.status = ABELE_OK;
}

void ab_free_reduction(abele_session *s) {
    if (s->reduction) ab_arena_free(&s->reduction->arena);
    free(s->reduction);
    s->reduction = NULL;
}

abele_status ab_prepare_reduction(abele_session *s, abele_error *err) {
    if (s->reduction && s->reduction->variable_count == s->variable_count) return ABELE_OK;
    ab_free_reduction(s);
    ab_reduction *r = s->reduction = calloc(1, sizeof *r);
    abele_status status = r && lay_out(s, r) ? ABELE_OK : ab_no_memory(err);
    if (status == ABELE_OK && r->bucket_count > AB_TAG_END - AB_TAG_BUCKET)
        status = ab_fail(err, ABELE_UNSUPPORTED, "%zu weights are too many to reduce over ranks",
                         r->weight_count);
    if (status != ABELE_OK) {
        ab_free_reduction(s);
        return status;
    }
    r->variable_count = s->variable_count;
    rest(r);
    return ABELE_OK;
}

void ab_plan_reduction(const abele_session *s, abele_plan *plan) {
    const ab_reduction *r = s->reduction;
    if (!r) return;
    size_t gradients = ab_micro_batches(&s->options) == 1 ? r->bytes : 0;
    plan->optimizer_bytes -= gradients;
    plan->activation_bytes += gradients + r->buffer_bytes;
}

// ---- Which weights have gradients ----

static abele_status tell_news(abele_session *s, ab_reduction *r, abele_error *err) {
    abele_job *job = s->options.job;
    unsigned char *own = r->news + (size_t)job->rank * r->news_bytes;
    memset(own, 0, r->news_bytes);
    unsigned char *bits = own + sizeof s->update_key;
    for (size_t i = 0, k = 0; i < s->variable_count; i++) {
        if (!s->variables[i]->accumulator) continue;
        bits[k / 8] |= (unsigned char)(s->variables[i]->is_pending << k % 8);
        k++;
    }
    memcpy(own, &s->update_key, sizeof s->update_key);
    return ab_start_all_gather(job, r->news, r->news_bytes, &r->news_transfer, err);
}

static void hear_news(abele_session *s, const ab_reduction *r) {
    unsigned char *bits = r->news + sizeof s->update_key;
    for (size_t rank = 1; rank < (size_t)s->options.job->size; rank++)
        for (size_t k = 0; k < (r->weight_count + 7) / 8; k++)
            bits[k] |= bits[rank * r->news_bytes + k];
    for (size_t i = 0, k = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        if (!v->accumulator) continue;
        v->is_pending = bits[k / 8] >> k % 8 & 1;
        v->is_reached |= v->is_pending;
        k++;
    }
    memcpy(&s->update_key, r->news, sizeof s->update_key);
}

// ---- Moving buckets ----

static void complete(ab_reduction *r, const ab_variable *v) {
    entry *e = &r->entries[v->position];
    for (size_t i = 0; i < e->count && !e->is_complete; i++) {
        bucket *b = &r->buckets[e->first + i];
        if (--b->missing == 0) r->queue[r->queued++] = b;
    }
    e->is_complete = true;
}

// Returns whether any member is pending.
static bool move_members(const bucket *b, bool inwards) {
    bool any = false;
    char *at = b->packed;
    for (size_t i = 0; i < b->member_count; i++) {
        const ab_variable *v = b->members[i];
        any |= v->is_pending;
        if (!at) continue;
        char *own = v->accumulator->data;
        if (v->is_pending) memcpy(inwards ? at : own, inwards ? own : at, accumulator_bytes(v));
        at += accumulator_bytes(v);
    }
    return any;
}

// An accumulator in a file leaves memory again.
static void finish(const bucket *b) {
    move_members(b, false);
    if (!b->packed) ab_pages_release(b->reducer.data, bucket_bytes(b));
}

static abele_status offer(abele_job *job, bucket *b, abele_error *err) {
    if (!move_members(b, true)) b->reducer.phase = AB_DONE;
    if (b->reducer.phase == AB_DONE) return ABELE_OK;
    b->reducer.data = b->packed ? b->packed : b->members[0]->accumulator->data + b->offset;
    return ab_advance(job, &b->reducer, err);
}

static void lend_slot(ab_reduction *r, bucket *b) {
    for (size_t k = 0; k < SLOTS; k++) {
        if (r->tenants[k] && r->tenants[k]->reducer.scratch) continue;
        r->tenants[k] = b;
        b->reducer.scratch = r->slots[k];
        return;
    }
}

// A bucket is offered without waiting for a slot, so a slot is always given back in the end.
static abele_status move_buckets(abele_job *job, ab_reduction *r, bool *moved, abele_error *err) {
    while (r->offered < r->queued) AB_TRY(offer(job, r->queue[r->offered++], err));
    for (size_t i = r->finished; i < r->offered; i++) {
        bucket *b = r->queue[i];
        unsigned before = b->reducer.phase;
        if (before == AB_OFFERED) lend_slot(r, b);
        if (before != AB_DONE) AB_TRY(ab_advance(job, &b->reducer, err));
        *moved |= b->reducer.phase != before;
        if (b->reducer.phase != AB_DONE) continue;
        if (before != AB_DONE) finish(b);
        r->finished += i == r->finished;
    }
    return ABELE_OK;
}

// Goes as far as it can without waiting.
static abele_status advance(abele_session *s, ab_reduction *r, bool *moved, abele_error *err) {
    abele_job *job = s->options.job;
    bool done;
    if (r->phase == RESTING) {
        char doing[sizeof job->answers->doing];
        snprintf(doing, sizeof doing, "updating %zu weights", r->weight_count);
        AB_TRY(ab_start_roll_call(job, doing, r->bytes, ABELE_OK, err));
        r->phase = CALLING;
    }
    if (r->phase == CALLING) {
        AB_TRY(ab_test(job, &job->roll_call, 1, &done, err));
        if (!done) return ABELE_OK;
        AB_TRY(ab_finish_roll_call(job, err));
        AB_TRY(tell_news(s, r, err));
        r->phase = TELLING;
    }
    if (r->phase == TELLING) {
        AB_TRY(ab_test(job, &r->news_transfer, 1, &done, err));
        if (!done) return ABELE_OK;
        hear_news(s, r);
        r->phase = REDUCING;
    }
    return move_buckets(job, r, moved, err);
}

// ---- Within the step ----

void ab_offer_gradient(abele_session *s, const ab_compiled *c, const ab_variable *v) {
    ab_reduction *r = s->reduction;
    if (!r || r->variable_count != s->variable_count || r->fault.status != ABELE_OK ||
        *ab_counter(s, AB_STATE_POSITION) + 1 < ab_micro_batches(&s->options))
        return;
    for (size_t i = 0; r->phase == RESTING && i < c->reached_count; i++)
        c->reached[i]->is_pending = true;
    complete(r, v);
    advance(s, r, &(bool){false}, &r->fault);
}

// ---- After it ----

static abele_status drain(abele_session *s, ab_reduction *r, abele_error *err) {
    if (r->fault.status != ABELE_OK) {
        if (err) *err = r->fault;
        return r->fault.status;
    }
    for (size_t i = s->variable_count; i-- > 0;) complete(r, s->variables[i]);
    for (double since = 0;;) {
        bool moved = false;
        AB_TRY(advance(s, r, &moved, err));
        if (r->phase == REDUCING && r->finished == r->bucket_count) return ABELE_OK;
        if (moved)
            since = 0;
        else
            AB_TRY(ab_idle(s->options.job, &since, err));
    }
}

abele_status ab_add_up_scalars(abele_session *s, abele_error *err) {
    double *terms = s->memory.states[AB_STATE_TERMS];
    float *shares = s->memory.states[AB_STATE_LARGE_SHARES];
    double sums[AB_TALLIES] = {*terms, *shares};
    AB_TRY(ab_add_up(s->options.job, "counting the terms of the loss", sums, ABELE_OK, err));
    *terms = sums[0];
    *shares = (float)sums[1];
    return ABELE_OK;
}

abele_status ab_finish_reduction(abele_session *s, abele_error *err) {
    const abele_options *o = &s->options;
    if (!o->job) return ABELE_OK;
    abele_status status = ab_prepare_reduction(s, err);
    if (status != ABELE_OK) return abele_job_agree(o->job, status, err);
    status = drain(s, s->reduction, err);
    rest(s->reduction);
    AB_TRY(status);
    *ab_counter(s, AB_STATE_RANDOM_KEY) = (int64_t)s->update_key;
    if (!ab_weighs_terms(o) && o->auto_scaling.tracking == ABELE_TRACK_NOTHING) return ABELE_OK;
    return ab_add_up_scalars(s, err);
}
