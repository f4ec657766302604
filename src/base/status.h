// Reporting errors through abele_error.
#ifndef AB_BASE_STATUS_H
#define AB_BASE_STATUS_H

#include <inttypes.h>
#include <stdarg.h>

#include "abele/types.h"

#define AB_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define AB_LEN(array) (sizeof(array) / sizeof((array)[0]))

// States an invariant of our own, which UndefinedBehaviorSanitizer checks and analysers rely on.
#define AB_ASSUME(condition) ((condition) ? (void)0 : __builtin_unreachable())

#define AB_TRY(call)                                                                               \
    do {                                                                                           \
        abele_status ab_try_status = (call);                                                       \
        if (ab_try_status != ABELE_OK) return ab_try_status;                                       \
    } while (0)

// `err` may be NULL. Control characters, which a name from a file may hold, become '?'.
void ab_set_error_v(abele_error *err, abele_status status, const char *format, va_list args);
void ab_set_error(abele_error *err, abele_status status, const char *format, ...) AB_PRINTF(3, 4);

// Sets the error and yields `status`, which is evaluated twice. As a macro it lets compilers and
// analysers see that the result is not ABELE_OK.
#define ab_fail(err, status, ...) (ab_set_error(err, status, __VA_ARGS__), (status))
#define ab_no_memory(err) ab_fail(err, ABELE_NO_MEMORY, "out of memory")

// Puts "<context>: " before the message.
void ab_error_context(abele_error *err, const char *format, ...) AB_PRINTF(2, 3);

#endif
