// An unfinished update in a checkpoint. The file holds the sums of all ranks, and they go on in
// rank 0 alone, so any number of ranks can finish it.
#include <string.h>

#include "api/session_ranks.h"

void ab_leave_sums_to_first_rank(abele_session *s) {
    if (abele_job_rank(s->options.job) == 0 || *ab_counter(s, AB_STATE_POSITION) == 0) return;
    *ab_counter(s, AB_STATE_TERMS) = *ab_counter(s, AB_STATE_LARGE_SHARES) = 0;
    for (size_t i = 0; i < s->variable_count; i++) {
        const ab_held *sum = s->variables[i]->accumulator;
        if (sum) memset(sum->data, 0, ab_bytes(&sum->type) * (size_t)sum->copies);
    }
}

abele_status ab_merge_sums(abele_session *s, abele_error *err) {
    abele_job *job = s->options.job;
    int64_t position = *ab_counter(s, AB_STATE_POSITION);
    AB_TRY(ab_roll_call(s->world, "saving a checkpoint", (uint64_t)position, ABELE_OK, err));
    if (s->chain && position)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "a pipeline is saved between updates, but %" PRId64
                       " micro-batches have been accumulated",
                       position);
    if (!job || position == 0) return ABELE_OK;
    for (size_t i = 0; i < s->variable_count; i++) {
        ab_variable *v = s->variables[i];
        const ab_held *sum = v->accumulator;
        AB_TRY(abele_job_all_reduce(job, &v->is_pending, 1, ABELE_UINT8, ABELE_MAX, err));
        if (sum && v->is_pending)
            AB_TRY(abele_job_all_reduce(job, sum->data, ab_elements(&sum->type) * sum->copies,
                                        sum->stored_dtype, ABELE_SUM, err));
    }
    AB_TRY(ab_add_up_scalars(s, err));
    ab_leave_sums_to_first_rank(s);
    return ABELE_OK;
}
