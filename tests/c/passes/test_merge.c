// Networks that share weights across steps: "merge", "pack" and "overlap" change no result, on any
// instruction set and number of threads, and do what they are there for.
#include "autodiff/autodiff.h"
#include "ir/control.h"
#include "support/program.h"
#include "test.h"

enum { INPUT_WEIGHT, OWN_WEIGHT, BIAS, OUTPUT_WEIGHT, WEIGHTS };

typedef struct {
    int64_t steps, samples, inputs, units;
    bool recurs; // through a weight, and not only element by element
    bool scans, reverse;
    bool transposed; // the weights are stored so
    bool checks;     // each step looks a row up, by an index that comes from the step before
} network;

static ab_value *times(ab_graph *g, const network *net, ab_value *x, ab_value *weight) {
    return ab_matmul(g, x, net->transposed ? ab_move_axis(g, weight, 0, 1) : weight);
}

// Gives the next state, and an output.
static void step(ab_graph *g, const network *net, ab_value *h, ab_value *x, ab_value *const *w,
                 ab_value **out) {
    ab_value *own = net->recurs ? times(g, net, h, w[OWN_WEIGHT]) : ab_scale(g, h, 0.5);
    if (net->checks) {
        ab_value *is_huge =
            ab_binary(g, AB_OP_LT, ab_number(g, h, 1e9), ab_sum(g, h, AB_AXES(0, 2)));
        ab_value *row = ab_reshape(g, ab_cast(g, is_huge, ABELE_INT64), &(ab_type){0});
        x = ab_add(g, x, ab_gather(g, x, row, 0));
    }
    ab_value *given = ab_add(g, times(g, net, x, w[INPUT_WEIGHT]), w[BIAS]);
    out[0] = ab_unary(g, AB_OP_TANH, ab_add(g, own, given));
    out[1] = ab_unary(g, AB_OP_SIGMOID, times(g, net, out[0], w[OUTPUT_WEIGHT]));
}

static ab_value *scanned(ab_graph *g, const network *net, ab_value **operands) {
    ab_draft draft = ab_begin_body(g);
    ab_type slice = ab_slice_type(&operands[1]->type);
    ab_value *h = ab_parameter(g, &draft, &operands[0]->type), *x = ab_parameter(g, &draft, &slice);
    ab_value *out[2];
    step(g, net, h, x, ab_parameters_like(g, &draft, operands + 2, WEIGHTS), out);
    ab_loop loop = {ab_end_body(g, &draft, out, 2), operands, 2 + WEIGHTS, 1, 1};
    return ab_scan(g, &loop, net->steps, net->reverse)[1];
}

static ab_value *written_out(ab_graph *g, const network *net, ab_value **operands) {
    ab_value **slices = AB_ALLOC(g, ab_value *, (size_t)net->steps), *out[2] = {operands[0]};
    for (int64_t i = 0; i < net->steps; i++) {
        int64_t at = net->reverse ? net->steps - 1 - i : i;
        step(g, net, out[0], ab_unstack(g, operands[1], at), operands + 2, out);
        slices[at] = out[1];
    }
    return ab_stack(g, slices, net->steps, &slices[0]->type);
}

static ab_value *weight(ab_trial *t, int64_t from, int64_t to) {
    bool transposed = ((const network *)t->context)->transposed;
    ab_type type = transposed ? AB_SHAPE(t->dtype, to, from) : AB_SHAPE(t->dtype, from, to);
    double size = from > 64 ? 0.03 : 0.2;
    return ab_trial_input(t, type, -size, size);
}

static void build(ab_graph *g, ab_trial *t) {
    const network *net = t->context;
    ab_value *operands[2 + WEIGHTS], **w = operands + 2;
    operands[0] = ab_trial_input(t, AB_SHAPE(t->dtype, net->samples, net->units), -1, 1);
    operands[1] =
        ab_trial_input(t, AB_SHAPE(t->dtype, net->steps, net->samples, net->inputs), -1, 1);
    w[INPUT_WEIGHT] = weight(t, net->inputs, net->units);
    w[OWN_WEIGHT] = weight(t, net->units, net->units);
    w[BIAS] = ab_trial_input(t, AB_SHAPE(t->dtype, net->units), -1, 1);
    w[OUTPUT_WEIGHT] = weight(t, net->units, 3);
    ab_value *y = (net->scans ? scanned : written_out)(g, net, operands);
    ab_trial_gradients(t, y, operands, AB_LEN(operands));
    ab_trial_output(t, y);
}

static network random_network(uint64_t seed) {
    ab_dice dice = {seed, 0};
    network net = {.scans = seed % 2, .recurs = seed % 3 > 0, .checks = seed % 5 == 4};
    net.steps = ab_roll(&dice, 1, 7);
    net.samples = ab_roll(&dice, 1, seed % 4 < 2 ? 4 : 30);
    net.inputs = seed % 16 == 5 ? 2100 : ab_roll(&dice, 1, 40);
    net.units = seed % 16 == 2 ? 290 : ab_roll(&dice, 1, net.inputs > 40 ? 20 : 140);
    net.reverse = ab_roll(&dice, 0, 1);
    net.transposed = ab_roll(&dice, 0, 1);
    return net;
}

static void test_on_against_off(ab_test *t) {
    static const int threads[] = {1, 2, 3, 7, 2, 1, 3, 64};
    static const unsigned disabled[] = {
        0, 0, AB_PASS_MERGE, 0, AB_PASS_PACK, 0, AB_PASS_CSE | AB_PASS_LAYOUT};
    for (uint64_t seed = 0; seed < ab_test_cases(48); seed++) {
        network net = random_network(seed);
        ab_trial base = {
            .build = build, .context = &net, .dice.seed = seed, .dtype = ABELE_FLOAT32};
        ab_trial exact = base;
        exact.dtype = ABELE_FLOAT64;
        exact.disabled = AB_PASS_ALL;
        bool ran = ab_trial_start(&exact) == ABELE_OK;
        AB_CHECK(t, ran, "seed %" PRIu64 ": %s", seed, exact.err.message);
        for (size_t i = 0; ran && ab_test_isa(i); i++) {
            ab_trial got = base;
            got.isa = ab_test_isa(i);
            got.threads = threads[(seed / 2 + i) % AB_LEN(threads)];
            got.disabled = disabled[(seed + i) % AB_LEN(disabled)];
            double distance =
                ab_trial_start(&got) == ABELE_OK ? ab_trial_distance(&got, &exact) : 1;
            AB_CHECK(t, distance < 2e-5, "seed %" PRIu64 " on %s, %d threads, without %#x: %g %s",
                     seed, got.isa->name, got.threads, got.disabled, distance, got.err.message);
            ab_trial_free(&got);
        }
        ab_trial_free(&exact);
    }
}

static void test_overlap_keeps_every_bit(ab_test *t) {
    for (uint64_t seed = 0; seed < ab_test_cases(12); seed++) {
        network net = random_network(seed);
        ab_trial on = {.build = build,
                       .context = &net,
                       .dice.seed = seed,
                       .dtype = ABELE_FLOAT32,
                       .threads = 2 + (int)(seed % 3),
                       .disabled = seed % 4 ? 0 : AB_PASS_MERGE};
        ab_trial off = on;
        off.disabled |= AB_PASS_OVERLAP;
        bool same = ab_trial_start(&on) == ABELE_OK && ab_trial_start(&off) == ABELE_OK;
        for (int run = 0; same && run < 3; run++)
            same = ab_trial_rerun(&on) == ABELE_OK && ab_trial_distance(&on, &off) == 0;
        AB_CHECK(t, same, "seed %" PRIu64 " %s", seed, on.err.message);
        ab_trial_free(&on);
        ab_trial_free(&off);
    }
}

typedef struct {
    int products, packed, barriers, moved;
} census;

// NOLINTNEXTLINE(misc-no-recursion)
static void count(const ab_program *program, census *c) {
    for (const ab_kernel *k = program->kernels; k < program->kernels + program->kernel_count; k++) {
        c->barriers += !k->follows_at_once;
        c->moved += k->thread > 0;
        const ab_node *n = k->timing ? k->timing->node : NULL;
        if (!n) continue;
        const ab_node *head = n->body ? n->body->nodes[0] : n;
        c->products += head->op == AB_OP_MATMUL;
        c->packed += head->op == AB_OP_MATMUL && head->attr->index;
        if (n->compiled) count(&n->compiled->programs[0], c);
    }
}

static census take_census(ab_test *t, ab_trial trial) {
    census c = {0};
    trial.dtype = ABELE_FLOAT32;
    AB_CHECK(t, ab_trial_start(&trial) == ABELE_OK, "%s", trial.err.message);
    count(&trial.program, &c);
    ab_trial_free(&trial);
    return c;
}

static void test_products_merge_and_pack(ab_test *t) {
    static const struct {
        const char *name;
        network net;
        unsigned disabled;
        int products, packed;
    } cases[] = {
        {"spiking", {5, 4, 8, 20, .recurs = false}, 0, 6, 0},
        {"spiking, not merged", {5, 4, 8, 20, .recurs = false}, AB_PASS_MERGE, 30, 20},
        {"spiking, neither", {5, 4, 8, 20, .recurs = false}, AB_PASS_MERGE | AB_PASS_PACK, 30, 0},
        {"recurrent", {5, 4, 8, 20, .recurs = true, .transposed = true}, 0, 17, 10},
        {"recurrent, with checks", {5, 4, 8, 20, .recurs = true, .checks = true}, 0, 21, 15},
        {"scan", {5, 4, 8, 20, .recurs = true, .scans = true}, 0, 9, 5},
        {"scan, not merged", {5, 4, 8, 20, .recurs = true, .scans = true}, AB_PASS_MERGE, 12, 9},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        census c = take_census(t, (ab_trial){build, &cases[i].net, .disabled = cases[i].disabled});
        AB_CHECK(t, c.products == cases[i].products && c.packed == cases[i].packed,
                 "%s: %d products, %d of them packed", cases[i].name, c.products, c.packed);
    }
}

// Two large sweeps and two small ones, which share nothing, and then a reader of all.
static void side_by_side(ab_graph *g, ab_trial *t) {
    ab_value *parts[4];
    for (int i = 0; i < 4; i++)
        parts[i] = ab_unary(g, AB_OP_EXP,
                            ab_trial_input(t, AB_SHAPE(t->dtype, i < 2 ? 50000 : 2000), -1, 1));
    ab_trial_output(t, ab_concat(g, parts, 4, 0));
}

static void test_independent_kernels_do_not_wait(ab_test *t) {
    census on = take_census(t, (ab_trial){side_by_side, .threads = 2});
    census off =
        take_census(t, (ab_trial){side_by_side, .threads = 2, .disabled = AB_PASS_OVERLAP});
    AB_CHECK(t, on.barriers == 1 && on.moved == 1 && off.barriers == 3 && off.moved == 0,
             "%d barriers and %d kernels moved, against %d and %d", on.barriers, on.moved,
             off.barriers, off.moved);
}

AB_TEST_MAIN(test_on_against_off, test_overlap_keeps_every_bit, test_products_merge_and_pack,
             test_independent_kernels_do_not_wait)
