#include "report/document.h"

#include <fenv.h>
#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

abele_status ab_write_document(const char *path, ab_syntax syntax, ab_document_fn *write,
                               const void *content, abele_error *err) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) return ab_no_memory(err);
    ab_document d = {.syntax = syntax};
    abele_status status = ab_writer_open(path, &d.writer, err);
    if (status == ABELE_OK) {
        locale_t callers = uselocale(plain);
        // A figure that is missing is NaN, which must not spring the caller's traps.
        fenv_t mode;
        feholdexcept(&mode);
        write(&d, content);
        fesetenv(&mode);
        uselocale(callers);
        status = ab_writer_commit(d.writer, err);
    }
    freelocale(plain);
    return status;
}

// ---- Escaping ----

enum { REPLACEMENT = 0xfffd };

static const char *entity(uint32_t c) {
    switch (c) {
    case '&': return "&amp;";
    case '<': return "&lt;";
    case '>': return "&gt;";
    case '"': return "&quot;";
    case '\'': return "&#39;";
    default: return ab_steers(c) || c == REPLACEMENT ? "\uFFFD" : NULL;
    }
}

static void put(ab_document *d, const char *text) { ab_writer_put(d->writer, text, strlen(text)); }

static void put_escaped(ab_document *d, const char *text) {
    while (*text) {
        uint32_t c;
        size_t size = ab_decode_character(text, &c);
        if (size == 0) c = REPLACEMENT, size = 1;
        char code[16];
        const char *escaped = entity(c);
        if (d->syntax == AB_JSON && (escaped || c == '\\')) {
            snprintf(code, sizeof code, "\\u%04" PRIx32, c);
            escaped = code;
        }
        if (escaped)
            put(d, escaped);
        else
            ab_writer_put(d->writer, text, size);
        text += size;
    }
}

void ab_print(ab_document *d, const char *format, ...) {
    va_list args;
    va_start(args, format);
    for (const char *at; (at = strchr(format, '%'));) {
        ab_writer_put(d->writer, format, (size_t)(at - format));
        size_t length = strspn(at + 1, ".0123456789z") + 2;
        char conversion[16] = "", number[400] = "";
        snprintf(conversion, sizeof conversion, "%.*s", (int)length, at);
        switch (at[length - 1]) {
        case 's': put_escaped(d, va_arg(args, const char *)); break;
        case 'd': snprintf(number, sizeof number, "%d", va_arg(args, int)); break;
        case 'u': snprintf(number, sizeof number, "%zu", va_arg(args, size_t)); break;
        case '%': number[0] = '%'; break;
        default: snprintf(number, sizeof number, conversion, va_arg(args, double));
        }
        put(d, number);
        format = at + length;
    }
    put(d, format);
    va_end(args);
}

// ---- Figures ----

static AB_PRINTF(2, 3) ab_figure figure(double value, const char *format, ...) {
    ab_figure out = {"\u2013"};
    va_list args;
    va_start(args, format);
    if (!isnan(value)) vsnprintf(out.text, sizeof out.text, format, args);
    va_end(args);
    return out;
}

ab_figure ab_as_number(double value) {
    bool is_whole = fabs(value) >= 1000 && fabs(value) < 1e7;
    return is_whole ? figure(value, "%.0f", value) : figure(value, "%.4g", value);
}

ab_figure ab_as_count(double value) {
    if (!(value >= 1000 && value < 1e18)) return ab_as_number(value);
    ab_figure digits = figure(value, "%.0f", value), out = {""};
    size_t length = strlen(digits.text);
    for (size_t from = 0, to = 0; from < length; from++) {
        if (from && (length - from) % 3 == 0) out.text[to++] = ',';
        out.text[to++] = digits.text[from];
    }
    return out;
}

ab_figure ab_as_percent(double value) { return figure(value, "%.1f%%", 100 * value); }

ab_figure ab_as_duration(double value) {
    double whole = round(value);
    if (whole >= 3600)
        return figure(value, "%.0f h %02.0f min", floor(whole / 3600),
                      floor(fmod(whole, 3600) / 60));
    if (whole >= 60) return figure(value, "%.0f min %02.0f s", floor(whole / 60), fmod(whole, 60));
    if (value >= 0.9995 || value == 0) return figure(value, "%.3g s", value);
    if (value >= 0.9995e-3) return figure(value, "%.3g ms", 1e3 * value);
    return figure(value, "%.3g \u00b5s", 1e6 * value);
}

ab_figure ab_as_bytes(double value) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < AB_LEN(units); unit++) value /= 1024;
    return figure(value, "%.*g %s", value < 999.5 ? 3 : 4, value < 999.5 ? value : round(value),
                  units[unit]);
}
