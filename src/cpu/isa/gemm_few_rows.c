// Products with one or two rows, whose time goes into reading the right operand.
#include "cpu/isa/vec.h"

enum { STREAMS = 8 };

// Adds `depth` rows of `b`, from row `first` on. `rows` and `depth` are constants.
AB_INLINE void add_rows(const ab_gemm_tile *t, int rows, int64_t first, int depth) {
    const float *b = t->b + first * t->b_row;
    int64_t b_row = t->b_row, cols = t->cols;
    float *c[AB_FEW_ROWS];
    ab_vec factor[AB_FEW_ROWS][STREAMS];
    AB_UNROLL for (int i = 0; i < rows; i++) {
        c[i] = t->c[i] + t->c_offset;
        AB_UNROLL for (int k = 0; k < depth; k++) factor[i][k] =
            ab_vsplat(t->a[i][(first + k) * t->a_step]);
    }
    for (int64_t j = 0; j < cols; j += AB_LANES) {
        ab_vec row[STREAMS];
        AB_UNROLL for (int k = 0; k < depth; k++) row[k] =
            ab_vload_upto(b + k * b_row + j, cols - j);
        AB_UNROLL for (int i = 0; i < rows; i++) {
            ab_vec sum = ab_vload_upto(c[i] + j, cols - j);
            AB_UNROLL for (int k = 0; k < depth; k++) sum = ab_vfma(factor[i][k], row[k], sum);
            ab_vstore_upto(c[i] + j, sum, cols - j);
        }
    }
}

AB_INLINE void multiply(const ab_gemm_tile *t, int rows) {
    for (int i = 0; i < rows && !t->accumulate; i++)
        memset(t->c[i] + t->c_offset, 0, (size_t)t->cols * sizeof(float));
    int64_t k = 0;
    for (; k + STREAMS <= t->depth; k += STREAMS) add_rows(t, rows, k, STREAMS);
    for (; k < t->depth; k++) add_rows(t, rows, k, 1);
}

void AB_ISA(ab_multiply_few_rows)(const ab_gemm_tile *tile) {
    if (tile->rows == 1)
        multiply(tile, 1);
    else
        multiply(tile, AB_FEW_ROWS);
}
