// Sweeps: pointwise work and reductions over one shape, as a short program that runs tile by tile
// with its temporaries in the first-level cache.
//
// A register holds a tile as float32 (for bool and the halves too), float64 or int64. The first
// registers are windows on the tensors in memory. Where the type and the strides allow,
// instructions work on those directly; otherwise a load or a store converts.
#ifndef AB_CPU_SWEEP_H
#define AB_CPU_SWEEP_H

#include "cpu/kernel.h"

#define AB_SWEEP_TILE 1024 // elements

// Each node of a body may bring three operands and a result, each in memory and in a temporary.
#define AB_MAX_REGISTERS (8 * AB_MAX_FUSED)

typedef enum {
    AB_READ,
    AB_WRITTEN,
    AB_REDUCED,  // written, from accumulators of float64 or int64 that lie as it does
    AB_POSITION, // not in memory: each element's row-major position, for random numbers
    AB_PRODUCED, // the block that an epilogue is given
} ab_operand_kind;

typedef struct {
    ab_operand_kind kind;
    ab_address at;
    abele_dtype dtype;
    int64_t size; // of an element
    int64_t stride[AB_MAX_RANK + 2];
    bool moves; // from tile to tile
    // Of a reduction:
    ab_op op;
    int64_t elements, accumulator; // the latter is an index into each thread's accumulators
} ab_operand;

typedef struct {
    size_t offset; // in the thread's scratch
    int64_t row, step;
} ab_temporary;

typedef struct {
    // The axes, outermost first. A tile spans the last two.
    int rank;
    int64_t dim[AB_MAX_RANK + 2];
    int64_t tile_rows, tile_cols;

    ab_operand *operands;
    ab_temporary *temporaries;
    int operand_count, temporary_count;
    ab_instruction *code; // the first `prologue` instructions run once, on scalars
    int prologue, length;
    size_t scratch_bytes;

    // The tiles form a grid, which is walked with grid_order[0] outermost and cut into runs of
    // `run_tiles`. Threads share runs. With reductions, either no two runs touch one result, or
    // each of `parts` threads has accumulators of its own.
    int64_t grid[AB_MAX_RANK + 2];
    int grid_order[AB_MAX_RANK + 2];
    int64_t tiles, runs, run_tiles;
    int parts;
    int64_t accumulators; // of one part
    bool parallel;
} ab_sweep;

static inline int ab_column_axis(const ab_sweep *s) {
    AB_ASSUME(s->rank >= 2 && s->rank <= AB_MAX_RANK + 2);
    return s->rank - 1;
}

// The register class of an element type: ABELE_FLOAT32, ABELE_FLOAT64 or ABELE_INT64.
static inline abele_dtype ab_register_type(abele_dtype dtype) {
    return dtype == ABELE_FLOAT64 ? dtype : ab_is_integer(dtype) ? ABELE_INT64 : ABELE_FLOAT32;
}

// ---- Planning ----

// Chooses the axes, the tile and the threads' shares, and rewrites the operands' strides, which are
// by the axes of `shape` on entry. `order` gives the axes from the outermost. A `block_cols` other
// than 0 makes an epilogue: its columns are the innermost axis, and its rows all the others.
void ab_shape_sweep(const ab_target *t, ab_sweep *s, const ab_type *shape, const int *order,
                    int64_t block_cols, int work);

// The epilogue of a fused layer that hands over blocks of up to `block_cols` columns, or NULL.
const ab_sweep *ab_plan_epilogue(const ab_target *t, const ab_node *n, int64_t block_cols);

// A sweep that copies `from` into the part of `whole` that these starts and steps pick.
const ab_sweep *ab_plan_copy(const ab_target *t, const ab_value *from, const ab_value *whole,
                             const int64_t *start, const int64_t *step);

// ---- Running ----

void ab_run_sweep(const void *plan, ab_worker *w);

// Sets up an epilogue's registers, in `scratch_bytes` of the thread's own.
void ab_begin_sweep(const ab_sweep *s, ab_rows *reg, char *scratch);

// Runs an epilogue on these rows and columns of the layer's result, which `block` holds.
void ab_run_epilogue(const ab_sweep *s, ab_rows *reg, ab_range rows, ab_range cols, ab_rows block);

// Integers are reduced as int64, and all else as float64.
typedef union {
    double real;
    int64_t integer;
} ab_accumulator;

ab_accumulator ab_reduction_start(ab_op op, abele_dtype dtype);
ab_accumulator ab_reduce_pair(ab_op op, abele_dtype dtype, ab_accumulator a, ab_accumulator b);

// The scalar instructions, for every type and primitive. `convert` is the load and the store.
ab_instruction_fn ab_scalar_convert, ab_scalar_cast, ab_scalar_real, ab_scalar_int,
    ab_scalar_reduce;

// Half precision, whose registers are float32. None of these makes a splat.
ab_instruction_fn ab_load_halves, ab_store_halves, ab_round_to_halves;

#endif
