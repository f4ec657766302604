// Finding out whether the ranks agree: on what comes next, on success, and on their settings.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/names.h"
#include "runtime/collective.h"

static abele_status answer(abele_job *job, const char *doing, ab_answer given, abele_error *err) {
    ab_answer *own = &job->answers[job->rank];
    *own = given;
    snprintf(own->doing, sizeof own->doing, "%s", doing);
    return ab_start_all_gather(job, job->answers, sizeof *own, &job->roll_call, err);
}

abele_status ab_start_roll_call(abele_job *job, const char *doing, uint64_t size,
                                abele_status status, abele_error *err) {
    return answer(job, doing, (ab_answer){.status = status, .size = size}, err);
}

static abele_status spread_failure(abele_job *job, int rank, abele_error *err) {
    abele_error failure = {.message = "it has failed"};
    abele_status status = (abele_status)job->answers[rank].status;
    if (err && rank == job->rank) failure = *err;
    AB_TRY(ab_broadcast_bytes(job, failure.message, sizeof failure.message, rank, err));
    bool all = true;
    for (int r = 0; r < job->size; r++) all &= job->answers[r].status != ABELE_OK;
    ab_set_error(err, status, "%.*s", (int)sizeof failure.message - 1, failure.message);
    if (!all) ab_error_context(err, "rank %d", rank);
    return status;
}

static abele_status check_answers(abele_job *job, abele_error *err) {
    const ab_answer *first = job->answers;
    for (int r = 0; r < job->size; r++)
        if (first[r].status != ABELE_OK) return spread_failure(job, r, err);
    for (int r = 1; r < job->size; r++) {
        if (strcmp(first[r].doing, first->doing) != 0)
            return ab_fail(err, ABELE_INVALID,
                           "the ranks are out of step: rank 0 is %s, but rank %d is %s",
                           first->doing, r, first[r].doing);
        if (first[r].size != first->size)
            return ab_fail(err, ABELE_INVALID,
                           "the ranks disagree while %s: rank 0 has the size %" PRIu64
                           ", but rank %d has %" PRIu64,
                           first->doing, first->size, r, first[r].size);
    }
    return ABELE_OK;
}

abele_status ab_finish_roll_call(abele_job *job, abele_error *err) {
    AB_TRY(ab_wait(job, &job->roll_call, 1, err));
    abele_status status = check_answers(job, err);
    job->failures += status != ABELE_OK;
    return status;
}

abele_status ab_roll_call(abele_job *job, const char *doing, uint64_t size, abele_status status,
                          abele_error *err) {
    if (ab_is_alone(job)) return status;
    // A rank's own failure says more than that the job is broken.
    abele_status started =
        ab_start_roll_call(job, doing, size, status, status == ABELE_OK ? err : NULL);
    if (started != ABELE_OK) return status == ABELE_OK ? started : status;
    return ab_finish_roll_call(job, err);
}

abele_status ab_add_up(abele_job *job, const char *doing, double *numbers, abele_status status,
                       abele_error *err) {
    if (ab_is_alone(job) || status != ABELE_OK) return ab_roll_call(job, doing, 0, status, err);
    ab_answer own = {0};
    memcpy(own.numbers, numbers, sizeof own.numbers);
    AB_TRY(answer(job, doing, own, err));
    AB_TRY(ab_finish_roll_call(job, err));
    memset(numbers, 0, sizeof own.numbers);
    for (int r = 0; r < job->size; r++)
        for (int k = 0; k < AB_TALLIES; k++) numbers[k] += job->answers[r].numbers[k];
    return ABELE_OK;
}

abele_status ab_share_failure(abele_job *job, int64_t failures, abele_status status,
                              abele_error *err) {
    bool is_news = status != ABELE_OK && ab_failures(job) == failures;
    return is_news ? ab_roll_call(job, "failing", 0, status, err) : status;
}

// ---- Comparing text ----

typedef struct {
    uint64_t hash, bytes;
} digest;

static abele_status quote_difference(const char *what, const char *first, const char *other,
                                     int rank, abele_error *err) {
    size_t line = 0;
    for (size_t i = 0; first[i] && first[i] == other[i]; i++)
        if (first[i] == '\n') line = i + 1;
    first = first[line] ? first + line : "nothing more";
    other = other[line] ? other + line : "nothing more";
    return ab_fail(err, ABELE_INVALID,
                   "the ranks disagree on %s: rank 0 has %.*s, but rank %d has %.*s", what,
                   (int)strcspn(first, "\n"), first, rank, (int)strcspn(other, "\n"), other);
}

static abele_status show_difference(abele_job *job, const char *what, const char *lines,
                                    const digest *all, int rank, abele_error *err) {
    char *first = malloc(all->bytes + all[rank].bytes);
    abele_status status =
        ab_roll_call(job, "comparing", 0, first ? ABELE_OK : ab_no_memory(err), err);
    if (status == ABELE_OK && first) {
        char *other = first + all->bytes;
        if (job->rank == 0 || job->rank == rank)
            memcpy(job->rank ? other : first, lines, all[job->rank].bytes);
        status = ab_broadcast_bytes(job, first, all->bytes, 0, err);
        if (status == ABELE_OK) status = ab_broadcast_bytes(job, other, all[rank].bytes, rank, err);
        if (status == ABELE_OK) status = quote_difference(what, first, other, rank, err);
    }
    free(first);
    job->failures++;
    return status;
}

abele_status ab_compare_ranks(abele_job *job, const char *what, const char *lines,
                              abele_error *err) {
    if (ab_is_alone(job)) return ABELE_OK;
    char doing[sizeof job->answers->doing];
    snprintf(doing, sizeof doing, "comparing %s", what);
    digest *all = lines ? calloc((size_t)job->size, sizeof *all) : NULL;
    abele_status status = ab_roll_call(job, doing, 0, all ? ABELE_OK : ab_no_memory(err), err);
    if (status == ABELE_OK && all) {
        all[job->rank] = (digest){ab_hash_bytes(0, lines, strlen(lines)), strlen(lines) + 1};
        status = ab_gather_bytes(job, all, sizeof *all, err);
        for (int r = 1; r < job->size && status == ABELE_OK; r++)
            if (all[r].hash != all->hash) status = show_difference(job, what, lines, all, r, err);
    }
    free(all);
    return status;
}
