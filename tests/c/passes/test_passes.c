// Each pass changes no result, and does what it is there for.
#include <math.h>

#include "support/random_graph.h"
#include "test.h"

#define F32(...) AB_SHAPE(ABELE_FLOAT32, __VA_ARGS__)

static ab_value *input(ab_trial *t, ab_type type) { return ab_trial_input(t, type, -1, 1); }

// The gradient of four slices that are read out of order, and of two that overlap.
static void sliced_work(ab_graph *g, ab_trial *t) {
    static const int64_t starts[] = {2, 0, 6, 4, 0, 3};
    ab_value *x[] = {input(t, F32(3, 8)), input(t, F32(3, 8))}, *y = ab_number(g, x[0], 1);
    for (size_t i = 0; i < AB_LEN(starts); i++) {
        ab_value *part = ab_slice_axis(g, x[i / 4], 1, starts[i], i < 4 ? 2 : 4);
        y = ab_mul(g, y, ab_sum(g, part, AB_AXIS(1)));
    }
    ab_trial_gradients(t, y, x, 2);
}

static void test_on_against_off(ab_test *t) {
    static void (*const builds[])(ab_graph *, ab_trial *) = {ab_random_chain,     ab_random_chain,
                                                             ab_random_matmul,    ab_random_conv,
                                                             ab_random_attention, sliced_work};
    for (uint64_t seed = 1000; seed < 1000 + ab_test_cases(72); seed++) {
        ab_trial base = {
            .build = builds[seed % AB_LEN(builds)], .dice.seed = seed, .dtype = ABELE_FLOAT32};
        ab_trial none = base;
        none.disabled = AB_PASS_ALL;
        bool ran = ab_trial_start(&none) == ABELE_OK;
        AB_CHECK(t, ran, "seed %" PRIu64 ": %s", seed, none.err.message);
        for (unsigned pass = 1; ran && pass < AB_PASS_RECOGNIZE; pass <<= 1)
            for (int alone = 0; alone < 2; alone++) {
                ab_trial some = base;
                some.disabled = alone ? AB_PASS_ALL & ~pass : pass;
                double distance =
                    ab_trial_start(&some) == ABELE_OK ? ab_trial_distance(&some, &none) : 1;
                AB_CHECK(t, distance < 2e-5, "seed %" PRIu64 " without passes %#x: %g %s", seed,
                         some.disabled, distance, some.err.message);
                ab_trial_free(&some);
            }
        ab_trial_free(&none);
    }
}

static void constant_work(ab_graph *g, ab_trial *t) {
    ab_value *table = ab_unary(g, AB_OP_EXP, ab_iota(g, ABELE_FLOAT32, 4));
    ab_trial_output(t, ab_add(g, input(t, F32(4)), table));
}

static void idle_work(ab_graph *g, ab_trial *t) {
    ab_value *x = ab_shift(g, ab_neg(g, ab_neg(g, ab_scale(g, input(t, F32(4)), 1))), 0);
    ab_trial_output(t, ab_binary(g, AB_OP_POW, x, ab_number(g, x, 2)));
}

static void repeated_work(ab_graph *g, ab_trial *t) {
    ab_value *x = input(t, F32(4)), *y = input(t, F32(4)), *sum = ab_add(g, x, y);
    ab_trial_output(t, ab_mul(g, sum, ab_add(g, y, x)));
}

static void convolutions(ab_graph *g, ab_trial *t) {
    const ab_window window = {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}, 1};
    ab_value *x = input(t, F32(2, 4, 5, 5)), *w = input(t, F32(3, 3, 4, 4));
    for (int i = 0; i < 3; i++)
        x = ab_unary(g, AB_OP_RELU, AB_EMIT(g, AB_OP_CONV, &(ab_attr){.window = window}, x, w));
    ab_trial_output(t, ab_sum(g, x, AB_AXES(2, 4)));
}

static void squared_error(ab_graph *g, ab_trial *t) {
    ab_value *x = input(t, F32(8, 8)), *error = ab_sub(g, x, input(t, F32(8)));
    ab_trial_output(t, ab_sum(g, ab_mul(g, error, error), AB_AXIS(0)));
}

// Descent on a stack of layers, with all updates at the end.
static void descent(ab_graph *g, ab_trial *t) {
    enum { LAYERS = 6 };
    ab_value *weights[LAYERS], *gradients[LAYERS], *x = input(t, F32(32, 32));
    for (int i = 0; i < LAYERS; i++) {
        weights[i] = ab_trial_state(t, F32(32, 32), -0.3, 0.3);
        x = ab_unary(g, AB_OP_TANH, ab_matmul(g, x, weights[i]));
    }
    ab_differentiate(g, x, weights, LAYERS, gradients);
    for (size_t i = 0; i < LAYERS; i++)
        ab_assign(g, ab_sub(g, weights[i], ab_scale(g, gradients[i], 0.1)), i);
}

static void descent_on_rows(ab_graph *g, ab_trial *t) {
    ab_value *table = ab_trial_state(t, F32(320, 32), -1, 1), *gradient;
    ab_value *picks = ab_trial_input(t, AB_SHAPE(ABELE_INT64, 4), 0, 320);
    ab_differentiate(g, ab_unary(g, AB_OP_TANH, ab_gather(g, table, picks, 0)), &table, 1,
                     &gradient);
    ab_assign(g, ab_sub(g, table, ab_scale(g, gradient, 0.1)), 0);
}

static size_t kernels(const ab_trial *trial) { return trial->program.kernel_count; }
static size_t copies(const ab_trial *trial) { return (size_t)ab_trial_count(trial, AB_OP_COPY); }
static size_t unslices(const ab_trial *trial) {
    return (size_t)ab_trial_count(trial, AB_OP_UNSLICE);
}
static size_t late_writes(const ab_trial *trial) { return trial->program.write_count; }
static size_t matrices(const ab_trial *trial) {
    return trial->program.arena_bytes / sizeof(float[32][32]);
}

static void test_each_pass_acts(ab_test *t) {
    static const struct {
        const char *name;
        unsigned pass, also_off;
        void (*build)(ab_graph *, ab_trial *);
        size_t (*measure)(const ab_trial *);
        size_t on, off;
    } cases[] = {
        {"fold", AB_PASS_FOLD, AB_PASS_FUSE, constant_work, kernels, 1, 2},
        {"simplify", AB_PASS_SIMPLIFY, AB_PASS_FUSE, idle_work, kernels, 1, 5},
        {"simplify", AB_PASS_SIMPLIFY, 0, sliced_work, unslices, 2, 6},
        {"cse", AB_PASS_CSE, AB_PASS_FUSE, repeated_work, kernels, 2, 3},
        {"layout", AB_PASS_LAYOUT, AB_PASS_FUSE, convolutions, copies, 1, 3},
        {"fuse", AB_PASS_FUSE, 0, squared_error, kernels, 1, 3},
        {"epilogue", AB_PASS_EPILOGUE, AB_PASS_OUTLINE, convolutions, kernels, 5, 7},
        {"epilogue", AB_PASS_EPILOGUE, 0, descent_on_rows, matrices, 0, 10},
        {"schedule", AB_PASS_SCHEDULE, 0, descent, matrices, 7, 11},
        {"reuse", AB_PASS_REUSE, 0, descent, late_writes, 0, 6},
    };
    for (size_t i = 0; i < 2 * AB_LEN(cases); i++) {
        bool off = i % 2;
        ab_trial trial = {.build = cases[i / 2].build,
                          .disabled = cases[i / 2].also_off | (off ? cases[i / 2].pass : 0)};
        abele_status status = ab_trial_start(&trial);
        size_t got = cases[i / 2].measure(&trial);
        AB_CHECK(t, status == ABELE_OK && got == (off ? cases[i / 2].off : cases[i / 2].on),
                 "%s %s: %zu %s", cases[i / 2].name, off ? "off" : "on", got, trial.err.message);
        ab_trial_free(&trial);
    }
}

// Updates that read each other's old values, one transposed, and that a guard follows.
static void tangled_updates(ab_graph *g, ab_trial *t) {
    ab_value *a = ab_trial_state(t, F32(40, 40), -1, 1), *b = ab_trial_state(t, F32(40, 40), -1, 1);
    ab_value *c = ab_trial_state(t, F32(40, 40), -1, 1),
             *go = ab_trial_input(t, AB_SHAPE(ABELE_BOOL, 1), 1, 2);
    ab_assign(g, ab_add(g, a, ab_transpose(g, a, (const int[]){1, 0})), 0);
    ab_assign(g, a, 1);
    ab_assign(g, ab_sub(g, c, ab_matmul(g, c, b)), 2);
    ab_guard(g, go, go, ABELE_INVALID, "the flag is");
}

static void test_state_changes_all_at_once_or_not_at_all(ab_test *t) {
    enum { COUNT = 40 * 40 };
    ab_trial on = {.build = tangled_updates, .threads = 3},
             off = {.build = tangled_updates, .disabled = AB_PASS_ALL};
    bool ran = ab_trial_start(&on) == ABELE_OK && ab_trial_start(&off) == ABELE_OK;
    AB_CHECK(t, ran, "%s%s", on.err.message, off.err.message);
    if (ran) {
        *(bool *)on.inputs[0] = false;
        AB_CHECK(
            t, ab_trial_rerun(&on) == ABELE_INVALID && strcmp(on.err.message, "the flag is 0") == 0,
            "%s", on.err.message);
    }
    int wrong = 0;
    for (int i = 0; ran && i < 3 * COUNT; i++)
        wrong += !(fabsf(((float *)on.states[i / COUNT])[i % COUNT] -
                         ((float *)off.states[i / COUNT])[i % COUNT]) < 1e-5);
    AB_CHECK(t, wrong == 0, "%d elements of state differ", wrong);
    ab_trial_free(&on);
    ab_trial_free(&off);
}

static void half_round_trip(ab_graph *g, ab_trial *t) {
    ab_value *x = ab_unary(g, AB_OP_EXP, input(t, AB_SHAPE(ABELE_FLOAT16, 50)));
    ab_value *back = ab_cast(g, ab_widen(g, x), ABELE_FLOAT16);
    ab_trial_output(t, ab_binary(g, AB_OP_EQ, x, back));
    ab_trial_output(t, ab_sub(g, x, back));
}

static void test_a_fused_half_equals_its_own_copy(ab_test *t) {
    ab_trial off = {.build = half_round_trip, .disabled = AB_PASS_ALL};
    bool ran = ab_trial_start(&off) == ABELE_OK;
    for (unsigned disabled = 0; disabled <= AB_PASS_SIMPLIFY; disabled += AB_PASS_SIMPLIFY) {
        ab_trial on = {.build = half_round_trip, .disabled = disabled};
        AB_CHECK(t, ran && ab_trial_start(&on) == ABELE_OK && ab_trial_distance(&on, &off) == 0,
                 "without passes %#x %s", disabled, on.err.message);
        ab_trial_free(&on);
    }
    ab_trial_free(&off);
}

enum { LONG_COUNT = 600001 };

static void long_count(ab_graph *g, ab_trial *t) {
    ab_iota(g, ABELE_INT64, (int64_t)1 << 40);
    ab_trial_output(t, ab_iota(g, ABELE_FLOAT32, LONG_COUNT));
}

static void test_a_long_iota_is_computed_in_the_program(ab_test *t) {
    ab_trial trial = {.build = long_count};
    int64_t right = 0;
    if (ab_trial_start(&trial) == ABELE_OK)
        for (int64_t i = 0; i < LONG_COUNT; i++)
            right += ab_trial_result(&trial, 0, i) == (double)i;
    AB_CHECK(t, right == LONG_COUNT && trial.program.const_bytes < LONG_COUNT * sizeof(float),
             "%" PRId64 " are right %s", right, trial.err.message);
    ab_trial_free(&trial);
}

static void test_list_of_passes(ab_test *t) {
    unsigned passes;
    abele_error err;
    AB_CHECK(t,
             ab_passes_without("cse, fuse", &passes, &err) == ABELE_OK &&
                 passes == (AB_PASS_ALL & ~(AB_PASS_CSE | AB_PASS_FUSE)),
             "got %#x", passes);
    AB_CHECK(t,
             ab_passes_without("fold,fus", &passes, &err) == ABELE_INVALID &&
                 strstr(err.message, "'fus'"),
             "a typo passed");
}

AB_TEST_MAIN(test_on_against_off, test_each_pass_acts, test_state_changes_all_at_once_or_not_at_all,
             test_a_long_iota_is_computed_in_the_program, test_a_fused_half_equals_its_own_copy,
             test_list_of_passes)
