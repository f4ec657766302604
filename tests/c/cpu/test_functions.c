// The vectorised elementary functions against the C library's, in float64.
#include <float.h>
#include <math.h>

#include "support/program.h"
#include "test.h"

static double sigmoid(double x) { return 1 / (1 + exp(-x)); }
static double relu(double x) { return x < 0 ? 0 : x; }
static double sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }

static const struct {
    ab_op op;
    double (*exact)(double);
    double ulps;
} functions[] = {
    {AB_OP_EXP, exp, 2},         {AB_OP_LOG, log, 2},     {AB_OP_LOG1P, log1p, 4},
    {AB_OP_TANH, tanh, 3},       {AB_OP_ERF, erf, 2},     {AB_OP_SQRT, sqrt, 0.5},
    {AB_OP_SIGMOID, sigmoid, 4}, {AB_OP_FLOOR, floor, 0}, {AB_OP_ROUND, rint, 0},
    {AB_OP_RELU, relu, 0},       {AB_OP_SIGN, sign, 0},   {AB_OP_ABS, fabs, 0},
    {AB_OP_EXPM1, expm1, 3},     {AB_OP_SIN, sin, 2},     {AB_OP_COS, cos, 2},
};

static const float special[] = {0,       -0.0F,    1,        -1,        0.5F,   1.5F, -2.5F,
                                0.6F,    4,        88.72F,   88.73F,    -87.3F, -104, FLT_MIN,
                                FLT_MAX, -FLT_MAX, INFINITY, -INFINITY, NAN};

// Half of the numbers are spread over all exponents, and half lie where the functions bend.
static void build(ab_graph *g, ab_trial *t) {
    int64_t count = 2 * (int64_t)ab_test_cases(10001);
    ab_value *x = ab_trial_input(t, AB_SHAPE(ABELE_FLOAT32, count), -6, 6);
    float *data = t->inputs[0];
    for (int64_t i = 0; i < count / 2; i++)
        data[i] = i < (int64_t)AB_LEN(special)
                      ? special[i]
                      : ldexpf(data[i] + copysignf(1, data[i]), (int)ab_roll(&t->dice, -125, 125));
    for (int64_t i = count / 2; i < count; i += 4) data[i] *= 16;
    for (size_t k = 0; k < AB_LEN(functions); k++)
        ab_trial_output(t, ab_unary(g, functions[k].op, x));
}

static bool is_close(double got, double wanted, double ulps) {
    if (isnan(wanted) || isinf((float)wanted))
        return isnan(wanted) ? isnan(got) : got == (float)wanted;
    // Kernels flush denormals to zero.
    if (fabs(wanted) < FLT_MIN) return fabs(got - wanted) < FLT_MIN;
    return fabs(got - wanted) <= ulps * ldexp(FLT_EPSILON, ilogb(wanted));
}

static void check_function(ab_test *t, const ab_trial *trial, size_t k) {
    for (int64_t i = 0; i < ab_elements(&trial->input_types[0]); i++) {
        double x = ((const float *)trial->inputs[0])[i], got = ab_trial_result(trial, k, i),
               wanted = functions[k].exact(x);
        AB_REQUIRE(t, is_close(got, wanted, functions[k].ulps), "%s(%.9g) on %s is %.9g, not %.9g",
                   ab_ops[functions[k].op].name, x, trial->isa->name, got, wanted);
    }
}

static void test_accuracy(ab_test *t) {
    for (size_t i = 0; ab_test_isa(i); i++) {
        ab_trial trial = {.build = build, .isa = ab_test_isa(i)};
        abele_status status = ab_trial_start(&trial);
        AB_CHECK(t, status == ABELE_OK, "%s", trial.err.message);
        for (size_t k = 0; status == ABELE_OK && k < AB_LEN(functions); k++)
            check_function(t, &trial, k);
        ab_trial_free(&trial);
    }
}

// Outputs 2 k and 2 k + 1 are one function in float32 and in float64.
static void build_gelus(ab_graph *g, ab_trial *t) {
    ab_value *x = ab_trial_input(t, AB_SHAPE(ABELE_FLOAT32, 4001), -9, 9);
    for (size_t i = 0; i < AB_LEN(special); i++) ((float *)t->inputs[0])[i] = special[i];
    for (int k = 0; k < 8; k++)
        ab_trial_output(t, AB_EMIT(g, k & 2 ? AB_OP_GELU_SLOPE : AB_OP_GELU,
                                   &(ab_attr){.index = k & 4 ? AB_GELU_TANH : AB_GELU_ERF},
                                   k & 1 ? ab_cast(g, x, ABELE_FLOAT64) : x));
}

static double written_gelu(double x, bool tanh_form) {
    double u = sqrt(M_2_PI) * (x + 0.044715 * x * x * x);
    return x * (1 + (tanh_form ? tanh(u) : erf(x * M_SQRT1_2))) / 2;
}

static bool is_within(double got, double wanted, double tolerance) {
    if (!isfinite(wanted)) return isnan(wanted) ? isnan(got) : got == wanted;
    return fabs(got - wanted) <= tolerance * (1 + fabs(wanted));
}

static void check_gelus(ab_test *t, const ab_trial *trial) {
    for (size_t k = 0; k < 8; k += 2)
        for (int64_t i = 0; i < ab_elements(&trial->input_types[0]); i++) {
            double x = ((const float *)trial->inputs[0])[i], got = ab_trial_result(trial, k, i),
                   exact = ab_trial_result(trial, k + 1, i);
            AB_REQUIRE(t,
                       is_within(got, exact, 2e-7) &&
                           (k & 2 || is_within(exact, written_gelu(x, k & 4), 1e-14)),
                       "function %zu at %.9g on %s is %.9g, and %.17g in float64", k / 2, x,
                       trial->isa->name, got, exact);
        }
}

static void test_gelu(ab_test *t) {
    for (size_t i = 0; ab_test_isa(i); i++) {
        ab_trial trial = {.build = build_gelus, .isa = ab_test_isa(i)};
        abele_status status = ab_trial_start(&trial);
        AB_CHECK(t, status == ABELE_OK, "%s", trial.err.message);
        if (status == ABELE_OK) check_gelus(t, &trial);
        ab_trial_free(&trial);
    }
}

enum { DRAWS = 1 << 16 };

static void build_draws(ab_graph *g, ab_trial *t) {
    for (int64_t i = 0; i < 3; i++)
        ab_trial_output(t, ab_random(g, ab_int_scalar(g, ABELE_INT64, i / 2), i % 2,
                                     &AB_SHAPE(ABELE_FLOAT32, DRAWS)));
}

// Each draw against its neighbour, and against the same place in another stream and under the next
// key: the pairs must fill a grid evenly.
static void test_random_numbers_are_uniform_and_independent(ab_test *t) {
    ab_trial trial = {.build = build_draws};
    abele_status status = ab_trial_start(&trial);
    AB_CHECK(t, status == ABELE_OK, "%s", trial.err.message);
    for (size_t other = 0; status == ABELE_OK && other < 3; other++) {
        double cells[256] = {0}, expected = DRAWS / 256.0, chi_square = 0;
        for (int64_t i = 0; i < DRAWS; i++) {
            double a = ab_trial_result(&trial, 0, i),
                   b = ab_trial_result(&trial, other, other ? i : (i + 1) % DRAWS);
            cells[(int)(16 * a) * 16 + (int)(16 * b)]++;
        }
        for (int i = 0; i < 256; i++)
            chi_square += (cells[i] - expected) * (cells[i] - expected) / expected;
        AB_CHECK(t, chi_square > 165 && chi_square < 345,
                 "pairing %zu: chi-square %g on 255 degrees", other, chi_square);
    }
    ab_trial_free(&trial);
}

AB_TEST_MAIN(test_accuracy, test_gelu, test_random_numbers_are_uniform_and_independent)
