// The inner loops, which are written once in isa/ and compiled for each instruction set. The code
// around them, which blocks the work and shares it among threads, is the same for all.
#ifndef AB_CPU_ISA_H
#define AB_CPU_ISA_H

#include "ir/graph.h"

#define AB_MAX_LANES 16
#define AB_LINE_FLOATS 16 // in a cache line
#define AB_TILE_ROWS 6
#define AB_FEW_ROWS 2

// The rows of a product are prepared, and epilogues run, this many at a time.
#define AB_PANEL_ROWS 48

// The loops of sweeps work on this many vectors at a time.
#define AB_SWEEP_UNROLL 4
#define AB_SPLAT_WIDTH ((int64_t)AB_SWEEP_UNROLL * AB_MAX_LANES)

// ---- Sweeps ----

// Rows of elements: element (i, j) is `row * i + step * j` elements from `data`. The vector loops
// take a step of 1, or of 0 where each row is AB_SPLAT_WIDTH copies of one number.
typedef struct {
    union {
        void *data;
        int64_t first; // where the elements are positions, which lie nowhere
    };
    int64_t row, step;
} ab_rows;

typedef struct {
    int64_t rows, cols;
    ab_rows *reg;
} ab_sweep_tile;

typedef struct ab_compound ab_compound; // in cpu/compound.h
typedef struct ab_instruction ab_instruction;
typedef void ab_instruction_fn(const ab_instruction *ins, const ab_sweep_tile *tile);

struct ab_instruction {
    ab_instruction_fn *run;
    int out, in[3]; // registers
    ab_op op;
    abele_dtype from, to; // the element types of the last operand and of the result
    int64_t index;        // the node's
    const ab_compound *compound;
};

// The instructions that are no primitive. The operands of the first three are (a, b, c).
typedef enum {
    AB_DO_FMA = AB_OP_COUNT, // a * b + c
    AB_DO_FMS,               // a * b - c
    AB_DO_FNMA,              // c - a * b
    AB_DO_SPLAT,             // the first column of float32 memory, to rows of step 0
    AB_DO_MOVE,              // float32 between any strides
    AB_DO_LOAD_BOOL,
    AB_DO_STORE_BOOL,
    AB_DO_COMPOUND,
    AB_DO_COUNT
} ab_extra_op;

// ---- Matrix products ----

typedef struct {
    uintptr_t begin, end;
} ab_span;

// The next line to prefetch, in a list of spans that ends with one of zeros.
typedef struct {
    uintptr_t at;
    const ab_span *span;
} ab_lookahead;

// c = (c +) the sum over blocks of a * b, for up to AB_TILE_ROWS rows.
typedef struct {
    int rows, cols;
    bool accumulate;
    int64_t blocks, depth;
    const float *const *a; // [blocks][AB_TILE_ROWS]: the rows, whose elements are a_step apart
    int64_t a_step;
    const float *b;         // [blocks * depth] rows, b_row apart
    int64_t b_row, b_strip; // the second leads from `tile_cols` columns to the next
    float *const *c;        // the rows
    int64_t c_offset;
    // With each row of `b`, 0 to 2 cache lines this far ahead are prefetched. A burst would stall.
    int b_lines;
    int64_t b_ahead;
    ab_lookahead *ahead; // may be NULL; a full tile on a packed `b` advances it
} ab_gemm_tile;

// The same for whole strips of a packed weight, [depth][tile_cols], and dense rows.
typedef struct {
    int rows;
    bool accumulate;
    int64_t depth, a_row, c_row;
    const float *a, *b;
    float *c;
    // For every four rows of `b`, one row's bytes are prefetched from here, and it moves on.
    const void *next;
    int64_t next_step;
} ab_strip_tile;

// ---- Windows ----

// Output pixels of one row whose windows have the same taps inside the image. `x` stands for the
// image, `y` for the output and `w` for the filters, or for their gradients.
typedef struct {
    int64_t pixels, channels, taps;
    const int64_t *x_tap, *w_tap; // the offset of each tap
    int64_t x_step, y_step;       // from pixel to pixel
    void *x, *y, *w;
    const void *x_seen;      // for AB_OP_MAX_POOL_DX: the image itself, laid out as `x`
    int64_t groups, outputs; // for convolutions that are not depthwise
} ab_window_run;

typedef void ab_window_fn(const ab_window_run *run);

// ---- Measuring the machine ----

typedef struct {
    // Works in registers, from and to `*result`. Returns the number of flops.
    double (*multiply_and_add)(int64_t rounds, float *result);
    void (*increment)(float *x, int64_t count);
} ab_peak_loops;

typedef struct {
    const char *name;
    int lanes, tile_cols;

    // On float32, with bool as 0 or 1. NULL where there is no vector loop.
    ab_instruction_fn *const *sweep; // by ab_op or ab_extra_op

    void (*gemm_tile)(const ab_gemm_tile *tile);
    void (*gemm_strip)(const ab_strip_tile *tile);

    // The same for one block, up to AB_FEW_ROWS rows and any number of columns. It reads whole rows
    // of `b` in order, which is the fastest way through memory.
    void (*gemm_few_rows)(const ab_gemm_tile *tile);

    // Copies a matrix of float32 between any strides.
    void (*copy)(const ab_rows *to, const ab_rows *from, int64_t rows, int64_t cols);

    // Cuts `cols` columns of a matrix into strips of [rows][tile_cols], which are `strip` apart.
    void (*pack)(float *to, int64_t strip, const ab_rows *from, int64_t rows, int64_t cols);

    // By ab_op. The convolutions are depthwise, and the gradients add to what is there.
    ab_window_fn *const *window;
    const struct ab_winograd_loops *winograd;

    // Gives the row's maximum. `y` gets the softmax for AB_OP_SOFTMAX, and its logarithm for
    // AB_OP_LOG_SOFTMAX. But for AB_OP_SOFTMAX, it returns the log of the sum of exp(x - maximum).
    float (*softmax)(ab_op op, const float *x, float *y, int64_t count, float *maximum);

    const struct ab_attention_loops *attention;
    const struct ab_sparse_loops *sparse; // in cpu/sparse_loops.h
    const ab_peak_loops *peaks;
} ab_isa;

// The instruction sets of this build that this machine has, best first, and then NULL.
const ab_isa *ab_available_isa(size_t index);

extern const ab_isa ab_isa_plain;

#endif
