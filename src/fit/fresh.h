// Starting a session's training afresh.
#ifndef AB_FIT_FRESH_H
#define AB_FIT_FRESH_H

#include "abele/session.h"

// As abele_fit_options' `reinitialize`. An element depends on the seed, its tensor's name and its
// position alone, so all ranks draw the same.
abele_status ab_reinitialize(abele_session *s, uint64_t seed, abele_error *err);

#endif
