// Writing HTML and JSON in which a name from a model can only ever be text.
#ifndef AB_REPORT_DOCUMENT_H
#define AB_REPORT_DOCUMENT_H

#include "base/file.h"

typedef enum { AB_HTML, AB_JSON } ab_syntax;

typedef struct {
    ab_writer *writer;
    ab_syntax syntax;
} ab_document;

typedef void ab_document_fn(ab_document *d, const void *content);

// Replaces `path` atomically with what `write` prints. Numbers are those of the C locale meanwhile.
abele_status ab_write_document(const char *path, ab_syntax syntax, ab_document_fn *write,
                               const void *content, abele_error *err);

// The format is markup, and each %s is escaped, for use between tags or within double quotes. Bytes
// that are not UTF-8 become U+FFFD. The other conversions are %d, %zu, %%, and %f and %g with a
// precision in digits.
void ab_print(ab_document *d, const char *format, ...) AB_PRINTF(2, 3);

// A quantity for people, returned by value for use within one call. NaN is a dash.
typedef struct {
    char text[40];
} ab_figure;

typedef ab_figure ab_figure_fn(double value);

ab_figure_fn ab_as_number;   // "0.123", "1230", "1.2e-05"
ab_figure_fn ab_as_count;    // "12,345"
ab_figure_fn ab_as_percent;  // of a fraction: "12.3%"
ab_figure_fn ab_as_duration; // of seconds: "1.23 ms"
ab_figure_fn ab_as_bytes;    // "1.5 MiB"

#endif
