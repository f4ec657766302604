// Watching over floating-point numbers: checks for NaN and overflow, and stochastic rounding.
#ifndef AB_TRAIN_FLOATS_H
#define AB_TRAIN_FLOATS_H

#include "ir/graph.h"

// True where x is neither infinite nor NaN.
ab_value *ab_is_bounded(ab_graph *g, ab_value *x);

// Ends the run with ABELE_NOT_FINITE, and `what` and the number, if x holds a NaN. So does an
// infinity, unless the bool scalar `may_be_infinite`, which can be NULL, is true.
void ab_guard_finite(ab_graph *g, ab_value *x, ab_value *may_be_infinite, const char *what);

// float32 as half precision: rounded down or up by draws from [0, 1), and right on average.
ab_value *ab_round_by(ab_graph *g, ab_value *x, ab_value *draw, abele_dtype dtype);

// Makes all rounding to half precision in the graph go up or down at random, so that it is right on
// average. Constants and the bodies of control flow round to nearest. It follows differentiation.
void ab_round_stochastically(ab_graph *g, size_t key_state);

#endif
