// How a session saves memory. No option here changes a result by more than rounding.
#ifndef ABELE_MEMORY_H
#define ABELE_MEMORY_H

#include "abele/optimizer.h"

#ifdef __cplusplus
extern "C" {
#endif

// Which activations the backward pass computes again, so that they need not be stored. The marks of
// a model's own nodes hold in every mode.
typedef enum {
    ABELE_RECOMPUTE_CHEAP,    // those that cost next to no time; every mode below includes them
    ABELE_RECOMPUTE_NORMS,    // the results of norms, and of the pointwise work after them
    ABELE_RECOMPUTE_SEGMENTS, // all between checkpoints that the compiler chooses
    ABELE_RECOMPUTE_STAGES,   // all but the inputs of each pipeline stage
    ABELE_RECOMPUTE_ALL,      // all but the model's own checkpoints
} abele_recomputation;

enum {
    ABELE_OFFLOAD_WEIGHTS = 1 << 0,
    ABELE_OFFLOAD_OPTIMIZER = 1 << 1,
    ABELE_OFFLOAD_ACCUMULATORS = 1 << 2,
    ABELE_OFFLOAD_ACTIVATIONS = 1 << 3,
};

// What lives in a file between its uses.
typedef struct {
    unsigned kinds;
    unsigned on_demand;            // the kinds that are not fetched ahead
    int64_t min_elements[4];       // for each kind, in their order: smaller tensors stay
    abele_names tensors, resident; // offloaded, and not, whatever `kinds` says
    const char *folder; // of the file; NULL: ABELE_OFFLOAD_DIR, or a temporary folder on a disk
} abele_offload;

// All zero is the defaults.
typedef struct {
    // The most bytes that the whole process may have resident; 0: what the machine or the cgroup
    // has. To meet it, a compile goes beyond the options below: it recomputes, then slices the
    // batch, then offloads. If that is not enough, it fails with ABELE_NO_MEMORY.
    size_t budget;
    abele_recomputation recomputation;
    int64_t batch_slices; // a micro-batch is worked on in this many pieces; 0 is 1
    abele_offload offload;
    // A run of at least this many kernels that repeats an earlier one is compiled once, and called.
    // 0 leaves it to the compiler, and with infinity nothing is shared.
    double outline_threshold;
    // If not 0, updates that are kernels of their own wait for each other until they write this
    // many bytes, and then run together.
    size_t merged_update_bytes;
} abele_memory_options;

// Reads a size such as "6GiB", "1.5G", "500MB" or "4096". KB, MB, GB and TB are powers of 1000; K,
// KiB and the like are powers of 1024.
ABELE_API abele_status abele_parse_bytes(const char *text, size_t *bytes, abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
