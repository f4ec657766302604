#include "abele/suggest.h"

#include <ctype.h>
#include <string.h>

#include "base/type.h"

enum { LONGEST = 255, MOST_SLIPS = 3, SHORTEST_PART = 3 };

static bool same_letter(char a, char b) {
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

// The insertions, deletions, replacements and swaps from one to the other, or any number above
// `most`. Only cells within `most` of the diagonal are filled, so the time is linear.
static size_t count_slips(const char *a, size_t a_size, const char *b, size_t b_size, size_t most) {
    if (a_size > b_size + most || b_size > a_size + most) return most + 1;
    unsigned char rows[3][LONGEST + 1];
    memset(rows, (int)most + 1, sizeof rows);
    for (size_t i = 0; i <= a_size; i++) {
        unsigned char *row = rows[i % 3];
        const unsigned char *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
        size_t from = i > most ? i - most : 0;
        if (from) row[from - 1] = (unsigned char)(most + 1);
        for (size_t k = from; k <= ab_min_size(i + most, b_size); k++) {
            size_t slips = i + k;
            if (i && k)
                slips = ab_min_size(ab_min_size(above[k], row[k - 1]) + 1,
                                    above[k - 1] + (size_t)!same_letter(a[i - 1], b[k - 1]));
            if (i > 1 && k > 1 && same_letter(a[i - 1], b[k - 2]) &&
                same_letter(a[i - 2], b[k - 1]))
                slips = ab_min_size(slips, (size_t)two_above[k - 2] + 1);
            row[k] = (unsigned char)ab_min_size(slips, most + 1);
        }
    }
    return rows[a_size % 3][b_size];
}

// The dashes of a flag say nothing of which one it is.
static const char *without_dashes(const char *text) { return text + strspn(text, "-"); }

static size_t distance(const char *word, const char *name) {
    size_t word_size = strnlen(word, LONGEST + 1), name_size = strnlen(name, LONGEST + 1);
    if (word_size > LONGEST || name_size > LONGEST) return SIZE_MAX;
    size_t most = ab_min_size((word_size + 1) / 3, MOST_SLIPS);
    size_t slips = count_slips(word, word_size, name, name_size, most);
    if (slips <= most) return slips;
    if (ab_min_size(word_size, name_size) < SHORTEST_PART) return SIZE_MAX;
    if (strcasestr(name, word)) return MOST_SLIPS + name_size - word_size;
    return strcasestr(word, name) ? MOST_SLIPS + word_size - name_size : SIZE_MAX;
}

void abele_suggest(abele_suggestion *s, const char *name) {
    if (!s || !s->word || !name || strcmp(s->word, name) == 0) return;
    size_t own = distance(without_dashes(s->word), without_dashes(name));
    if (own == SIZE_MAX || (s->nearest && own >= s->distance)) return;
    s->nearest = name;
    s->distance = own;
}

void abele_add_suggestion(abele_error *err, const abele_suggestion *s) {
    if (!err || !s || !s->nearest) return;
    abele_error cause = *err;
    ab_set_error(err, cause.status, "%s; did you mean '%s'?", cause.message, s->nearest);
}
