// The training loop's part of a checkpoint: where it stands, and in which data.
#ifndef AB_FIT_RESUME_H
#define AB_FIT_RESUME_H

#include "api/checkpoint.h"
#include "fit/batches.h"

// An epoch and its validation. The epoch is 0 for none.
typedef struct {
    int64_t epoch;
    abele_metrics metrics;
} ab_standing;

// With the seed and the epoch, it gives the samples that are still to come.
typedef struct {
    int64_t epochs_done, samples_done; // of the epoch after them; for a loader, its batches
    int64_t steps_done, batch_size;
    uint64_t seed;
    double first_rate, rate; // of learning: when the run began, and now
    abele_metrics training;  // of that epoch so far
    ab_standing best, mark;  // the second is the last that renewed the patience
} ab_position;

// Says what tells these data, in this order, from others. NULL when memory runs out.
const char *ab_describe_data(const ab_batches *batches, bool in_order, ab_arena *arena);

// `more` has further notes and tensors.
abele_status ab_save_position(abele_session *session, const ab_position *position, const char *data,
                              const ab_state_file *more, const char *path, abele_error *err);

abele_status ab_read_position(const ab_tensor_file *f, ab_position *out, abele_error *err);

// Fails unless the checkpoint is of the data that has this description.
abele_status ab_expect_data(const ab_tensor_file *f, const char *data, abele_error *err);

#endif
