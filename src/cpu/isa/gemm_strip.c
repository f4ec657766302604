// The register tile for a right operand that is already in strips, and rows that lie densely. All
// its steps are constants, and with few rows it splits the sum so as to keep the multipliers busy.
#include "cpu/isa/vec.h"

enum { WIDTH = AB_TILE_VECTORS * AB_LANES, UNROLL = 4, BUSY = 8 };

typedef ab_vec strip_sums[AB_TILE_ROWS][AB_TILE_VECTORS];

AB_INLINE void add_products(ab_vec (*sum)[AB_TILE_VECTORS], const float *const *a, int64_t k,
                            const float *b, int rows) {
    ab_vec row[AB_TILE_VECTORS];
    AB_UNROLL for (int64_t j = 0; j < AB_TILE_VECTORS; j++) row[j] = ab_vload(b + j * AB_LANES);
    AB_UNROLL for (int i = 0; i < rows; i++) {
        ab_vec factor = ab_vsplat(a[i][k]);
        AB_UNROLL for (int j = 0; j < AB_TILE_VECTORS; j++) sum[i][j] =
            ab_vaccumulate(sum[i][j], factor, row[j]);
    }
}

AB_INLINE void multiply(const ab_strip_tile *t, int rows) {
    const int sums = rows * AB_TILE_VECTORS, ways = sums >= BUSY ? 1 : 2 * sums >= BUSY ? 2 : 4;
    const float *a[AB_TILE_ROWS], *b = t->b;
    const char *next = t->next;
    int64_t depth = t->depth, next_step = t->next_step, k = 0;
    strip_sums sum;
    AB_UNROLL for (int i = 0; i < rows; i++) a[i] = t->a + i * t->a_row;
    AB_UNROLL for (int i = 0; i < rows * ways; i++)
        AB_UNROLL for (int j = 0; j < AB_TILE_VECTORS; j++) sum[i][j] = ab_vsplat(0);
    for (; k + UNROLL <= depth; k += UNROLL, b += (int64_t)UNROLL * WIDTH, next += next_step) {
        AB_UNROLL for (int64_t line = 0; line < WIDTH; line += AB_LINE_FLOATS)
            __builtin_prefetch(next + line * (int64_t)sizeof(float), 0, 2);
        AB_UNROLL for (int64_t u = 0; u < UNROLL; u++)
            add_products(sum + u % ways * rows, a, k + u, b + u * WIDTH, rows);
    }
    for (; k < depth; k++, b += WIDTH) add_products(sum, a, k, b, rows);
    AB_UNROLL for (int i = 0; i < rows; i++)
        AB_UNROLL for (int64_t j = 0; j < AB_TILE_VECTORS; j++) {
        float *c = t->c + i * t->c_row + j * AB_LANES;
        AB_UNROLL for (int way = 1; way < ways; way++) sum[i][j] += sum[way * rows + i][j];
        ab_vstore(c, t->accumulate ? sum[i][j] + ab_vload(c) : sum[i][j]);
    }
}

void AB_ISA(ab_multiply_strip)(const ab_strip_tile *tile) {
    switch (tile->rows) {
    case 1: multiply(tile, 1); break;
    case 2: multiply(tile, 2); break;
    case 3: multiply(tile, 3); break;
    case 4: multiply(tile, 4); break;
    case 5: multiply(tile, 5); break;
    default: multiply(tile, AB_TILE_ROWS); break;
    }
}
