// The sweep instructions for what has no vector loop: integers, float64 and rare functions.
#include <math.h>

#include "base/element.h"
#include "cpu/sweep.h"

#define EACH_ELEMENT(tile)                                                                         \
    for (int64_t i = 0; i < (tile)->rows; i++)                                                     \
        for (int64_t j = 0; j < (tile)->cols; j++)
#define AT(rows) (i * (rows).row + j * (rows).step)

// Registers are read and written in these three types only.
static inline double real_at(ab_rows r, abele_dtype held, int64_t at) {
    return held == ABELE_FLOAT32 ? ((float *)r.data)[at] : ((double *)r.data)[at];
}

static inline void set_real(ab_rows r, abele_dtype held, int64_t at, double value) {
    if (held == ABELE_FLOAT32)
        ((float *)r.data)[at] = (float)value;
    else
        ((double *)r.data)[at] = value;
}

static inline int64_t int_at(ab_rows r, int64_t at) { return ((int64_t *)r.data)[at]; }

void ab_scalar_convert(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    bool splat = to.step == 0, integer = ab_is_integer(ins->from);
    ab_sweep_tile span = {splat && !to.row ? 1 : tile->rows, splat ? 1 : tile->cols, NULL};
    EACH_ELEMENT(&span) {
        if (integer)
            ab_store_int(to.data, ins->to, AT(to), ab_load_int(from.data, ins->from, AT(from)));
        else
            ab_store_real(to.data, ins->to, AT(to), ab_load_real(from.data, ins->from, AT(from)));
    }
    if (!splat || ins->to != ABELE_FLOAT32) return;
    span.cols = AB_SPLAT_WIDTH;
    EACH_ELEMENT (&span)((float *)to.data)[i * to.row + j] = ((float *)to.data)[i * to.row];
}

void ab_scalar_cast(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    abele_dtype from_held = ab_register_type(ins->from), to_held = ab_register_type(ins->to);
    bool is_signed = from_held == ABELE_INT64 && ins->from != ABELE_UINT64;
    EACH_ELEMENT(tile) {
        if (is_signed && ins->to == ABELE_FLOAT32) {
            ((float *)to.data)[AT(to)] = (float)int_at(from, AT(from));
            continue;
        }
        int64_t stored = 0; // passing through the type rounds or wraps the value
        if (from_held == ABELE_INT64 && (is_signed || to_held == ABELE_INT64))
            ab_store_int(&stored, ins->to, 0, int_at(from, AT(from)));
        else
            ab_store_real(&stored, ins->to, 0,
                          ab_load_real(from.data, from_held == ABELE_INT64 ? ins->from : from_held,
                                       AT(from)));
        if (to_held == ABELE_INT64)
            ((int64_t *)to.data)[AT(to)] = ab_load_int(&stored, ins->to, 0);
        else
            set_real(to, to_held, AT(to), ab_load_real(&stored, ins->to, 0));
    }
}

static double gelu(const ab_instruction *ins, double x) {
    double gate, density;
    if (ins->index == AB_GELU_ERF) {
        gate = erfc(-x * M_SQRT1_2) / 2;
        density = exp(-x * x / 2) * (M_2_SQRTPI * M_SQRT1_2 / 2);
    } else {
        double linear = M_2_SQRTPI * M_SQRT2, cubic = linear * AB_GELU_CUBIC * x * x;
        gate = 1 / (1 + exp(-x * (linear + cubic)));
        density = gate > 0 && gate < 1 ? gate * (1 - gate) * (linear + 3 * cubic) : 0;
    }
    return ins->op == AB_OP_GELU ? x * gate : density == 0 ? gate : gate + x * density;
}

static double real_op(ab_op op, double x, double y) {
    switch (op) {
    case AB_OP_NEG: return -x;
    case AB_OP_ABS: return fabs(x);
    case AB_OP_SIGN: return x > 0 ? 1 : x < 0 ? -1 : x;
    case AB_OP_FLOOR: return floor(x);
    case AB_OP_ROUND: return rint(x);
    case AB_OP_SQRT: return sqrt(x);
    case AB_OP_EXP: return exp(x);
    case AB_OP_EXPM1: return expm1(x);
    case AB_OP_LOG: return log(x);
    case AB_OP_LOG1P: return log1p(x);
    case AB_OP_TANH: return tanh(x);
    case AB_OP_SIGMOID: return 1 / (1 + exp(-x));
    case AB_OP_ERF: return erf(x);
    case AB_OP_SIN: return sin(x);
    case AB_OP_COS: return cos(x);
    case AB_OP_RELU: return x < 0 ? 0 : x;
    case AB_OP_SUM:
    case AB_OP_ADD: return x + y;
    case AB_OP_SUB: return x - y;
    case AB_OP_PRODUCT:
    case AB_OP_MUL: return x * y;
    case AB_OP_DIV: return x / y;
    case AB_OP_REM: return fmod(x, y);
    case AB_OP_POW: return pow(x, y);
    case AB_OP_ATAN2: return atan2(x, y);
    case AB_OP_LARGEST:
    case AB_OP_MAX: return x > y || isnan(x) ? x : y;
    case AB_OP_MIN: return x < y || isnan(x) ? x : y;
    case AB_OP_EQ: return x == y;
    case AB_OP_LT: return x < y;
    case AB_OP_LE: return x <= y;
    default: return x;
    }
}

void ab_scalar_real(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], a = tile->reg[ins->in[0]], b = tile->reg[ins->in[1]];
    ab_rows c = tile->reg[ins->in[2]];
    abele_dtype held = ab_register_type(ins->from), to_held = ab_register_type(ins->to);
    EACH_ELEMENT(tile) {
        double y = real_at(b, held, AT(b));
        if (ins->op == AB_OP_GELU || ins->op == AB_OP_GELU_SLOPE)
            y = gelu(ins, y);
        else if (ins->op != AB_OP_WHERE)
            y = real_op(ins->op, real_at(a, held, AT(a)), y);
        else if (real_at(a, ABELE_FLOAT32, AT(a)) == 0)
            y = real_at(c, held, AT(c));
        if (ins->op == AB_OP_RELU && ins->index && y > (double)ins->index) y = (double)ins->index;
        set_real(to, to_held, AT(to), y);
    }
}

static int64_t int_power(int64_t base, int64_t exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    uint64_t result = 1, square = (uint64_t)base;
    for (uint64_t bits = (uint64_t)exponent; bits; bits >>= 1, square *= square)
        if (bits & 1) result *= square;
    return (int64_t)result;
}

// Overflow wraps. `whole` marks uint64, the one type whose values int64 does not order.
static inline int64_t int_op(ab_op op, bool whole, int64_t x, int64_t y) {
    uint64_t ux = (uint64_t)x, uy = (uint64_t)y;
    bool less = whole ? ux < uy : x < y, negative = !whole && x < 0;
    switch (op) {
    case AB_OP_NEG: return (int64_t)-ux;
    case AB_OP_ABS: return negative ? (int64_t)-ux : x;
    case AB_OP_SIGN: return negative ? -1 : x != 0;
    case AB_OP_RELU: return negative ? 0 : x;
    case AB_OP_SUM:
    case AB_OP_ADD: return (int64_t)(ux + uy);
    case AB_OP_SUB: return (int64_t)(ux - uy);
    case AB_OP_PRODUCT:
    case AB_OP_MUL: return (int64_t)(ux * uy);
    case AB_OP_DIV: return y == 0 ? 0 : whole ? (int64_t)(ux / uy) : y == -1 ? (int64_t)-ux : x / y;
    case AB_OP_REM: return y == 0 ? 0 : whole ? (int64_t)(ux % uy) : y == -1 ? 0 : x % y;
    case AB_OP_POW: return int_power(x, y);
    case AB_OP_AND: return (int64_t)(ux & uy);
    case AB_OP_OR: return (int64_t)(ux | uy);
    case AB_OP_XOR: return (int64_t)(ux ^ uy);
    case AB_OP_SHIFT_LEFT: return uy < 64 ? (int64_t)(ux << uy) : 0;
    case AB_OP_SHIFT_RIGHT: {
        uint64_t sign = negative ? UINT64_MAX : 0;
        return (int64_t)(sign ^ (uy < 64 ? (ux ^ sign) >> uy : 0));
    }
    case AB_OP_LARGEST:
    case AB_OP_MAX: return less ? y : x;
    case AB_OP_MIN: return less ? x : y;
    case AB_OP_EQ: return x == y;
    case AB_OP_LT: return less;
    case AB_OP_LE: return less || x == y;
    default: return x;
    }
}

void ab_scalar_int(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], a = tile->reg[ins->in[0]], b = tile->reg[ins->in[1]];
    ab_rows c = tile->reg[ins->in[2]];
    EACH_ELEMENT(tile) {
        int64_t y = int_at(b, AT(b));
        if (ins->op != AB_OP_WHERE)
            y = int_op(ins->op, ins->from == ABELE_UINT64, int_at(a, AT(a)), y);
        else if (real_at(a, ABELE_FLOAT32, AT(a)) == 0)
            y = int_at(c, AT(c));
        if (ins->to == ABELE_BOOL)
            ((float *)to.data)[AT(to)] = (float)y;
        else // a narrower type wraps: it is the first bytes of the int64
            ((int64_t *)to.data)[AT(to)] = ins->to == ABELE_INT64 ? y : ab_load_int(&y, ins->to, 0);
    }
}

ab_accumulator ab_reduction_start(ab_op op, abele_dtype dtype) {
    ab_accumulator start = {.integer = op == AB_OP_PRODUCT};
    if (!ab_is_integer(dtype))
        start.real = op == AB_OP_LARGEST && dtype != ABELE_BOOL ? -INFINITY : (double)start.integer;
    else if (op == AB_OP_LARGEST && !ab_is_unsigned(dtype))
        start.integer = (int64_t)(UINT64_MAX << (8 * abele_dtype_size(dtype) - 1));
    return start;
}

ab_accumulator ab_reduce_pair(ab_op op, abele_dtype dtype, ab_accumulator a, ab_accumulator b) {
    if (dtype == ABELE_FLOAT32 || !ab_is_integer(dtype))
        return (ab_accumulator){.real = real_op(op, a.real, b.real)};
    return (ab_accumulator){.integer = int_op(op, dtype == ABELE_UINT64, a.integer, b.integer)};
}

void ab_scalar_reduce(const ab_instruction *ins, const ab_sweep_tile *tile) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    abele_dtype held = ab_register_type(ins->from);
    EACH_ELEMENT(tile) {
        ab_accumulator *sum = (ab_accumulator *)to.data + AT(to), x;
        if (held == ABELE_INT64)
            x.integer = int_at(from, AT(from));
        else
            x.real = real_at(from, held, AT(from));
        *sum = ab_reduce_pair(ins->op, ins->from, *sum, x);
    }
}
