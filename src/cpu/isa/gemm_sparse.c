// Rows that are mostly zeros times a slab of the right operand, whose sums fill eight registers.
#include "cpu/isa/vec.h"
#include "cpu/sparse_loops.h"

enum { WIDTH = AB_SLAB_VECTORS * AB_LANES };

// Bit i says whether x[i] is not zero, for 16 of them or as many as are left.
AB_INLINE unsigned nonzero_bits(const float *x, int64_t left) {
    static const float weights[] = {0x1p0F,  0x1p1F,  0x1p2F,  0x1p3F, 0x1p4F,  0x1p5F,
                                    0x1p6F,  0x1p7F,  0x1p8F,  0x1p9F, 0x1p10F, 0x1p11F,
                                    0x1p12F, 0x1p13F, 0x1p14F, 0x1p15F};
    ab_vec sum = ab_vsplat(0);
    AB_UNROLL for (int j = 0; j < 16; j += AB_LANES) {
        if (j >= left) break;
        sum += (ab_vec)((ab_vload_upto(x + j, left - j) != 0) & (ab_ivec)ab_vload(weights + j));
    }
    return (unsigned)(int)ab_vtotal(sum);
}

// It has no branch on the data, which would be guessed wrong. Each four bits write four bytes, of
// which the first are the places of those that are set.
AB_INLINE uint8_t *add_columns(uint8_t *to, unsigned bits, uint32_t first) {
    static const uint8_t places[16][4] = {
        {0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
        {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    static const uint8_t counts[16] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    AB_UNROLL for (uint32_t j = 0; j < 16; j += 4, bits >>= 4) {
        uint32_t four;
        memcpy(&four, places[bits & 15], sizeof four);
        four += (first + j) * 0x01010101U;
        memcpy(to, &four, sizeof four);
        to += counts[bits & 15];
    }
    return to;
}

static void find_nonzeros(const ab_sparse_rows *r) {
    uint8_t *const first = r->columns, *to = first;
    const int64_t rows = r->rows, depth = r->depth, a_row = r->a_row;
    const float *a = r->a;
    for (int64_t i = 0; i < rows; i++, a += a_row) {
        int64_t k = 0;
        for (; k + 16 <= depth; k += 16) {
            __builtin_prefetch(a + 4 * a_row + k);
            to = add_columns(to, nonzero_bits(a + k, 16), (uint32_t)k);
        }
        if (k < depth) to = add_columns(to, nonzero_bits(a + k, depth - k), (uint32_t)k);
        r->ends[i] = (int32_t)(to - first);
    }
}

static void multiply(const ab_sparse_rows *r) {
    const uint8_t *column = r->columns;
    const float *a = r->a;
    float *c = r->c;
    for (int64_t i = 0; i < r->rows; i++, a += r->a_row, c += r->c_row) {
        ab_vec sum[AB_SLAB_VECTORS];
        AB_UNROLL for (int64_t j = 0; j < AB_SLAB_VECTORS; j++) sum[j] =
            r->accumulate ? ab_vload(c + j * AB_LANES) : ab_vsplat(0);
        AB_UNROLL for (int64_t j = 0; j < WIDTH; j += AB_LINE_FLOATS)
            __builtin_prefetch(c + r->c_row + j, 1);
        for (int64_t k = 0; k < r->depth; k += AB_LINE_FLOATS) __builtin_prefetch(a + r->a_row + k);
        for (const uint8_t *end = r->columns + r->ends[i]; column < end; column++) {
            const float *b = r->b + (int64_t)*column * WIDTH;
            __asm__("" : "+r"(b)); // an indexed address would cost each load a step more
            ab_vec factor = ab_vsplat(a[*column]);
            AB_UNROLL for (int64_t j = 0; j < AB_SLAB_VECTORS; j++) sum[j] =
                ab_vfma(factor, ab_vload(b + j * AB_LANES), sum[j]);
        }
        AB_UNROLL for (int64_t j = 0; j < AB_SLAB_VECTORS; j++) ab_vstore(c + j * AB_LANES, sum[j]);
    }
}

static bool is_finite(const float *slab, int64_t depth) {
    ab_vec zeros[AB_SLAB_VECTORS] = {0};
    for (int64_t k = 0; k < depth; k++, slab += WIDTH)
        AB_UNROLL for (int64_t j = 0; j < AB_SLAB_VECTORS; j++) zeros[j] =
            ab_vfma(ab_vload(slab + j * AB_LANES), ab_vsplat(0), zeros[j]);
    AB_UNROLL for (int j = 1; j < AB_SLAB_VECTORS; j++) zeros[0] += zeros[j];
    return ab_vtotal(zeros[0]) == 0;
}

const ab_sparse_loops AB_ISA(ab_sparse) = {find_nonzeros, multiply, is_finite};
