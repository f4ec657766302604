// DequantizePacked: the block formats of GGUF files. Each decoder takes int32 bytes, with a row
// for each block, and gives a row of float32 for each.
#include <string.h>

#include "onnx/lower/call.h"

// ---- Fields ----

static ab_value *bytes_at(ab_graph *g, ab_value *blocks, int start, int count) {
    return ab_slice_axis(g, blocks, 1, start, count);
}

static ab_value *real(ab_graph *g, ab_value *x) { return ab_cast(g, x, ABELE_FLOAT32); }

static ab_value *low_bits(ab_graph *g, ab_value *x, int count) {
    return ab_binary(g, AB_OP_AND, x, ab_number(g, x, (1 << count) - 1));
}

static ab_value *high_bits(ab_graph *g, ab_value *x, int from) {
    return ab_binary(g, AB_OP_SHIFT_RIGHT, x, ab_number(g, x, from));
}

// `low`, which has `bits` bits, with `high` above it.
static ab_value *joined(ab_graph *g, ab_value *low, int bits, ab_value *high) {
    return ab_add(g, low, ab_scale(g, high, 1 << bits));
}

static ab_value *side_by_side(ab_graph *g, ab_value *left, ab_value *right) {
    return ab_concat(g, (ab_value *[]){left, right}, 2, 1);
}

static ab_value *word_at(ab_graph *g, ab_value *b, int at) {
    return joined(g, bytes_at(g, b, at, 1), 8, bytes_at(g, b, at + 1, 1));
}

static ab_value *half_at(ab_graph *g, ab_value *b, int at) {
    return real(g, ab_bitcast(g, ab_cast(g, word_at(g, b, at), ABELE_UINT16), ABELE_FLOAT16));
}

static ab_value *signed_at(ab_graph *g, ab_value *b, int start, int count) {
    return ab_cast(g, bytes_at(g, b, start, count), ABELE_INT8);
}

// Bytes as [blocks, runs, 1, run].
static ab_value *runs_at(ab_graph *g, ab_value *b, int start, int count, int run) {
    ab_type shape = {.rank = 4, .dim = {b->type.dim[0], count / run, 1, run}};
    return ab_reshape(g, bytes_at(g, b, start, count), &shape);
}

// Codes of `bits` bits. Each run of bytes gives the lowest code of all its bytes, then the next.
static ab_value *codes_at(ab_graph *g, ab_value *b, int start, int count, int bits, int run) {
    ab_value *shifts = ab_unsqueeze(g, ab_scale(g, ab_iota(g, ABELE_INT32, 8 / bits), bits), 1);
    ab_value *shifted = ab_binary(g, AB_OP_SHIFT_RIGHT, runs_at(g, b, start, count, run), shifts);
    return ab_flatten(g, low_bits(g, shifted, bits), 1);
}

// Applies each of a block's numbers to its own equal share of the block's elements.
static ab_value *by_shares(ab_graph *g, ab_op op, ab_value *x, ab_value *numbers) {
    int64_t shares = numbers->type.dim[1];
    ab_type shape = {.rank = 3, .dim = {x->type.dim[0], shares, x->type.dim[1] / shares}};
    ab_value *split = ab_reshape(g, real(g, x), &shape);
    return ab_flatten(g, ab_binary(g, op, split, ab_unsqueeze(g, real(g, numbers), 2)), 1);
}

static ab_value *scaled(ab_graph *g, ab_value *x, ab_value *scales) {
    return by_shares(g, AB_OP_MUL, x, scales);
}

static ab_value *look_up(ab_graph *g, ab_value *codes, const float table[16]) {
    return ab_gather(g, ab_const(g, &(ab_type){ABELE_FLOAT32, 1, {16}}, table), codes, 0);
}

#define DECODER(name) static ab_value *name(ab_graph *g, ab_value *b)

// ---- One scale for each block ----

static ab_value *nibbles_at(ab_graph *g, ab_value *b, int at) {
    return codes_at(g, b, at, 16, 4, 16);
}

static ab_value *five_bits_at(ab_graph *g, ab_value *b, int at) {
    return joined(g, nibbles_at(g, b, at + 4), 4, codes_at(g, b, at, 4, 1, 1));
}

// (codes - zero) * the half at `at`
static ab_value *centred(ab_graph *g, ab_value *b, int at, ab_value *codes, int zero) {
    return scaled(g, ab_shift(g, codes, -zero), half_at(g, b, at));
}

DECODER(q1_0) { return centred(g, b, 0, ab_scale(g, codes_at(g, b, 2, 16, 1, 1), 2), 1); }
DECODER(q2_0) { return centred(g, b, 0, codes_at(g, b, 2, 16, 2, 1), 1); }
DECODER(q4_0) { return centred(g, b, 0, nibbles_at(g, b, 2), 8); }
DECODER(q4_1) { return ab_add(g, centred(g, b, 0, nibbles_at(g, b, 4), 0), half_at(g, b, 2)); }
DECODER(q5_0) { return centred(g, b, 0, five_bits_at(g, b, 2), 16); }
DECODER(q5_1) { return ab_add(g, centred(g, b, 0, five_bits_at(g, b, 4), 0), half_at(g, b, 2)); }
DECODER(q8_0) { return centred(g, b, 0, signed_at(g, b, 2, 32), 0); }
DECODER(q8_1) { return centred(g, b, 0, signed_at(g, b, 4, 32), 0); }
DECODER(tq2_0) { return centred(g, b, 64, codes_at(g, b, 0, 64, 2, 32), 1); }

DECODER(q8_k) {
    ab_value *bits = joined(g, word_at(g, b, 0), 16, word_at(g, b, 2));
    return scaled(g, signed_at(g, b, 4, 256), ab_bitcast(g, bits, ABELE_FLOAT32));
}

// A byte is a fraction in base 3, of which this gives the first digits.
static ab_value *trits_at(ab_graph *g, ab_value *b, int start, int count, int digits) {
    static const int32_t powers[] = {1, 3, 9, 27, 81};
    ab_value *factors = ab_const(g, &(ab_type){ABELE_INT32, 2, {digits, 1}}, powers);
    ab_value *fractions = low_bits(g, ab_mul(g, runs_at(g, b, start, count, count), factors), 8);
    return ab_flatten(g, high_bits(g, ab_scale(g, fractions, 3), 8), 1);
}

DECODER(tq1_0) {
    ab_value *trits = side_by_side(g, trits_at(g, b, 0, 32, 5), trits_at(g, b, 32, 16, 5));
    return centred(g, b, 52, side_by_side(g, trits, trits_at(g, b, 48, 4, 4)), 1);
}

// ---- Quantized scales for the parts of a block ----

// The scales, and any offsets, are multiples of the half at `at` and of the one after it.
static ab_value *in_parts(ab_graph *g, ab_value *b, int at, ab_value *codes, ab_value *scales,
                          ab_value *offsets) {
    ab_value *y = scaled(g, codes, scaled(g, scales, half_at(g, b, at)));
    return offsets ? by_shares(g, AB_OP_SUB, y, scaled(g, offsets, half_at(g, b, at + 2))) : y;
}

DECODER(q2_k) {
    ab_value *pairs = bytes_at(g, b, 0, 16), *codes = codes_at(g, b, 16, 64, 2, 32);
    return in_parts(g, b, 80, codes, low_bits(g, pairs, 4), high_bits(g, pairs, 4));
}

DECODER(q3_k) {
    ab_value *codes = joined(g, codes_at(g, b, 32, 64, 2, 32), 2, codes_at(g, b, 0, 32, 1, 32));
    ab_value *scales = joined(g, codes_at(g, b, 96, 8, 4, 8), 4, codes_at(g, b, 104, 4, 2, 4));
    return in_parts(g, b, 108, ab_shift(g, codes, -4), ab_shift(g, scales, -32), NULL);
}

// Bytes 4 to 15 hold eight scales and eight offsets of 6 bits. The last four of each have their low
// bits in the last bytes, and their high bits above the first four.
static ab_value *with_six_bit_parts(ab_graph *g, ab_value *b, ab_value *codes) {
    ab_value *nibbles = codes_at(g, b, 12, 4, 4, 4), *numbers[2];
    for (int i = 0; i < 2; i++) {
        ab_value *first = bytes_at(g, b, 4 + 4 * i, 4);
        ab_value *last = joined(g, bytes_at(g, nibbles, 4 * i, 4), 4, high_bits(g, first, 6));
        numbers[i] = side_by_side(g, low_bits(g, first, 6), last);
    }
    return in_parts(g, b, 0, codes, numbers[0], numbers[1]);
}

DECODER(q4_k) { return with_six_bit_parts(g, b, codes_at(g, b, 16, 128, 4, 32)); }

DECODER(q5_k) {
    ab_value *low = codes_at(g, b, 48, 128, 4, 32);
    return with_six_bit_parts(g, b, joined(g, low, 4, codes_at(g, b, 16, 32, 1, 32)));
}

DECODER(q6_k) {
    ab_value *codes = joined(g, codes_at(g, b, 0, 128, 4, 64), 4, codes_at(g, b, 128, 64, 2, 32));
    return in_parts(g, b, 208, ab_shift(g, codes, -32), signed_at(g, b, 192, 16), NULL);
}

// ---- Codes that stand for uneven levels ----

static const float iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                     1,    13,   25,  38,  53,  69,  89,  113};
// Twice the values of a 4-bit float.
static const float fp4_levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

DECODER(iq4_nl) { return centred(g, b, 0, look_up(g, nibbles_at(g, b, 2), iq4_levels), 0); }

DECODER(iq4_xs) {
    ab_value *scales = joined(g, codes_at(g, b, 4, 4, 4, 1), 4, codes_at(g, b, 2, 2, 2, 1));
    ab_value *levels = look_up(g, codes_at(g, b, 8, 128, 4, 16), iq4_levels);
    return in_parts(g, b, 0, levels, ab_shift(g, scales, -32), NULL);
}

static ab_value *power_of_two(ab_graph *g, ab_value *exponent, int bias) {
    ab_value *two = ab_scalar(g, ABELE_FLOAT32, 2);
    return ab_binary(g, AB_OP_POW, two, real(g, ab_shift(g, exponent, -bias)));
}

DECODER(mxfp4) {
    ab_value *levels = look_up(g, nibbles_at(g, b, 1), fp4_levels);
    return scaled(g, levels, power_of_two(g, bytes_at(g, b, 0, 1), 128));
}

// The scales are 8-bit floats with no sign, whose NaN counts as zero.
DECODER(nvfp4) {
    ab_value *bytes = bytes_at(g, b, 0, 4), *exponent = low_bits(g, high_bits(g, bytes, 3), 4);
    ab_value *tiny = ab_equals(g, exponent, 0), *fraction = low_bits(g, bytes, 3);
    ab_value *digits = ab_where(g, tiny, ab_scale(g, fraction, 2), ab_shift(g, fraction, 8));
    digits = ab_fill_where(g, ab_equals(g, bytes, 127), 0, digits);
    ab_value *scales = scaled(g, digits, power_of_two(g, exponent, 11));
    return scaled(g, look_up(g, codes_at(g, b, 4, 32, 4, 8), fp4_levels), scales);
}

// ---- The operator ----

// Those without a decoder index large codebooks.
static const struct format {
    const char *name;
    int64_t elements, bytes; // of a block
    ab_value *(*decode)(ab_graph *g, ab_value *blocks);
} formats[] = {
    {"gguf:q1_0", 128, 18, q1_0},    {"gguf:q2_0", 64, 18, q2_0},
    {"gguf:q4_0", 32, 18, q4_0},     {"gguf:q4_1", 32, 20, q4_1},
    {"gguf:q5_0", 32, 22, q5_0},     {"gguf:q5_1", 32, 24, q5_1},
    {"gguf:q8_0", 32, 34, q8_0},     {"gguf:q8_1", 32, 36, q8_1},
    {"gguf:q2_k", 256, 84, q2_k},    {"gguf:q3_k", 256, 110, q3_k},
    {"gguf:q4_k", 256, 144, q4_k},   {"gguf:q5_k", 256, 176, q5_k},
    {"gguf:q6_k", 256, 210, q6_k},   {"gguf:q8_k", 256, 292, q8_k},
    {"gguf:tq1_0", 256, 54, tq1_0},  {"gguf:tq2_0", 256, 66, tq2_0},
    {"gguf:iq4_nl", 32, 18, iq4_nl}, {"gguf:iq4_xs", 256, 136, iq4_xs},
    {"gguf:mxfp4", 32, 17, mxfp4},   {"gguf:nvfp4", 64, 36, nvfp4},
    {"gguf:iq1_s", 256, 50, NULL},   {"gguf:iq1_m", 256, 56, NULL},
    {"gguf:iq2_xxs", 256, 66, NULL}, {"gguf:iq2_xs", 256, 74, NULL},
    {"gguf:iq2_s", 256, 82, NULL},   {"gguf:iq3_xxs", 256, 98, NULL},
    {"gguf:iq3_s", 256, 110, NULL},
};

static const struct format *read_format(ab_graph *g, ab_call *c) {
    const char *name = ab_required_attr(c, "format", ABELE_ATTR_STRING)->s;
    for (size_t i = 0; i < AB_LEN(formats); i++) {
        if (strcmp(formats[i].name, name) != 0) continue;
        if (formats[i].decode) return &formats[i];
        ab_raise(g, ABELE_UNSUPPORTED, "the codebook format '%s' is not supported", name);
    }
    ab_raise(g, ABELE_INVALID, "attribute 'format' is '%s', which is no format", name);
}

static ab_value *lower_dequantize_packed(ab_graph *g, ab_call *c) {
    const struct format *format = read_format(g, c);
    abele_dtype dtype = ab_dtype_attr(c, "output_dtype", ABELE_FLOAT32);
    ab_type type = ab_listed_shape(g, dtype, ab_required_ints(c, "shape"));
    ab_expect_valid(g, &type);
    AB_EXPECT(g, ab_is_float(dtype) && type.rank && type.dim[type.rank - 1] % format->elements == 0,
              "the result would be %s, but must be floats in rows of whole blocks of %" PRId64,
              ab_type_text(&type).text, format->elements);
    int64_t count = ab_elements(&type) / format->elements;
    ab_type payload = {ABELE_UINT8, 1, {count * format->bytes}};
    AB_EXPECT(g, ab_same_type(&c->in[0]->type, &payload), "'x' must be %s for shape %s, but is %s",
              ab_type_text(&payload).text, ab_shape_text(&type).text,
              ab_type_text(&c->in[0]->type).text);
    ab_value *blocks =
        ab_reshape(g, c->in[0], &(ab_type){.rank = 2, .dim = {count, format->bytes}});
    ab_value *y = format->decode(g, ab_cast(g, blocks, ABELE_INT32));
    return ab_reshape(g, ab_cast(g, y, dtype), &type);
}

const ab_operator ab_gguf_operators[] = {
    {"DequantizePacked", 29, 1, 1, 1, AB_INTEGERS, lower_dequantize_packed, 0},
    {0},
};
