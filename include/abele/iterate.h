// Many runs or steps of a session in one call.
//
// A call makes B batches. Each has A accumulated micro-batches on each of R replicas, as the
// session's options say, and in training ends with an update. Micro-batches go in the order
// [B, A, R], and each takes the next slice of every input.
#ifndef ABELE_ITERATE_H
#define ABELE_ITERATE_H

#include "abele/session.h"

#ifdef __cplusplus
extern "C" {
#endif

// Slices that lie back to back. A call starts at slice `first`, and goes round at the end.
typedef struct {
    void *data;
    int64_t count, first;
} abele_slices;

typedef enum {
    ABELE_FROM_SLICES, // read where they lie
    ABELE_FROM_CALLBACK,
    ABELE_FROM_ZEROS, // these three make up one slice a call
    ABELE_FROM_NORMAL,
    ABELE_FROM_UNIFORM, // in [-1, 1); both give an integer input zeros
} abele_source;

typedef struct {
    abele_tensor slice; // the input's name, and the type of one slice; its data is not read
    abele_source source;
    abele_slices slices;
    bool broadcast; // all replicas read one slice, so the order is [B, A]
} abele_stream;

typedef enum {
    ABELE_RETURN_FINAL,   // [R]: the last micro-batch of each replica
    ABELE_RETURN_EVERY_N, // [B / period, A, R]: batches period - 1, 2 * period - 1, ...
    ABELE_RETURN_ALL,     // [B, A, R]
    ABELE_RETURN_SUM,     // [R]: the sum over each replica's micro-batches
} abele_return;

// A tensor to copy out, by any name that abele_session_watch takes. Weights and other state are
// seen after the micro-batch: without accumulation that is after its update, and with it before.
typedef struct {
    abele_tensor slice; // the name, and the type and number of elements of one slice
    abele_return kind;
    int64_t period;
    abele_slices slices; // with NULL data, they go to the callback
} abele_anchor;

// Fills or takes one slice of stream or anchor `index`. It must not use the session. A status other
// than ABELE_OK ends the call.
typedef abele_status abele_slice_fn(void *context, size_t index, void *slice, abele_error *err);

typedef struct {
    int64_t batches;
    const abele_stream *inputs;
    size_t input_count;
    const abele_stream *target; // NULL unless the loss takes one; its index is input_count
    const abele_anchor *anchors;
    size_t anchor_count;
    abele_slice_fn *fill, *take;
    void *context;

    // The call makes micro-batches [from, to) of its B * A * R; a `to` of 0 is all. `from` must be
    // the first of a batch, which drops any gradients accumulated so far, or go on where the
    // session stands within one.
    int64_t from, to;
    double *times; // NULL, or for the monotonic seconds before and after each of the B * A * R
} abele_iterations;

// Trains if the session has a loss, and otherwise runs. `reached`, which may be NULL, becomes the
// first micro-batch that was not made. One that fails changes nothing, so a call can resume there.
// Without `reached`, a failure drops the gradients that its batch has accumulated.
ABELE_API abele_status abele_session_iterate(abele_session *session,
                                             const abele_iterations *iterations, int64_t *reached,
                                             abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
