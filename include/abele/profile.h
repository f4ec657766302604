// Where a session's time and memory go.
#ifndef ABELE_PROFILE_H
#define ABELE_PROFILE_H

#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

struct abele_session;

// A kernel, or a whole branch or loop. Its figures are those of one run.
typedef struct {
    const char *work;  // the primitive, its operands' shapes, and what is fused with it
    const char *layer; // the name of the model's node that it is counted under
    const char *part;  // of the step: "forward", "recomputed", "backward" or "update"
    double seconds;    // the mean of all runs after the first, with the wait for all threads
    double flops;      // of its matrix products and convolutions, when computed directly
    double bytes;      // of its operands and results
    size_t live_bytes; // of all activations and gradients while it runs
} abele_kernel_time;

typedef struct {
    size_t count;
    const abele_kernel_time *kernels; // in the order in which they run
} abele_profile;

// Forgets earlier times and times each kernel of later calls, or stops. It changes no result.
ABELE_API abele_status abele_session_set_profiling(struct abele_session *session, bool on,
                                                   abele_error *err);

// The kernels of the program that has taken the most time, and of the update that follows it. They
// are valid until the session's next call.
ABELE_API abele_status abele_session_profile(struct abele_session *session, abele_profile *out,
                                             abele_error *err);

// Each may be NULL, but one of the paths is needed.
typedef struct {
    const char *page;  // HTML that needs no other file
    const char *trace; // JSON for Perfetto
    const char *title;
} abele_profile_files;

// Writes that profile. Each file is replaced atomically.
ABELE_API abele_status abele_session_save_profile(struct abele_session *session,
                                                  const abele_profile_files *files,
                                                  abele_error *err);

typedef struct {
    double flops_per_second; // float32 multiply-adds in registers, each counted as two
    // Read and written, in an array that exceeds the caches. NaN if the memory budget has no room.
    double bytes_per_second;
} abele_peaks;

// What the session's threads can do at best. The first call, or the first page, measures that in
// about a third of a second.
ABELE_API abele_status abele_session_peaks(struct abele_session *session, abele_peaks *out,
                                           abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
