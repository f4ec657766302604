// The primitives: every front end lowers onto these.
#ifndef AB_IR_OP_H
#define AB_IR_OP_H

#include "base/type.h"

// Each comment gives the operands, then after a semicolon the members of ab_attr that are read.
// Operands have one element type unless it says otherwise.
typedef enum {
    // The program's boundary. State is what outlives a run: weights, statistics, moments.
    AB_OP_CONST,  // (; type, data)
    AB_OP_INPUT,  // (; type, index)
    AB_OP_STATE,  // (; type, index): its value when the run began
    AB_OP_OUTPUT, // (x; index)
    AB_OP_ASSIGN, // (x; index): the state's value once the run has succeeded
    AB_OP_GUARD,  // (holds: bool, shown: any; index, data): see ab_guard
    AB_OP_ASSUME, // (x; data: ab_decision): see ab_decide

    // Pointwise, with NumPy's broadcasting. An `index` sets a node apart from its twins.
    AB_OP_COPY,      // (x): a value of its own, in memory of its own
    AB_OP_DETACH,    // (x): stops gradients
    AB_OP_SURROGATE, // (x, stand-in): x, whose gradient goes to the stand-in, of the same type
    AB_OP_CAST,      // (x; type.dtype)
    AB_OP_NEG,
    AB_OP_ABS,
    AB_OP_SIGN,
    AB_OP_FLOOR,
    AB_OP_ROUND, // ties to even
    AB_OP_SQRT,
    AB_OP_EXP,
    AB_OP_EXPM1,
    AB_OP_LOG,
    AB_OP_LOG1P,
    AB_OP_TANH,
    AB_OP_SIGMOID,
    AB_OP_ERF,
    AB_OP_SIN,
    AB_OP_COS,
    AB_OP_RELU,       // (x; index: the most that it gives, or 0 for no limit)
    AB_OP_GELU,       // (x; index: an ab_gelu_form)
    AB_OP_GELU_SLOPE, // likewise: its derivative
    AB_OP_ADD,
    AB_OP_SUB,
    AB_OP_MUL,
    AB_OP_DIV, // integers truncate, and give 0 for a divisor of 0
    AB_OP_REM, // the sign is the dividend's, as in C
    AB_OP_POW,
    AB_OP_ATAN2, // (y, x)
    // (x, draw in [0, 1); index: float16 or bfloat16): the neighbour of x in that type that lies
    // below or above it, so that the mean over all draws is x. All three are float32.
    AB_OP_DITHER,
    AB_OP_AND, // these five work on the bits of integers
    AB_OP_OR,
    AB_OP_XOR,
    AB_OP_SHIFT_LEFT,  // a count outside [0, width) shifts all bits out
    AB_OP_SHIFT_RIGHT, // it copies the sign
    AB_OP_MAX,         // NaN wins; on bool this is "or"
    AB_OP_MIN,         // NaN wins; on bool this is "and"
    AB_OP_EQ,          // the comparisons give bool
    AB_OP_LT,
    AB_OP_LE,
    AB_OP_WHERE, // (condition: bool, x, y)
    // (key: int64 scalar; type, index, start, step): float32 in [0, 1) from stream `index`. The
    // positions in it are row-major from start[0] on, but for axes whose step is not 0.
    AB_OP_RANDOM,

    // Views, which move no data where strides can express them.
    AB_OP_RESHAPE,   // (x; type)
    AB_OP_TRANSPOSE, // (x; order)
    AB_OP_BROADCAST, // (x; type)
    AB_OP_SLICE,     // (x; type, start, step)

    AB_OP_UNSLICE,     // (x; type, start, step): zeros, of which x is that slice
    AB_OP_CONCAT,      // (x...; index: the axis)
    AB_OP_CHECK_INDEX, // (indices: int64; index: the size): wraps negatives, fails out of range
    AB_OP_GATHER,      // (x, checked indices; index: the axis)
    AB_OP_SCATTER_ADD, // (updates, checked indices; type, index): the transpose of a gather
    AB_OP_SCATTER_MAX, // likewise, starting from the type's lowest value; NaN wins
    AB_OP_SCATTER_MUL, // likewise, starting from 1
    AB_OP_BITCAST,     // (x; type.dtype): the same bytes as a type of the same size

    // Reductions keep the reduced axes, with size 1.
    AB_OP_SUM,     // (x; axes)
    AB_OP_LARGEST, // (x; axes)
    AB_OP_PRODUCT, // (x; axes)
    AB_OP_ARGMAX,  // (x; index: the axis): int64, the first of equals
    AB_OP_CUMSUM,  // (x; index: the axis)
    AB_OP_ARGSORT, // (x; index: the axis): int64, ascending and stable, with NaN last

    // (a: [..., M, K], b: [K, N] or [..., K, N] with the same leading dimensions; index: see
    // ab_pack_weights)
    AB_OP_MATMUL,
    // Images are [N, C, 1 to 3 spatial axes] and filters are [spatial axes, C / groups, O]. For
    // the `index` of the first three, see ir/direct.h.
    AB_OP_CONV,          // (x, w; window)
    AB_OP_CONV_DX,       // (dy, w; window, type of x)
    AB_OP_CONV_DW,       // (x, dy; window, type of w)
    AB_OP_SUM_POOL,      // (x; window)
    AB_OP_SUM_POOL_DX,   // (dy; window, type of x)
    AB_OP_MAX_POOL,      // (x; window)
    AB_OP_MAX_POOL_DX,   // (x, dy; window): to the first largest element of each window
    AB_OP_SOFTMAX,       // (x): over the last axis
    AB_OP_LOG_SOFTMAX,   // (x): over the last axis
    AB_OP_CROSS_ENTROPY, // (logits, labels: int64): losses, row maxima, log sum exp(x - maximum)
    AB_OP_NORM,          // (x, scale, bias; axes, real: epsilon, index): see ab_norm

    // In ir/attention.h. The gradients are those of q, k, v and the scores.
    AB_OP_ATTENTION,           // (q, k, v, bias, gate, kept; see ab_scoring_of)
    AB_OP_ATTENTION_GRADIENTS, // (q, k, v, bias, gate, kept, dy; likewise)

    // Control flow, in ir/control.h.
    AB_OP_IF,
    AB_OP_SCAN,
    AB_OP_WHILE,

    AB_OP_CUSTOM, // (any; data: ab_custom): the caller's own kernel

    AB_OP_OWN_GRADIENT, // (y..., upstream..., x..., dx...; index: how many y): see ab_with_gradient

    // (values that the body reads): pointwise work and reductions over one shape, in one sweep.
    // The body may begin with a primitive that has AB_TAKES_EPILOGUE.
    AB_OP_FUSED,

    AB_OP_COUNT
} ab_op;

enum {
    AB_POINTWISE = 1 << 0,
    AB_REDUCES = 1 << 1, // over `axes`, and can be fused
    AB_VIEW = 1 << 2,
    AB_SOURCE = 1 << 3,   // its value lies outside the arena
    AB_EFFECT = 1 << 4,   // kept though nothing reads it
    AB_MAY_FAIL = 1 << 5, // no state is written before the last of these has passed
    AB_COMMUTES = 1 << 6,
    AB_FOLDS = 1 << 7,          // can be computed while compiling, from row-major operands
    AB_TAKES_EPILOGUE = 1 << 8, // pointwise work can follow it block by block
    AB_CONTROLS = 1 << 9,       // its attribute's data is an ab_control
    AB_HANDS_ON = 1 << 10,      // its operand outlives the run
};

// How a primitive's kernel wants its operands to lie in memory, and how its results then lie.
typedef enum {
    AB_ANY_STRIDES, // results follow the operands' order of axes
    AB_ROW_MAJOR,
    AB_MATRICES, // operands have any strides, and the result is row-major
    AB_IMAGES,   // images are channels-last and filters are row-major
    AB_HEADS,    // operands have any strides, and results lie so that their heads merge for free
} ab_layout_rule;

typedef enum { AB_GELU_ERF, AB_GELU_TANH } ab_gelu_form;

// The tanh form is x (1 + tanh(sqrt(2 / pi) (x + AB_GELU_CUBIC x^3))) / 2.
#define AB_GELU_CUBIC 0.044715

#define AB_MAX_SPATIAL 3

// Of a convolution or pool, with one entry for each spatial axis.
typedef struct {
    int64_t kernel[AB_MAX_SPATIAL], stride[AB_MAX_SPATIAL], dilation[AB_MAX_SPATIAL];
    int64_t pad_before[AB_MAX_SPATIAL], pad_after[AB_MAX_SPATIAL];
    int64_t groups;
} ab_window;

// The most results of a primitive that has a fixed number of them.
#define AB_MAX_RESULTS 4

// Where the number is not fixed, the attribute's data begins with this.
typedef struct {
    int count;
    const ab_type *types;
} ab_signature;

// A set of axes: bit i stands for axis i.
typedef uint64_t ab_axes;
#define AB_AXIS(axis) ((ab_axes)1 << (axis))
#define AB_AXES(from, to) (AB_AXIS(to) - AB_AXIS(from))

// It has no padding and unused members are zero, so equal attributes have equal bytes.
typedef struct {
    ab_type type;
    int64_t index;
    ab_axes axes;
    double real;
    const void *data;
    int order[AB_MAX_RANK];
    int64_t start[AB_MAX_RANK], step[AB_MAX_RANK];
    ab_window window;
} ab_attr;

typedef struct ab_graph ab_graph;
typedef struct ab_node ab_node;

typedef struct {
    const char *name;
    int inputs, outputs; // -1 for any number
    unsigned flags;
    // Checks the operands and attributes, raising what is wrong, and gives the results' types.
    void (*shape)(ab_graph *g, const ab_node *n, ab_type *out);
    ab_layout_rule layout;
} ab_op_info;

extern const ab_op_info ab_ops[AB_OP_COUNT];

#endif
