// The products of attention. They are shallow or narrow, so the tiles lie within the loops.
#include "cpu/attention_loops.h"
#include "cpu/isa/vec.h"

// A tile of one vector needs more rows to keep the multipliers busy.
enum { NARROW_ROWS = 8, WIDTH = AB_TILE_VECTORS * AB_LANES };

// `rows` and `vectors` are constants. Rows past the last repeat it, and are not stored.
AB_INLINE void multiply_rows(const ab_head_product *p, int64_t top, int rows, int64_t left,
                             int64_t right, int vectors, int64_t b_row) {
    const int64_t height = ab_min64(rows, p->rows - top), a_step = p->a.step, depth = p->depth;
    const int64_t c_row = p->c.row, strip = p->b.depth * b_row;
    const float *a[NARROW_ROWS], *factors = p->factors ? p->factors + top : NULL;
    const bool accumulate = p->accumulate;
    AB_UNROLL for (int i = 0; i < rows; i++) a[i] =
        (const float *)p->a.data + (top + ab_min64(i, height - 1)) * p->a.row;
    const float *first = p->b.data + left * p->b.depth;
    for (int64_t col = left; col < right; col += b_row, first += strip) {
        ab_vec sum[NARROW_ROWS][AB_TILE_VECTORS];
        AB_UNROLL for (int i = 0; i < rows; i++) AB_UNROLL for (int j = 0; j < vectors; j++)
            sum[i][j] = ab_vsplat(0);
        int64_t at = 0;
        for (const float *b = first, *end = b + depth * b_row; b < end; b += b_row, at += a_step) {
            ab_vec row[AB_TILE_VECTORS];
            AB_UNROLL for (int64_t j = 0; j < vectors; j++) row[j] = ab_vload(b + j * AB_LANES);
            AB_UNROLL for (int i = 0; i < rows; i++) {
                ab_vec factor = ab_vsplat(a[i][at]);
                AB_UNROLL for (int j = 0; j < vectors; j++) sum[i][j] =
                    ab_vaccumulate(sum[i][j], factor, row[j]);
            }
        }
        float *c = (float *)p->c.data + top * c_row + col;
        if (height == rows && right - col >= (int64_t)vectors * AB_LANES && !factors) {
            if (accumulate)
                AB_UNROLL for (int i = 0; i < rows; i++)
                    AB_UNROLL for (int64_t j = 0; j < vectors; j++) sum[i][j] +=
                    ab_vload(c + i * c_row + j * AB_LANES);
            AB_UNROLL for (int i = 0; i < rows; i++, c += c_row)
                AB_UNROLL for (int64_t j = 0; j < vectors; j++)
                    ab_vstore(c + j * AB_LANES, sum[i][j]);
            continue;
        }
        AB_UNROLL for (int i = 0; i < rows; i++) if (i < height)
            AB_UNROLL for (int64_t j = 0; j < vectors; j++) {
            float *to = c + i * c_row + j * AB_LANES;
            int64_t count = right - col - j * AB_LANES;
            ab_vec y = factors ? sum[i][j] * factors[i] : sum[i][j];
            ab_vstore_upto(to, accumulate ? y + ab_vload_upto(to, count) : y, count);
        }
    }
}

AB_INLINE void multiply_columns(const ab_head_product *p, int64_t left, int64_t right, int vectors,
                                int64_t b_row) {
    int64_t top = 0;
    const int rows = vectors == 1 ? NARROW_ROWS : AB_TILE_ROWS;
    for (; p->rows - top > 2; top += rows) multiply_rows(p, top, rows, left, right, vectors, b_row);
    if (top < p->rows) multiply_rows(p, top, 2, left, right, vectors, b_row);
}

// The last strip, where it lacks a whole vector or more.
static void multiply_rest(const ab_head_product *p, int64_t left) {
    int64_t vectors = ab_ceil_div(p->cols - left, AB_LANES);
    if (vectors == 1) multiply_columns(p, left, p->cols, 1, p->b.width);
#if AB_TILE_VECTORS == 4
    if (vectors == 2) multiply_columns(p, left, p->cols, 2, WIDTH);
    if (vectors == 3) multiply_columns(p, left, p->cols, 3, WIDTH);
#endif
}

// The columns go in runs, whose strips stay in the first-level cache.
void AB_ISA(ab_multiply_head)(const ab_head_product *p) {
    enum { RUN_FLOATS = 4096 };
    int64_t run = ab_max64(RUN_FLOATS / WIDTH / ab_max64(p->depth, 1), 1) * WIDTH;
    int64_t whole = ab_min64(ab_round_up(p->cols, AB_LANES) / WIDTH * WIDTH, p->cols);
    for (int64_t left = 0; left < whole; left += run)
        multiply_columns(p, left, ab_min64(left + run, whole), AB_TILE_VECTORS, WIDTH);
    if (whole < p->cols) multiply_rest(p, whole);
}
