// The training step: a forward pass and its loss, extended by the backward pass and the updates.
//
// Where an update takes several micro-batches, the step ends in accumulators, and the updates are a
// program of their own.
#ifndef AB_TRAIN_STEP_H
#define AB_TRAIN_STEP_H

#include "abele/job.h"
#include "abele/session.h"
#include "autodiff/autodiff.h"
#include "train/loss.h"
#include "train/update.h"

// Its tensors are the results of AB_OP_STATE nodes, with their axes in `order`.
typedef struct {
    const char *name;
    const int *order;
    const ab_group *group;
    const abele_clipping *clipping; // or NULL
    size_t steps;                   // the state that counts its updates
    int64_t replica_groups;         // each of which gives a gradient to its own part of the weight
    ab_value *value, *moments[ABELE_MAX_MOMENTS];
    ab_value *read; // what the model reads, and the gradient is by: `value`, or that widened
    // NULL if nothing accumulates, or if the velocity serves. With one for each replica, the step
    // is given that replica's, and the updates get all as [replicas, elements].
    ab_value *accumulator;
    ab_value *gradient;      // after the step; NULL, and no update, if none reaches it
    abele_job *sharded_over; // if not NULL, its tensors are flat, and only this rank's part

    const ab_rule *rule; // on return
} ab_trained;

typedef struct {
    const abele_options *options;
    const ab_group *groups; // the options' optimizer, and then the weight groups'
    ab_trained *weights;
    size_t weight_count;
    ab_value **watched; // other values; on return their gradients, or NULL
    size_t watched_count;
    size_t tracked_count; // the last of them, which automatic loss scaling names

    // Tensors of the update by PopART's names: those that are wanted, and on return their values.
    abele_names wanted;
    ab_names shown;

    ab_value *terms; // what this micro-batch weighs, where ab_weighs_terms

    // In a pipeline: its ranks, the values that later stages have sent gradients for, and those
    // whose gradients earlier stages need.
    abele_job *stages;
    ab_gradients passed_on, taken_in;

    size_t backward_from, updates_from; // on return, positions in the graph
    ab_value *scale;                    // of the loss: a float64 scalar
} ab_step;

static inline int64_t ab_micro_batches(const abele_options *o) {
    return o->accumulation * o->replicas;
}

// Whether the update is a program of its own.
static inline bool ab_updates_apart(const abele_options *o) {
    return ab_micro_batches(o) > 1 || o->job || o->stages > 1;
}

// Those of all ranks.
static inline int64_t ab_all_replicas(const abele_options *o) {
    return o->replicas * abele_job_size(o->job);
}

static inline bool ab_weighs_terms(const abele_options *o) {
    return o->reduction == ABELE_REDUCE_BY_TERMS
               ? ab_updates_apart(o)
               : o->reduction == ABELE_REDUCE_MEAN && o->dialect == ABELE_STANDARD &&
                     ab_all_replicas(o) > 1;
}

// Whether gradients accumulate in the velocity of a weight with this optimizer and clipping.
bool ab_accumulates_in_velocity(const abele_options *options, const abele_optimizer *o,
                                const abele_clipping *clipping);

// In the standard dialect, a loss that is not finite ends the run before anything is updated.
void ab_build_step(ab_graph *g, const ab_loss *loss, ab_step *step);

// The updates from the accumulators, of all the weights that are listed.
void ab_build_updates(ab_graph *g, ab_step *step);

// ---- Shared by the files of the step ----

// Whether an update may show a tensor of this name. *weight is then the end of the name that must
// name a weight, or NULL.
bool ab_is_update_name(const char *name, const char **weight);

// Gives `value` the name `prefix` + the weight's, if anything is wanted. Both may be NULL.
void ab_show(ab_graph *g, ab_step *step, const char *prefix, const ab_trained *weight,
             ab_value *value);

// Updates each weight for which gradients[i] or `from_velocity` is set. `large_share` is that of
// ab_large_share, or NULL without automatic loss scaling.
void ab_apply_updates(ab_graph *g, ab_step *step, ab_value *const *gradients, bool from_velocity,
                      ab_value *large_share);

// Gives the state that `old` reads this value, in its type.
void ab_replace_state(ab_graph *g, const ab_value *old, ab_value *value);

#endif
