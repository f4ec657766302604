// The table of ONNX operators. Each family's file holds its own rows.
#ifndef AB_ONNX_LOWER_OPERATOR_H
#define AB_ONNX_LOWER_OPERATOR_H

#include <limits.h>

#include "base/names.h"
#include "ir/graph.h"
#include "onnx/graph.h"

// The last version of the default operator set whose definitions the lowerings follow.
#define AB_NEWEST_OPSET 29

// For a count of inputs or outputs that has no limit.
#define AB_MANY INT_MAX

enum {
    // The element types that the first input may have.
    AB_FLOATS = 1 << 0,
    AB_INTEGERS = 1 << 1,
    AB_BOOLS = 1 << 2,
    AB_NUMBERS = AB_FLOATS | AB_INTEGERS,
    AB_ANY_TYPE = AB_NUMBERS | AB_BOOLS,

    AB_ALIKE = 1 << 3,  // all inputs have one element type
    AB_WIDENS = 1 << 4, // half-precision inputs arrive as float32, and the result is rounded once
};

typedef struct ab_call ab_call;

typedef struct {
    const char *name; // see ab_operator_name
    int first_opset;  // older versions mean something else
    int min_inputs, max_inputs, max_outputs;
    unsigned flags;
    // Returns the first output, and puts any others into c->out.
    ab_value *(*lower)(ab_graph *g, ab_call *c);
    int variant; // tells apart the operators that share a function
} ab_operator;

// Each ends with a row of zeros.
extern const ab_operator ab_activation_operators[], ab_arithmetic_operators[],
    ab_attention_operators[], ab_constant_operators[], ab_control_operators[],
    ab_dropout_operators[], ab_einsum_operators[], ab_indexing_operators[], ab_linear_operators[],
    ab_logic_operators[], ab_loss_operators[], ab_norm_operators[], ab_reduce_operators[],
    ab_shape_operators[], ab_slicing_operators[], ab_window_operators[];

// "Add", or outside the default domain "ai.onnx.ml.Scaler". NULL when memory runs out.
const char *ab_operator_name(ab_arena *arena, const ab_onnx_node *node);

// Enters every row under its name. Returns false when memory runs out.
bool ab_index_operators(ab_names *index, ab_arena *arena);

#endif
