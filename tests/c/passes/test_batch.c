// A graph for one sample, made to run on many, gives what it gives on each alone.
#include <math.h>

#include "autodiff/autodiff.h"
#include "ir/attention.h"
#include "ir/control.h"
#include "support/random_graph.h"
#include "test.h"

#define F64(...) AB_SHAPE(ABELE_FLOAT64, __VA_ARGS__)

enum { SAMPLES = 3 };

static ab_value *input(ab_trial *t, ab_type type) { return ab_trial_input(t, type, -1, 1); }

// The primitives that run in a loop over the samples, on [4, 4] values.
static ab_value *looped(ab_graph *g, ab_value *x, ab_value *m, ab_value *indices,
                        ab_value *scalar) {
    for (ab_scatter_mode mode = AB_SCATTER_SET; mode <= AB_SCATTER_MIN; mode++)
        x = ab_add(g, x, ab_scatter(g, m, indices, x, (int)mode % 2, mode));
    x = ab_unary(g, AB_OP_SIN, x);
    x = ab_add(g, x, ab_cast(g, ab_argsort(g, x, 0, true), ABELE_FLOAT64));
    x = ab_add(g, x, ab_bitcast(g, ab_bitcast(g, m, ABELE_INT64), ABELE_FLOAT64));
    ab_value *in[] = {x, m};
    const ab_body *bodies[2];
    for (int i = 0; i < 2; i++) {
        ab_draft draft = ab_begin_body(g);
        ab_value **y = ab_parameters_like(g, &draft, in, 2);
        bodies[i] = ab_end_body(g, &draft, (ab_value *[]){ab_neg(g, y[i]), y[1 - i]}, 2);
    }
    ab_value *negative = ab_binary(g, AB_OP_LT, scalar, ab_number(g, scalar, 0));
    ab_value **y = ab_if(g, negative, bodies[0], bodies[1], in, 2);
    return ab_add(g, y[0], ab_scale(g, y[1], 0.5));
}

// Attention over a batch of its own, and its gradients.
static ab_value *attended(ab_graph *g, ab_value *x, ab_value *m, ab_value *scalar) {
    ab_tape tape = ab_start_tape(g);
    ab_value *q = ab_reshape(g, x, &F64(2, 2, 2, 2)), *kv = ab_reshape(g, m, &F64(2, 1, 4, 2)), *dq;
    ab_scoring how = {.scale = 1, .bias = ab_slice_axis(g, m, 0, 0, 2)};
    how.gate = ab_binary(g, AB_OP_LT, scalar, ab_reshape(g, m, &F64(2, 1, 2, 4)));
    ab_value *y = ab_attention(g, q, kv, kv, &how);
    ab_backpropagate(g, tape, (ab_gradients){&y, &q, 1}, (ab_gradients){&q, &dq, 1});
    return ab_reshape(g, ab_add(g, y, dq), &x->type);
}

// Every kind of primitive, used across the first axis, on inputs of which any may be shared.
static ab_value *one_sample(ab_graph *g, ab_trial *t) {
    const ab_window window = {{2}, {1}, {1}, {0}, {0}, 1};
    ab_value *x = input(t, F64(1, 4, 6)), *m = input(t, F64(4, 4)),
             *scalar = input(t, (ab_type){.dtype = ABELE_FLOAT64});
    ab_value *indices = ab_trial_input(t, AB_SHAPE(ABELE_INT64, 4), -4, 4);
    ab_value *filters =
        ab_cast(g, ab_reshape(g, ab_iota(g, ABELE_INT64, 32), &F64(4, 4, 2)), ABELE_FLOAT64);
    x = ab_pool(g, AB_OP_MAX_POOL, ab_conv(g, x, ab_scale(g, filters, 0.01), &window), &window);
    x = ab_matmul(g, m, ab_matmul(g, ab_add(g, x, scalar), m));
    x = ab_transpose(g, ab_squeeze(g, x, AB_AXIS(0)), (const int[]){1, 0});
    x = ab_add(g, ab_gather(g, x, indices, 0), ab_gather(g, m, indices, 1));
    x = attended(g, looped(g, x, m, indices, scalar), m, scalar);
    x = ab_sub(g, ab_softmax(g, AB_OP_SOFTMAX, x, 0), ab_reduce(g, AB_OP_LARGEST, x, AB_AXIS(0)));
    x = ab_concat(g, (ab_value *[]){ab_flip(g, x, 0), ab_cumsum(g, m, 0)}, 2, 0);
    x = ab_norm(g, x, ab_slice_axis(g, m, 0, 1, 1), scalar, AB_AXIS(0), 0.1, false).y;
    x = ab_norm(g, x, NULL, NULL, AB_AXIS(1), 0.1, false).y;
    ab_value *losses =
        ab_cross_entropy(g, x, ab_squeeze(g, ab_argmax(g, ab_neg(g, x), 1), AB_AXIS(1)), -1);
    ab_value *spread = ab_unslice(g, losses, &F64(17), (const int64_t[]){1}, (const int64_t[]){2});
    return ab_add(g, ab_broadcast(g, spread, &F64(2, 17)), ab_broadcast(g, scalar, &F64(17)));
}

static void build_one(ab_graph *g, ab_trial *t) { ab_trial_output(t, one_sample(g, t)); }

static void build_many(ab_graph *g, ab_trial *t) {
    const bool *batched = t->context;
    ab_value *y = one_sample(g, t);
    ab_batch(g, SAMPLES, batched);
    ab_type shape = ab_batched_shape(g, y, SAMPLES);
    ab_trial_output(t, ab_reshape(g, ab_resolve(y), &shape));
    for (size_t i = 0; i < 4; i++) {
        ab_type all = ab_insert_dim(g, &t->input_types[i], 0, SAMPLES);
        ab_trial_input(t, all, all.dtype == ABELE_INT64 ? -4 : -1,
                       all.dtype == ABELE_INT64 ? 4 : 1);
        t->inputs[i] = t->inputs[t->input_count - 1];
    }
}

static void check_samples(ab_test *t, const ab_trial *many, ab_trial *one, unsigned mask) {
    AB_REQUIRE(t, ab_same_shape(&many->output_types[0], &F64(SAMPLES, 2, 17)),
               "inputs %#x: the shape is %s", mask, ab_shape_text(&many->output_types[0]).text);
    for (size_t sample = 0; sample < SAMPLES; sample++) {
        for (size_t i = 0; i < 4; i++)
            one->inputs[i] =
                (char *)many->inputs[i] + (mask >> i & 1) * sample * ab_bytes(&one->input_types[i]);
        AB_REQUIRE(t, ab_trial_rerun(one) == ABELE_OK, "%s", one->err.message);
        for (int64_t i = 0; i < 34; i++)
            AB_REQUIRE(t,
                       fabs(ab_trial_result(many, 0, 34 * (int64_t)sample + i) -
                            ab_trial_result(one, 0, i)) < 1e-12,
                       "inputs %#x, sample %zu, element %" PRId64, mask, sample, i);
    }
}

static void test_samples_never_mix(ab_test *t) {
    for (unsigned mask = 1; mask < 16; mask++) {
        const bool batched[] = {mask & 1, mask & 2, mask & 4, mask & 8};
        ab_trial one = {.build = build_one}, many = {.build = build_many, .context = batched};
        bool ran = ab_trial_start(&one) == ABELE_OK && ab_trial_start(&many) == ABELE_OK;
        AB_CHECK(t, ran, "inputs %#x: %s%s", mask, one.err.message, many.err.message);
        if (ran) check_samples(t, &many, &one, mask);
        ab_trial_free(&one);
        ab_trial_free(&many);
    }
}

AB_TEST_MAIN(test_samples_never_mix)
