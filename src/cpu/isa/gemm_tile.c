// The register tile that carries matmul and convolution in all directions.
#include "cpu/isa/vec.h"

typedef ab_vec tile_sums[AB_TILE_ROWS][AB_TILE_VECTORS];

// In these, `rows`, `vectors` and `ragged` are constants, so that the loops unroll and the sums
// stay in registers. A ragged tile has `rest` columns in its last vector.
AB_INLINE void add_products(tile_sums sum, const float *const *a, int64_t at, const float *b,
                            int rows, int vectors, bool ragged, int rest) {
    ab_vec row[AB_TILE_VECTORS];
    AB_UNROLL for (int64_t j = 0; j < vectors; j++) row[j] =
        ragged && j == vectors - 1 ? ab_vload_part(b + j * AB_LANES, rest)
                                   : ab_vload(b + j * AB_LANES);
    AB_UNROLL for (int i = 0; i < rows; i++) {
        ab_vec factor = ab_vsplat(a[i][at]);
        AB_UNROLL for (int j = 0; j < vectors; j++) sum[i][j] =
            ab_vaccumulate(sum[i][j], factor, row[j]);
    }
}

enum { UNROLL = 4, WIDTH = AB_TILE_VECTORS * AB_LANES };

AB_INLINE void add_round(tile_sums sum, const float *const *a, int64_t at, int64_t a_step,
                         const float *b) {
    AB_UNROLL for (int64_t k = 0; k < UNROLL; k++) add_products(
        sum, a, at + k * a_step, b + k * WIDTH, AB_TILE_ROWS, AB_TILE_VECTORS, false, 0);
}

// With constant steps, the loop's own instructions are few beside its arithmetic. They count where
// two threads share a core.
AB_INLINE int64_t add_unrolled(tile_sums sum, const ab_gemm_tile *t, const float *const *a,
                               int64_t a_step, const float *b) {
    enum { LINES = WIDTH > 32 ? 2 : 1, LINE_BYTES = AB_LINE_FLOATS * sizeof(float) };
    int64_t done = t->depth / UNROLL * UNROLL, at = 0;
    if (t->ahead) {
        ab_lookahead next = *t->ahead;
        for (; at < done * a_step && next.at; at += UNROLL * a_step, b += (int64_t)UNROLL * WIDTH) {
            AB_UNROLL for (int i = 0; i < LINES; i++, next.at += LINE_BYTES)
                __builtin_prefetch((const void *)next.at, 0, 2); // NOLINT(*-int-to-ptr)
            if (next.at >= next.span->end) next.at = (++next.span)->begin;
            add_round(sum, a, at, a_step, b);
        }
        *t->ahead = next;
    }
    for (; at < done * a_step; at += UNROLL * a_step, b += (int64_t)UNROLL * WIDTH)
        add_round(sum, a, at, a_step, b);
    return done;
}

AB_INLINE int64_t add_streamed(tile_sums sum, const ab_gemm_tile *t, const float *const *a,
                               const float *b, int rows, int lines) {
    int64_t a_step = t->a_step, b_row = t->b_row, ahead = t->b_ahead;
    for (int64_t left = t->depth, at = 0; left > 0; left--, at += a_step, b += b_row) {
        AB_UNROLL for (int64_t i = 0; i < lines; i++)
            __builtin_prefetch(b + ahead + i * AB_LINE_FLOATS, 0, 2);
        add_products(sum, a, at, b, rows, AB_TILE_VECTORS, false, 0);
    }
    return t->depth;
}

// Adds as much of one block as a loop for the common cases can. Returns that depth.
AB_INLINE int64_t add_quickly(tile_sums sum, const ab_gemm_tile *t, const float *const *a,
                              const float *b, int rows) {
    if (t->b_lines == 1) return add_streamed(sum, t, a, b, rows, 1);
    if (t->b_lines == 2) return add_streamed(sum, t, a, b, rows, 2);
    if (rows < AB_TILE_ROWS || t->b_row != t->cols) return 0;
    return t->a_step == 1 ? add_unrolled(sum, t, a, 1, b) : 0;
}

AB_INLINE void multiply(const ab_gemm_tile *t, int rows, int vectors, bool ragged) {
    int rest = t->cols - (vectors - 1) * AB_LANES;
    int64_t a_step = t->a_step, b_row = t->b_row;
    const float *b = t->b;
    tile_sums sum;
    AB_UNROLL for (int i = 0; i < rows; i++) AB_UNROLL for (int j = 0; j < vectors; j++) {
        sum[i][j] = ab_vsplat(0);
        __builtin_prefetch(t->c[i] + t->c_offset + (int64_t)j * AB_LANES, 1);
    }
    for (int64_t block = 0; block < t->blocks; block++) {
        const float *a[AB_TILE_ROWS];
        AB_UNROLL for (int i = 0; i < rows; i++) a[i] = t->a[block * AB_TILE_ROWS + i];
        int64_t done = vectors == AB_TILE_VECTORS && !ragged ? add_quickly(sum, t, a, b, rows) : 0;
        b += done * b_row;
        for (int64_t left = t->depth - done, at = done * a_step; left > 0;
             left--, at += a_step, b += b_row)
            add_products(sum, a, at, b, rows, vectors, ragged, rest);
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

// The commonest case, with nothing but the sums between one tile and the next.
AB_INLINE void multiply_strips(const ab_gemm_tile *t, int64_t a_step) {
    const float *a[AB_TILE_ROWS], *b = t->b;
    AB_UNROLL for (int i = 0; i < AB_TILE_ROWS; i++) a[i] = t->a[i];
    for (int64_t col = t->c_offset, last = col + t->cols - WIDTH; col <= last;
         col += WIDTH, b += t->b_strip) {
        tile_sums sum;
        AB_UNROLL for (int i = 0; i < AB_TILE_ROWS; i++) {
            AB_UNROLL for (int j = 0; j < AB_TILE_VECTORS; j++) sum[i][j] = ab_vsplat(0);
            AB_UNROLL for (int j = 0; j < WIDTH; j += AB_LINE_FLOATS)
                __builtin_prefetch(t->c[i] + col + WIDTH - 1 - j, 1);
        }
        for (int64_t k = add_unrolled(sum, t, a, a_step, b); k < t->depth; k++)
            add_products(sum, a, k * a_step, b + k * WIDTH, AB_TILE_ROWS, AB_TILE_VECTORS, false,
                         0);
        if (t->accumulate)
            AB_UNROLL for (int i = 0; i < AB_TILE_ROWS; i++)
                AB_UNROLL for (int64_t j = 0; j < AB_TILE_VECTORS; j++) sum[i][j] +=
                ab_vload(t->c[i] + col + j * AB_LANES);
        AB_UNROLL for (int i = 0; i < AB_TILE_ROWS; i++) {
            float *c = t->c[i] + col;
            AB_UNROLL for (int64_t j = 0; j < AB_TILE_VECTORS; j++)
                ab_vstore(c + j * AB_LANES, sum[i][j]);
        }
    }
}

__attribute__((noinline)) static void strips_by_rows(const ab_gemm_tile *t) {
    multiply_strips(t, 1);
}
__attribute__((noinline)) static void strips_by_columns(const ab_gemm_tile *t) {
    multiply_strips(t, AB_TILE_ROWS);
}

static void multiply_tile(const ab_gemm_tile *tile) {
    static void (*const tiles[])(const ab_gemm_tile *) = {EACH_TILE(NAME)};
    tiles[(tile->cols - 1) / AB_LANES * AB_TILE_ROWS + tile->rows - 1](tile);
}

void AB_ISA(ab_multiply_tile)(const ab_gemm_tile *t) {
    if (t->cols < WIDTH || (t->cols == WIDTH && t->a_step != AB_TILE_ROWS)) {
        multiply_tile(t);
        return;
    }
    int done = 0;
    if (t->rows == AB_TILE_ROWS && t->blocks == 1 && t->b_row == WIDTH && !t->b_lines &&
        (t->a_step == 1 || t->a_step == AB_TILE_ROWS)) {
        (t->a_step == 1 ? strips_by_rows : strips_by_columns)(t);
        done = t->cols / WIDTH * WIDTH;
    }
    if (done == t->cols) return;
    for (ab_gemm_tile tile = *t; done < t->cols; done += WIDTH) {
        tile.cols = (int)ab_min64(WIDTH, t->cols - done);
        tile.b = t->b + done / WIDTH * t->b_strip;
        tile.c_offset = t->c_offset + done;
        multiply_tile(&tile);
    }
}
