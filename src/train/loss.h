// The losses and their metrics, as IR.
#ifndef AB_TRAIN_LOSS_H
#define AB_TRAIN_LOSS_H

#include "abele/session.h"
#include "ir/graph.h"

// Scalars of one floating-point type. The loss is sum / count.
typedef struct {
    ab_value *sum, *count;
    ab_value *correct; // how many terms are classified correctly, or NULL
    // A loss may read what goes into the prediction's last activation. If a gradient is wanted
    // behind that, this is the sum by way of the prediction, and otherwise NULL.
    ab_value *literal_sum;
} ab_loss;

// The type that a target of the given type is read as. Raises if its shape does not suit.
ab_type ab_target_type(ab_graph *g, abele_loss kind, const ab_value *prediction,
                       const ab_type *given);

// `target` has that type, and is NULL for ABELE_LOSS_TENSOR.
ab_loss ab_build_loss(ab_graph *g, abele_loss kind, ab_value *prediction, ab_value *target);

#endif
