// Timing a model on generated inputs, for abele bench and abele profile.
#ifndef AB_CLI_TIMING_H
#define AB_CLI_TIMING_H

#include "commands.h"

#define SECONDS_OF_TIMING 1.0
enum { MOST_CALLS = 10000 };

typedef abele_status timing_fn(const arguments *args, abele_session *session,
                               const example_inputs *inputs, abele_error *err);

// Calls `timing` with a session that suits the flags, and with inputs for it.
abele_status time_model(const arguments *args, const abele_model *model, timing_fn *timing,
                        abele_error *err);

// In seconds.
double now(void);

// One training step, or one run.
abele_status time_call(abele_session *session, const example_inputs *inputs, bool step,
                       double *seconds, abele_error *err);

// Turns profiling on, and makes calls enough for it.
abele_status time_kernels(abele_session *session, const example_inputs *inputs, bool step,
                          abele_error *err);

void print_inputs(const example_inputs *inputs);

// Prints the times of a session that is profiling.
abele_status print_kernel_table(abele_session *session, abele_error *err);

#endif
