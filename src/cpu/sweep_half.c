// The sweep instructions that convert between float32 and half precision, four elements at a time
// on any instruction set. They give what base/element.h gives.
#include <string.h>

#include "cpu/sweep.h"

enum { LANES = 4 };
typedef int32_t ints __attribute__((vector_size(4 * LANES)));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef float floats __attribute__((vector_size(4 * LANES)));
typedef uint16_t halves __attribute__((vector_size(2 * LANES)));

#define INFINITE 0x7f800000
#define REBIAS ((127U - 15) << 23)
#define LEAST_NORMAL ((127 - 14) << 23) // of float16
#define TOO_LARGE ((127 + 16) << 23)

static inline words pick(ints condition, words yes, words no) {
    return ((words)condition & yes) | (~(words)condition & no);
}

// No step makes a float32 denormal, which kernels take as zero.
static inline words widened(words half, bool brain) {
    if (brain) return half << 16;
    ints exponent = (ints)(half & 0x7c00);
    words size = ((half & 0x7fff) << 13) + REBIAS;
    size = pick(exponent == 0x7c00, size + REBIAS, size);
    size = pick(exponent == 0, (words)((floats)(size + (1U << 23)) - 0x1p-14F), size);
    return size | (half & 0x8000) << 16;
}

// To nearest, with ties to even.
static inline words narrowed(words x, bool brain) {
    words size = x & 0x7fffffff, sign = x >> 16 & 0x8000, zero = {0};
    ints is_nan = (ints)size > INFINITE;
    if (brain) return sign | pick(is_nan, zero + 0x7fc0, (size + 0x7fff + (size >> 16 & 1)) >> 16);
    words half = (size - REBIAS + 0xfff + (size >> 13 & 1)) >> 13;
    // Beside one half, float32 has the spacing of float16's denormals.
    half = pick((ints)size < LEAST_NORMAL, (words)((floats)size + 0.5F) - (126U << 23), half);
    half = pick((ints)size >= TOO_LARGE, zero + 0x7c00, half);
    return sign | pick(is_nan, zero + 0x7e00, half);
}

typedef enum { LOAD, STORE, ROUND } direction;

static inline words read_lanes(const char *at, int64_t step, int64_t count, bool narrow) {
    halves few = {0};
    words many = {0};
    char *to = narrow ? (char *)&few : (char *)&many;
    int64_t size = narrow ? 2 : 4;
    if (step == 1 && count == LANES)
        memcpy(to, at, (size_t)size * LANES);
    else
        for (int64_t k = 0; k < count; k++)
            memcpy(to + k * size, at + k * step * size, (size_t)size);
    return narrow ? __builtin_convertvector(few, words) : many;
}

static inline void write_lanes(char *at, int64_t step, int64_t count, bool narrow, words x) {
    halves few = __builtin_convertvector(x, halves);
    const char *from = narrow ? (const char *)&few : (const char *)&x;
    int64_t size = narrow ? 2 : 4;
    if (step == 1 && count == LANES)
        memcpy(at, from, (size_t)size * LANES);
    else
        for (int64_t k = 0; k < count; k++)
            memcpy(at + k * step * size, from + k * size, (size_t)size);
}

static inline __attribute__((always_inline)) void convert_span(char *to, int64_t to_step,
                                                               const char *from, int64_t from_step,
                                                               int64_t count, direction way,
                                                               bool brain) {
    words x = read_lanes(from, from_step, count, way == LOAD);
    if (way != LOAD) x = narrowed(x, brain);
    write_lanes(to, to_step, count, way == STORE, way == STORE ? x : widened(x, brain));
}

static inline __attribute__((always_inline)) void
convert(const ab_instruction *ins, const ab_sweep_tile *tile, direction way) {
    ab_rows to = tile->reg[ins->out], from = tile->reg[ins->in[0]];
    bool brain = (way == LOAD ? ins->from : ins->to) == ABELE_BFLOAT16;
    int64_t to_size = way == STORE ? 2 : 4, from_size = way == LOAD ? 2 : 4, cols = tile->cols;
    int64_t dense = to.step == 1 && from.step == 1 ? cols / LANES * LANES : 0;
    for (int64_t i = 0; i < tile->rows; i++) {
        char *y = (char *)to.data + i * to.row * to_size;
        const char *x = (const char *)from.data + i * from.row * from_size;
        for (int64_t j = 0; j < dense; j += LANES)
            convert_span(y + j * to_size, 1, x + j * from_size, 1, LANES, way, brain);
        for (int64_t j = dense; j < cols; j += LANES)
            convert_span(y + j * to.step * to_size, to.step, x + j * from.step * from_size,
                         from.step, ab_min64(LANES, cols - j), way, brain);
    }
}

void ab_load_halves(const ab_instruction *ins, const ab_sweep_tile *tile) {
    convert(ins, tile, LOAD);
}
void ab_store_halves(const ab_instruction *ins, const ab_sweep_tile *tile) {
    convert(ins, tile, STORE);
}
void ab_round_to_halves(const ab_instruction *ins, const ab_sweep_tile *tile) {
    convert(ins, tile, ROUND);
}
