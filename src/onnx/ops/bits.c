// Operators on the bits of integers, and the packing of small codes into words.
#include "onnx/ops/indexing.h"

static ab_value *lower_bitwise(ab_graph *g, ab_call *c) {
    return ab_binary(g, (ab_op)c->variant, c->in[0], c->in[1]);
}

static ab_value *lower_bitwise_not(ab_graph *g, ab_call *c) {
    return ab_binary(g, AB_OP_XOR, c->in[0], ab_int_scalar(g, c->in[0]->type.dtype, -1));
}

static ab_value *lower_bit_shift(ab_graph *g, ab_call *c) {
    ab_required_attr(c, "direction", ABELE_ATTR_STRING);
    bool right = ab_choice_attr(c, "direction", "LEFT, RIGHT");
    return ab_binary(g, right ? AB_OP_SHIFT_RIGHT : AB_OP_SHIFT_LEFT, c->in[0], c->in[1]);
}

static ab_value *lower_bit_cast(ab_graph *g, ab_call *c) {
    ab_required_attr(c, "to", ABELE_ATTR_INT);
    return ab_bitcast(g, c->in[0], ab_dtype_attr(c, "to", ABELE_NO_TYPE));
}

// ---- Pack and Unpack ----

// Each `digits` codes form one number in base `radix`, which takes `width` bits.
typedef struct {
    int64_t radix, digits, width;
    int64_t powers[63];
} packing;

static packing read_packing(ab_graph *g, ab_call *c) {
    const ab_onnx_attr *bits = ab_find_attr(c, "bits", ABELE_ATTR_INT);
    const ab_onnx_attr *radix = ab_find_attr(c, "radix", ABELE_ATTR_INT);
    const ab_onnx_attr *digits = ab_find_attr(c, "group_size", ABELE_ATTR_INT);
    AB_EXPECT(g, bits ? !radix && !digits : radix && digits,
              "it must have either 'bits', or both 'radix' and 'group_size'");
    AB_EXPECT(g, !bits || (bits->i >= 1 && bits->i <= 8),
              "'bits' is %" PRId64 ", but must be from 1 to 8", bits->i);
    packing p = {.radix = bits ? 1 << bits->i : radix->i, .digits = bits ? 1 : digits->i};
    bool sound = p.radix >= 2 && p.radix <= 256 && p.digits >= 1;
    int64_t limit = 1;
    for (int64_t i = 0; sound && i < p.digits; i++) {
        p.powers[i] = limit;
        sound = !__builtin_mul_overflow(limit, p.radix, &limit);
    }
    AB_EXPECT(g, sound,
              "'radix' is %" PRId64 " and 'group_size' is %" PRId64
              ", but a group must be 1 or more digits in a base from 2 to 256 that fit int64",
              p.radix, p.digits);
    p.width = 64 - __builtin_clzll((uint64_t)limit - 1);
    return p;
}

static int64_t word_bits(ab_graph *g, abele_dtype dtype) {
    AB_EXPECT(g, dtype == ABELE_UINT8 || dtype == ABELE_UINT32,
              "packed words must be uint8 or uint32, but are %s", abele_dtype_name(dtype));
    return 8 * (int64_t)abele_dtype_size(dtype);
}

// Reads the last axis, of int64 fields that are `from` bits wide, as `count` fields of `to` bits.
static ab_value *regroup(ab_graph *g, ab_value *x, int64_t from, int64_t to, int64_t count) {
    int last = x->type.rank - 1;
    int64_t overlaps = ab_ceil_div(to, from) + (from % to && to % from);
    x = ab_fit_axis(g, x, last, ab_ceil_div(count * to, from) + overlaps);
    ab_value *start = ab_scale(g, ab_iota(g, ABELE_INT64, count), (double)to);
    ab_value *first = ab_div(g, start, ab_number(g, start, (double)from)), *y = ab_number(g, x, 0);
    for (int64_t i = 0; i < overlaps; i++) {
        ab_value *at = ab_shift(g, first, (double)i), *field = ab_gather(g, x, at, last);
        ab_value *ahead = ab_sub(g, ab_scale(g, at, (double)from), start);
        // The shift by a negative count gives 0.
        y = ab_binary(g, AB_OP_OR, y, ab_binary(g, AB_OP_SHIFT_LEFT, field, ahead));
        y = ab_binary(g, AB_OP_OR, y, ab_binary(g, AB_OP_SHIFT_RIGHT, field, ab_neg(g, ahead)));
    }
    return ab_binary(g, AB_OP_AND, y, ab_int_scalar(g, ABELE_INT64, INT64_MAX >> (63 - to)));
}

static ab_value *lower_pack(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    AB_EXPECT(g, x->type.dtype == ABELE_UINT8, "'X' must be uint8, but is %s",
              ab_type_text(&x->type).text);
    packing p = read_packing(g, c);
    abele_dtype dtype = ab_dtype_attr(c, "output_type", ABELE_UINT8);
    int last = x->type.rank - 1, axis = ab_axis_attr(c, -1, x->type.rank);
    int64_t word = word_bits(g, dtype), groups = ab_ceil_div(x->type.dim[axis], p.digits);
    ab_guard_range(g, x, 0, (double)p.radix - 1, "X");

    x = ab_fit_axis(g, ab_move_axis(g, x, axis, last), last, groups * p.digits);
    ab_type grouped = ab_insert_dim(g, &x->type, last, groups);
    grouped.dim[last + 1] = p.digits;
    ab_value *digits = ab_cast(g, ab_reshape(g, x, &grouped), ABELE_INT64);
    ab_value *terms = ab_mul(g, digits, ab_int_list(g, p.powers, p.digits));
    ab_value *numbers = ab_squeeze(g, ab_sum(g, terms, AB_AXIS(last + 1)), AB_AXIS(last + 1));
    ab_value *words = regroup(g, numbers, p.width, word, ab_ceil_div(groups * p.width, word));
    return ab_move_axis(g, ab_cast(g, words, dtype), last, axis);
}

static ab_value *lower_unpack(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    packing p = read_packing(g, c);
    int last = x->type.rank - 1, axis = ab_axis_attr(c, -1, x->type.rank);
    ab_index_input(c, 1, "count");
    int64_t word = word_bits(g, x->type.dtype), count = ab_known_int(c, 1, "count");
    int64_t groups = count >= 0 && count < AB_MAX_ELEMENTS ? ab_ceil_div(count, p.digits) : -1;
    AB_EXPECT(g, groups >= 0 && ab_ceil_div(groups * p.width, word) == x->type.dim[axis],
              "axis %d of %s does not hold a 'count' of %" PRId64 " codes", axis,
              ab_type_text(&x->type).text, count);

    x = ab_cast(g, ab_move_axis(g, x, axis, last), ABELE_INT64);
    ab_value *numbers = regroup(g, x, word, p.width, groups);
    ab_type listed = numbers->type;
    listed.dim[last] *= p.digits;
    ab_value *high =
        ab_div(g, ab_unsqueeze(g, numbers, last + 1), ab_int_list(g, p.powers, p.digits));
    ab_value *digits = ab_binary(g, AB_OP_REM, high, ab_number(g, high, (double)p.radix));
    ab_value *codes = ab_reshape(g, ab_cast(g, digits, ABELE_UINT8), &listed);
    return ab_move_axis(g, ab_fit_axis(g, codes, last, count), last, axis);
}

const ab_operator ab_bits_operators[] = {
    {"BitCast", 26, 1, 1, 1, AB_ANY_TYPE, lower_bit_cast, 0},
    {"BitShift", 11, 2, 2, 1, AB_INTEGERS | AB_ALIKE, lower_bit_shift, 0},
    {"BitwiseAnd", 18, 2, 2, 1, AB_INTEGERS | AB_ALIKE, lower_bitwise, AB_OP_AND},
    {"BitwiseNot", 18, 1, 1, 1, AB_INTEGERS, lower_bitwise_not, 0},
    {"BitwiseOr", 18, 2, 2, 1, AB_INTEGERS | AB_ALIKE, lower_bitwise, AB_OP_OR},
    {"BitwiseXor", 18, 2, 2, 1, AB_INTEGERS | AB_ALIKE, lower_bitwise, AB_OP_XOR},
    {"Pack", 29, 1, 1, 1, AB_INTEGERS, lower_pack, 0},
    {"Unpack", 29, 2, 2, 1, AB_INTEGERS, lower_unpack, 0},
    {0},
};
