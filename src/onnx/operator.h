// The table of ONNX operators. Each file src/onnx/ops/NAME.c holds its own rows, in
// ab_NAME_operators, which ends with a row of zeros.
#ifndef AB_ONNX_OPERATOR_H
#define AB_ONNX_OPERATOR_H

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
    AB_TAKES_SEQUENCES = 1 << 5, // and optionals; see lower/value.h
    AB_OMITS_ANY = 1 << 6,       // any input may be omitted, and the lowering checks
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

// "Add", or outside the default domain "ai.onnx.ml.Scaler". NULL when memory runs out.
const char *ab_operator_name(ab_arena *arena, const ab_onnx_node *node);

// NULL if there is none of this name.
const ab_operator *ab_built_in_operator(const char *name);

// The registered operators, starting from NULL and ending with it.
const ab_operator *ab_next_custom_operator(const ab_operator *after);

// Enters every row under its name. Returns false when memory runs out.
bool ab_index_operators(ab_names *index, ab_arena *arena);

#endif
