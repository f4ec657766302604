// Messages, waiting, and leaving a job.
#include "runtime/collective.h"

#include <sched.h>
#include <stdio.h>
#include <time.h>

#include "base/clock.h"

// A wait yields for this long, and then sleeps. Transfers move only while they are tested, so a
// rank that has a core of its own stays awake through the usual gap between ranks.
#define YIELD_SECONDS 0.1
#define CROWDED_YIELD_SECONDS 2e-3

static bool abandoned;

bool ab_mpi_is_abandoned(void) { return abandoned; }

// ---- Failing ----

static abele_status check_usable(const abele_job *job, abele_error *err) {
    if (job->broken.status != ABELE_OK) {
        if (err) *err = job->broken;
        return job->broken.status;
    }
    if (abandoned) return ab_fail(err, ABELE_IO, "the ranks have lost touch in another job");
    if (job->has_left) return ab_fail(err, ABELE_INVALID, "this rank has left the job");
    return ABELE_OK;
}

abele_status ab_break_job(abele_job *job, abele_error *err, const char *format, ...) {
    va_list args;
    va_start(args, format);
    ab_set_error_v(&job->broken, ABELE_IO, format, args);
    va_end(args);
    abandoned = true;
    if (err) *err = job->broken;
    return ABELE_IO;
}

abele_status ab_check_mpi(abele_job *job, int code, abele_error *err) {
    if (code == 0) return ABELE_OK;
    char text[1024];
    job->mpi->explain(code, text, sizeof text);
    return ab_break_job(job, err, "MPI failed on rank %d: %s", job->rank, text);
}

// ---- Leaving ----

void abele_job_leave(abele_job *job, const char *reason) {
    if (!job || job->has_left || abandoned || !job->mpi->is_running()) return;
    job->has_left = true;
    for (int r = 0; r < job->size && !abandoned; r++) {
        ab_peer *peer = &job->peers[r];
        if (r == job->rank) continue;
        peer->own.collectives = job->collectives;
        snprintf(peer->own.reason, sizeof peer->own.reason, "%s", reason ? reason : "");
        int code = job->mpi->send(job->group, &peer->own, sizeof peer->own, r, AB_TAG_FAREWELL,
                                  &peer->farewell.request);
        peer->farewell.is_active = ab_check_mpi(job, code, NULL) == ABELE_OK;
    }
}

static abele_status hear_farewells(abele_job *job, abele_error *err) {
    for (;;) {
        ab_traffic last;
        int r;
        AB_TRY(ab_check_mpi(
            job, job->mpi->take(job->group, &last, sizeof last, AB_TAG_FAREWELL, &r), err));
        if (r < 0) return ABELE_OK;
        job->peers[r].last = last;
        job->peers[r].has_left = true;
    }
}

static abele_status test_one(abele_job *job, ab_transfer *transfer, abele_error *err) {
    bool done = true;
    if (transfer->is_active)
        AB_TRY(ab_check_mpi(job, job->mpi->test(transfer->request, &done), err));
    transfer->is_active = !done;
    return ABELE_OK;
}

bool ab_all_have_left(abele_job *job) {
    bool all = !abandoned && hear_farewells(job, NULL) == ABELE_OK;
    for (int r = 0; r < job->size && !abandoned; r++) {
        ab_peer *peer = &job->peers[r];
        if (r != job->rank)
            all &= test_one(job, &peer->farewell, NULL) == ABELE_OK && !peer->farewell.is_active &&
                   peer->has_left;
    }
    return all;
}

// A rank may leave while its last messages are on their way. Its tally tells those from messages
// that will never come.
static abele_status check_peers(abele_job *job, abele_error *err) {
    AB_TRY(hear_farewells(job, err));
    for (int r = 0; r < job->size; r++) {
        const ab_traffic *own = &job->peers[r].own, *last = &job->peers[r].last;
        if (job->peers[r].has_left && (own->receives > last->sends || own->sends > last->receives ||
                                       job->collectives > last->collectives))
            return ab_break_job(job, err, "rank %d has left the job while rank %d waits for it%s%s",
                                r, job->rank, *last->reason ? ": " : "", last->reason);
    }
    return ABELE_OK;
}

// ---- Starting ----

static abele_status started(abele_job *job, int code, ab_transfer *out, abele_error *err) {
    out->is_active = code == 0;
    return ab_check_mpi(job, code, err);
}

abele_status ab_send(abele_job *job, const void *data, size_t bytes, int peer, int tag,
                     ab_transfer *out, abele_error *err) {
    AB_TRY(check_usable(job, err));
    job->peers[peer].own.sends++;
    return started(job, job->mpi->send(job->group, data, bytes, peer, tag, &out->request), out,
                   err);
}

abele_status ab_receive(abele_job *job, void *data, size_t bytes, int peer, int tag,
                        ab_transfer *out, abele_error *err) {
    AB_TRY(check_usable(job, err));
    job->peers[peer].own.receives++;
    return started(job, job->mpi->receive(job->group, data, bytes, peer, tag, &out->request), out,
                   err);
}

abele_status ab_start_broadcast(abele_job *job, void *data, size_t bytes, int root,
                                ab_transfer *out, abele_error *err) {
    AB_TRY(check_usable(job, err));
    job->collectives++;
    return started(job, job->mpi->broadcast(job->group, data, bytes, root, &out->request), out,
                   err);
}

abele_status ab_start_all_gather(abele_job *job, void *all, size_t bytes_each, ab_transfer *out,
                                 abele_error *err) {
    AB_TRY(check_usable(job, err));
    job->collectives++;
    return started(job, job->mpi->all_gather(job->group, all, bytes_each, &out->request), out, err);
}

// ---- Waiting ----

abele_status ab_test(abele_job *job, ab_transfer *transfers, size_t count, bool *done,
                     abele_error *err) {
    AB_TRY(check_usable(job, err));
    *done = true;
    for (size_t i = 0; i < count && *done; i++) {
        AB_TRY(test_one(job, &transfers[i], err));
        *done = !transfers[i].is_active;
    }
    return ABELE_OK;
}

abele_status ab_idle(abele_job *job, double *since, abele_error *err) {
    double now = ab_now();
    if (*since == 0) *since = now;
    if (now - *since < (job->is_crowded ? CROWDED_YIELD_SECONDS : YIELD_SECONDS)) {
        sched_yield();
        return ABELE_OK;
    }
    nanosleep(&(struct timespec){.tv_nsec = now - *since < 1 ? 20000 : 500000}, NULL);
    return check_peers(job, err);
}

abele_status ab_wait(abele_job *job, ab_transfer *transfers, size_t count, abele_error *err) {
    for (double since = 0;;) {
        bool done;
        AB_TRY(ab_test(job, transfers, count, &done, err));
        if (done) return ABELE_OK;
        AB_TRY(ab_idle(job, &since, err));
    }
}

abele_status ab_trade(abele_job *job, int peer, int tag, const void *out, size_t out_bytes,
                      void *in, size_t in_bytes, abele_error *err) {
    ab_transfer both[2] = {0};
    if (in_bytes) AB_TRY(ab_receive(job, in, in_bytes, peer, tag, &both[0], err));
    if (out_bytes) AB_TRY(ab_send(job, out, out_bytes, peer, tag, &both[1], err));
    return ab_wait(job, both, 2, err);
}

abele_status ab_broadcast_bytes(abele_job *job, void *data, size_t bytes, int root,
                                abele_error *err) {
    if (ab_is_alone(job) || bytes == 0) return ABELE_OK;
    ab_transfer transfer;
    AB_TRY(ab_start_broadcast(job, data, bytes, root, &transfer, err));
    return ab_wait(job, &transfer, 1, err);
}

abele_status ab_gather_bytes(abele_job *job, void *all, size_t bytes_each, abele_error *err) {
    if (ab_is_alone(job) || bytes_each == 0) return ABELE_OK;
    ab_transfer transfer;
    AB_TRY(ab_start_all_gather(job, all, bytes_each, &transfer, err));
    return ab_wait(job, &transfer, 1, err);
}
