// Sizes as people write them.
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "abele/memory.h"
#include "base/status.h"

// strtod would follow the locale, and take "inf" and "0x10".
static const char *read_number(const char *at, double *number) {
    double scale = 1;
    bool has_digits = false, has_point = false;
    for (*number = 0; isdigit((unsigned char)*at) || (*at == '.' && !has_point); at++) {
        if (*at == '.') {
            has_point = true;
            continue;
        }
        has_digits = true;
        *number = *number * 10 + (*at - '0');
        if (has_point) scale *= 10;
    }
    *number /= scale;
    return has_digits ? at : NULL;
}

// 0 if it is no unit.
static double unit_size(const char *unit) {
    static const char prefixes[] = "KMGT";
    if (!*unit || strcasecmp(unit, "B") == 0) return 1;
    const char *prefix = strchr(prefixes, toupper((unsigned char)*unit));
    bool decimal = strcasecmp(unit + 1, "B") == 0;
    if (!prefix || (unit[1] && !decimal && strcasecmp(unit + 1, "iB") != 0)) return 0;
    double size = 1;
    for (const char *p = prefixes; p <= prefix; p++) size *= decimal ? 1000 : 1024;
    return size;
}

abele_status abele_parse_bytes(const char *text, size_t *bytes, abele_error *err) {
    if (!text || !bytes) return ab_fail(err, ABELE_INVALID, "the text or the result is NULL");
    double number;
    const char *unit = read_number(text, &number);
    double size = unit ? number * unit_size(unit + strspn(unit, " ")) : 0;
    if (!(size >= 1 && size < (double)PTRDIFF_MAX))
        return ab_fail(err, ABELE_INVALID,
                       "'%.60s' is no size; write one of at least a byte, such as 6GiB or 500MB",
                       text);
    *bytes = (size_t)size;
    return ABELE_OK;
}
