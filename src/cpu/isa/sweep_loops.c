// The vector instructions of sweeps.
#include "base/random.h"
#include "cpu/isa/vmath.h"

#define ROW(r, i) ((float *)(r).data + (i) * (r).row)

// An instruction that computes `expression` from the vectors a, b and c. The compiler drops the
// loads of those that it does not name.
#define POINTWISE(name, expression)                                                                \
    AB_INLINE ab_vec name##_of(__attribute__((unused)) ab_vec a, __attribute__((unused)) ab_vec b, \
                               __attribute__((unused)) ab_vec c) {                                 \
        return expression;                                                                         \
    }                                                                                              \
    static void name(const ab_instruction *ins, const ab_sweep_tile *tile) {                       \
        each_vector(ins, tile, name##_of);                                                         \
    }

AB_INLINE void each_vector(const ab_instruction *ins, const ab_sweep_tile *tile,
                           ab_vec (*f)(ab_vec, ab_vec, ab_vec)) {
    ab_rows out = tile->reg[ins->out], ra = tile->reg[ins->in[0]], rb = tile->reg[ins->in[1]];
    ab_rows rc = tile->reg[ins->in[2]];
    const int64_t run = (int64_t)AB_SWEEP_UNROLL * AB_LANES;
    int64_t rows = tile->rows, cols = tile->cols;
    if (out.row == cols && ra.row == ra.step * cols && rb.row == rb.step * cols &&
        rc.row == rc.step * cols) {
        cols *= rows; // the rows follow each other in every operand
        rows = 1;
    }
    for (int64_t i = 0; i < rows; i++) {
        const float *a = ROW(ra, i), *b = ROW(rb, i), *c = ROW(rc, i);
        float *y = ROW(out, i);
        int64_t left = cols;
        for (; left >= run; left -= run, y += run) {
            AB_UNROLL for (int64_t j = 0; j < run; j += AB_LANES)
                ab_vstore(y + j, f(ab_vload(a + j), ab_vload(b + j), ab_vload(c + j)));
            a += ra.step * run;
            b += rb.step * run;
            c += rc.step * run;
        }
        for (int64_t j = 0; j < left; j += AB_LANES) {
            int64_t count = left - j;
            ab_vec x = f(ab_vload_upto(a + j, count), ab_vload_upto(b + j, count),
                         ab_vload_upto(c + j, count));
            ab_vstore_upto(y + j, x, count);
        }
    }
}

AB_INLINE ab_vec truth(ab_ivec mask) { return (ab_vec)(mask & (ab_ivec)ab_vsplat(1)); }

POINTWISE(copy, a)
POINTWISE(negate, -a)
POINTWISE(absolute, ab_vabs(a))
POINTWISE(sign, ab_vselect(ab_vabs(a) > 0, ab_vwith_sign(ab_vsplat(1), a), a))
POINTWISE(round_down, ab_vround(a) - truth(ab_vround(a) > a))
POINTWISE(round_even, ab_vround(a))
POINTWISE(square_root, ab_vsqrt(a))
POINTWISE(exponential, ab_vexp(a))
POINTWISE(logarithm, ab_vlog(a))
POINTWISE(logarithm_1p, ab_vlog1p(a))
POINTWISE(hyperbolic_tangent, ab_vtanh(a))
POINTWISE(sigmoid, ab_vsigmoid(a))
POINTWISE(error_function, ab_verf(a))
POINTWISE(exponential_m1, ab_vexpm1(a))
POINTWISE(sine, ab_vsine(a, 0))
POINTWISE(cosine, ab_vsine(a, 1))
POINTWISE(erf_gelu, ab_vgelu(a, AB_GELU_ERF))
POINTWISE(tanh_gelu, ab_vgelu(a, AB_GELU_TANH))
POINTWISE(erf_gelu_slope, ab_vgelu_slope(a, AB_GELU_ERF))
POINTWISE(tanh_gelu_slope, ab_vgelu_slope(a, AB_GELU_TANH))
POINTWISE(open_relu, ab_vrelu(a))
POINTWISE(capped_relu, ab_vcap(ab_vrelu(a), b))
POINTWISE(add, a + b)
POINTWISE(subtract, a - b)
POINTWISE(multiply, (a * b))
POINTWISE(divide, a / b)
POINTWISE(maximum, ab_vmax(a, b))
POINTWISE(minimum, ab_vmin(a, b))
POINTWISE(equal, truth(a == b))
POINTWISE(less, truth(a < b))
POINTWISE(less_or_equal, truth(a <= b))
POINTWISE(where, ab_vselect(a != 0, b, c))
POINTWISE(multiply_add, ab_vfma(a, b, c))
POINTWISE(multiply_subtract, ab_vfma(a, b, -c))
POINTWISE(subtract_product, ab_vfma(-a, b, c))

static void relu(const ab_instruction *ins, const ab_sweep_tile *tile) {
    if (!ins->index) {
        open_relu(ins, tile);
        return;
    }
    float cap[AB_SPLAT_WIDTH];
    for (int64_t j = 0; j < AB_SPLAT_WIDTH; j++) cap[j] = (float)ins->index;
    ab_rows reg[] = {tile->reg[ins->out], tile->reg[ins->in[0]], {{cap}, 0, 0}};
    capped_relu(&(ab_instruction){.in = {1, 2, 2}}, &(ab_sweep_tile){tile->rows, tile->cols, reg});
}

static void gelu(const ab_instruction *ins, const ab_sweep_tile *tile) {
    (ins->index == AB_GELU_ERF ? erf_gelu : tanh_gelu)(ins, tile);
}

static void gelu_slope(const ab_instruction *ins, const ab_sweep_tile *tile) {
    (ins->index == AB_GELU_ERF ? erf_gelu_slope : tanh_gelu_slope)(ins, tile);
}

// ---- Random numbers ----

// The finaliser of MurmurHash3.
AB_INLINE ab_uvec scramble(ab_uvec x) {
    x = (x ^ (x >> 16)) * 0x85ebca6bU;
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    return x ^ (x >> 16);
}

// A function of the key, the stream and the element's position alone, so that neither tiles nor
// threads nor layout change it. Positions 2^32 apart repeat.
static void uniform(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows out = tile->reg[ins->out], position = tile->reg[ins->in[1]];
    uint64_t key =
        ab_random_bits(*(const uint64_t *)tile->reg[ins->in[0]].data, (uint64_t)ins->index);
    ab_uvec across = (ab_uvec)ab_vlanes() * (uint32_t)position.step;
    for (int64_t i = 0; i < tile->rows; i++)
        for (int64_t j = 0; j < tile->cols; j += AB_LANES) {
            ab_uvec at = across + (uint32_t)(position.first + i * position.row + j * position.step);
            ab_uvec bits = scramble(scramble(at ^ (uint32_t)key) + (uint32_t)(key >> 32));
            ab_vec unit = __builtin_convertvector((ab_ivec)(bits >> 8), ab_vec) * 0x1p-24F;
            ab_vstore_upto(ROW(out, i) + j, unit, tile->cols - j);
        }
}

// bfloat16 is the upper half of float32, and a carry from the lower half rounds away from zero.
AB_INLINE ab_vec dithered_bfloat16(ab_vec x, ab_vec draw) {
    ab_uvec noise = (ab_uvec) __builtin_convertvector(draw * 0x1p16F, ab_ivec);
    return ab_vselect(x == x, (ab_vec)(((ab_uvec)x + noise) & 0xffff0000U), x);
}

// All but the comparison with the draw is exact.
AB_INLINE ab_vec dithered_float16(ab_vec x, ab_vec draw) {
    ab_vec first_place = (ab_vec)((ab_ivec)x & 0x7f800000);
    first_place = ab_vmin(ab_vmax(first_place, ab_vsplat(0x1p-14F)), ab_vsplat(0x1p100F));
    ab_vec spacing = first_place * 0x1p-10F;
    ab_vec inverse = (ab_vec)(0x7f000000 - (ab_ivec)spacing);
    ab_vec steps = x * inverse, below = round_down_of(steps, steps, steps);
    return (below + truth(draw < steps - below)) * spacing;
}

POINTWISE(dither_bfloat16, dithered_bfloat16(a, b))
POINTWISE(dither_float16, dithered_float16(a, b))

static void dither(const ab_instruction *ins, const ab_sweep_tile *tile) {
    (ins->index == ABELE_BFLOAT16 ? dither_bfloat16 : dither_float16)(ins, tile);
}

// ---- Reductions: a tile is reduced in float32, and then joins accumulators of float64 ----

AB_INLINE ab_vec joined(bool sum, ab_vec a, ab_vec b) { return sum ? a + b : ab_vmax(a, b); }

AB_INLINE void join(bool sum, double *to, float x) {
    *to = sum ? *to + x : x > *to || isnan(x) ? x : *to;
}

AB_INLINE void reduce_rows(bool sum, ab_rows to, ab_rows from, int64_t rows, int64_t cols) {
    float neutral = sum ? 0 : -INFINITY;
    for (int64_t i = 0; i < rows; i++) {
        const float *x = ROW(from, i);
        ab_vec even = ab_vsplat(neutral), odd = even;
        int64_t j = 0;
        for (; j + AB_LANES + AB_LANES <= cols; j += AB_LANES + AB_LANES) {
            even = joined(sum, even, ab_vload(x + j * from.step));
            odd = joined(sum, odd, ab_vload(x + (j + AB_LANES) * from.step));
        }
        for (; j < cols; j += AB_LANES)
            even = joined(sum, even,
                          ab_vfirst(ab_vload_upto(x + j * from.step, cols - j), cols - j, neutral));
        even = joined(sum, even, odd);
        join(sum, (double *)to.data + i * to.row, sum ? ab_vtotal(even) : ab_vlargest(even));
    }
}

// Sums down the columns of whole groups of vectors. Returns how many columns that was.
static int64_t sum_wide_columns(double *to, ab_rows from, int64_t rows, int64_t cols) {
    enum { VECTORS = 4, WIDTH = VECTORS * AB_LANES };
    int64_t j = 0;
    for (; j + WIDTH <= cols; j += WIDTH) {
        ab_vec all[VECTORS] = {0};
        for (int64_t i = 0; i < rows; i++)
            AB_UNROLL for (int64_t k = 0; k < VECTORS; k++) all[k] +=
                ab_vload(ROW(from, i) + j + k * AB_LANES);
        float lanes[WIDTH];
        memcpy(lanes, all, sizeof lanes);
        for (int k = 0; k < WIDTH; k++) to[j + k] += lanes[k];
    }
    return j;
}

AB_INLINE void reduce_columns(bool sum, ab_rows to, ab_rows from, int64_t rows, int64_t cols) {
    bool wide = sum && to.row == 0 && to.step == 1 && from.step == 1;
    int64_t first = wide ? sum_wide_columns(to.data, from, rows, cols) : 0;
    int64_t together = to.row == 0 ? rows : 1;
    for (int64_t top = 0; top < rows; top += together)
        for (int64_t j = first; j < cols; j += AB_LANES) {
            const float *x = ROW(from, top) + j * from.step;
            ab_vec all = ab_vload_upto(x, cols - j);
            for (int64_t i = 1; i < together; i++)
                all = joined(sum, all, ab_vload_upto(x + i * from.row, cols - j));
            double *accumulators = (double *)to.data + top * to.row + j * to.step;
            float lanes[AB_LANES];
            ab_vstore(lanes, all);
            if (to.step == 1 && cols - j >= AB_LANES)
                for (int k = 0; k < AB_LANES; k++) join(sum, accumulators + k, lanes[k]);
            else
                for (int k = 0; k < AB_LANES && k < cols - j; k++)
                    join(sum, accumulators + k * to.step, lanes[k]);
        }
}

AB_INLINE void reduce(bool sum, const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    if (to.step == 0)
        reduce_rows(sum, to, from, tile->rows, tile->cols);
    else
        reduce_columns(sum, to, from, tile->rows, tile->cols);
}

static void sum(const ab_instruction *ins, const ab_sweep_tile *tile) { reduce(true, ins, tile); }
static void largest(const ab_instruction *ins, const ab_sweep_tile *tile) {
    reduce(false, ins, tile);
}

// ---- Loads and stores ----

static void splat(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    for (int64_t i = 0; i < (to.row ? tile->rows : 1); i++)
        AB_UNROLL for (int64_t j = 0; j < AB_SWEEP_UNROLL; j++)
            ab_vstore(ROW(to, i) + j * AB_LANES, ab_vsplat(*ROW(from, i)));
}

static void move(const ab_instruction *ins, const ab_sweep_tile *tile) {
    AB_ISA(ab_copy)(&tile->reg[ins->out], &tile->reg[ins->in[0]], tile->rows, tile->cols);
}

// Inlined with a step of 1, these two are loops that the compiler vectorises.
AB_INLINE void widen_row(float *restrict to, const uint8_t *restrict from, int64_t step,
                         int64_t count) {
    for (int64_t j = 0; j < count; j++) to[j] = (float)(from[j * step] != 0);
}

AB_INLINE void narrow_row(uint8_t *restrict to, const float *restrict from, int64_t step,
                          int64_t count) {
    for (int64_t j = 0; j < count; j++) to[j * step] = from[j] != 0;
}

static void load_bool(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    for (int64_t i = 0; i < tile->rows; i++) {
        const uint8_t *row = (const uint8_t *)from.data + i * from.row;
        if (from.step == 1)
            widen_row(ROW(to, i), row, 1, tile->cols);
        else
            widen_row(ROW(to, i), row, from.step, tile->cols);
    }
}

static void store_bool(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    for (int64_t i = 0; i < tile->rows; i++) {
        uint8_t *row = (uint8_t *)to.data + i * to.row;
        if (to.step == 1)
            narrow_row(row, ROW(from, i), 1, tile->cols);
        else
            narrow_row(row, ROW(from, i), to.step, tile->cols);
    }
}

ab_instruction_fn *const AB_ISA(ab_sweep_loops)[AB_DO_COUNT] = {
    [AB_OP_COPY] = copy,
    [AB_OP_DETACH] = copy,
    [AB_OP_NEG] = negate,
    [AB_OP_ABS] = absolute,
    [AB_OP_SIGN] = sign,
    [AB_OP_FLOOR] = round_down,
    [AB_OP_ROUND] = round_even,
    [AB_OP_SQRT] = square_root,
    [AB_OP_EXP] = exponential,
    [AB_OP_LOG] = logarithm,
    [AB_OP_LOG1P] = logarithm_1p,
    [AB_OP_TANH] = hyperbolic_tangent,
    [AB_OP_SIGMOID] = sigmoid,
    [AB_OP_ERF] = error_function,
    [AB_OP_EXPM1] = exponential_m1,
    [AB_OP_SIN] = sine,
    [AB_OP_COS] = cosine,
    [AB_OP_RELU] = relu,
    [AB_OP_GELU] = gelu,
    [AB_OP_GELU_SLOPE] = gelu_slope,
    [AB_OP_ADD] = add,
    [AB_OP_SUB] = subtract,
    [AB_OP_MUL] = multiply,
    [AB_OP_DIV] = divide,
    [AB_OP_MAX] = maximum,
    [AB_OP_MIN] = minimum,
    [AB_OP_EQ] = equal,
    [AB_OP_LT] = less,
    [AB_OP_LE] = less_or_equal,
    [AB_OP_WHERE] = where,
    [AB_OP_RANDOM] = uniform,
    [AB_OP_DITHER] = dither,
    [AB_OP_SUM] = sum,
    [AB_OP_LARGEST] = largest,
    [AB_DO_FMA] = multiply_add,
    [AB_DO_FMS] = multiply_subtract,
    [AB_DO_FNMA] = subtract_product,
    [AB_DO_SPLAT] = splat,
    [AB_DO_MOVE] = move,
    [AB_DO_LOAD_BOOL] = load_bool,
    [AB_DO_STORE_BOOL] = store_bool,
    [AB_DO_COMPOUND] = AB_ISA(ab_run_compound),
};
