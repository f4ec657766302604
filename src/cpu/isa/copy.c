// Copying and transposing matrices: the packing of matmul, and the strided operands of sweeps.
#include "cpu/isa/vec.h"

static void copy_rows(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows,
                      int64_t cols) {
    for (int64_t i = 0; i < rows; i++, to += to_row, from += from_row) {
        int64_t j = 0;
        for (; j + AB_LANES <= cols; j += AB_LANES) ab_vstore(to + j, ab_vload(from + j));
        if (j < cols)
            ab_vstore_part(to + j, ab_vload_part(from + j, (int)(cols - j)), (int)(cols - j));
    }
}

// Each round of zips moves one bit of the row number into the column number.
AB_INLINE void transpose_block(float *to, int64_t to_row, const float *from, int64_t from_row,
                               int64_t rows, int64_t cols) {
    ab_vec x[AB_LANES], y[AB_LANES];
    AB_UNROLL for (int i = 0; i < AB_LANES; i++) x[i] =
        i < cols ? ab_vload_upto(from + i * from_row, rows) : ab_vsplat(0);
    AB_UNROLL for (int width = AB_LANES; width > 1; width /= 2) {
        AB_UNROLL for (int i = 0; i < AB_LANES; i += 2)
            ab_vzip(x[i / 2], x[(i + AB_LANES) / 2], &y[i], &y[i + 1]);
        AB_UNROLL for (int i = 0; i < AB_LANES; i++) x[i] = y[i];
    }
    AB_UNROLL for (int i = 0; i < AB_LANES; i++) if (i < rows)
        ab_vstore_upto(to + i * to_row, x[i], cols);
}

#if defined(__AVX2__) && AB_LANES == 8
// The loads do the moves between the halves of a vector, which are the slow ones.
AB_INLINE void transpose_whole(float *to, int64_t to_row, const float *from, int64_t from_row) {
    AB_UNROLL for (int half = 0; half < 2; half++, from += 4, to += 4 * to_row) {
        __m256 x[4];
        AB_UNROLL for (int i = 0; i < 4; i++) x[i] =
            _mm256_loadu2_m128(from + (i + 4) * from_row, from + i * from_row);
        __m256 low[] = {_mm256_unpacklo_ps(x[0], x[1]), _mm256_unpacklo_ps(x[2], x[3])};
        __m256 high[] = {_mm256_unpackhi_ps(x[0], x[1]), _mm256_unpackhi_ps(x[2], x[3])};
        ab_vstore(to, _mm256_shuffle_ps(low[0], low[1], 0x44));
        ab_vstore(to + to_row, _mm256_shuffle_ps(low[0], low[1], 0xee));
        ab_vstore(to + 2 * to_row, _mm256_shuffle_ps(high[0], high[1], 0x44));
        ab_vstore(to + 3 * to_row, _mm256_shuffle_ps(high[0], high[1], 0xee));
    }
}
#else
AB_INLINE void transpose_whole(float *to, int64_t to_row, const float *from, int64_t from_row) {
    transpose_block(to, to_row, from, from_row, AB_LANES, AB_LANES);
}
#endif

// to[i][j] = from[j][i]
static void transpose(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows,
                      int64_t cols) {
    if (cols < 4) { // storing parts of vectors would be slower
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < cols; j++) to[i * to_row + j] = from[j * from_row + i];
        return;
    }
    for (int64_t j = 0; j < cols; j += AB_LANES)
        for (int64_t i = 0; i < rows; i += AB_LANES) {
            float *corner = to + i * to_row + j;
            const float *source = from + j * from_row + i;
            if (rows - i >= AB_LANES && cols - j >= AB_LANES)
                transpose_whole(corner, to_row, source, from_row);
            else
                transpose_block(corner, to_row, source, from_row, rows - i, cols - j);
        }
}

void AB_ISA(ab_copy)(const ab_rows *to, const ab_rows *from, int64_t rows, int64_t cols) {
    float *y = to->data;
    const float *x = from->data;
    if (to->step == 1 && from->step == 1) {
        copy_rows(y, to->row, x, from->row, rows, cols);
    } else if (to->row == 1 && rows < 4) { // as an image's colours: masked stores would be slower
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < cols; j++)
                y[i + j * to->step] = x[i * from->row + j * from->step];
    } else if (to->step == 1 && from->row == 1 && rows > 1) {
        transpose(y, to->row, x, from->step, rows, cols);
    } else if (to->row == 1 && from->step == 1 && rows > 1) {
        int64_t height = cols, width = rows;
        transpose(y, to->step, x, from->row, height, width);
    } else {
        for (int64_t i = 0; i < rows; i++)
            for (int64_t j = 0; j < cols; j++)
                y[i * to->row + j * to->step] = x[i * from->row + j * from->step];
    }
}

enum { WIDTH = AB_TILE_VECTORS * AB_LANES };

// Rows that lie together are read together, a few at a time across all strips.
static void pack_rows(float *to, int64_t strip, const float *from, int64_t from_row, int64_t rows,
                      int64_t strips) {
    enum { TOGETHER = 4 };
    for (int64_t top = 0; top < rows; top += TOGETHER) {
        int64_t height = ab_min64(TOGETHER, rows - top);
        for (int64_t s = 0; s < strips; s++) {
            float *y = to + s * strip + top * WIDTH;
            const float *x = from + top * from_row + s * WIDTH;
            AB_UNROLL for (int64_t i = 0; i < TOGETHER; i++) if (i < height)
                AB_UNROLL for (int j = 0; j < WIDTH; j += AB_LANES)
                    ab_vstore(y + i * WIDTH + j, ab_vload(x + i * from_row + j));
        }
    }
}

// Each visit to a line of a strip fills it.
static void pack_columns(float *to, const float *from, int64_t from_step, int64_t rows) {
    enum { RUN = WIDTH < AB_LINE_FLOATS ? WIDTH : AB_LINE_FLOATS };
    int64_t whole = rows / AB_LANES * AB_LANES;
    for (int64_t left = 0; left < WIDTH; left += RUN)
        for (int64_t i = 0; i < whole; i += AB_LANES)
            AB_UNROLL for (int64_t j = left; j < left + RUN; j += AB_LANES)
                transpose_whole(to + i * WIDTH + j, WIDTH, from + j * from_step + i, from_step);
    if (whole < rows)
        transpose(to + whole * WIDTH, WIDTH, from + whole, from_step, rows - whole, WIDTH);
}

void AB_ISA(ab_pack)(float *to, int64_t strip, const ab_rows *from, int64_t rows, int64_t cols) {
    int64_t done = from->step == 1 ? cols / WIDTH : 0;
    if (done) pack_rows(to, strip, from->data, from->row, rows, done);
    for (; done * WIDTH < cols; done++) {
        ab_rows rest = {{(float *)from->data + done * WIDTH * from->step}, from->row, from->step};
        int64_t width = ab_min64(WIDTH, cols - done * WIDTH);
        if (from->row == 1 && width == WIDTH)
            pack_columns(to + done * strip, rest.data, from->step, rows);
        else
            AB_ISA(ab_copy)(&(ab_rows){{to + done * strip}, WIDTH, 1}, &rest, rows, width);
    }
}
