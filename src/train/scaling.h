// Automatic loss scaling.
#ifndef AB_TRAIN_SCALING_H
#define AB_TRAIN_SCALING_H

#include "train/step.h"

// What the loss scaling that is set is multiplied by: a float64 scalar.
ab_value *ab_scale_factor(ab_graph *g);

// After the backward pass, the share of the tracked gradients' elements that are large: a float32
// scalar. Raises if none is tracked, unless other stages may have some.
ab_value *ab_large_share(ab_graph *g, const ab_step *step);

#define AB_NOTHING_TO_TRACK "automatic loss scaling has no float16 gradient to track"

// How many elements that is the share of.
double ab_tracked_elements(ab_graph *g, const ab_step *step);

// A bool scalar. Any of the tensors may be NULL.
ab_value *ab_all_finite(ab_graph *g, ab_value *const *tensors, size_t count);

// Assigns the next factor. `sound` says whether the update was made.
void ab_adjust_scale(ab_graph *g, const abele_auto_scaling *settings, ab_value *large_share,
                     ab_value *sound);

#endif
