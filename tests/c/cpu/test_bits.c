// The primitives on the bits of integers, against arithmetic on 128 bits.
#include <string.h>

#include "base/element.h"
#include "support/program.h"
#include "test.h"

enum { ROWS = 70, COLS = 131 };

static const ab_op ops[] = {AB_OP_AND, AB_OP_OR, AB_OP_XOR, AB_OP_SHIFT_LEFT, AB_OP_SHIFT_RIGHT};

static ab_value *random_bytes(ab_trial *t, ab_type type) {
    ab_value *x = ab_trial_input(t, type, 0, 1);
    uint8_t *bytes = t->inputs[t->input_count - 1];
    for (size_t i = 0; i < ab_bytes(&type); i++) bytes[i] = (uint8_t)ab_roll(&t->dice, 0, 255);
    return x;
}

// x lies transposed, and each column of the counts shifts by another number from -2 to 67.
static void build(ab_graph *g, ab_trial *t) {
    ab_value *x = random_bytes(t, AB_SHAPE(t->dtype, COLS, ROWS));
    ab_value *masks = random_bytes(t, AB_SHAPE(t->dtype, COLS));
    ab_value *counts = ab_trial_input(t, AB_SHAPE(t->dtype, COLS), 0, 1);
    for (int64_t j = 0; j < COLS; j++) ab_store_int(t->inputs[2], t->dtype, j, j % 70 - 2);
    x = ab_move_axis(g, x, 0, 1);
    for (size_t k = 0; k < AB_LEN(ops); k++)
        ab_trial_output(t, ab_binary(g, ops[k], x, k < 3 ? masks : counts));
    static const abele_dtype same_size[] = {
        [1] = ABELE_UINT8, [2] = ABELE_FLOAT16, [4] = ABELE_FLOAT32, [8] = ABELE_FLOAT64};
    ab_trial_output(t, ab_bitcast(g, x, same_size[abele_dtype_size(t->dtype)]));
}

static __int128 element(const ab_trial *t, size_t input, int64_t index) {
    int64_t bits = ab_load_int(t->inputs[input], t->dtype, index);
    return t->dtype == ABELE_UINT64 ? (__int128)(uint64_t)bits : bits;
}

static __int128 expected(const ab_trial *t, size_t output, int64_t row, int64_t col) {
    __int128 x = element(t, 0, col * ROWS + row), y = element(t, output < 3 ? 1 : 2, col);
    int count = y < 0 || y > 64 ? 64 : (int)y;
    switch (output < AB_LEN(ops) ? ops[output] : AB_OP_BITCAST) {
    case AB_OP_AND: return x & y;
    case AB_OP_OR: return x | y;
    case AB_OP_XOR: return x ^ y;
    case AB_OP_SHIFT_LEFT: return (__int128)((unsigned __int128)x << count);
    case AB_OP_SHIFT_RIGHT: return x >> count;
    default: return x;
    }
}

static void check_outputs(ab_test *t, const ab_trial *trial) {
    size_t size = abele_dtype_size(trial->dtype);
    for (size_t k = 0; k < trial->output_count; k++) {
        const char *got = ab_at(trial->program.outputs[k]);
        for (int64_t i = 0; i < (int64_t)ROWS * COLS; i++, got += size) {
            uint64_t wanted = (uint64_t)expected(trial, k, i / COLS, i % COLS);
            AB_REQUIRE(t, memcmp(got, &wanted, size) == 0, "%s, output %zu, element %" PRId64,
                       abele_dtype_name(trial->dtype), k, i);
        }
    }
}

static void test_every_integer_type(ab_test *t) {
    static const abele_dtype types[] = {ABELE_INT8,  ABELE_UINT8,  ABELE_INT16, ABELE_UINT16,
                                        ABELE_INT32, ABELE_UINT32, ABELE_INT64, ABELE_UINT64};
    for (size_t i = 0; i < 2 * AB_LEN(types); i++) {
        ab_trial trial = {
            .build = build, .dice.seed = i, .dtype = types[i / 2], .threads = i % 2 ? 3 : 1};
        abele_status status = ab_trial_start(&trial);
        AB_CHECK(t, status == ABELE_OK, "%s", trial.err.message);
        if (status == ABELE_OK) check_outputs(t, &trial);
        ab_trial_free(&trial);
    }
}

AB_TEST_MAIN(test_every_integer_type)
