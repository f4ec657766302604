// Where a step's time and memory go, under the model's own names, as a page and as a trace.
#ifndef AB_REPORT_PROFILE_H
#define AB_REPORT_PROFILE_H

#include "abele/profile.h"
#include "abele/session.h"
#include "report/document.h"
#include "runtime/program.h"

enum { AB_STEP_PARTS = AB_UPDATE + 1 };

extern const char *const ab_part_names[AB_STEP_PARTS];

// A program that has run while its device was profiling.
typedef struct {
    const ab_graph *graph;
    const ab_program *program;
    double calls; // in one step
} ab_timed;

typedef struct {
    ab_timed programs[2]; // the second is an update
    size_t program_count;
    const size_t *weight_of; // for each state, that of the weight which it belongs to, or itself
    size_t state_count;
} ab_timed_step;

// The sum over some kernels, in one step.
typedef struct {
    const char *name;
    const char *operators; // of a layer
    const char *host;      // of a layer: NULL, or one in whose kernel some of its work is done
    size_t kernel_count;
    double seconds, part_seconds[AB_STEP_PARTS], flops, bytes;
} ab_tally;

typedef struct {
    abele_kernel_time time; // of one call
    double calls;
    ab_step_part part;
    const char *primitive, *primitives; // the first, and all
    size_t primitive_count;
    const char *layers;         // all that it works for
    double unstored_bytes;      // of the values that never leave it
    const char *recomputed;     // "", or the primitives that it computes again
    const char *recomputed_for; // and their layers
} ab_kernel_entry;

typedef struct {
    const char *name, *layer;
    const char *kind; // such as "activation"
    ab_step_part part;
    const ab_type *type;
    size_t bytes;
    size_t maker; // the kernel
} ab_live_tensor;

typedef struct {
    ab_kernel_entry *kernels;        // in the order in which they run
    ab_tally **layers, **primitives; // the slowest first
    ab_live_tensor *at_peak;         // the largest first
    size_t kernel_count, layer_count, primitive_count, tensor_count;
    size_t peak; // the first kernel at which the most is live
    ab_tally all;

    // The rest is the caller's.
    const char *title; // may be NULL
    const char *isa;
    int threads;
    abele_mode mode;
    size_t runs;
    double micro_batches;
    double other_share; // of the time that was measured, that of other programs
    abele_plan plan;
    abele_peaks peaks; // NaN for one that was not measured
} ab_profile;

// How often a program has run, and how long that took, since its times were forgotten.
size_t ab_timed_runs(const ab_program *program);
double ab_timed_seconds(const ab_program *program);

// Fills the first members of *out. They live in `arena`.
abele_status ab_gather_profile(ab_arena *arena, const ab_timed_step *step, ab_profile *out,
                               abele_error *err);

// Each prints an ab_profile: the first as HTML, and the second in the Trace Event Format.
ab_document_fn ab_print_profile_page, ab_print_trace;

#endif
