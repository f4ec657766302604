// The loops of compound instructions. The names are those of the expressions in cpu/compound.c.
#include "cpu/compound.h"
#include "cpu/isa/vmath.h"

// An update's state is far away. It is fetched this many elements, or two rows, ahead.
enum { AHEAD = 512 };

// A ReLU's cap follows the scalars.
enum { CAP = AB_COMPOUND_SCALARS };

typedef struct {
    ab_vec a, b, c, d;
} vectors;

// y[0] is the last node's result.
typedef void expression(vectors v, const ab_vec *s, ab_vec *y);

AB_INLINE void adam_update(vectors v, const ab_vec *s, ab_vec *y) {
    y[1] = ab_vfma(v.a - v.b, s[2], v.b);
    y[2] = ab_vfma(v.a * s[5], v.a, v.c * s[4]);
    y[0] = ab_vfma(-(y[1] / ab_vfma(ab_vsqrt(y[2]), s[3], s[6])), s[1], v.d * s[0]);
}

AB_INLINE void momentum_update(vectors v, const ab_vec *s, ab_vec *y) {
    y[1] = ab_vfma(v.b, s[2], v.a * s[3]);
    y[0] = ab_vfma(-y[1], s[1], v.c * s[0]);
}

AB_INLINE void silu_gradient(vectors v, const ab_vec *s, ab_vec *y) {
    *y = ab_vfma(v.a * v.c, v.b * (s[0] - v.b), v.a * v.b);
}

AB_INLINE void sigmoid_gradient(vectors v, const ab_vec *s, ab_vec *y) {
    *y = v.a * (v.b * (s[0] - v.b));
}

AB_INLINE void tanh_gradient(vectors v, const ab_vec *s, ab_vec *y) {
    *y = v.a * ab_vfma(-v.b, v.b, s[0]);
}

AB_INLINE void arctangent_slope(vectors v, const ab_vec *s, ab_vec *y) {
    *y = s[0] / ab_vfma(v.a * s[1], v.a * s[1], s[2]);
}

AB_INLINE void silu(vectors v, __attribute__((unused)) const ab_vec *s, ab_vec *y) {
    *y = v.a * ab_vsigmoid(v.a);
}

AB_INLINE void blend(vectors v, __attribute__((unused)) const ab_vec *s, ab_vec *y) {
    *y = ab_vfma(v.a, v.b - v.c, v.c);
}

AB_INLINE void mask_above(vectors v, const ab_vec *s, ab_vec *y) {
    *y = ab_vselect(s[0] < v.a, v.b, s[1]);
}

AB_INLINE void mask_between(vectors v, const ab_vec *s, ab_vec *y) {
    *y = ab_vselect(v.a <= s[0], s[1], ab_vselect(s[2] <= v.a, s[3], v.b));
}

AB_INLINE void norm(vectors v, __attribute__((unused)) const ab_vec *s, ab_vec *y) {
    *y = ab_vfma(v.a - v.b, v.c, v.d);
}

AB_INLINE void rectified_norm(vectors v, const ab_vec *s, ab_vec *y) {
    *y = ab_vcap(ab_vrelu(ab_vfma(v.a - v.b, v.c, v.d)), s[CAP]);
}

AB_INLINE void rectified_residual(vectors v, const ab_vec *s, ab_vec *y) {
    *y = ab_vcap(ab_vrelu(v.a + v.b + v.c), s[CAP]);
}

AB_INLINE void rectified_sum(vectors v, const ab_vec *s, ab_vec *y) {
    *y = ab_vcap(ab_vrelu(v.a + v.b), s[CAP]);
}

typedef struct {
    const float *x[AB_COMPOUND_VECTORS];
    float *y[AB_COMPOUND_RESULTS];
    ab_vec s[CAP + 1];
} row;

// In these, `f`, `inputs`, `outputs` and `streams` are constants. A result may lie where an operand
// does.
AB_INLINE void one_vector(const row *r, int64_t at, int64_t count, expression *f, int inputs,
                          int outputs, bool streams) {
    ab_vec x[AB_COMPOUND_VECTORS] = {0}, y[AB_COMPOUND_RESULTS];
    AB_UNROLL for (int k = 0; k < inputs; k++) x[k] = ab_vload_upto(r->x[k] + at, count);
    f((vectors){x[0], x[1], x[2], x[3]}, r->s, y);
    if (streams) ab_vstream(r->y[0] + at, y[0]);
    AB_UNROLL for (int k = streams; k < outputs; k++) ab_vstore_upto(r->y[k] + at, y[k], count);
}

AB_INLINE void one_row(const row *r, int64_t cols, int64_t ahead, expression *f, int inputs,
                       int outputs, bool streams) {
    int64_t j = 0;
    if (streams) { // only whole lines
        int64_t head =
            ab_min64((int64_t)(-(uintptr_t)r->y[0] / sizeof(float) % AB_LINE_FLOATS), cols);
        for (; j < head; j += AB_LANES) one_vector(r, j, head - j, f, inputs, outputs, false);
        j = head;
    }
    for (; j + AB_LINE_FLOATS <= cols; j += AB_LINE_FLOATS) {
        AB_UNROLL for (int k = 1; k < inputs; k++) if (outputs > 1)
            __builtin_prefetch(r->x[k] + j + ahead);
        AB_UNROLL for (int64_t k = 0; k < AB_LINE_FLOATS; k += AB_LANES)
            one_vector(r, j + k, AB_LANES, f, inputs, outputs, streams);
    }
    for (; j < cols; j += AB_LANES) one_vector(r, j, cols - j, f, inputs, outputs, false);
}

AB_INLINE void each_vector(const ab_compound *c, const ab_sweep_tile *tile, expression *f,
                           int inputs, int outputs) {
    const ab_rows *reg = tile->reg;
    int64_t rows = tile->rows, cols = tile->cols;
    bool joined = true; // the rows follow each other in every operand
    AB_UNROLL for (int k = 0; k < inputs; k++) joined &= reg[c->vectors[k]].row == cols;
    AB_UNROLL for (int k = 0; k < outputs; k++) joined &= reg[c->results[k]].row == cols;
    if (joined) {
        cols *= rows;
        rows = 1;
    }
    int64_t ahead = ab_max64(2 * reg[c->results[0]].row, AHEAD);
    row r;
    r.s[CAP] = ab_vsplat(c->cap);
    AB_UNROLL for (int k = 0; k < AB_COMPOUND_SCALARS; k++) r.s[k] =
        ab_vsplat(c->scalars[k] < 0 ? 1 : *(const float *)reg[c->scalars[k]].data);
    for (int64_t i = 0; i < rows; i++) {
        AB_UNROLL for (int k = 0; k < inputs; k++) r.x[k] =
            (const float *)reg[c->vectors[k]].data + i * reg[c->vectors[k]].row;
        AB_UNROLL for (int k = 0; k < outputs; k++) r.y[k] =
            (float *)reg[c->results[k]].data + i * reg[c->results[k]].row;
        if (outputs > 1 && c->streams)
            one_row(&r, cols, ahead, f, inputs, outputs, true);
        else
            one_row(&r, cols, ahead, f, inputs, outputs, false);
    }
}

void AB_ISA(ab_run_compound)(const ab_instruction *ins, const ab_sweep_tile *tile) {
    const ab_compound *c = ins->compound;
    switch (c->kind) {
    case AB_ADAM_UPDATE: each_vector(c, tile, adam_update, 4, 3); break;
    case AB_MOMENTUM_UPDATE: each_vector(c, tile, momentum_update, 3, 2); break;
    case AB_SILU_GRADIENT: each_vector(c, tile, silu_gradient, 3, 1); break;
    case AB_SIGMOID_GRADIENT: each_vector(c, tile, sigmoid_gradient, 2, 1); break;
    case AB_TANH_GRADIENT: each_vector(c, tile, tanh_gradient, 2, 1); break;
    case AB_ARCTANGENT_SLOPE: each_vector(c, tile, arctangent_slope, 1, 1); break;
    case AB_SILU: each_vector(c, tile, silu, 1, 1); break;
    case AB_BLEND: each_vector(c, tile, blend, 3, 1); break;
    case AB_MASK_BETWEEN: each_vector(c, tile, mask_between, 2, 1); break;
    case AB_RECTIFIED_NORM: each_vector(c, tile, rectified_norm, 4, 1); break;
    case AB_NORM: each_vector(c, tile, norm, 4, 1); break;
    case AB_RECTIFIED_RESIDUAL: each_vector(c, tile, rectified_residual, 3, 1); break;
    case AB_RECTIFIED_SUM: each_vector(c, tile, rectified_sum, 2, 1); break;
    default: each_vector(c, tile, mask_above, 2, 1); break;
    }
}
