// The two halves of a check. Each fills its part of a report that begins by agreeing.
#ifndef AB_CHECK_CHECK_H
#define AB_CHECK_CHECK_H

#include "check/subject.h"

// The gradients of the float64 twin, against its finite differences.
abele_status ab_check_gradients(ab_subject *s, abele_check_report *report, abele_error *err);

// The optimised program against the unoptimised one, and the gradients of that against the twin's.
abele_status ab_check_programs(ab_subject *s, abele_check_report *report, abele_error *err);

// Sets the node, which may be NULL, and the message.
void ab_report(abele_check_report *report, const char *node, const char *format, ...)
    AB_PRINTF(3, 4);

// Whether a trial may have failed only because its numbers were not the model's own.
static inline bool ab_is_refusal(abele_status status) {
    return status == ABELE_INVALID || status == ABELE_NEEDS_DATA;
}

#endif
