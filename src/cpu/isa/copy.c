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

// to[i][j] = from[j][i]
static void transpose(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows,
                      int64_t cols) {
    for (int64_t j = 0; j < cols; j += AB_LANES)
        for (int64_t i = 0; i < rows; i += AB_LANES) {
            float *corner = to + i * to_row + j;
            const float *source = from + j * from_row + i;
            if (rows - i >= AB_LANES && cols - j >= AB_LANES)
                transpose_block(corner, to_row, source, from_row, AB_LANES, AB_LANES);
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
            for (int64_t j = 0; j < cols; j++) y[i + j * to->step] = x[i * from->row + j * from->step];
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
