// What the files of abele_session_iterate share.
#ifndef AB_API_SESSION_ITERATE_H
#define AB_API_SESSION_ITERATE_H

#include "abele/iterate.h"
#include "api/session.h"

// A stream or an anchor.
typedef struct {
    ab_type type; // of one slice
    size_t bytes;
    char *own;  // the session's memory for its slices, where the caller gives none
    bool waits; // for the update, which is what computes it
} ab_lane;

// One call.
typedef struct {
    abele_session *s;
    const abele_iterations *it;
    int64_t accumulation, replicas;
    size_t stream_count;
    abele_tensor *tensors; // of the streams, for the micro-batch at hand
    ab_lane *streams, *anchors;
    char *scratch;  // for one slice of state
    int64_t filled; // the first micro-batch whose inputs have not been made
} ab_walk;

static inline char *ab_slice_at(const abele_slices *slices, const ab_lane *own, int64_t index) {
    int64_t at = (slices->first + index % slices->count) % slices->count;
    return (char *)slices->data + (size_t)at * own->bytes;
}

// After micro-batch n has run: copies out the anchors, and makes the update if that is due.
abele_status ab_finish_micro_batch(ab_walk *l, int64_t n, abele_error *err);

#endif
