// Observing values while compiling, by running the part of the graph that they depend on.
#ifndef AB_RUNTIME_PROBE_H
#define AB_RUNTIME_PROBE_H

#include "ir/decide.h"
#include "runtime/program.h"

// It serves one graph, as its observer, and is freed when that is compiled.
typedef struct {
    ab_observer observer;
    ab_device *device;
    unsigned passes;
    const ab_memory *memory; // with the inputs and the state, or NULL

    // Puts an input's data into that memory. NULL if there is no such data.
    abele_status (*fetch)(void *context, size_t input, const ab_type *type, abele_error *err);
    void *context;

    ab_arena kept; // what was seen, from which later probes go on
    size_t kept_bytes;
    ab_value **copy; // a table that each probe leaves empty, so that many small ones stay cheap
    size_t copy_count;
    size_t checked; // the nodes whose guards have been run
} ab_prober;

ab_prober ab_make_prober(ab_device *device, unsigned passes);

static inline void ab_free_prober(ab_prober *prober) { ab_arena_free(&prober->kept); }

#endif
