// A data set matched to a model's inputs and cut into batches.
#ifndef AB_FIT_BATCHES_H
#define AB_FIT_BATCHES_H

#include "base/type.h"
#include "fit/storage.h"

// One array in its role as an input or as the target.
typedef struct {
    const char *name; // in the data set, for messages
    ab_type type;
    const char *data;
    abele_port port; // the input that it feeds; all zero for the target
    char *gathered;  // room for one batch; NULL where `data` is a copy, and is taken in order
    bool streams;    // its pages leave memory once they are read; set by ab_batches_cut
} ab_column;

// A sample of the data set, and its row in a batch.
typedef struct {
    int64_t sample, row;
} ab_pick;

typedef struct {
    ab_column *columns; // the inputs in the model's order, then the target if there is one
    size_t column_count, input_count;
    abele_tensor *inputs;       // the current batch, column by column; at first the whole arrays
    const abele_tensor *target; // the last of those, or NULL
    int64_t samples, size;      // set by ab_batches_cut
    ab_pick *picks;             // room for those of a batch, if a column streams
} ab_batches;

// Whoever walks a whole column releases it in pieces of this size.
#define AB_COLUMN_SLAB_BYTES ((size_t)1 << 20)

// Lets bytes that were read from a column leave memory, if it streams from a file.
void ab_release_column(const ab_column *column, size_t from, size_t bytes);

// Finds an array for each input, by the rules of abele/fit.h, and for the target if one is needed.
abele_status ab_batches_match(const abele_model *model, const abele_data *data, const char *target,
                              bool needs_target, ab_arena *arena, ab_batches *out,
                              abele_error *err);

// The only batch size that the model takes, or 0 if it takes any.
int64_t ab_batches_fixed_size(const ab_batches *batches);

// Counts the samples and settles the batch size; 0 asks for the default. It is at most the number
// of samples.
abele_status ab_batches_cut(const abele_session *session, ab_batches *batches, int64_t size,
                            ab_arena *arena, abele_error *err);

// Makes the arrays that do not stream resident, so that a budget counts them from the start.
void ab_batches_touch(const ab_batches *batches);

// How many samples the batch that starts at `first` has.
static inline int64_t ab_batches_size_at(const ab_batches *batches, int64_t first) {
    return ab_min64(batches->size, batches->samples - first);
}

// Makes the current batch that which starts at `first`: in the data set's own order, or in that of
// a list of sample numbers.
void ab_batches_select(ab_batches *batches, const int64_t *order, int64_t first);

#endif
