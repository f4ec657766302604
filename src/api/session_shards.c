// Sharded optimizer state. A rank owns one range of each large weight, in the order of its memory.
// It gets the gradient of that range, keeps its moments, updates it, and hands it to the others.
#include <string.h>

#include "api/session_ranks.h"
#include "base/pages.h"

ab_shard ab_choose_shard(const abele_session *s, const ab_type *type) {
    const abele_options *o = &s->options;
    int64_t count = ab_elements(type);
    if (!o->job || !o->shard_from || o->replica_accumulators || count < o->shard_from ||
        count < o->job->size)
        return (ab_shard){0};
    int64_t start = ab_part_start(count, o->job->rank, o->job->size);
    return (ab_shard){start, ab_part_start(count, o->job->rank + 1, o->job->size) - start};
}

static char *part_of(const ab_held *whole, ab_shard shard) {
    return whole->data + (size_t)shard.start * abele_dtype_size(whole->stored_dtype);
}

void ab_point_at_parts(abele_session *s, const ab_variable *v) {
    s->memory.states[v->part_index] = part_of(v->held, v->shard);
    s->memory.states[v->part_index + 1] = part_of(v->accumulator, v->shard);
}

static ab_reducer all_gather(const ab_held *held, char *whole) {
    return (ab_reducer){whole, ab_elements(&held->type), held->stored_dtype, .gathers = true};
}

// ---- Weights ----

static abele_status spread(abele_session *s, abele_error *err) {
    abele_job *job = s->options.job;
    enum { AT_ONCE = 8 };
    size_t each = 2 * (size_t)job->size, next = 0, active = 0;
    if (!s->spreading) s->spreading = AB_NEW(&s->arena, ab_transfer, AT_ONCE * each);
    if (!s->spreading) return ab_break_job(job, err, "out of memory");
    ab_reducer lanes[AT_ONCE];
    for (size_t k = 0; k < AT_ONCE; k++) lanes[k].phase = AB_DONE;
    // Weights start in one order on all ranks, so one tag serves them all.
    for (double since = 0; next < s->variable_count || active;) {
        bool moved = false;
        for (size_t k = 0; k < AT_ONCE; k++) {
            while (lanes[k].phase == AB_DONE && next < s->variable_count) {
                const ab_variable *v = s->variables[next++];
                if (!v->shard.count || !v->is_pending) continue;
                lanes[k] = all_gather(v->held, v->held->data);
                lanes[k].tag = AB_TAG_BUCKET;
                lanes[k].transfers = (ab_transfer *)s->spreading + k * each;
                active++;
            }
            if (lanes[k].phase == AB_DONE) continue;
            AB_TRY(ab_advance(job, &lanes[k], err));
            if (lanes[k].phase != AB_DONE) continue;
            ab_pages_release(lanes[k].data,
                             (size_t)lanes[k].count * abele_dtype_size(lanes[k].dtype));
            active--;
            moved = true;
        }
        if (moved)
            since = 0;
        else if (active)
            AB_TRY(ab_idle(job, &since, err));
    }
    return ABELE_OK;
}

abele_status ab_spread_weights(abele_session *s, int64_t failures, abele_status status,
                               abele_error *err) {
    abele_job *job = s->options.job;
    if (!job || !s->options.shard_from) return status;
    if (status != ABELE_OK) return ab_share_failure(job, failures, status, err);
    AB_TRY(ab_roll_call(job, "handing on its part of the weights", 0, ABELE_OK, err));
    return spread(s, err);
}

// ---- Moments ----

abele_status ab_fetch_shards(abele_session *s, ab_held *held, abele_error *err) {
    if (!held->shard.count || held->whole) return ABELE_OK;
    abele_job *job = s->options.job;
    size_t bytes = ab_bytes(&held->type), size = abele_dtype_size(held->stored_dtype);
    held->whole = ab_buffer_alloc(bytes);
    abele_status status = ab_roll_call(job, "reading sharded optimizer state", bytes,
                                       held->whole ? ABELE_OK : ab_no_memory(err), err);
    if (status == ABELE_OK && held->whole) {
        memcpy(held->whole + (size_t)held->shard.start * size, held->data,
               (size_t)held->shard.count * size);
        ab_pages_release(held->data, (size_t)held->shard.count * size);
        status = ab_reduce_now(job, all_gather(held, held->whole), err);
    }
    if (status != ABELE_OK) ab_release_shards(held);
    return status;
}

void ab_release_shards(ab_held *held) {
    if (held->whole) ab_buffer_free(held->whole, ab_bytes(&held->type));
    held->whole = NULL;
}

void ab_set_shard(const ab_held *held, const char *from) {
    const int *order = held->owner->order;
    int last = held->type.rank - 1;
    int64_t stride[AB_MAX_RANK], run;
    ab_dense_strides(&held->type, NULL, stride);
    size_t size = abele_dtype_size(held->stored_dtype);
    for (int64_t done = 0; done < held->shard.count; done += run) {
        int64_t rest = held->shard.start + done, at = 0, width = held->type.dim[order[last]];
        run = ab_min64(width - rest % width, held->shard.count - done);
        for (int k = last; k >= 0; k--) {
            at += rest % held->type.dim[order[k]] * stride[order[k]];
            rest /= held->type.dim[order[k]];
        }
        for (int64_t i = 0; i < run; i++)
            memcpy(held->data + (size_t)(done + i) * size,
                   from + (size_t)(at + i * stride[order[last]]) * size, size);
    }
}
