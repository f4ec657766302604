// What the recognisers of layers share. Each looks back a bounded way from a node, and returns a
// value for its result, or NULL. It may emit nodes even then.
#ifndef AB_PASSES_MATCH_H
#define AB_PASSES_MATCH_H

#include "ir/build.h"

typedef struct {
    ab_graph *g;
    abele_dtype dtype; // of the result that is being matched
} ab_matcher;

typedef ab_value *ab_recognizer(const ab_matcher *m, const ab_node *n);

ab_recognizer ab_match_gelu, ab_match_norm, ab_match_softmax, ab_match_cross_entropy,
    ab_match_attention;

// x without its casts to and from float32, if the result is half-precision. Those are how such
// types are computed, and a whole layer only rounds less.
ab_value *ab_uncast(const ab_matcher *m, ab_value *x);

// The node behind ab_uncast(x) if it is of this primitive, or NULL.
const ab_node *ab_made_by(const ab_matcher *m, ab_value *x, ab_op op);

ab_value *ab_unreshaped(ab_value *x);

// The constant that x is everywhere, or NaN.
double ab_number_in(const ab_matcher *m, ab_value *x);

// Whether two numbers are the same but for a few roundings in the type of the result.
bool ab_is_about(const ab_matcher *m, double x, double wanted);

// x without the finite constants that multiply or divide it, which multiply `factor`.
ab_value *ab_unscaled(const ab_matcher *m, ab_value *x, double *factor);

#endif
