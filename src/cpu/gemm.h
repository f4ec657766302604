// The blocked matrix product behind matmul and convolution:
//
//     c[m][n] = sum over blocks and depth of a[m][block][d] * b[block][d][n]
//
// for each of a batch. A convolution's blocks are its taps. Callers differ in how they find the
// rows of `a`.
#ifndef AB_CPU_GEMM_H
#define AB_CPU_GEMM_H

#include "cpu/sweep.h"

// The rows of `a` for one pass over part of the sum.
typedef struct {
    const float *a; // this member of the batch
    int64_t first_row, rows;
    int64_t first_block, blocks, first_depth, depth;
    float *buffer; // of rows * blocks * depth floats, for packing

    // Filled by the source: for row i, table[(i / AB_TILE_ROWS * blocks + block) * AB_TILE_ROWS +
    // i % AB_TILE_ROWS], whose elements are `step` apart.
    const float **table;
    int64_t step;
    int64_t c_offset[AB_PANEL_ROWS]; // also by the source, if the product `scatters`
} ab_panel;

static inline const float **ab_panel_row(const ab_panel *p, int64_t row) {
    return p->table + row / AB_TILE_ROWS * p->blocks * AB_TILE_ROWS + row % AB_TILE_ROWS;
}

typedef struct ab_gemm ab_gemm;
typedef void ab_source_fn(const ab_gemm *p, ab_panel *panel);

struct ab_gemm {
    // ---- Set by the caller ----
    int64_t m, n, blocks, depth;
    ab_address a, b, c;

    ab_source_fn *source;
    const void *context;   // the source's own
    int64_t a_row, a_step; // for ab_strided_source
    bool scatters;

    const int64_t *b_block; // the offset of each block, or NULL if they follow each other
    int64_t b_row, b_step, c_row;

    ab_type batch; // may have no axes
    int64_t a_batch[AB_MAX_RANK], b_batch[AB_MAX_RANK];
    int64_t batch_rows, batch_cols; // from one member's place in `c` to the next one's

    // ---- Set by ab_plan_gemm ----
    const ab_isa *isa;
    const ab_sweep *epilogue;
    int64_t m_parts, n_parts, k_parts; // each member is cut into this many jobs
    int64_t pass_blocks, pass_depth, depth_passes, passes;
    int64_t block_rows, block_cols; // of `c`, finished before the next
    int64_t block_pitch;            // from row to row, when such a block is in scratch
    int64_t group_rows;             // of a panel, finished before the next
    bool looks_ahead;
    bool packs_b, streams_b, b_is_far;
    size_t b_at, buffer_at, table_at, block_at, epilogue_at; // in the thread's scratch
};

// Where one block of a pass begins in `b`, at a column.
static inline int64_t ab_b_offset(const ab_gemm *p, const ab_panel *pass, int64_t block,
                                  int64_t col) {
    block += pass->first_block;
    int64_t offset = p->b_block ? p->b_block[block] : block * p->depth * p->b_row;
    return offset + pass->first_depth * p->b_row + col * p->b_step;
}

// Chooses blocks and shares. `n` is the node whose epilogue, if it has one, finishes the product.
ab_kernel ab_plan_gemm(const ab_target *t, ab_gemm *p, const ab_node *n);

void ab_run_gemm(const void *plan, ab_worker *w);

// Adds the offsets in `a` and `b` of one member of the batch.
void ab_add_batch_offsets(const ab_gemm *p, int64_t member, int64_t *a, int64_t *b);

// For an `a` that is a matrix with strides.
ab_source_fn ab_strided_source;

#endif
