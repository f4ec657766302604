// Bringing the ranks of a session to the same start.
#include "api/session_ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "api/session_stages.h"
#include "base/element.h"
#include "base/pages.h"

// ---- Joining ----

static abele_status split_into_pipelines(abele_session *s, abele_error *err) {
    abele_options *o = &s->options;
    int rank = abele_job_rank(s->world), size = abele_job_size(s->world);
    if (size % o->stages)
        return ab_fail(err, ABELE_INVALID,
                       "a pipeline of %d stages needs a multiple of %d ranks, but there %s %d",
                       o->stages, o->stages, size == 1 ? "is" : "are", size);
    o->job = NULL;
    AB_TRY(abele_job_split(s->world, rank / o->stages, rank, &s->chain, err));
    if (size == o->stages) return ABELE_OK;
    return abele_job_split(s->world, rank % o->stages, rank, &o->job, err);
}

abele_status ab_join_ranks(abele_session *s, abele_error *err) {
    abele_options *o = &s->options;
    if (o->stages < 0 || o->shard_from < 0)
        return ab_fail(err, ABELE_INVALID,
                       "stages and shard_from must not be negative, but are %d and %" PRId64,
                       o->stages, o->shard_from);
    if (o->stages == 0) o->stages = 1;
    if (ab_is_alone(o->job)) o->job = NULL;
    s->world = o->job;
    const char *threads = getenv("ABELE_NUM_THREADS");
    if (s->world && o->threads == 0 && !(threads && *threads)) o->threads = s->world->cores;
    char stages[48];
    snprintf(stages, sizeof stages, "the number of stages %d", o->stages);
    AB_TRY(ab_compare_ranks(s->world, "the session", stages, err));
    return o->stages > 1 ? split_into_pipelines(s, err) : ABELE_OK;
}

void ab_leave_ranks(abele_session *s) {
    ab_free_reduction(s);
    if (!s->chain) return;
    abele_job_free(s->options.job);
    abele_job_free(s->chain);
}

// ---- Broadcasting ----

static size_t bytes_of_one_copy(const ab_held *held) {
    ab_type type = ab_stored_type(held);
    return ab_bytes(&type);
}

// A velocity may start as a multiple of its weight, which has just changed.
static void restart_shard(const ab_held *held) {
    const ab_held *weight = held->owner->held;
    if (held->slope == 0 || held->initial.data || held->was_written) return;
    for (int64_t i = 0; i < held->shard.count; i++)
        ab_store_real(held->data, held->stored_dtype, i,
                      held->slope *
                          ab_load_real(weight->data, weight->stored_dtype, held->shard.start + i));
}

// Gives the ranks that share a tensor the value that `root` has.
static abele_status broadcast_held(abele_session *s, ab_held *held, int root, abele_error *err) {
    if (held->shard.count || held->kind == ABELE_ACCUMULATOR_STATE) return ABELE_OK;
    size_t bytes = bytes_of_one_copy(held);
    AB_TRY(ab_broadcast_bytes(s->options.job, held->data, bytes, root, err));
    for (int64_t r = 1; r < held->copies && abele_job_rank(s->options.job) != root; r++)
        memcpy(held->data + (size_t)r * bytes, held->data, bytes);
    const ab_variable *v = held->owner;
    if (v && v->held == held && v->shard.count && v->moments[0] && !s->has_begun)
        restart_shard(v->moments[0]);
    ab_pages_release(held->data, bytes);
    return ABELE_OK;
}

static uint64_t fingerprint(const abele_session *s, const ab_held *held) {
    if (held->shard.count || ab_is_elsewhere(s, held) || held->kind == ABELE_ACCUMULATOR_STATE)
        return 0;
    uint64_t hash = ab_hash_bytes(0, held->data, bytes_of_one_copy(held));
    ab_pages_release(held->data, bytes_of_one_copy(held));
    return hash;
}

// Ranks mostly load one file, so only the tensors that differ are sent. The largest of each hash
// and of its complement tell which they are.
static abele_status broadcast_state(abele_session *s, int root, abele_error *err) {
    abele_job *job = s->options.job;
    size_t count = s->common_count;
    uint64_t *hashes = calloc(2 * count, sizeof *hashes);
    abele_status status = hashes ? ABELE_OK : ab_no_memory(err);
    for (size_t i = 0; i < count && status == ABELE_OK; i++)
        status = ab_start_if_deferred(s, s->held[i], err);
    status = ab_roll_call(job, "taking up the same weights", count, status, err);
    if (status == ABELE_OK && hashes) {
        for (size_t i = 0; i < count; i++) {
            hashes[2 * i] = fingerprint(s, s->held[i]);
            hashes[2 * i + 1] = ~hashes[2 * i];
        }
        status =
            abele_job_all_reduce(job, hashes, 2 * (int64_t)count, ABELE_UINT64, ABELE_MAX, err);
        for (size_t i = 0; i < count && status == ABELE_OK; i++)
            if (hashes[2 * i] != ~hashes[2 * i + 1])
                status = broadcast_held(s, s->held[i], root, err);
    }
    free(hashes);
    AB_TRY(status);
    return ab_broadcast_bytes(job, ab_counter(s, AB_STATE_STEPS), sizeof(int64_t), root, err);
}

abele_status abele_session_broadcast(abele_session *s, int root, abele_error *err) {
    AB_NEED_SESSION(s, err);
    AB_TRY(abele_job_broadcast(s->options.job, NULL, 0, root, err));
    return s->options.job ? broadcast_state(s, root, err) : ABELE_OK;
}

abele_status ab_take_first_statistics(abele_session *s, abele_error *err) {
    return s->options.job ? broadcast_state(s, 0, err) : ABELE_OK;
}

// If the ranks' weights differ, the orders are left alone, and ab_meet_ranks says what differs.
abele_status ab_take_first_orders(abele_session *s, abele_model *model, abele_error *err) {
    if (!s->world || s->options.dialect != ABELE_CAPTURED) return ABELE_OK;
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(model, &count);
    uint64_t weights = 0, at = 0;
    for (size_t i = 0; i < count; i++) weights += stored[i].role != ABELE_CONSTANT;
    AB_TRY(abele_job_broadcast(s->world, &weights, sizeof weights, 0, err));
    struct {
        int rank, order[AB_MAX_RANK];
    } *first = calloc(weights + 1, sizeof *first);
    abele_status status = abele_job_agree(s->world, first ? ABELE_OK : ab_no_memory(err), err);
    for (size_t i = 0; first && i < count && at < weights; i++) {
        if (stored[i].role == ABELE_CONSTANT) continue;
        first[at].rank = stored[i].tensor->type.rank;
        memcpy(first[at++].order, stored[i].order, sizeof first->order);
    }
    if (status == ABELE_OK)
        status = abele_job_broadcast(s->world, first, weights * sizeof *first, 0, err);
    at = 0;
    for (size_t i = 0; first && status == ABELE_OK && i < count && at < weights; i++)
        if (stored[i].role != ABELE_CONSTANT && first[at++].rank == stored[i].tensor->type.rank)
            ab_model_set_order(model, i, first[at - 1].order);
    free(first);
    return status;
}

abele_status ab_meet_ranks(abele_session *s, abele_error *err) {
    if (!s->world) return ABELE_OK;
    s->common_count = s->held_count;
    char *lines = ab_describe_session(s);
    abele_status status = ab_compare_ranks(s->world, "the session", lines, err);
    free(lines);
    AB_TRY(status);
    if (s->chain)
        return ab_broadcast_bytes(s->world, &s->random_state, sizeof s->random_state, 0, err);
    return broadcast_state(s, 0, err);
}

abele_status ab_begin_training(abele_session *s, abele_error *err) {
    if (!s->has_begun && s->options.job) AB_TRY(broadcast_state(s, 0, err));
    s->has_begun = true;
    return ABELE_OK;
}

// ---- Exchanges between replicas ----

static abele_status gather_replicas(void *job, void *all, size_t bytes_each, abele_error *err) {
    AB_TRY(ab_roll_call(job, "in a collective operator", bytes_each, ABELE_OK, err));
    return ab_gather_bytes(job, all, bytes_each, err);
}

static abele_status add_gradients(void *job, double *sums, int64_t count, abele_error *err) {
    return abele_job_all_reduce(job, sums, count, ABELE_FLOAT64, ABELE_SUM, err);
}

void ab_set_turn(abele_session *s, int64_t replica) {
    const abele_options *o = &s->options;
    s->turn = (ab_turn){.replica = replica,
                        .open = s->open_exchanges,
                        .first = ab_first_replica(o),
                        .local = o->replicas,
                        .ranks = o->job,
                        .gather = gather_replicas,
                        .add_up = add_gradients};
}
