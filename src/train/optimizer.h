// The settings of optimizers, and the state that they imply.
#ifndef AB_TRAIN_OPTIMIZER_H
#define AB_TRAIN_OPTIMIZER_H

#include "abele/optimizer.h"
#include "ir/graph.h"

// The first states of a session are scalars.
enum {
    AB_STATE_RANDOM_KEY,     // int64, new for each micro-batch
    AB_STATE_STEPS,          // int64: the updates so far, of weights that have missed none
    AB_STATE_POSITION,       // int64: the micro-batches since the last update
    AB_STATE_SCALE_FACTOR,   // float32: what automatic loss scaling multiplies the scale by
    AB_STATE_SCALE_CLOCK,    // int64: the updates since it last looked
    AB_STATE_LARGE_SHARES,   // float32: the sum of the shares of large gradients that it has seen
    AB_STATE_SKIPPED,        // bool: it has skipped the last update
    AB_STATE_PREVIOUS_SCALE, // float32: the loss scale that scaled moments carry
    AB_STATE_TERMS,          // float64: what the accumulated micro-batches weigh together
    AB_SCALAR_STATES
};

// An optimizer in a session. Its numbers are the float64 states from `first_state` on.
typedef struct {
    abele_optimizer settings;
    size_t first_state;
} ab_group;

double *ab_setting_place(abele_optimizer *o, abele_setting setting);
double ab_setting_value(const abele_optimizer *o, abele_setting setting);

// A float64 scalar: a state if the number is variable, and otherwise a constant.
ab_value *ab_setting(ab_graph *g, const ab_group *group, abele_setting setting);

// Whether the number is variable or is not zero.
bool ab_uses_setting(const abele_optimizer *o, abele_setting setting);

static inline bool ab_is_adam(const abele_optimizer *o) {
    return o->kind >= ABELE_ADAM && o->kind <= ABELE_LAMB;
}

static inline bool ab_dampens_always(const abele_optimizer *o) {
    return o->variants & (ABELE_DAMPEN_ALWAYS | ABELE_COMBINED_VELOCITY);
}

// The prefix of the name of a weight's moment k, or NULL if the optimizer keeps none.
const char *ab_moment_prefix(const abele_optimizer *o, int k);

// Moment k starts as `base` + `slope` times the weight.
void ab_moment_start(const abele_optimizer *o, int k, double *base, double *slope);

// The type in which state is stored, given the one that is asked for and the weight's.
abele_dtype ab_state_dtype(const abele_optimizer *o, abele_dtype asked, abele_dtype weight);

// Whether the equations use the number of updates.
bool ab_counts_steps(const abele_optimizer *o);

// Fails unless the state of `old` suits `o`. Sets whether programs for the one serve the other.
abele_status ab_check_replacement(const abele_optimizer *old, const abele_optimizer *o,
                                  bool *same_programs, abele_error *err);

#endif
