// What a compiled program needs.
#ifndef AB_API_SESSION_PLAN_H
#define AB_API_SESSION_PLAN_H

#include "api/session.h"

static inline abele_status ab_need_program(const abele_session *s, abele_error *err) {
    if (!s->programs) return ab_fail(err, ABELE_INVALID, "the session has compiled no program yet");
    return ABELE_OK;
}

// That of a step includes its update.
abele_plan ab_plan_of(const abele_session *s, const ab_compiled *c);

#endif
