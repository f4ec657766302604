// The float32 kernels of every instruction set against plain C, and against the float64 loops,
// which share none of their arithmetic.
#include "support/random_graph.h"
#include "test.h"

static void compare_isas(ab_test *t, void (*build)(ab_graph *, ab_trial *), const char *name,
                         uint64_t cases) {
    static const int threads[] = {1, 2, 3, 7, 2, 1, 3, 64};
    for (uint64_t seed = 0; seed < ab_test_cases(cases); seed++) {
        ab_trial exact = {
            .build = build, .dice.seed = seed, .dtype = ABELE_FLOAT64, .disabled = AB_PASS_ALL};
        ab_trial plain = {
            .build = build, .dice.seed = seed, .dtype = ABELE_FLOAT32, .isa = &ab_isa_plain};
        bool ran = ab_trial_start(&exact) == ABELE_OK && ab_trial_start(&plain) == ABELE_OK;
        AB_CHECK(t, ran, "%s %" PRIu64 ": %s%s", name, seed, exact.err.message, plain.err.message);
        for (size_t i = 0; ran && ab_test_isa(i); i++) {
            ab_trial got = {.build = build,
                            .dice.seed = seed,
                            .dtype = ABELE_FLOAT32,
                            .isa = ab_test_isa(i),
                            .threads = threads[(seed + i) % AB_LEN(threads)]};
            bool ok = ab_trial_start(&got) == ABELE_OK;
            double from_exact = ok ? ab_trial_distance(&got, &exact) : 1,
                   from_plain = ok ? ab_trial_distance(&got, &plain) : 1;
            AB_CHECK(t, from_exact < 5e-5 && from_plain < 5e-5,
                     "%s %" PRIu64 " on %s, %d threads: %g from float64, %g from plain C %s", name,
                     seed, got.isa->name, got.threads, from_exact, from_plain, got.err.message);
            ab_trial_free(&got);
        }
        ab_trial_free(&exact);
        ab_trial_free(&plain);
    }
}

// Descent on an embedding, at times with padding or a tied projection. Rows are picked repeatedly.
static void embedding(ab_graph *g, ab_trial *t) {
    int64_t rows = ab_roll(&t->dice, 3, 900), cols = ab_roll(&t->dice, 14, 300);
    ab_value *table = ab_trial_input(t, AB_SHAPE(t->dtype, rows, cols), -1, 1), *gradient;
    ab_value *picks = ab_trial_input(t, AB_SHAPE(ABELE_INT64, 2, ab_roll(&t->dice, 0, 40)), 0,
                                     (double)ab_roll(&t->dice, 1, rows));
    ab_value *y = ab_unary(g, AB_OP_TANH, ab_gather(g, table, picks, 0));
    if (!ab_roll(&t->dice, 0, 3)) y = ab_matmul(g, y, ab_transpose(g, table, (const int[]){1, 0}));
    ab_differentiate(g, y, &table, 1, &gradient);
    if (ab_roll(&t->dice, 0, 1))
        gradient = ab_mul(g, gradient, ab_trial_input(t, AB_SHAPE(t->dtype, rows, 1), 0, 1));
    ab_trial_output(t, ab_sub(g, table, ab_scale(g, gradient, 0.1)));
    if (!ab_roll(&t->dice, 0, 3)) ab_trial_output(t, gradient);
}

static void test_embedding(ab_test *t) { compare_isas(t, embedding, "embedding", 16); }
static void test_matmul(ab_test *t) { compare_isas(t, ab_random_matmul, "matmul", 120); }
static void test_skinny(ab_test *t) { compare_isas(t, ab_random_skinny_matmul, "skinny", 16); }
static void test_conv(ab_test *t) { compare_isas(t, ab_random_conv, "conv", 120); }
static void test_winograd(ab_test *t) { compare_isas(t, ab_random_conv_3x3, "3x3", 16); }
static void test_depthwise(ab_test *t) {
    compare_isas(t, ab_random_depthwise_3x3, "depthwise", 12);
}
static void test_pointwise(ab_test *t) { compare_isas(t, ab_random_conv_1x1, "1x1", 16); }
static void test_pool(ab_test *t) { compare_isas(t, ab_random_pool, "pool", 50); }
static void test_softmax(ab_test *t) { compare_isas(t, ab_random_softmax, "softmax", 30); }
static void test_attention(ab_test *t) { compare_isas(t, ab_random_attention, "attention", 100); }
static void test_indexing(ab_test *t) { compare_isas(t, ab_random_indexing, "indexing", 40); }
static void test_sweeps(ab_test *t) { compare_isas(t, ab_random_chain, "chain", 120); }

static void test_threads_give_the_same_bits_each_run(ab_test *t) {
    static void (*const builds[])(ab_graph *, ab_trial *) = {ab_random_attention,
                                                             ab_random_indexing};
    for (uint64_t seed = 0; seed < ab_test_cases(30); seed++) {
        ab_trial first = {.build = builds[seed % 2],
                          .dice.seed = seed,
                          .dtype = ABELE_FLOAT32,
                          .threads = 2 + (int)(seed % 5)};
        ab_trial second = first;
        bool ran = ab_trial_start(&first) == ABELE_OK && ab_trial_start(&second) == ABELE_OK &&
                   ab_trial_rerun(&second) == ABELE_OK;
        AB_CHECK(t, ran && ab_trial_distance(&first, &second) == 0, "seed %" PRIu64 " %s", seed,
                 first.err.message);
        ab_trial_free(&first);
        ab_trial_free(&second);
    }
}

static void test_some_instruction_set_runs(ab_test *t) {
    for (size_t i = 0; ab_test_isa(i); i++) printf("instruction set: %s\n", ab_test_isa(i)->name);
    AB_CHECK(t, ab_test_isa(0), "this machine lacks the instruction set in ABELE_TEST_ISA");
}

AB_TEST_MAIN(test_some_instruction_set_runs, test_matmul, test_skinny, test_conv, test_winograd,
             test_pointwise, test_depthwise, test_pool, test_softmax, test_attention, test_indexing,
             test_embedding, test_sweeps, test_threads_give_the_same_bits_each_run)
