// Recomputation and serialized work change no result, whatever is marked and wherever cuts begin.
#include "ir/marks.h"
#include "passes/thrift.h"
#include "support/random_graph.h"
#include "test.h"

typedef struct {
    void (*build)(ab_graph *g, ab_trial *t);
    bool saves;
} recipe;

// Two layers with dropout, which draws on a merged axis whose samples lie within. The second
// drops whole rows, so that a slice may draw a single number.
static void dropped_layers(ab_graph *g, ab_trial *t) {
    int64_t batch = ab_roll(&t->dice, 2, 7), length = ab_roll(&t->dice, 1, 4);
    ab_value *x = ab_trial_input(t, AB_SHAPE(ABELE_FLOAT32, batch, length, 5), -1, 1), *weights[2];
    x = ab_flatten(g, ab_move_axis(g, x, 0, (int)ab_roll(&t->dice, 0, 1)), 2);
    for (int i = 0; i < 2; i++) {
        weights[i] = ab_trial_input(t, AB_SHAPE(ABELE_FLOAT32, 5, 5), -1, 1);
        x = ab_unary(g, AB_OP_TANH, ab_matmul(g, x, weights[i]));
        ab_type drawn = AB_SHAPE(ABELE_FLOAT32, batch * length, i ? 1 : 5);
        ab_value *draws = ab_random(g, ab_int_scalar(g, ABELE_INT64, 7), i, &drawn);
        x = ab_mask(g, ab_binary(g, AB_OP_LT, draws, ab_number(g, x, 0.7)), x);
    }
    ab_trial_output(t, x);
    ab_trial_gradients(t, x, weights, 2);
}

static void mark(ab_graph *g, ab_dice *dice, ab_node *n) {
    ab_marks marks = *ab_marks_at(g, NULL);
    marks.stage = ab_roll(dice, 0, 9) / 8;
    marks.recomputed = ab_roll(dice, 0, 2) == 0;
    marks.region = ab_roll(dice, 0, 2);
    marks.serial_axis = (ab_serial_axis)ab_roll(dice, AB_SERIAL_NONE, AB_SERIAL_N);
    marks.serial_factor = ab_roll(dice, 1, 4);
    n->origin = ab_need(g, ab_arena_string(&g->arena, "a node"));
    ab_set_marks(g, n->origin, &marks);
    if (n->out_count && ab_roll(dice, 0, 9) == 0) ab_mark_checkpoint(g, n->out);
}

// Some inputs become weights, as only work with weights is sliced.
static void build(ab_graph *g, ab_trial *t) {
    const recipe *r = t->context;
    r->build(g, t);
    if (!r->saves) return;
    ab_dice *dice = &t->dice;
    for (size_t i = 0; i < g->main.count; i++) {
        ab_node *n = g->main.nodes[i];
        mark(g, dice, n);
        if (n->op == AB_OP_INPUT && n->attr->index > 0 && ab_roll(dice, 0, 1)) n->op = AB_OP_STATE;
    }
    for (; t->state_count < t->input_count; t->state_count++)
        t->states[t->state_count] = t->inputs[t->state_count];
    const ab_type *first = &t->input_types[0];
    int axis = ab_roll(dice, 0, 1) ? 0 : (int)ab_roll(dice, 0, ab_max64(first->rank - 1, 0));
    ab_thrift *thrift = AB_ALLOC(g, ab_thrift, 1);
    thrift->recomputation = (abele_recomputation)ab_roll(dice, 0, ABELE_RECOMPUTE_ALL);
    thrift->batch_slices = ab_roll(dice, 1, 4);
    thrift->batch_size = first->dim[axis];
    thrift->batch_axis = axis;
    thrift->slices_matmuls = ab_roll(dice, 0, 1);
    g->thrift = thrift;
}

static bool recomputes(const ab_trial *t) {
    for (size_t i = 0; i < t->graph.main.count; i++)
        if (t->graph.main.nodes[i]->part == AB_RECOMPUTED) return true;
    return false;
}

static void test_on_against_off(ab_test *t) {
    static void (*const builds[])(ab_graph *, ab_trial *) = {
        ab_random_chain,    dropped_layers, ab_random_matmul,  ab_random_conv,
        ab_random_chain,    ab_random_pool, ab_random_softmax, ab_random_attention,
        ab_random_indexing, dropped_layers};
    uint64_t cases = ab_test_cases(400), sliced = 0, recomputed = 0;
    for (uint64_t seed = 0; seed < cases; seed++) {
        recipe off = {builds[seed % AB_LEN(builds)], false}, on = {off.build, true};
        ab_trial plain = {
            .build = build, .context = &off, .dice.seed = seed, .dtype = ABELE_FLOAT32};
        ab_trial thrifty = plain;
        thrifty.context = &on;
        bool ran = ab_trial_start(&plain) == ABELE_OK && ab_trial_start(&thrifty) == ABELE_OK;
        double distance = ran ? ab_trial_distance(&thrifty, &plain) : 1;
        AB_CHECK(t, distance < 2e-5, "seed %" PRIu64 ": %g %s%s", seed, distance, plain.err.message,
                 thrifty.err.message);
        sliced +=
            ran && ab_trial_count(&thrifty, AB_OP_CONCAT) > ab_trial_count(&plain, AB_OP_CONCAT);
        recomputed += ran && recomputes(&thrifty);
        ab_trial_free(&plain);
        ab_trial_free(&thrifty);
    }
    AB_CHECK(t, sliced > cases / 5 && recomputed > cases / 10,
             "of %" PRIu64 " cases, %" PRIu64 " were sliced and %" PRIu64 " recomputed", cases,
             sliced, recomputed);
}

AB_TEST_MAIN(test_on_against_off)
