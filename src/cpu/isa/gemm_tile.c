// The register tile that carries matmul and convolution in all directions.
#include "cpu/isa/vec.h"

// With `rows`, `vectors` and `ragged` constant, the loops unroll and the sums stay in registers.
AB_INLINE void multiply(const ab_gemm_tile *t, int rows, int vectors, bool ragged) {
    int rest = t->cols - (vectors - 1) * AB_LANES;
    int64_t a_step = t->a_step, b_row = t->b_row;
    const float *b = t->b;
    ab_vec sum[AB_TILE_ROWS][AB_TILE_VECTORS];
    AB_UNROLL for (int i = 0; i < rows; i++) AB_UNROLL for (int j = 0; j < vectors; j++) {
        sum[i][j] = ab_vsplat(0);
        __builtin_prefetch(t->c[i] + t->c_offset + (int64_t)j * AB_LANES, 1);
    }
    for (int64_t block = 0; block < t->blocks; block++) {
        const float *a[AB_TILE_ROWS];
        AB_UNROLL for (int i = 0; i < rows; i++) a[i] = t->a[block * AB_TILE_ROWS + i];
        for (int64_t left = t->depth, at = 0; left > 0; left--, at += a_step, b += b_row) {
            ab_vec row[AB_TILE_VECTORS];
            AB_UNROLL for (int64_t j = 0; j < vectors; j++) row[j] =
                ragged && j == vectors - 1 ? ab_vload_part(b + j * AB_LANES, rest)
                                           : ab_vload(b + j * AB_LANES);
            AB_UNROLL for (int i = 0; i < rows; i++) {
                ab_vec factor = ab_vsplat(a[i][at]);
                AB_UNROLL for (int j = 0; j < vectors; j++) sum[i][j] =
                    ab_vfma(factor, row[j], sum[i][j]);
            }
        }
    }
    bool accumulate = t->accumulate;
    AB_UNROLL for (int i = 0; i < rows; i++) {
        float *c = t->c[i] + t->c_offset;
        AB_UNROLL for (int j = 0; j < vectors; j++, c += AB_LANES) {
            if (ragged && j == vectors - 1)
                ab_vstore_part(c, accumulate ? sum[i][j] + ab_vload_part(c, rest) : sum[i][j],
                               rest);
            else
                ab_vstore(c, accumulate ? sum[i][j] + ab_vload(c) : sum[i][j]);
        }
    }
}

#define TILE(rows, vectors)                                                                        \
    static void tile_##rows##_##vectors(const ab_gemm_tile *t) {                                   \
        if (t->cols % AB_LANES)                                                                    \
            multiply(t, rows, vectors, true);                                                      \
        else                                                                                       \
            multiply(t, rows, vectors, false);                                                     \
    }
#define NAME(rows, vectors) tile_##rows##_##vectors,
#define EACH_HEIGHT(f, vectors)                                                                    \
    f(1, vectors) f(2, vectors) f(3, vectors) f(4, vectors) f(5, vectors) f(6, vectors)
#if AB_TILE_VECTORS == 2
#define EACH_TILE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2)
#else
#define EACH_TILE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)
#endif

EACH_TILE(TILE)

void AB_ISA(ab_multiply_tile)(const ab_gemm_tile *tile) {
    static void (*const tiles[])(const ab_gemm_tile *) = {EACH_TILE(NAME)};
    tiles[(tile->cols - 1) / AB_LANES * AB_TILE_ROWS + tile->rows - 1](tile);
}
