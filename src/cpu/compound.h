// Compound instructions: common expressions of several nodes that a sweep computes in one loop, in
// registers. An optimizer's update then passes over its memory once, with all its streams at work
// together, and its divide and square root hide the rest.
#ifndef AB_CPU_COMPOUND_H
#define AB_CPU_COMPOUND_H

#include "cpu/isa.h"

#define AB_COMPOUND_VECTORS 4
#define AB_COMPOUND_SCALARS 7
#define AB_COMPOUND_RESULTS 3

// compound.c has the expression of each, and isa/compound_loops.c its loop.
typedef enum {
    AB_ADAM_UPDATE,
    AB_MOMENTUM_UPDATE,
    AB_SILU_GRADIENT,
    AB_SIGMOID_GRADIENT,
    AB_TANH_GRADIENT,
    AB_ARCTANGENT_SLOPE,
    AB_SILU,
    AB_BLEND,
    AB_MASK_ABOVE,
    AB_MASK_BETWEEN,
    AB_RECTIFIED_NORM,
    AB_NORM,
    AB_RECTIFIED_RESIDUAL,
    AB_RECTIFIED_SUM,
    AB_COMPOUND_COUNT
} ab_compound_kind;

// Registers of float32. Vectors and results have a step of 1. A scalar that is negative is 1.
struct ab_compound {
    ab_compound_kind kind;
    float cap;    // of a ReLU that ends it
    bool streams; // an update writes its weight past the caches
    int vectors[AB_COMPOUND_VECTORS], scalars[AB_COMPOUND_SCALARS], results[AB_COMPOUND_RESULTS];
};

// ---- Finding them in a body ----

typedef enum {
    AB_SCALAR, // one float32 for the whole sweep
    AB_VECTOR, // float32 that changes along the columns
    AB_OTHER_FORM,
} ab_value_form;

typedef struct {
    const ab_node *const *nodes;
    int count;
    ab_value_form (*form_of)(void *context, const ab_value *value);
    bool (*is_stored)(void *context, const ab_value *computed);
    void *context;
    uint64_t taken; // bit i is set once node i is in a match
} ab_compound_search;

// What a kind does not have is NULL. The first result is the last node's.
typedef struct {
    ab_compound_kind kind;
    uint64_t nodes;
    const ab_value *vectors[AB_COMPOUND_VECTORS], *scalars[AB_COMPOUND_SCALARS];
    const ab_value *results[AB_COMPOUND_RESULTS];
} ab_compound_match;

// Whether node `last` ends a compound that can run in its place. If so, its nodes are taken.
bool ab_match_compound(ab_compound_search *search, int last, ab_compound_match *match);

#endif
