// Compound instructions give what their nodes give one by one, and are found where they should be.
#include <math.h>

#include "cpu/compound.h"
#include "cpu/sweep.h"
#include "support/program.h"
#include "test.h"

typedef struct {
    ab_compound_kind kind;
    bool spied; // something else reads a value from within it
    bool large; // enough for an update to write past the caches
} expression;

// At random either operand goes first.
static ab_value *either(ab_trial *t, ab_op op, ab_value *x, ab_value *y) {
    return ab_roll(&t->dice, 0, 1) ? ab_binary(&t->graph, op, x, y)
                                   : ab_binary(&t->graph, op, y, x);
}

static ab_value *scalar(ab_trial *t) {
    return ab_trial_input(t, (ab_type){.dtype = t->dtype}, 0.2, 0.9);
}

static ab_value *perhaps_scaled(ab_trial *t, ab_value *x) {
    return ab_roll(&t->dice, 0, 3) ? either(t, AB_OP_MUL, x, scalar(t)) : x;
}

static ab_value *adam(ab_graph *g, ab_trial *t, ab_value **x, ab_value **inner) {
    ab_value *m = either(t, AB_OP_ADD, perhaps_scaled(t, *inner = ab_sub(g, x[0], x[1])), x[1]);
    ab_value *square = either(t, AB_OP_MUL, perhaps_scaled(t, x[0]), x[0]);
    ab_value *v = either(t, AB_OP_ADD, perhaps_scaled(t, x[2]), square);
    ab_value *divisor = ab_add(g, perhaps_scaled(t, ab_unary(g, AB_OP_SQRT, v)), scalar(t));
    x[1] = m;
    x[2] = v;
    ab_value *kept = perhaps_scaled(t, x[3]);
    return ab_sub(g, kept, perhaps_scaled(t, ab_div(g, m, divisor)));
}

static ab_value *momentum(ab_graph *g, ab_trial *t, ab_value **x, ab_value **inner) {
    *inner = either(t, AB_OP_MUL, x[1], scalar(t));
    ab_value *v = ab_add(g, *inner, perhaps_scaled(t, x[0]));
    x[1] = v;
    ab_value *kept = perhaps_scaled(t, x[3]);
    return ab_sub(g, kept, perhaps_scaled(t, v));
}

static ab_value *norm(ab_graph *g, ab_trial *t, ab_value **x, ab_value **inner) {
    *inner = ab_sub(g, x[0], x[1]);
    return either(t, AB_OP_ADD, either(t, AB_OP_MUL, *inner, x[2]), x[3]);
}

static ab_value *compute(ab_graph *g, ab_trial *t, ab_value **x, ab_value **inner) {
    ab_value *one = ab_number(g, x[0], 1);
    switch (((const expression *)t->context)->kind) {
    case AB_ADAM_UPDATE: return adam(g, t, x, inner);
    case AB_MOMENTUM_UPDATE: return momentum(g, t, x, inner);
    case AB_SILU_GRADIENT: {
        ab_value *slope = either(t, AB_OP_MUL, x[1], *inner = ab_sub(g, one, x[1]));
        ab_value *through = ab_mul(g, ab_mul(g, x[0], x[2]), slope);
        return either(t, AB_OP_ADD, either(t, AB_OP_MUL, x[0], x[1]), through);
    }
    case AB_SIGMOID_GRADIENT:
        *inner = either(t, AB_OP_MUL, x[1], ab_sub(g, one, x[1]));
        return either(t, AB_OP_MUL, x[0], *inner);
    case AB_TANH_GRADIENT:
        return either(t, AB_OP_MUL, x[0], ab_sub(g, one, *inner = ab_mul(g, x[1], x[1])));
    case AB_ARCTANGENT_SLOPE: {
        ab_value *scaled = perhaps_scaled(t, x[0]);
        *inner = either(t, AB_OP_ADD, ab_mul(g, scaled, scaled), one);
        return ab_div(g, scalar(t), *inner);
    }
    case AB_SILU: return either(t, AB_OP_MUL, x[0], *inner = ab_unary(g, AB_OP_SIGMOID, x[0]));
    case AB_BLEND:
        *inner = either(t, AB_OP_MUL, x[0], ab_sub(g, x[1], x[2]));
        return either(t, AB_OP_ADD, x[2], *inner);
    case AB_MASK_BETWEEN: {
        ab_value *zero = ab_number(g, x[0], 0);
        *inner = ab_where(g, ab_binary(g, AB_OP_LE, scalar(t), x[0]), ab_neg(g, one), x[1]);
        return ab_where(g, ab_binary(g, AB_OP_LE, x[0], ab_neg(g, one)), zero, *inner);
    }
    case AB_RECTIFIED_NORM: return ab_unary(g, AB_OP_RELU, norm(g, t, x, inner));
    case AB_NORM: return norm(g, t, x, inner);
    case AB_RECTIFIED_RESIDUAL:
        *inner = either(t, AB_OP_ADD, x[0], x[1]);
        return ab_unary(g, AB_OP_RELU, either(t, AB_OP_ADD, *inner, x[2]));
    case AB_RECTIFIED_SUM: return ab_unary(g, AB_OP_RELU, *inner = ab_add(g, x[0], x[1]));
    default:
        *inner = ab_binary(g, AB_OP_LT, scalar(t), x[0]);
        return ab_where(g, *inner, x[1], ab_neg(g, one));
    }
}

// The first operand is dense, or a part of wider rows. The others are state, which the
// results replace.
static void build(ab_graph *g, ab_trial *t) {
    int64_t rows = ab_roll(&t->dice, 1, 40), cols = ab_roll(&t->dice, 4, 150);
    if (((const expression *)t->context)->large) rows += (1 << 17) / cols;
    int64_t skipped = 3 * ab_roll(&t->dice, 0, 1);
    ab_value *x[4], *inner;
    x[0] = ab_trial_input(t, AB_SHAPE(t->dtype, rows, cols + skipped), -2, 2);
    x[0] = ab_slice_axis(g, x[0], 1, skipped, cols);
    for (int i = 1; i < 4; i++) x[i] = ab_trial_state(t, AB_SHAPE(t->dtype, rows, cols), 0, 1);
    ab_value *y = compute(g, t, x, &inner);
    ab_assign(g, y, 2);
    for (size_t k = 0; k < 2; k++)
        if (x[k + 1]->node->op != AB_OP_STATE) ab_assign(g, x[k + 1], k);
    ab_trial_output(t, y);
    if (((const expression *)t->context)->spied) ab_trial_output(t, inner);
}

static bool uses(const ab_trial *trial, ab_compound_kind kind) {
    for (size_t i = 0; i < trial->program.kernel_count; i++) {
        const ab_sweep *s = trial->program.kernels[i].plan;
        for (int k = 0; trial->program.kernels[i].run == ab_run_sweep && k < s->length; k++)
            if (s->code[k].compound && s->code[k].compound->kind == kind) return true;
    }
    return false;
}

static double distance(const ab_trial *got, const ab_trial *exact) {
    double worst = ab_trial_distance(got, exact);
    int64_t count = ab_elements(&exact->output_types[0]);
    for (int k = 0; k < 3; k++)
        for (int64_t i = 0; i < count; i++) {
            double apart = fabs(((float *)got->states[k])[i] - ((double *)exact->states[k])[i]);
            if (!(apart <= worst)) worst = isnan(apart) ? INFINITY : apart;
        }
    return worst;
}

static void test_against_float64(ab_test *t) {
    for (uint64_t seed = 0; seed < ab_test_cases(12 * AB_COMPOUND_COUNT); seed++) {
        expression e = {seed % AB_COMPOUND_COUNT, seed / AB_COMPOUND_COUNT % 4 == 3, false};
        e.large = e.kind <= AB_MOMENTUM_UPDATE && seed / AB_COMPOUND_COUNT % 4 == 1;
        ab_trial base = {.build = build, .context = &e, .dice.seed = seed, .dtype = ABELE_FLOAT32};
        ab_trial exact = base;
        exact.dtype = ABELE_FLOAT64;
        exact.disabled = AB_PASS_ALL;
        bool ran = ab_trial_start(&exact) == ABELE_OK;
        for (size_t i = 0; ab_test_isa(i); i++) {
            ab_trial got = base;
            got.isa = ab_test_isa(i);
            got.threads = e.large ? 3 : 1 + (int)(seed % 2);
            double apart = ran && ab_trial_start(&got) == ABELE_OK ? distance(&got, &exact) : 1;
            AB_CHECK(t, apart < 1e-5 && uses(&got, e.kind) != e.spied,
                     "seed %" PRIu64 " on %s: kind %d is %s, and off by %g %s", seed, got.isa->name,
                     e.kind, uses(&got, e.kind) ? "used" : "not used", apart, got.err.message);
            ab_trial_free(&got);
        }
        ab_trial_free(&exact);
    }
}

AB_TEST_MAIN(test_against_float64)
