// Training a float32 model in 16 bits. The graph stays float32, and only what is stored is
// narrowed.
#ifndef AB_TRAIN_PRECISION_H
#define AB_TRAIN_PRECISION_H

#include "abele/optimizer.h"
#include "ir/graph.h"

// The type of a moment that is given none, for a weight that the precision has narrowed.
abele_dtype ab_narrow_moment_dtype(const abele_optimizer *o);

// Rounds each activation that the backward pass reads to `dtype`, for all its readers alike. It
// follows differentiation.
void ab_narrow_activations(ab_graph *g, abele_dtype dtype);

// Random numbers for rounding the new state of a weight. They depend on the weight and on the count
// of updates alone, so all replicas have the same.
ab_value *ab_rounding_noise(ab_graph *g, const ab_value *weight);

#endif
