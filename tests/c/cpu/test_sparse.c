// Products skip the zeros of an operand that has many, and give what the dense product gives.
#include <math.h>
#include <stdatomic.h>

#include "base/element.h"
#include "cpu/sparse_loops.h"
#include "support/program.h"
#include "test.h"

static const ab_sparse_loops *real_loops;
static atomic_int calls;

static void count_and_multiply(const ab_sparse_rows *rows) {
    calls++;
    real_loops->multiply(rows);
}

static ab_value *matrix(ab_graph *g, ab_trial *t, int64_t rows, int64_t cols, double density) {
    bool turned = ab_roll(&t->dice, 0, 1);
    ab_type type = turned ? AB_SHAPE(t->dtype, cols, rows) : AB_SHAPE(t->dtype, rows, cols);
    ab_value *x = ab_trial_input(t, type, 0, 1);
    void *data = t->inputs[t->input_count - 1];
    for (int64_t i = 0; i < rows * cols; i++) {
        double unit = ab_load_real(data, t->dtype, i);
        ab_store_real(data, t->dtype, i, unit < density ? (float)(2 * unit / density - 1) : 0);
    }
    return turned ? ab_move_axis(g, x, 0, 1) : x;
}

static void build(ab_graph *g, ab_trial *t) {
    uint64_t seed = t->dice.seed;
    int64_t m = ab_roll(&t->dice, 16, seed % 8 == 1 ? 420 : 50), k = ab_roll(&t->dice, 32, 210);
    int64_t n = ab_roll(&t->dice, 128, seed % 8 == 2 ? 560 : 200);
    ab_value *a = matrix(g, t, m, k, *(const double *)t->context), *b = matrix(g, t, k, n, 1);
    if (seed % 4 == 3)
        ab_store_real(t->inputs[1], t->dtype, ab_roll(&t->dice, 0, k * n - 1), INFINITY);
    if (seed % 3 == 0) a = ab_cast(g, ab_binary(g, AB_OP_LT, ab_number(g, a, 0), a), t->dtype);
    ab_value *y = ab_matmul(g, a, b);
    if (ab_roll(&t->dice, 0, 1)) y = ab_add(g, y, ab_trial_input(t, AB_SHAPE(t->dtype, n), -1, 1));
    ab_trial_output(t, y);
}

static void test_against_float64(ab_test *t) {
    static const int threads[] = {1, 2, 3, 7, 2, 1, 3, 64};
    static const double densities[] = {0.2, 0.02, 0.25, 0, 1};
    for (uint64_t seed = 0; seed < ab_test_cases(30); seed++) {
        const double *density = &densities[seed % AB_LEN(densities)];
        ab_trial base = {
            .build = build, .context = density, .dice.seed = seed, .dtype = ABELE_FLOAT32};
        ab_trial exact = base;
        exact.dtype = ABELE_FLOAT64;
        bool ran = ab_trial_start(&exact) == ABELE_OK;
        for (size_t i = 0; ab_test_isa(i); i++) {
            ab_isa counting = *ab_test_isa(i);
            real_loops = counting.sparse;
            counting.sparse = &(ab_sparse_loops){real_loops->find_nonzeros, count_and_multiply,
                                                 real_loops->is_finite};
            ab_trial got = base;
            got.isa = &counting;
            got.threads = threads[(seed + i) % AB_LEN(threads)];
            calls = 0;
            double apart =
                ran && ab_trial_start(&got) == ABELE_OK ? ab_trial_distance(&got, &exact) : 1;
            bool is_even =
                *density == 1 && seed % 3 == 0; // half of it is spikes, which may go either way
            AB_CHECK(t, apart < 1e-5 && (is_even || (calls > 0) == (*density < 1)),
                     "seed %" PRIu64 " on %s, %d threads: %g apart, %d calls %s", seed,
                     counting.name, got.threads, apart, (int)calls, got.err.message);
            ab_trial_free(&got);
        }
        ab_trial_free(&exact);
    }
}

AB_TEST_MAIN(test_against_float64)
