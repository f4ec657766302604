// A program that weighs each primitive's gradient against finite differences.
//
// Move all leaves a small step along one random direction, and back. If a primitive's gradient is
// right, its operands' changes times their gradients sum to the same as its results' changes times
// theirs. So one run tests every primitive by itself, however deep the model is.
#ifndef AB_CHECK_BALANCE_H
#define AB_CHECK_BALANCE_H

#include "check/trial.h"

// The elements of some tensors. In the sums, each term has the element's gradient as a factor.
typedef struct {
    double change; // the sum of ahead - behind
    double size;   // of the squares of those terms
    double bend;   // of the squares of (ahead - base) - (base - behind): kinks, curvature and noise
    double mass;   // of the squares of base, to which rounding is proportional
    double weight; // of the squares of the gradient alone

    double reach; // the largest |ahead - behind|
    double lost;  // how many elements have a gradient that is not finite
    double wild;  // how many elements are not finite
} ab_side;

typedef struct {
    ab_side operands, results;
} ab_balance;

typedef struct {
    const ab_node *node; // NULL for the whole model, which is the first site
    double epsilon;      // of the arithmetic there
    bool is_custom;      // the node is custom, or holds one that is
} ab_balance_site;

typedef struct {
    // Output i is the ab_balance of site i, for the subject's step and direction.
    ab_program program;
    ab_balance_site *sites;
    size_t site_count;
    size_t reached; // leaves that have a gradient
} ab_scales;

// With `shift` above 0, the base lies up to that fraction away from the data, and so off its ties.
ab_scales ab_build_scales(ab_graph *g, ab_trial *trial, double shift);

#endif
