// The optimizers, as IR.
#ifndef AB_TRAIN_OPTIMIZER_H
#define AB_TRAIN_OPTIMIZER_H

#include "abele/session.h"
#include "ir/graph.h"

#define AB_MAX_MOMENTS 2

abele_status ab_check_optimizer(const abele_optimizer *o, abele_error *err);

// How many tensors of state the optimizer keeps for each weight. They start at zero, and have the
// weight's shape and, unless that is half-precision, its type.
int ab_moment_count(const abele_optimizer *o);

// A scalar in both of the types that updates are computed in.
typedef struct {
    ab_value *narrow, *wide;
} ab_factor;

// What all updates of one step share. Computed ahead of the backward pass, it holds none back.
typedef struct {
    const abele_optimizer *settings;
    ab_factor step_size;  // the learning rate, with Adam's first correction
    ab_factor correction; // Adam: 1 / sqrt(1 - beta2^t). SGD: the gradient's share in the velocity.
    ab_factor shrink;     // AdamW: 1 - rate * weight_decay
} ab_update_rule;

// `rate` is a float64 scalar and `steps_done` an int64 one.
ab_update_rule ab_begin_updates(ab_graph *g, const abele_optimizer *o, ab_value *rate,
                                ab_value *steps_done);

// Returns the new weight, and replaces `moments` by the new ones.
ab_value *ab_update(ab_graph *g, const ab_update_rule *rule, ab_value *weight, ab_value *gradient,
                    ab_value **moments);

#endif
