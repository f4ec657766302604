#include "base/status.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

const char *abele_version(void) { return ABELE_VERSION; }

void ab_set_error_v(abele_error *err, abele_status status, const char *format, va_list args) {
    if (!err) return;
    err->status = status;
    int length = vsnprintf(err->message, sizeof err->message, format, args);
    if (length >= (int)sizeof err->message)
        memcpy(err->message + sizeof err->message - 4, "...", 4);
    ab_make_printable(err->message);
}

void ab_set_error(abele_error *err, abele_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    ab_set_error_v(err, status, format, args);
    va_end(args);
}

void ab_error_context(abele_error *err, const char *format, ...) {
    if (!err) return;
    char context[512];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    abele_error inner = *err;
    ab_set_error(err, inner.status, "%s: %s", context, inner.message);
}
