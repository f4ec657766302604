#include "text.h"

#include <stdarg.h>

void set_error(abele_error *err, abele_status status, const char *format, ...) {
    abele_error made = {.status = status}; // an argument may be the old message
    va_list args;
    va_start(args, format);
    vsnprintf(made.message, sizeof made.message, format, args);
    va_end(args);
    *err = made;
}

enum { NOT_UTF8 = 0xfffd };

// Reads one character and returns how many bytes it has.
static size_t decode(const char *text, uint32_t *character) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *character = bytes[0] < 0x80 ? bytes[0] : NOT_UTF8;
    if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return 1;
    size_t size = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    uint32_t value = bytes[0] & (0x7fU >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return 1;
        value = value << 6 | (bytes[i] & 0x3fU);
    }
    if (value < least[size] || value > 0x10ffff || (value >= 0xd800 && value < 0xe000)) return 1;
    *character = value;
    return size;
}

// Control characters, line separators and the marks that reorder text.
static bool is_unsafe(uint32_t c) {
    return c < 0x20 || (c >= 0x7f && c < 0xa0) || (c >= 0x2028 && c <= 0x202e) ||
           (c >= 0x2066 && c <= 0x2069) || c == NOT_UTF8;
}

int put_text(FILE *stream, const char *text) {
    int count = 0;
    for (uint32_t character; *text; count++) {
        size_t size = decode(text, &character);
        if (stream && is_unsafe(character))
            fputc('?', stream);
        else if (stream)
            fwrite(text, 1, size, stream);
        text += size;
    }
    return count;
}

void put_json(const char *text) {
    if (!text) {
        printf("null");
        return;
    }
    putchar('"');
    for (uint32_t character; *text;) {
        size_t size = decode(text, &character);
        if (is_unsafe(character))
            printf("\\u%04" PRIx32, character);
        else
            printf("%s%.*s", character == '"' || character == '\\' ? "\\" : "", (int)size, text);
        text += size;
    }
    putchar('"');
}

void complain(const char *label, const char *text) {
    fflush(stdout);
    fprintf(stderr, "abele: %s", label);
    put_text(stderr, text);
    fputc('\n', stderr);
}

void pass_on_warning(const abele_session *session) {
    const char *warning = abele_session_warning(session);
    if (warning) complain("warning: ", warning);
}

short_text bytes_text(size_t bytes) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    double size = (double)bytes;
    for (; size >= 1024 && unit + 1 < LEN(units); unit++) size /= 1024;
    short_text out;
    snprintf(out.text, sizeof out.text, "%.*f %s", unit > 0, size, units[unit]);
    return out;
}

short_text duration_text(double seconds) {
    short_text out;
    int whole = seconds < 1e9 ? (int)(seconds + 0.5) : 1000000000;
    if (whole >= 3600)
        snprintf(out.text, sizeof out.text, "%d h %02d min", whole / 3600, whole / 60 % 60);
    else if (whole >= 60)
        snprintf(out.text, sizeof out.text, "%d min %02d s", whole / 60, whole % 60);
    else if (seconds >= 0.9995 || seconds == 0)
        snprintf(out.text, sizeof out.text, "%.3g s", seconds);
    else if (seconds >= 0.9995e-3)
        snprintf(out.text, sizeof out.text, "%.3g ms", seconds * 1e3);
    else
        snprintf(out.text, sizeof out.text, "%.3g us", seconds * 1e6);
    return out;
}
