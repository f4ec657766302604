// The inside of the training loop.
#ifndef AB_FIT_LOOP_H
#define AB_FIT_LOOP_H

#include <math.h>

#include "fit/best.h"
#include "fit/journal.h"
#include "fit/source.h"

#define AB_NO_METRICS ((abele_metrics){.loss = NAN, .accuracy = NAN})

typedef struct {
    abele_session *session;
    abele_fit_options options;
    ab_arena arena;
    ab_source training, validation;
    abele_progress progress;
    ab_position position;
    int64_t planned_steps; // over all epochs, or 0 if a loader does not tell
    double *peak_rates;    // room for one of each of the session's optimizers
    ab_best best;
    ab_journal journal;
    int64_t first_step; // those that were done before this call
    double start_time;
    bool stopped;
} ab_fitting;

// ---- start.c ----

// Checks the options and the data, and brings the session to where the run begins or resumes.
abele_status ab_start_training(ab_fitting *l, const abele_data *data, abele_error *err);

// Readies l->validation alone.
abele_status ab_start_scoring(ab_fitting *l, const abele_data *data, abele_error *err);

// Writes what ab_start_training resumes from.
abele_status ab_save_loop(ab_fitting *l, abele_error *err);

#endif
