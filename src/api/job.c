// Making and ending jobs, and their public collectives.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/clock.h"
#include "mpi/hosts.h"
#include "mpi/load.h"

enum { PATIENCE_SECONDS = 3 };

// MPI itself is one for the process.
static struct {
    abele_job *jobs, *launched;
    const ab_mpi *mpi;
    bool has_started_mpi;
    pid_t id;
} process;

// ---- Ending ----

static void destroy(abele_job *job) {
    ab_buffer_free(job->scratch, job->scratch_bytes);
    free(job->peers);
    free(job->answers);
    free(job->transfers);
    free(job);
}

// Returns whether any job that is freed still waits for other ranks.
static bool close_freed_jobs(void) {
    bool waits = false;
    if (ab_mpi_is_abandoned() || !process.mpi->is_running()) return false;
    for (abele_job **link = &process.jobs; *link;) {
        abele_job *job = *link;
        if (job->is_freed && ab_all_have_left(job)) {
            *link = job->next;
            job->mpi->close(job->group);
            destroy(job);
        } else {
            waits |= job->is_freed;
            link = &job->next;
        }
    }
    return waits;
}

// Returns false if the time runs out.
static bool wait_for_freed_jobs(double seconds) {
    for (double start = ab_now(); close_freed_jobs();) {
        if (ab_now() - start > seconds) return false;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    }
    return true;
}

// A rank that exits without finishing MPI makes the launcher end the others. The pause lets them
// say first what they know. A rank that has failed does not wait long for any that are busy.
static void end_process(int exit_status, void *unused) {
    (void)unused;
    if (getpid() != process.id) return;
    for (abele_job *job = process.jobs; job; job = job->next) {
        abele_job_leave(job, "its process has ended");
        job->is_freed = true;
    }
    bool all_have_left = wait_for_freed_jobs(exit_status ? PATIENCE_SECONDS : INFINITY);
    process.id = 0; // whatever is freed after this finds no job
    if (ab_mpi_is_abandoned())
        nanosleep(&(struct timespec){.tv_nsec = 300000000}, NULL);
    else if (all_have_left && process.has_started_mpi && process.mpi->is_running())
        process.mpi->finish();
}

// Only glibc tells a handler the exit status.
#ifdef __GLIBC__
static int watch_exit(void) { return on_exit(end_process, NULL); }
#else
static void end_well(void) { end_process(0, NULL); }
static int watch_exit(void) { return atexit(end_well); }
#endif

void abele_job_free(abele_job *job) {
    if (!job || job == process.launched || getpid() != process.id) return;
    abele_job_leave(job, NULL);
    job->is_freed = true;
    if (job->is_part)
        close_freed_jobs();
    else
        wait_for_freed_jobs(INFINITY);
}

// ---- Making ----

static abele_status adopt(ab_mpi_handle group, abele_job **out, abele_error *err) {
    abele_job *job = calloc(1, sizeof *job);
    if (!job) return ab_no_memory(err);
    job->mpi = process.mpi;
    job->group = group;
    job->mpi->locate(group, &job->rank, &job->size);
    job->peers = calloc((size_t)job->size, sizeof *job->peers);
    job->answers = calloc((size_t)job->size, sizeof *job->answers);
    job->transfers = calloc(2 * (size_t)job->size, sizeof *job->transfers);
    if (!job->peers || !job->answers || !job->transfers) {
        destroy(job);
        return ab_no_memory(err);
    }
    job->next = process.jobs;
    process.jobs = job;
    AB_TRY(ab_survey_hosts(job, err));
    *out = job;
    return ABELE_OK;
}

static abele_status open_job(const ab_launcher *launcher, const void *communicator, abele_job **out,
                             abele_error *err) {
    AB_TRY(ab_load_mpi(launcher, &process.mpi, err));
    if (communicator && !process.mpi->is_running())
        return ab_fail(err, ABELE_INVALID, "a communicator is given, but MPI is not running");
    ab_mpi_handle group;
    bool started = false;
    int code = process.mpi->open(communicator, &group, &started);
    process.has_started_mpi |= started;
    if (!process.id && watch_exit() != 0) return ab_no_memory(err);
    process.id = getpid();
    if (code != 0) return ab_fail(err, ABELE_IO, "MPI does not start: its error is %d", code);
    return adopt(group, out, err);
}

abele_status abele_job_join(abele_job **out, abele_error *err) {
    if (!out) return ab_fail(err, ABELE_INVALID, "the result is NULL");
    *out = NULL;
    ab_launcher launcher = ab_find_launcher();
    if (!process.launched) ab_undo_default_binding();
    if (launcher.size == 1) return ABELE_OK;
    if (!process.launched) AB_TRY(open_job(&launcher, NULL, &process.launched, err));
    if (launcher.size && process.launched->size != launcher.size)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "%s has started %d ranks, but %s sees %d; start them with that MPI's own "
                       "mpirun, or give srun --mpi=pmix for Open MPI or --mpi=pmi2 for MPICH",
                       launcher.name, launcher.size, process.mpi->family, process.launched->size);
    *out = process.launched;
    return ABELE_OK;
}

// Open MPI's communicators are pointers, and MPICH's are ints.
abele_status abele_job_from_communicator(const void *communicator, size_t size, abele_job **out,
                                         abele_error *err) {
    if (out) *out = NULL;
    if (!communicator || !out)
        return ab_fail(err, ABELE_INVALID, "the communicator or the result is NULL");
    if (size != sizeof(int) && size != sizeof(void *))
        return ab_fail(err, ABELE_INVALID, "no MPI_Comm has %zu bytes", size);
    ab_launcher caller = {"the communicator", size == sizeof(int) ? "mpich" : "openmpi", 0};
    return open_job(&caller, communicator, out, err);
}

abele_status abele_job_split(abele_job *job, int color, int key, abele_job **out,
                             abele_error *err) {
    abele_status status = ABELE_OK;
    if (out) *out = NULL;
    if (!out || color < 0)
        status = ab_fail(err, ABELE_INVALID, "the result is NULL, or the color is negative");
    AB_TRY(ab_roll_call(job, "splitting the job", 0, status, err));
    if (!job || !out) return status;
    ab_mpi_handle group;
    AB_TRY(ab_check_mpi(job, job->mpi->split(job->group, color, key, &group), err));
    AB_TRY(adopt(group, out, err));
    (*out)->is_part = true;
    (*out)->cores = job->cores;
    (*out)->is_crowded = job->is_crowded;
    return ABELE_OK;
}

int abele_job_rank(const abele_job *job) { return job ? job->rank : 0; }
int abele_job_size(const abele_job *job) { return job ? job->size : 1; }
int abele_job_local_rank(const abele_job *job) { return job ? job->local_rank : 0; }
int abele_job_local_size(const abele_job *job) { return job ? job->local_size : 1; }

// ---- Collectives ----

abele_status abele_job_barrier(abele_job *job, abele_error *err) {
    return ab_roll_call(job, "at a barrier", 0, ABELE_OK, err);
}

abele_status abele_job_agree(abele_job *job, abele_status status, abele_error *err) {
    return ab_roll_call(job, "agreeing on a result", 0, status, err);
}

static abele_status check_data(bool is_missing, abele_error *err) {
    return is_missing ? ab_fail(err, ABELE_INVALID, "the data is NULL") : ABELE_OK;
}

abele_status abele_job_broadcast(abele_job *job, void *data, size_t bytes, int root,
                                 abele_error *err) {
    abele_status status = check_data(bytes && !data, err);
    if (root < 0 || root >= abele_job_size(job))
        status =
            ab_fail(err, ABELE_INVALID, "there is no rank %d among %d", root, abele_job_size(job));
    char doing[48];
    snprintf(doing, sizeof doing, "in a broadcast from rank %d", root);
    AB_TRY(ab_roll_call(job, doing, bytes, status, err));
    return ab_broadcast_bytes(job, data, bytes, root, err);
}

abele_status abele_job_all_gather(abele_job *job, const void *own, size_t bytes, void *all,
                                  abele_error *err) {
    AB_TRY(
        ab_roll_call(job, "in an all-gather", bytes, check_data(bytes && !(own && all), err), err));
    if (own && all) memmove((char *)all + (size_t)abele_job_rank(job) * bytes, own, bytes);
    return ab_gather_bytes(job, all, bytes, err);
}

abele_status abele_job_all_reduce(abele_job *job, void *data, int64_t count, abele_dtype dtype,
                                  abele_combine how, abele_error *err) {
    static const char *const names[] = {"sum", "minimum", "maximum"};
    abele_status status = check_data(count && !data, err);
    char doing[48] = "";
    if (count < 0 || !abele_dtype_size(dtype) || (unsigned)how > ABELE_MAX)
        status = ab_fail(err, ABELE_INVALID, "cannot combine %" PRId64 " of %s in the way %d",
                         count, abele_dtype_name(dtype), (int)how);
    else
        snprintf(doing, sizeof doing, "taking a %s of %s", names[how], abele_dtype_name(dtype));
    AB_TRY(ab_roll_call(job, doing, (uint64_t)count, status, err));
    return ab_reduce_now(
        job, (ab_reducer){data, count, dtype, how, .scatters = true, .gathers = true}, err);
}
