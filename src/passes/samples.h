// Where the samples of a batch lie in each value of a region, for ab_resize_batch.
//
// A value has a "run": row-major element i belongs to sample i / run % batch. So reshapes and
// stacks keep it. It is 0 for a value that has no samples.
#ifndef AB_PASSES_SAMPLES_H
#define AB_PASSES_SAMPLES_H

#include "ir/control.h"

// Of control flow. A body is followed several times, so the work multiplies with each level.
#define AB_MAX_SAMPLE_DEPTH 3

typedef struct ab_samples {
    ab_graph *g;
    int64_t batch;
    int depth;        // of the region
    int64_t *runs;    // by value
    int64_t *repeats; // by value: a run for which ab_is_repeated has looked at it
    bool settled;     // random values get no more samples

    // Of a body: the control flow that it is of, and the region around that.
    const ab_node *control;
    const struct ab_samples *outer;
} ab_samples;

// The axis that holds the samples, as some repeats of `batch` groups of `inner`. It is -1 if no one
// axis does.
typedef struct {
    int axis;
    int64_t inner;
} ab_sample_axis;

ab_sample_axis ab_find_sample_axis(const ab_samples *s, const ab_type *type, int64_t run);

// The run of a value whose first axis is cut evenly among the samples, or 0.
int64_t ab_leading_run(const ab_samples *s, const ab_type *type);

// Sets all runs of a region from those of its inputs, which are listed by their index. It checks
// nothing: a value where samples may mix just has none. `control` is NULL for the main region.
ab_samples ab_follow_samples(const ab_samples *outer, const ab_node *control,
                             const ab_region *region, size_t value_count, const int64_t *inputs);

// The run of the first result of `n`, or of what a guard checks.
int64_t ab_node_run(const ab_samples *s, const ab_node *n);

// The run that operand `i` needs for that, or 0 if all samples share it.
int64_t ab_operand_run(const ab_samples *s, const ab_node *n, int i, int64_t run);

// The run that result `k` then has.
int64_t ab_result_run(const ab_samples *s, const ab_node *n, int k, int64_t run);

// For control flow: the runs that its operands need, once those of its results are set.
int64_t *ab_control_runs(const ab_samples *s, const ab_node *n);

// Whether a value without samples is the same for each, like an expanded class token.
bool ab_is_repeated(const ab_samples *s, ab_value *x, int64_t run);

// Whether `n` is a gather by constants with which each sample picks the same rows of its own.
bool ab_picks_own_rows(const ab_samples *s, const ab_node *n);

#endif
