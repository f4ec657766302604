#include "onnx/typos.h"

#include <stdio.h>
#include <string.h>

#include "abele/suggest.h"
#include "onnx/model.h"

void ab_suggest_tensor(const abele_model *model, const char *name, abele_error *err) {
    abele_suggestion s = {.word = name};
    for (size_t i = 0; err && i < model->symbol_count; i++)
        if (model->symbols[i]->defined && !model->symbols[i]->nested)
            abele_suggest(&s, model->symbols[i]->name);
    abele_add_suggestion(err, &s);
}

enum { LONGEST = 200 };

typedef struct {
    char word[LONGEST], nearest[LONGEST + 2];
    bool open_start, open_end;
    abele_suggestion suggestion;
} pattern_search;

static bool is_separator(char c) { return c == '.' || c == '/'; }

// A part is a run of whole components, and takes in a separator where the word does.
static void try_part(pattern_search *p, const char *name, size_t from, size_t to) {
    if (from > 0 && is_separator(p->word[0])) from--;
    if (name[to] && is_separator(p->word[strlen(p->word) - 1])) to++;
    char part[LONGEST];
    snprintf(part, sizeof part, "%.*s", (int)(to - from), name + from);
    abele_suggest(&p->suggestion, part);
    if (p->suggestion.nearest != part) return;
    snprintf(p->nearest, sizeof p->nearest, "%s%s%s", p->open_start ? "*" : "", part,
             p->open_end ? "*" : "");
    p->suggestion.nearest = p->nearest;
}

static void try_name(pattern_search *p, const char *name) {
    size_t size = strnlen(name, LONGEST);
    for (size_t from = 0; size < LONGEST && from < (p->open_start ? size : 1); from++) {
        if (from > 0 && !is_separator(name[from - 1])) continue;
        for (size_t to = p->open_end ? from + 1 : size; to <= size; to++)
            if (to == size || is_separator(name[to])) try_part(p, name, from, to);
    }
}

void ab_suggest_pattern(const abele_model *model, const char *pattern, abele_error *err) {
    size_t size = strlen(pattern);
    pattern_search p = {.open_start = *pattern == '*',
                        .open_end = size && pattern[size - 1] == '*'};
    size_t stars = (size_t)p.open_start + p.open_end;
    if (!err || size <= stars || size >= LONGEST) return;
    memcpy(p.word, pattern + p.open_start, size - stars);
    p.suggestion.word = p.word;
    for (size_t i = 0; i < model->stored_count; i++) try_name(&p, model->stored[i].name);
    abele_add_suggestion(err, &p.suggestion);
}
