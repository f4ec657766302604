// What a compiled program needs.
#ifndef AB_API_SESSION_PLAN_H
#define AB_API_SESSION_PLAN_H

#include "api/session.h"

// That of a step includes its update.
abele_plan ab_plan_of(const abele_session *s, const ab_compiled *c);

#endif
