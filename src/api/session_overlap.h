// What a step's kernels need of the reduction of gradients.
#ifndef AB_API_SESSION_OVERLAP_H
#define AB_API_SESSION_OVERLAP_H

#include "api/session_ranks.h"

// Lays the buckets out, unless that is done for the session's weights.
abele_status ab_prepare_reduction(abele_session *s, abele_error *err);

// The program `c`, which is running, has written the accumulator of `v` for the last time. This
// cannot fail, since state is being written by now. The update reports what went wrong.
void ab_offer_gradient(abele_session *s, const ab_compiled *c, const ab_variable *v);

#endif
