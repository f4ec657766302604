// The training step: a forward pass and its loss, extended by the backward pass and the updates.
#ifndef AB_TRAIN_STEP_H
#define AB_TRAIN_STEP_H

#include "train/loss.h"
#include "train/optimizer.h"

typedef struct {
    ab_value *value;                   // an AB_OP_STATE node's
    ab_value *moments[AB_MAX_MOMENTS]; // likewise
    ab_value *gradient;                // on return; NULL, and no update, if none reaches it
} ab_trained;

typedef struct {
    const abele_optimizer *optimizer;
    ab_value *rate, *steps_done; // a float64 and an int64 scalar
    ab_trained *weights;
    size_t weight_count;
    ab_value **watched; // other values; on return their gradients, or NULL
    size_t watched_count;
} ab_step;

// A loss that is not finite ends the run before anything is updated.
void ab_build_step(ab_graph *g, const ab_loss *loss, ab_step *step);

#endif
