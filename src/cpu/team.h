// A team of threads that runs one job together, meeting at barriers, and sleeps between jobs.
#ifndef AB_CPU_TEAM_H
#define AB_CPU_TEAM_H

#include "base/status.h"

typedef struct ab_team ab_team;

typedef void ab_job_fn(void *context, int thread);

// Starts size - 1 threads: the caller is thread 0. With more threads than `cores`, those that wait
// give way at once instead of spinning.
abele_status ab_team_start(int size, int cores, ab_team **out, abele_error *err);

// Whether the process has forked since the team started, which leaves the child without threads.
// Such a team can only be stopped.
bool ab_team_is_orphaned(const ab_team *team);

// Calls `job` on every thread, and returns once all have returned.
void ab_team_run(ab_team *team, ab_job_fn *job, void *context);

// Within a job: returns once every thread has called it.
void ab_team_barrier(ab_team *team, int thread);

void ab_team_stop(ab_team *team);

#endif
