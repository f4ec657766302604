// Data sets and the training loop.
//
// The first axis of each array counts samples; an array of rank 0 goes whole into every batch.
// Arrays match a model's inputs by name, and those left over are ignored. The name does not matter
// when there is one input and one array besides the target. Arrays that all have no name, or the
// names arr_0, arr_1, ... that NumPy gives them, match by position, with the target last.
#ifndef ABELE_FIT_H
#define ABELE_FIT_H

#include "abele/session.h"
#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Data sets ----

typedef struct abele_loader abele_loader;

// Named arrays. For arrays in memory, set the first two members; nothing is copied.
typedef struct {
    const abele_tensor *arrays;
    size_t count;
    struct abele_storage *storage; // the memory of a set that the library made, or NULL
    const abele_loader *loader;    // in place of arrays, for abele_fit and abele_score; or NULL
} abele_data;

// Batches that the caller makes, in any order and of any shapes. In a job each rank loads batches
// of its own, but the stages of one pipeline load the same; a rank that runs out waits.
struct abele_loader {
    // Sets *batch, which comes empty, to the arrays of batch `index` of an epoch, or leaves it
    // empty at the end of the epoch. They must last until the next call. Epochs count from 1. The
    // index starts at 0 and rises by one, but a resumed run then leaps to where it stood.
    abele_status (*load)(void *context, int64_t epoch, int64_t index, abele_data *batch,
                         abele_error *err);
    void *context;
    int64_t length; // the batches of an epoch, or 0 if that is not known
};

// Reads a .npz file, or a .npy file as one array named "arr_0". An array of text keeps its name
// and shape and has no data. The caller frees *out with abele_data_free.
//
// An array above 2 MiB stays in the mapped file, where it may be unaligned. Above 256 MiB, or a
// sixteenth of the session's budget, the functions below keep little of it in memory. One that is
// deflated, big-endian or in Fortran order is read into memory whole.
ABELE_API abele_status abele_data_load(const char *path, abele_data *out, abele_error *err);

// Replaces `path` atomically with a .npz file or, if it ends in ".npy", with the only array.
// NumPy has no bfloat16, so that is written as float32.
ABELE_API abele_status abele_data_save(const abele_data *data, const char *path, abele_error *err);

// Frees the storage, if there is any, and empties the set.
ABELE_API void abele_data_free(abele_data *data);

// ---- Training ----

#define ABELE_DEFAULT_BATCH_SIZE 32

typedef enum {
    ABELE_FIT_START,      // the data is checked and the step is compiled
    ABELE_FIT_STEP,       // a step is done
    ABELE_FIT_VALIDATING, // a batch of the validation data is done
    ABELE_FIT_EPOCH,      // an epoch is done, and validated
} abele_fit_event;

// Metrics are means over all terms, whatever batch they were in. With none, they are NaN.
typedef struct {
    abele_fit_event event;
    int64_t epoch, epochs;        // the current one, from 1, and their number
    int64_t step, steps;          // those done and their number, over all epochs; 0 while unknown
    abele_metrics batch;          // of the last step
    abele_metrics training;       // of this epoch so far
    abele_metrics validation;     // of this epoch so far
    double seconds, seconds_left; // the second is an estimate, and NaN until there is one
    const abele_plan *plan;       // of the step, at ABELE_FIT_START; otherwise NULL
    double learning_rate;         // of the last step, for the options' optimizer
    int64_t best_epoch;           // the one whose weights are kept, or 0
    abele_metrics best;           // its validation
    bool stops_early;             // the patience has run out
} abele_progress;

typedef enum {
    ABELE_SCHEDULE_CONSTANT,
    ABELE_SCHEDULE_COSINE, // falls to `min_rate` over the updates that follow the warm-up
    ABELE_SCHEDULE_LINEAR, // likewise
    ABELE_SCHEDULE_STEP,   // is multiplied by `gamma` after every `step_size` epochs
} abele_schedule_kind;

// How the learning rate of each of the session's optimizers changes. It holds within the loop's
// steps alone: the session keeps the rate that it was given, which is the peak.
typedef struct {
    abele_schedule_kind kind;
    // The number of updates over which the rate rises or, below 1, their share of all. Update k of
    // these n, counted from 1, has k / n of the rate.
    double warmup;
    double min_rate;
    int64_t step_size; // 0: a third of the epochs
    double gamma;      // 0: 0.1
} abele_schedule;

// Choosing among the epochs by their validation. However training ends, the session then has the
// weights and statistics of the best one so far; the optimizer's state is that of the last step.
typedef struct {
    bool keep_best;
    int64_t patience; // if not 0, implies that, and stops after so many epochs without improvement
    double min_delta; // an improvement must be larger than this to renew the patience
    bool by_accuracy; // and not by the loss
} abele_early_stopping;

// All zero is one shuffled epoch. Weight decay, clipping and accumulation are the session's; see
// abele_options. A loader takes no batch size, and is not shuffled.
typedef struct {
    int64_t epochs;
    int64_t batch_size; // 0: the model's fixed batch if that is above 1, or else the default
    uint64_t seed;      // of the shuffling, and of fresh weights
    bool in_order;      // do not shuffle
    const char *target; // the name of the array that the loss compares with; NULL: "y"
    const abele_data *validation; // scored after each epoch; may be NULL
    // Returns false to stop training, which is no error. It may use the session.
    bool (*callback)(const abele_progress *progress, void *context);
    void *context;

    // NULL, or where a checkpoint goes after each epoch and when the callback or a loader that
    // fails stops training. It is that of abele_session_save_checkpoint, and also holds the
    // position in the data.
    const char *checkpoint;
    int64_t checkpoint_steps;     // if not 0, one is also written after every so many steps
    bool checkpoint_on_stop_only; // none is written unless the callback stops training
    // Go on from the checkpoint, which must be of this training data, until `epochs` are done in
    // all. It gives the seed, the batch size if that is 0, and the learning rate if the session has
    // the one that the run began with.
    bool resume;
    // A batch is always divided among the replicas of all ranks. With this it is divided among
    // their accumulated micro-batches too, so that each batch makes one update.
    bool accumulates_within;

    abele_schedule schedule;
    abele_early_stopping early_stopping;
    // Unless the run resumes, draw the weights that are trained anew, as PyTorch's layers do, and
    // reset their optimizer state and the statistics that are not frozen.
    bool reinitialize;

    // Paths, or NULL. A resumed run continues both. Once training has begun, a failure to write
    // either does not stop it, and becomes the session's warning.
    const char *log;    // a line of JSON for each step and each epoch
    const char *report; // an HTML page with the curves
} abele_fit_options;

// Trains a session that has a loss. The last batch of an epoch may be short; if the model takes no
// other size, the samples before it fill it up. Shapes, labels and indices of both data sets, or
// the shapes of a loader's first batch, are checked before the first step. A step that fails is
// named in the error, and the session keeps the steps before it. `options` and `last` may be NULL.
ABELE_API abele_status abele_fit(abele_session *session, const abele_data *data,
                                 const abele_fit_options *options, abele_progress *last,
                                 abele_error *err);

// Fails if a model or a data set could not be saved to `path`, and changes nothing. It is better to
// learn that before training than after.
ABELE_API abele_status abele_check_writable(const char *path, abele_error *err);

// ---- Using a model on a data set ----

// The loss and accuracy over all samples. `target` and `batch_size` are as in abele_fit_options.
ABELE_API abele_status abele_score(abele_session *session, const abele_data *data,
                                   const char *target, int64_t batch_size, abele_metrics *metrics,
                                   abele_error *err);

// The model's outputs, joined over batches. A `batch_size` of 0 gives the model the arrays whole,
// whatever their shapes, unless they hold several of its fixed batches. The caller frees *outputs
// with abele_data_free.
ABELE_API abele_status abele_predict(abele_session *session, const abele_data *data,
                                     int64_t batch_size, abele_data *outputs, abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
