// Where a session's time goes.
#ifndef ABELE_PROFILE_H
#define ABELE_PROFILE_H

#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

struct abele_session;

// A kernel, or a whole branch or loop. Its figures are those of one run.
typedef struct {
    const char *work;   // the primitive, its operands' shapes, and what is fused with it
    const char *origin; // the part of the model that it comes from, or NULL
    double seconds;     // the mean, with the wait for all threads
    double flops;       // of its matrix products and convolutions, when computed directly
    double bytes;       // of its operands and results
} abele_kernel_time;

typedef struct {
    size_t count;
    const abele_kernel_time *kernels; // in the order in which they run
} abele_profile;

// Times each kernel of later calls, or stops. Earlier times are forgotten.
ABELE_API abele_status abele_session_set_profiling(struct abele_session *session, bool on,
                                                   abele_error *err);

// The times of the last call's program, and of the update that follows it. They are valid until the
// session's next call.
ABELE_API abele_status abele_session_profile(struct abele_session *session, abele_profile *out,
                                             abele_error *err);

typedef struct {
    double flops_per_second; // float32 multiply-adds in registers, each counted as two
    double bytes_per_second; // read and written, in an array that exceeds the caches
} abele_peaks;

// Measures what the session's threads can do at best, in about a third of a second.
ABELE_API abele_status abele_session_peaks(struct abele_session *session, abele_peaks *out,
                                           abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
