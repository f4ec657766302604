// Where the loop's batches come from: arrays that it cuts up, or the caller's loader.
#ifndef AB_FIT_SOURCE_H
#define AB_FIT_SOURCE_H

#include "fit/shares.h"

// An epoch is `extent` units, of which a batch takes `stride`: samples of arrays, or the batches of
// a loader. All zero is a closed source.
typedef struct {
    // The caller sets these.
    abele_session *session;
    const char *what; // for messages
    abele_mode mode;
    const char *target;
    int64_t rounds; // as in ab_shared_batch

    int64_t extent, stride; // the first is 0 if a loader does not tell
    ab_arena arena;
    ab_batches batches; // of a loader, a copy of the last that it gave
    const char *text;   // see ab_source_describe

    int64_t *order;        // of the samples in this epoch, or NULL
    bool fills_last_batch; // with the samples before it, as the model takes no other size

    const abele_loader *loader;
    int64_t epoch, index; // that it was last asked for
    bool gave_here, gave; // a batch then: on this rank, and on any
    ab_arena batch_arena;
} ab_source;

// Takes the memory that the data will keep, so that a compile counts it. A `batch_size` of 0 is the
// default.
abele_status ab_source_open(ab_source *s, const abele_data *data, int64_t batch_size,
                            abele_error *err);

// Compiles for the data and checks its values. A loader gives the first batch of `epoch` for that,
// unless `epoch` is 0.
abele_status ab_source_compile(ab_source *s, int64_t epoch, abele_error *err);
void ab_source_close(ab_source *s);

// Gives arrays an order that depends on the seed and the epoch alone.
abele_status ab_source_shuffle(ab_source *s, uint64_t seed, int64_t epoch, abele_error *err);

// Finds the batch that follows `done` units of an epoch, and sets *units to those that it has: 0 at
// the end of the epoch. It is collective, and if a loader fails, all ranks do.
abele_status ab_source_take(ab_source *s, int64_t epoch, int64_t done, ab_shared_batch *out,
                            int64_t *units, abele_error *err);

// A batch that is at hand.
ab_shared_batch ab_source_sample(ab_source *s);

// What tells these data, in this order, from others. NULL when memory runs out.
const char *ab_source_describe(ab_source *s, bool in_order);

#endif
