// Dividing a batch among the replicas of all ranks. Every rank has the whole data set and the same
// order of samples, and reads only its own; but a loader's batch is one rank's alone.
#ifndef AB_FIT_SHARES_H
#define AB_FIT_SHARES_H

#include "fit/batches.h"

typedef struct {
    abele_session *session;
    ab_batches *batches;
    const int64_t *order; // as for ab_batches_select
    int64_t first;
    int64_t rounds; // how many micro-batches of it each replica takes
    bool is_own;    // the other ranks have other batches
    bool is_empty;  // this rank has none, and passes its turns
} ab_shared_batch;

int64_t ab_share_count(const ab_shared_batch *batch);

// Compiles for each size of share that the batch has. `plan` is that of the largest.
abele_status ab_compile_shares(const ab_shared_batch *batch, abele_mode mode, abele_plan *plan,
                               abele_error *err);

// Trains on the batch, or evaluates it. The metrics are those of all ranks, which all fail if one
// does.
abele_status ab_run_shares(const ab_shared_batch *batch, abele_mode mode, abele_metrics *metrics,
                           abele_error *err);

// Sets *flag on all ranks if it is set on one.
abele_status ab_any_rank(abele_session *session, bool *flag, abele_error *err);

#endif
