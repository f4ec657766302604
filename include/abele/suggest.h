// Finding the name that a person most likely meant. The library's own errors do this for the names
// of tensors, inputs and arrays.
#ifndef ABELE_SUGGEST_H
#define ABELE_SUGGEST_H

#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

// Set `word` to what was typed, and the rest to zero.
typedef struct {
    const char *word;
    const char *nearest; // NULL until a name is near enough
    size_t distance;
} abele_suggestion;

// Keeps `name`, without copying it, if it is nearer than those before it. A name is near if a few
// slips of the finger turn it into the word, or else if one of the two holds the other.
ABELE_API void abele_suggest(abele_suggestion *suggestion, const char *name);

// Ends the error's message with "; did you mean 'NAME'?", if a name was near.
ABELE_API void abele_add_suggestion(abele_error *err, const abele_suggestion *suggestion);

#ifdef __cplusplus
}
#endif

#endif
