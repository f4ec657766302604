// How each tensor of a model is made and used: the evidence for which tensors are weights.
#ifndef AB_ONNX_USES_H
#define AB_ONNX_USES_H

#include "onnx/graph.h"

typedef struct ab_symbol ab_symbol;
typedef struct ab_site ab_site;

// What a tensor's values depend on.
typedef enum {
    AB_FLOW_FIXED,    // stored tensors and shapes
    AB_FLOW_INDEXED,  // integer inputs too, as a mask or positions do
    AB_FLOW_FEATURES, // the data
} ab_flow;

// What made a tensor of features, views aside.
typedef enum {
    AB_STAGE_OTHER,
    AB_STAGE_INPUT,      // an input, at most scaled and shifted
    AB_STAGE_PRODUCT,    // a linear layer that has no bias yet
    AB_STAGE_DEVIATION,  // a square root or its inverse
    AB_STAGE_NORMALISED, // a norm, perhaps scaled, that has no bias yet
    AB_STAGE_QUANTIZED,  // the levels or the scale of a quantizer, or sums of levels
} ab_stage;

// In the order of how strongly each speaks for a weight.
typedef enum {
    AB_USE_NONE,
    AB_USE_SETTING,      // an exponent, a bound, a ratio
    AB_USE_OTHER,        // data for an operator that has no weights
    AB_USE_STATE,        // starts a recurrence or a loop
    AB_USE_INPUT_NORM,   // subtracted from an input, or divides it
    AB_USE_INDIRECT,     // goes into a weight, scores or a custom node, or adjusts features
    AB_USE_INPUT_AFFINE, // added to an input, or multiplies it
    AB_USE_SHIFT,        // added or joined to features
    AB_USE_SCALE,        // multiplies features
    AB_USE_NORM,         // the scale or the bias of a norm operator
    AB_USE_AFFINE,       // scales or shifts what has been normalised
    AB_USE_BIAS,
    AB_USE_TABLE,
    AB_USE_OPERAND,
} ab_use;

// The arrangement in which its uses read a tensor best.
typedef enum {
    AB_READ_ANY,
    AB_READ_ROWS,
    AB_READ_TRANSPOSED,
    AB_READ_FILTER,
    AB_READ_GATES, // a stack of matrices, each transposed
} ab_reading;

typedef struct {
    ab_flow flow;
    ab_stage stage;
    ab_use use;          // its strongest, through views
    const ab_site *user; // the node of that use
    ab_reading reading;
    bool to_softmax, to_sine; // it gets there through views and arithmetic
    bool to_statistic;        // a batch norm keeps a statistic in it, perhaps under another name
    ab_symbol *passed;        // for an input of a subgraph: the tensor that it is, or is a slice of
    size_t reads;             // by any node

    // What Identity nodes copy it from, or itself. The root counts the uses of all its copies.
    ab_symbol *root;
    size_t whole_uses, statistic_uses;
    bool sliced, copied_to_parameter; // the latter by the name of a copy
} ab_facts;

// How an input of a node counts towards sharing a tensor.
typedef enum {
    AB_SHARE_COPY, // an Identity
    AB_SHARE_NONE, // only its shape or type is read
    AB_SHARE_SLICE,
    AB_SHARE_WHOLE,
    AB_SHARE_STATISTIC,
} ab_share;

ab_share ab_share_of(const ab_site *site, size_t input);

// How many nodes use a root, other than as a statistic. All its slices count as one.
static inline size_t ab_sharers(const ab_facts *root) { return root->whole_uses + root->sliced; }

// Whether a batch norm's statistic is the same tensor as something else.
static inline bool ab_is_entangled(const ab_facts *root) {
    return root->statistic_uses > 0 && root->statistic_uses + ab_sharers(root) > 1;
}

// Sets the facts of every symbol.
void ab_find_uses(const abele_model *model);

#endif
