// The scalars that all updates of one group share. Computed ahead of the backward pass, they hold
// no update back.
#ifndef AB_TRAIN_RULE_H
#define AB_TRAIN_RULE_H

#include "train/optimizer.h"

// A scalar in both of the types that updates are computed in.
typedef struct {
    ab_value *narrow, *wide;
} ab_factor;

// Every update ends with weight * shrink - direction * step_size.
typedef struct {
    const abele_optimizer *settings;
    ab_factor scale;   // of the loss
    ab_factor unscale; // from the gradient as it arrives to the one that is followed
    ab_factor rate, decay, momentum, eps;
    ab_factor shrink, step_size;
    ab_factor keep, gain; // of a mean square: what stays of it, and the new square's share

    ab_factor velocity_gain, velocity_scale; // SGD

    ab_factor first_gain;                        // Adam: 1 - beta1
    ab_factor first_correction, root_correction; // 1 / (1 - beta1^t) and 1 / sqrt(1 - beta2^t)
    ab_factor max_weight_norm, unscale_moments;
} ab_rule;

// `scale` is the loss scaling, a float64 scalar. Gradients arrive as the sum of `count`. The int64
// state `steps` holds the number of updates so far.
ab_rule ab_make_rule(ab_graph *g, const ab_group *group, ab_value *scale, double count,
                     size_t steps);

// The factor in the type of x.
static inline ab_value *ab_factor_like(const ab_value *x, ab_factor f) {
    return x->type.dtype == ABELE_FLOAT64 ? f.wide : f.narrow;
}

// The float64 value of the hyper-parameter that PopART names with the first `length` characters of
// `name`, such as "scaledLearningRate0". NULL if there is none.
ab_value *ab_named_setting(ab_graph *g, const ab_group *group, ab_value *scale, const char *name,
                           size_t length);
bool ab_is_setting_name(const char *name, size_t length);

#endif
