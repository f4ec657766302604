// The products of attention. They are shallow or narrow, so the tiles lie within the loops.
#include "cpu/attention_loops.h"
#include "cpu/isa/vec.h"

// A tile of one vector needs more rows to keep the multipliers busy.
enum { NARROW_ROWS = AB_SPARE_ROWS + 1, WIDTH = AB_TILE_VECTORS * AB_LANES };

// `rows` and `vectors` are constants. Rows past the last are not stored.
AB_INLINE void multiply_rows(const ab_head_product *p, int64_t top, int rows, int64_t left,
                             int64_t right, int vectors, int64_t b_row) {
    const int64_t height = ab_min64(rows, p->rows - top),
                  a_step = p->a.step * (int64_t)sizeof(float), depth = p->depth;
    const int64_t c_row = p->c.row, strip = p->b.depth * b_row;
    const float *factors = p->factors ? p->factors + top : NULL;
    const bool accumulate = p->accumulate;
    const int64_t a_row = p->a.row * (int64_t)sizeof(float);
    const char *a = (const char *)p->a.data + top * a_row;
    const float *first = p->b.data + left * p->b.depth;
    for (int64_t col = left; col < right; col += b_row, first += strip) {
        ab_vec sum[NARROW_ROWS][AB_TILE_VECTORS];
        AB_UNROLL for (int i = 0; i < rows; i++) AB_UNROLL for (int j = 0; j < vectors; j++)
            sum[i][j] = ab_vsplat(0);
        // Each pointer serves three rows, which x86 can address without more registers.
        const char *third[] = {a, a + 3 * a_row, a + (rows > 6 ? 6 * a_row : 0)};
        for (const float *b = first, *end = b + depth * b_row; b < end; b += b_row) {
            ab_vec row[AB_TILE_VECTORS];
            AB_UNROLL for (int64_t j = 0; j < vectors; j++) row[j] = ab_vload(b + j * AB_LANES);
            AB_UNROLL for (int i = 0; i < rows; i++) {
                ab_vec factor = ab_vsplat(*(const float *)(third[i / 3] + i % 3 * a_row));
                AB_UNROLL for (int j = 0; j < vectors; j++) sum[i][j] =
                    ab_vaccumulate(sum[i][j], factor, row[j]);
            }
            AB_UNROLL for (int i = 0; i < (rows + 2) / 3; i++) {
                third[i] += a_step;
                __asm__("" : "+r"(third[i])); // or the compiler makes a pointer for each row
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

// Apart, each keeps its loop's pointers in registers.
#define TILE(name, rows, vectors, b_row)                                                           \
    __attribute__((noinline)) static void name(const ab_head_product *p, int64_t top,              \
                                               int64_t left, int64_t right) {                      \
        multiply_rows(p, top, rows, left, right, vectors, b_row);                                  \
    }
#define TILES(name, height, vectors, b_row)                                                        \
    TILE(name##_tall, height, vectors, b_row)                                                      \
    TILE(name##_short, 2, vectors, b_row)                                                          \
    static void name(const ab_head_product *p, int64_t left, int64_t right) {                      \
        int64_t top = 0;                                                                           \
        for (; p->rows - top > 2; top += (height)) name##_tall(p, top, left, right);               \
        if (top < p->rows) name##_short(p, top, left, right);                                      \
    }

TILES(narrow, NARROW_ROWS, 1, AB_LANES)
TILES(one, NARROW_ROWS, 1, WIDTH)
TILES(two, AB_TILE_ROWS, 2, WIDTH)
#if AB_TILE_VECTORS == 4
TILES(three, AB_TILE_ROWS, 3, WIDTH)
TILES(four, AB_TILE_ROWS, 4, WIDTH)
#endif

// By their number of vectors, less one.
static void (*const tiles[])(const ab_head_product *p, int64_t left, int64_t right) = {
    one,
    two,
#if AB_TILE_VECTORS == 4
    three,
    four,
#endif
};

// The columns go in runs, whose strips stay in the first-level cache.
void AB_ISA(ab_multiply_head)(const ab_head_product *p) {
    enum { RUN_FLOATS = 4096 };
    int64_t run = ab_max64(RUN_FLOATS / WIDTH / ab_max64(p->depth, 1), 1) * WIDTH;
    int64_t whole = ab_min64(ab_round_up(p->cols, AB_LANES) / WIDTH * WIDTH, p->cols);
    for (int64_t left = 0; left < whole; left += run)
        tiles[AB_TILE_VECTORS - 1](p, left, ab_min64(left + run, whole));
    if (p->b.width == AB_LANES)
        narrow(p, 0, p->cols);
    else if (whole < p->cols)
        tiles[(p->cols - whole - 1) / AB_LANES](p, whole, p->cols);
}
