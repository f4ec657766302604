// The equations of the optimizers, for one weight. They come in two halves, with room for clipping.
#ifndef AB_TRAIN_UPDATE_H
#define AB_TRAIN_UPDATE_H

#include "abele/job.h"
#include "train/rule.h"

// All its tensors have one type, float32 or float64.
typedef struct {
    const ab_rule *rule;
    abele_job *sharded_over; // the ranks that hold the rest of the weight, or NULL
    ab_value *weight, *moments[ABELE_MAX_MOMENTS]; // the old ones, and in the end the new
    ab_value *pending;                             // what clipping may scale between the halves
    bool has_direction;                            // that is SGD's velocity, and no gradient

    // Steps on the way, for those who watch them. NULL where the optimizer has none.
    ab_value *velocity, *direction, *weight_squares, *direction_squares;
} ab_update;

// A combined velocity with a gradient, as it arrives, added.
ab_value *ab_feed_velocity(ab_graph *g, const ab_rule *rule, ab_value *velocity,
                           ab_value *gradient);

// Sets `pending`: to SGD's velocity if there is one and `velocity_first`, or if `gradient` is NULL
// because the velocity has been fed already.
void ab_begin_update(ab_graph *g, ab_update *u, ab_value *gradient, bool velocity_first);
void ab_finish_update(ab_graph *g, ab_update *u);

// Over all elements, as a scalar.
ab_value *ab_sum_squares(ab_graph *g, ab_value *x);

#endif
