// The learning rate over a run.
#ifndef AB_FIT_SCHEDULE_H
#define AB_FIT_SCHEDULE_H

#include "abele/fit.h"

// Updates and epochs count from 0 here. `updates` is 0 where their number is not known.
typedef struct {
    int64_t update, updates, epoch, epochs;
} ab_moment;

static inline bool ab_changes_rate(const abele_schedule *schedule) {
    return schedule->kind != ABELE_SCHEDULE_CONSTANT || schedule->warmup != 0;
}

// Fails for a setting that is out of range or has no effect, and for a session whose rate cannot
// change without a compile.
abele_status ab_check_schedule(const abele_schedule *schedule, const abele_session *session,
                               abele_error *err);

bool ab_needs_length(const abele_schedule *schedule);

double ab_scheduled_rate(const abele_schedule *schedule, double peak, ab_moment at);

#endif
