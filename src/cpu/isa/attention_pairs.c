// The products of attention for heads that fill at most half a vector. Two neighbouring keys share
// each vector, one in its even lanes and one in its odd ones.
#include "cpu/attention_loops.h"
#include "cpu/isa/vec.h"

enum { ROWS = AB_SPARE_ROWS + 1 };

typedef uint64_t pairs __attribute__((vector_size(sizeof(ab_vec))));
typedef uint32_t halves __attribute__((vector_size(sizeof(ab_vec) / 2)));

static void interleave(float *rows, int64_t count, bool doubles) {
    for (int64_t i = 0, stride = doubles ? 1 : 2; i < count; i += stride) {
        ab_vec even = ab_vload(rows + i * AB_LANES), low, high;
        ab_vec odd = doubles         ? even
                     : i + 1 < count ? ab_vload(rows + (i + 1) * AB_LANES)
                                     : ab_vsplat(0);
        ab_vzip(even, odd, &low, &high);
        ab_vstore(rows + i / stride * AB_LANES, low);
    }
}

AB_INLINE void multiply(ab_vec *sum, const float *a, int64_t a_row, int64_t a_step, const float *b,
                        int64_t depth) {
    AB_UNROLL for (int i = 0; i < ROWS; i++) sum[i] = ab_vsplat(0);
    for (const float *end = b + depth * AB_LANES; b < end; b += AB_LANES, a += a_step) {
        ab_vec row = ab_vload(b);
        AB_UNROLL for (int i = 0; i < ROWS; i++) {
            uint64_t pair;
            memcpy(&pair, a + i * a_row, sizeof pair);
            sum[i] = ab_vaccumulate(sum[i], (ab_vec)((pairs){0} + pair), row);
        }
    }
}

// The first half of the result has the sums of neighbouring lanes.
AB_INLINE ab_vec add_neighbours(ab_vec x) {
    pairs both = (pairs)(x + (ab_vec)((pairs)x >> 32));
    halves sums = __builtin_convertvector(both, halves);
    memcpy(&x, &sums, sizeof sums);
    return x;
}

static void mix(const ab_head_product *p) {
    for (int64_t top = 0; top < p->rows; top += ROWS) {
        ab_vec sum[ROWS];
        multiply(sum, (const float *)p->a.data + top * p->a.row, p->a.row, 2, p->b.data,
                 ab_ceil_div(p->depth, 2));
        AB_UNROLL for (int i = 0; i < ROWS; i++) if (top + i < p->rows) ab_vstore_part(
            (float *)p->c.data + (top + i) * p->c.row,
            add_neighbours(p->factors ? sum[i] * p->factors[top + i] : sum[i]), (int)p->cols);
    }
}

static void accumulate(const ab_head_product *p) {
    int64_t rows = ab_ceil_div(p->rows, 2), cols = 2 * p->cols;
    for (int64_t top = 0; top < rows; top += ROWS) {
        ab_vec sum[ROWS];
        multiply(sum, (const float *)p->a.data + 2 * top, 2, p->a.step, p->b.data, p->depth);
        float *c = (float *)p->c.data + top * cols;
        AB_UNROLL for (int i = 0; i < ROWS; i++, c += cols) if (top + i < rows)
            ab_vstore_upto(c, sum[i] + ab_vload_upto(c, cols), cols);
    }
}

const ab_pair_loops AB_ISA(ab_attention_pairs) = {interleave, mix, accumulate};
