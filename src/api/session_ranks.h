// A session among the ranks of a job. Each function here does nothing in a process that is alone.
#ifndef AB_API_SESSION_RANKS_H
#define AB_API_SESSION_RANKS_H

#include "api/session.h"
#include "runtime/collective.h"

// The number, among those of all ranks, of this rank's first replica.
static inline int64_t ab_first_replica(const abele_options *o) {
    return abele_job_rank(o->job) * o->replicas;
}

// ---- Starting: session_ranks.c ----

// Divides the job into pipelines and their stages, and takes this rank's share of the cores.
abele_status ab_join_ranks(abele_session *s, abele_error *err);

// A capture lays out its weights for the branches that it took, which may differ between ranks.
// This gives the session's own copy of a model the orders that rank 0 has.
abele_status ab_take_first_orders(abele_session *s, abele_model *model, abele_error *err);

// Ends the making of a session: the ranks compare what they were given, and take rank 0's state.
abele_status ab_meet_ranks(abele_session *s, abele_error *err);

// Before the first step, the ranks take once more what has been written to rank 0's state.
abele_status ab_begin_training(abele_session *s, abele_error *err);

// Evaluation uses the first replica's statistics. This gives them to all ranks.
abele_status ab_take_first_statistics(abele_session *s, abele_error *err);

void ab_leave_ranks(abele_session *s);

// Readies s->turn for a run of this rank's replica number `replica`.
void ab_set_turn(abele_session *s, int64_t replica);

// ---- Comparing: session_describe.c ----

// The options, the model and the state, as lines for ab_compare_ranks. The caller frees them.
char *ab_describe_session(const abele_session *s);

// ---- Gradients: session_overlap.c and session_reduce.c ----

// Puts kernels into a step that send each gradient off as soon as it is complete.
abele_status ab_overlap_reduction(abele_session *s, ab_compiled *c, abele_error *err);

// Before an update. Afterwards a weight is pending if it was on any rank, and its accumulator holds
// the sum over the ranks; if the weight is sharded, only this rank's part of it does.
abele_status ab_finish_reduction(abele_session *s, abele_error *err);

// Sums the count of terms and the shares of large gradients over the ranks.
abele_status ab_add_up_scalars(abele_session *s, abele_error *err);

// Counts the buffers that gradients pass through with the activations. So too accumulators that
// only ever hold one gradient.
void ab_plan_reduction(const abele_session *s, abele_plan *plan);

void ab_free_reduction(abele_session *s);

// ---- Checkpoints: session_merge.c ----

// Before saving, which is collective, and after loading.
abele_status ab_merge_sums(abele_session *s, abele_error *err);
void ab_leave_sums_to_first_rank(abele_session *s);

// ---- Sharded optimizer state: session_shards.c ----

// This rank's part of a weight of this type. Its count is 0 if the weight is not to be sharded.
ab_shard ab_choose_shard(const abele_session *s, const ab_type *type);

// Makes the states from v->part_index on point to this rank's parts.
void ab_point_at_parts(abele_session *s, const ab_variable *v);

// After an update that ended with `status`: hands every rank's new parts to all. `failures` is
// ab_failures from before the update.
abele_status ab_spread_weights(abele_session *s, int64_t failures, abele_status status,
                               abele_error *err);

// A sharded tensor can be read only between these two. The first is collective.
abele_status ab_fetch_shards(abele_session *s, ab_held *held, abele_error *err);
void ab_release_shards(ab_held *held);

// Keeps this rank's part of a tensor that is row-major.
void ab_set_shard(const ab_held *held, const char *from);

#endif
