// The ranks that share a host, and how they share its cores.
#ifndef AB_MPI_HOSTS_H
#define AB_MPI_HOSTS_H

#include "runtime/collective.h"

// Sets the job's local rank, local size and cores. Collective.
abele_status ab_survey_hosts(abele_job *job, abele_error *err);

// Open MPI binds one or two ranks to a core each unless it is told otherwise, however many the host
// has. Where that would leave cores idle, this gives the calling thread the launcher's own cores.
void ab_undo_default_binding(void);

#endif
