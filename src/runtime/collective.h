// The seam between ranks: messages that do not block, and the collectives made of them.
//
// A wait fails once it needs a rank that has left. Any failure to communicate breaks the job: all
// later calls fail alike, and MPI is never entered again, so pending buffers may be freed.
#ifndef AB_RUNTIME_COLLECTIVE_H
#define AB_RUNTIME_COLLECTIVE_H

#include "abele/job.h"
#include "base/status.h"
#include "mpi/module/module.h"

// Messages between two ranks that have one tag arrive in order. MPI promises tags up to 32767.
enum {
    AB_TAG_FAREWELL,
    AB_TAG_ALL_REDUCE,
    AB_TAG_FREE, // from here to AB_TAG_BUCKET they are the caller's
    AB_TAG_BUCKET = 1024,
    AB_TAG_END = 32768
};

// One operation in flight. All zero is one that is complete.
typedef struct {
    ab_mpi_handle request;
    bool is_active;
} ab_transfer;

// All that a rank has started towards another. It sends this when it leaves.
typedef struct {
    int64_t sends, receives, collectives;
    char reason[232];
} ab_traffic;

typedef struct {
    ab_traffic own, last; // the second is the peer's, once it `has_left`
    bool has_left;
    ab_transfer farewell;
} ab_peer;

enum { AB_TALLIES = 4 };

// What a rank says at a roll call.
typedef struct {
    char doing[48];
    int64_t status;
    uint64_t size; // of what it is about to exchange
    double numbers[AB_TALLIES];
} ab_answer;

struct abele_job {
    const ab_mpi *mpi;
    ab_mpi_handle group;
    int rank, size, local_rank, local_size;
    int cores;       // this rank's share of its host's
    bool is_crowded; // that share is less than one
    ab_peer *peers;
    int64_t collectives, failures; // the second are roll calls
    bool has_left, is_part, is_freed;
    abele_error broken; // its status is ABELE_OK until then
    ab_answer *answers;
    ab_transfer roll_call, *transfers; // the second has two for each rank
    void *scratch;
    size_t scratch_bytes;
    abele_job *next; // among those of the process
};

static inline bool ab_is_alone(const abele_job *job) { return !job || job->size == 1; }

// ---- Messages. Data must stay as it is until the transfer is complete. ----

abele_status ab_send(abele_job *job, const void *data, size_t bytes, int peer, int tag,
                     ab_transfer *out, abele_error *err);
abele_status ab_receive(abele_job *job, void *data, size_t bytes, int peer, int tag,
                        ab_transfer *out, abele_error *err);

// All ranks start these two in the same order. The second finds a rank's bytes in their place.
abele_status ab_start_broadcast(abele_job *job, void *data, size_t bytes, int root,
                                ab_transfer *out, abele_error *err);
abele_status ab_start_all_gather(abele_job *job, void *all, size_t bytes_each, ab_transfer *out,
                                 abele_error *err);

abele_status ab_test(abele_job *job, ab_transfer *transfers, size_t count, bool *done,
                     abele_error *err);
abele_status ab_wait(abele_job *job, ab_transfer *transfers, size_t count, abele_error *err);

// For a loop of tests that came to nothing: it yields, and later sleeps and looks for ranks that
// have left. *since starts as 0.
abele_status ab_idle(abele_job *job, double *since, abele_error *err);

// Sends to a peer and receives from it, and waits for both.
abele_status ab_trade(abele_job *job, int peer, int tag, const void *out, size_t out_bytes,
                      void *in, size_t in_bytes, abele_error *err);

// Blocking, and without the roll call of their public twins.
abele_status ab_broadcast_bytes(abele_job *job, void *data, size_t bytes, int root,
                                abele_error *err);
abele_status ab_gather_bytes(abele_job *job, void *all, size_t bytes_each, abele_error *err);

// Turns an error code of MPI's into a status.
abele_status ab_check_mpi(abele_job *job, int code, abele_error *err);

// Whether all ranks have left the job, and have heard that this one has.
bool ab_all_have_left(abele_job *job);

// Whether any job of the process is broken.
bool ab_mpi_is_abandoned(void);

abele_status ab_break_job(abele_job *job, abele_error *err, const char *format, ...)
    AB_PRINTF(3, 4);

// ---- Roll calls: each rank says what it is about to do, so that none waits in vain ----

// As abele_job_agree. It also fails unless all ranks give the same `doing` and `size`.
abele_status ab_roll_call(abele_job *job, const char *doing, uint64_t size, abele_status status,
                          abele_error *err);

// A roll call that also sums AB_TALLIES numbers over the ranks.
abele_status ab_add_up(abele_job *job, const char *doing, double *numbers, abele_status status,
                       abele_error *err);

static inline int64_t ab_failures(const abele_job *job) { return job ? job->failures : 0; }

// Ends collective work that began at this count of ab_failures. If it has failed on this rank
// alone, the others learn of it at their next roll call.
abele_status ab_share_failure(abele_job *job, int64_t failures, abele_status status,
                              abele_error *err);

// ab_roll_call in two halves. Between them job->roll_call may be tested.
abele_status ab_start_roll_call(abele_job *job, const char *doing, uint64_t size,
                                abele_status status, abele_error *err);
abele_status ab_finish_roll_call(abele_job *job, abele_error *err);

// Fails on all ranks unless they have the same lines of text, and quotes the first that differs.
// NULL stands for a lack of memory.
abele_status ab_compare_ranks(abele_job *job, const char *what, const char *lines,
                              abele_error *err);

// ---- Reductions ----

// Rank r owns the elements from this to that of r + 1.
static inline int64_t ab_part_start(int64_t count, int rank, int size) {
    return count / size * rank + count % size * rank / size;
}

// A reduce-scatter leaves each rank the result for the elements that it owns, an all-gather hands
// those to all, and an all-reduce is both. They work in place. Reductions with different tags may
// start in any order, on each rank its own.
typedef struct {
    char *data;
    int64_t count;
    abele_dtype dtype;
    abele_combine how;
    bool scatters, gathers;
    int64_t skip, width; // with a width, it covers only so many elements of each rank's part
    int tag;
    ab_transfer *transfers; // two for each rank
    // Memory of ab_reducer_scratch bytes. It may be lent late, and is NULL again once it is spare.
    char *scratch;
    enum { AB_IDLE, AB_OFFERED, AB_COLLECTING, AB_COMBINED, AB_SPREADING, AB_DONE } phase;
} ab_reducer;

size_t ab_reducer_scratch(const abele_job *job, const ab_reducer *r);

// Starts it if it is AB_IDLE, and takes it as far as it goes without waiting.
abele_status ab_advance(abele_job *job, ab_reducer *r, abele_error *err);

// Takes it to the end, with the job's own transfers and scratch.
abele_status ab_reduce_now(abele_job *job, ab_reducer r, abele_error *err);

#endif
