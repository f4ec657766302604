// Errors, and text for people and for JSON.
#ifndef AB_CLI_TEXT_H
#define AB_CLI_TEXT_H

#include <inttypes.h>
#include <stdio.h>

#include "abele/abele.h"

#define LEN(array) (sizeof(array) / sizeof((array)[0]))

#define TRY(call)                                                                                  \
    do {                                                                                           \
        abele_status try_status = (call);                                                          \
        if (try_status != ABELE_OK) return try_status;                                             \
    } while (0)

void set_error(abele_error *err, abele_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define refuse(err, ...) (set_error(err, ABELE_INVALID, __VA_ARGS__), ABELE_INVALID)
#define no_memory(err) (set_error(err, ABELE_NO_MEMORY, "out of memory"), ABELE_NO_MEMORY)

// Writes text from a file. What is not UTF-8 or could steer a terminal becomes '?'. Returns the
// number of characters, and with no stream only counts them.
int put_text(FILE *stream, const char *text);

// Writes a JSON string, or null for NULL, to the standard output.
void put_json(const char *text);

// One line on the standard error: "abele: <label><text>".
void complain(const char *label, const char *text);

// Prints abele_session_warning, if there is one. The session may be NULL.
void pass_on_warning(const abele_session *session);

// Text returned by value, for use within one call.
typedef struct {
    char text[32];
} short_text;

short_text bytes_text(size_t bytes);      // "1.5 MiB"
short_text duration_text(double seconds); // "120 us", "3.5 s", "2 h 05 min"

#endif
