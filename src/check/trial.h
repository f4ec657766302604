// A trial: one lowering of a subject, and one program that is built on it.
#ifndef AB_CHECK_TRIAL_H
#define AB_CHECK_TRIAL_H

#include "check/subject.h"
#include "runtime/probe.h"

typedef struct {
    const char *name;
    ab_value *value;
} ab_named;

typedef enum {
    AB_OPEN_NOTHING,
    AB_OPEN_WHILES, // so that other numbers cannot make a loop endless
    AB_OPEN_ALL,
} ab_opening;

typedef struct {
    // What the caller sets.
    ab_subject *subject;
    unsigned passes;
    ab_opening opening; // which control flow is written out for the data at hand
    size_t cut;         // if not 0, the outputs are what the model's first `cut` nodes leave unread

    ab_named *outputs;
    size_t output_count;
    ab_value **leaves; // for each source, its input; NULL if that is no leaf

    void (*work)(ab_graph *g, void *context);
    void *context;
    ab_memory memory;
} ab_trial;

// Lowers the subject into a new graph, calls `work`, and frees all that the two made.
abele_status ab_try(ab_trial *trial, void (*work)(ab_graph *g, void *context), void *context,
                    abele_error *err);

// What the random numbers of a check are for. Each direction has a purpose of its own.
enum { AB_FOR_UPSTREAM, AB_FOR_SHIFT, AB_FOR_NOISE, AB_FOR_DIRECTION };

int64_t ab_key_for(uint64_t seed, int purpose);

// Numbers of this type between -1 and 1, which depend on the int64 `key` and on `index` alone.
ab_value *ab_draw_like(ab_graph *g, ab_value *key, size_t index, const ab_type *type);

ab_value *ab_is_finite(ab_graph *g, ab_value *x);

// The gradient that arrives at output `index`, whose value is `y`: random, but zero where y is not
// finite.
ab_value *ab_upstream(ab_graph *g, const ab_trial *trial, size_t index, ab_value *y);

#endif
