// What a check works on: a model, with data for its inputs and stored tensors.
#ifndef AB_CHECK_SUBJECT_H
#define AB_CHECK_SUBJECT_H

#include "abele/check.h"
#include "api/inputs.h"
#include "runtime/device.h"

// One input of the programs that a check builds.
typedef struct {
    const char *name;
    ab_type type;     // as it lies in memory
    const int *order; // of a stored tensor's axes there; NULL for an input of the model
    bool is_leaf;     // its gradient is checked
} ab_subject_input;

typedef struct {
    const abele_model *model;
    abele_check_options options;
    ab_device *device;
    ab_arena arena;
    ab_feeds feeds;
    ab_subject_input *sources; // the feeds, and then the stored tensors that are no constants
    size_t source_count;
    void **data;       // of each source, and then of these two, which finite differences take:
    double step;       // a length,
    int64_t direction; // and the key of random numbers
} ab_subject;

typedef enum {
    AB_DRAW_WIDELY, // reals of both signs, and integers 0 and 1
    AB_DRAW_TAMELY, // reals between 0 and 1, and integers 0: what nearly any model takes
} ab_drawing;

// Fills a subject whose first three members are set. `data` may be NULL, for inputs that are drawn.
// The caller frees the arena, also after a failure.
abele_status ab_gather_sources(ab_subject *s, const abele_data *data, ab_drawing drawing,
                               abele_error *err);

#endif
