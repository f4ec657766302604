// Jobs: the processes, or ranks, that an MPI launcher has started together.
//
// A session whose options name a job trains with all its ranks. The functions that say
// "collective" must be called by every rank, in the same order. Ranks that make different ones, or
// wait for one that has left, get an error, and the job is then of no further use.
//
// NULL stands everywhere for the job of one process. One thread at a time may use any job.
#ifndef ABELE_JOB_H
#define ABELE_JOB_H

#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct abele_job abele_job;

// The options' `shard_from` that the command and the Python package use.
#define ABELE_DEFAULT_SHARD_FROM 256

// The job that the launcher started, the same at each call; the first is collective. It starts MPI
// if no one has, and then ends it when the process exits. Without a launcher, or with one rank, it
// gives NULL and loads nothing. Where the module for the launcher's MPI is missing, the error ends
// with the command that builds it.
ABELE_API abele_status abele_job_join(abele_job **out, abele_error *err);

// A job on a copy of the caller's communicator: pass `&comm, sizeof comm` of an MPI_Comm.
// Collective. Free it before MPI_Finalize.
ABELE_API abele_status abele_job_from_communicator(const void *communicator, size_t size,
                                                   abele_job **out, abele_error *err);

// The ranks that give the same `color`, in the order of `key`. Collective.
ABELE_API abele_status abele_job_split(abele_job *job, int color, int key, abele_job **out,
                                       abele_error *err);

// Leaves a job, after its sessions and its parts are freed. For one on the caller's communicator,
// it waits until all ranks have. It does nothing to the launcher's job.
ABELE_API void abele_job_free(abele_job *job);

// Gives a job up. Ranks that wait for this one, now or later, fail with the reason.
ABELE_API void abele_job_leave(abele_job *job, const char *reason);

ABELE_API int abele_job_rank(const abele_job *job);
ABELE_API int abele_job_size(const abele_job *job);

// The same among the ranks on this host.
ABELE_API int abele_job_local_rank(const abele_job *job);
ABELE_API int abele_job_local_size(const abele_job *job);

// The C source of the MPI module, as one file.
ABELE_API const char *abele_mpi_source(void);

// ---- Collectives ----

ABELE_API abele_status abele_job_barrier(abele_job *job, abele_error *err);

// Returns ABELE_OK if every rank passes that. Otherwise all return the status of the first rank
// that failed, with the message from its `err`. A rank may report a failure in this way in place of
// any other collective or of a step; the others then fail in theirs, and the job stays usable.
ABELE_API abele_status abele_job_agree(abele_job *job, abele_status status, abele_error *err);

ABELE_API abele_status abele_job_broadcast(abele_job *job, void *data, size_t bytes, int root,
                                           abele_error *err);

// `all` gets the `bytes` of each rank in turn. `own` may be this rank's place in it.
ABELE_API abele_status abele_job_all_gather(abele_job *job, const void *own, size_t bytes,
                                            void *all, abele_error *err);

typedef enum { ABELE_SUM, ABELE_MIN, ABELE_MAX } abele_combine;

// Combines the ranks' arrays element by element, in place. All get the same bits, in every run.
ABELE_API abele_status abele_job_all_reduce(abele_job *job, void *data, int64_t count,
                                            abele_dtype dtype, abele_combine how, abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
