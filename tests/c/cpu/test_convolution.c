// The ways in which convolutions, and the layers around them, are made fast.
#include <math.h>
#include <sys/mman.h>

#include "ir/group_norm.h"
#include "support/random_graph.h"
#include "test.h"

static const int thread_counts[] = {1, 2, 3, 7, 64};

// Runs both. The caller frees them.
static double distance(ab_trial *got, ab_trial *wanted) {
    bool ran = ab_trial_start(got) == ABELE_OK && ab_trial_start(wanted) == ABELE_OK;
    return ran ? ab_trial_distance(got, wanted) : INFINITY;
}

static ab_window plain_window(int64_t stride, int64_t pad) {
    return (ab_window){.stride = {stride, stride},
                       .dilation = {1, 1},
                       .pad_before = {pad, pad},
                       .pad_after = {pad, pad},
                       .groups = 1};
}

// ---- Winograd ----

typedef struct {
    int64_t images, channels, outputs, side;
    ab_op op;
} layer;

static ab_value *integers(ab_graph *g, ab_trial *t, ab_type type) {
    return ab_unary(g, AB_OP_ROUND, ab_trial_input(t, type, -9, 9));
}

// Direct sums of small integers are exact, and the transforms for tiles of 4 are not.
static void integer_layer(ab_graph *g, ab_trial *t) {
    const layer *l = t->context;
    ab_value *x = integers(g, t, AB_SHAPE(t->dtype, l->images, l->channels, l->side, l->side));
    ab_window window = plain_window(1, 1);
    ab_value *y =
        ab_conv(g, x, integers(g, t, AB_SHAPE(t->dtype, l->outputs, l->channels, 3, 3)), &window);
    ab_value *w = y->node->in[1], *dy = integers(g, t, y->type);
    ab_attr attr = {.type = l->op == AB_OP_CONV_DX ? x->type : w->type,
                    .window = y->node->attr->window};
    if (l->op == AB_OP_CONV_DX) y = AB_EMIT(g, l->op, &attr, dy, w);
    if (l->op == AB_OP_CONV_DW) y = AB_EMIT(g, l->op, &attr, x, dy);
    ab_trial_output(t, y);
}

static void test_winograd_is_taken_unless_disabled(ab_test *t) {
    static const ab_op ops[] = {AB_OP_CONV, AB_OP_CONV_DX, AB_OP_CONV_DW};
    for (size_t k = 0; k < AB_LEN(ops); k++) {
        layer fast = {3, 70, 66, 23, ops[k]};
        ab_trial exact = {.build = integer_layer, .context = &fast, .dtype = ABELE_FLOAT64};
        ab_trial summed = {.build = integer_layer,
                           .context = &fast,
                           .dtype = ABELE_FLOAT32,
                           .disabled = AB_PASS_WINOGRAD};
        AB_CHECK(t, distance(&summed, &exact) == 0, "%s is not exact", ab_ops[ops[k]].name);
        for (size_t i = 0; i < AB_LEN(thread_counts); i++) {
            ab_trial got = {.build = integer_layer,
                            .context = &fast,
                            .dtype = ABELE_FLOAT32,
                            .threads = thread_counts[i]};
            double apart = ab_trial_start(&got) == ABELE_OK ? ab_trial_distance(&got, &exact) : 1;
            AB_CHECK(t, apart > 0 && apart < 5e-6, "%s on %d threads: %g", ab_ops[ops[k]].name,
                     got.threads, apart);
            ab_trial_free(&got);
        }
        ab_trial_free(&exact);
        ab_trial_free(&summed);
    }
}

// ---- Padding ----

// With a context, the padding also spreads the pixels or adds channels, which no window can do.
static void padded_layer(ab_graph *g, ab_trial *t) {
    bool depthwise = t->dice.seed % 2, spreads = t->context && t->dice.seed % 4 < 2;
    ab_type type = AB_SHAPE(t->dtype, 2, 5, ab_roll(&t->dice, 3, 9), ab_roll(&t->dice, 3, 9)),
            padded = type;
    int64_t start[4] = {0}, step[4] = {1, 1, 1, 1 + spreads};
    padded.dim[1] += t->context && !spreads;
    for (int i = 2; i < 4; i++) {
        start[i] = ab_roll(&t->dice, 0, 4);
        padded.dim[i] = type.dim[i] * step[i] + start[i] + ab_roll(&t->dice, 1, 4);
    }
    ab_window window = plain_window(ab_roll(&t->dice, 1, 2), 0);
    window.pad_before[1] = ab_roll(&t->dice, 0, 1);
    window.groups = depthwise ? padded.dim[1] : 1;
    ab_value *in[2] = {ab_trial_input(t, type, -1, 1)};
    in[1] = ab_trial_input(
        t, AB_SHAPE(t->dtype, padded.dim[1], padded.dim[1] / window.groups, 3, 3), -1, 1);
    ab_value *y = ab_conv(g, ab_unslice(g, in[0], &padded, start, step), in[1], &window);
    ab_trial_output(t, y);
    ab_trial_gradients(t, y, in, 2);
}

static void test_convolutions_absorb_padding(ab_test *t) {
    for (uint64_t seed = 0; seed < ab_test_cases(40); seed++) {
        ab_trial on = {.build = padded_layer,
                       .context = seed % 5 ? NULL : t,
                       .dice.seed = seed,
                       .dtype = ABELE_FLOAT32};
        ab_trial off = on;
        off.disabled = AB_PASS_SIMPLIFY;
        double apart = distance(&on, &off);
        int left = ab_trial_count(&on, AB_OP_UNSLICE) + ab_trial_count(&on, AB_OP_SLICE);
        AB_CHECK(t, apart < 1e-6 && left == (on.context ? 2 : 0),
                 "seed %" PRIu64 ": %g, with %d left %s", seed, apart, left, on.err.message);
        ab_trial_free(&on);
        ab_trial_free(&off);
    }
}

// ---- Large images ----

enum { FAR = 17000, FAR_CHANNELS = 16 };

// Windows at the four corners of a channels-last image, which is the context. Without one, the
// image is just those windows.
static void at_corners(ab_graph *g, ab_trial *t) {
    int64_t stride = t->context ? FAR : 2;
    ab_type type = AB_SHAPE(t->dtype, 1, 4, 4, FAR_CHANNELS);
    ab_value *x = ab_trial_input(t, type, -1, 1);
    if (t->context) {
        float *image = (float *)t->context;
        type.dim[1] = type.dim[2] = FAR + 2;
        for (int64_t k = 0; k < ab_elements(&x->type); k++) {
            int64_t i = k / FAR_CHANNELS / 4, j = k / FAR_CHANNELS % 4;
            int64_t pixel = (i / 2 * FAR + i % 2) * (FAR + 2) + j / 2 * FAR + j % 2;
            image[pixel * FAR_CHANNELS + k % FAR_CHANNELS] = ((const float *)t->inputs[0])[k];
        }
        t->inputs[t->input_count] = image;
        x = ab_input(g, &type, t->input_count++);
    }
    x = ab_move_axis(g, x, 3, 1);
    ab_window window = plain_window(stride, 0);
    for (; window.groups <= FAR_CHANNELS; window.groups *= 4) {
        ab_value *w = ab_trial_input(
            t, AB_SHAPE(t->dtype, FAR_CHANNELS, FAR_CHANNELS / window.groups, 2, 2), -1, 1);
        ab_value *y = ab_conv(g, x, w, &window);
        ab_trial_output(t, y);
        ab_trial_gradients(t, y, &w, 1);
    }
    window.kernel[0] = window.kernel[1] = 2;
    ab_trial_output(t, ab_pool(g, AB_OP_MAX_POOL, x, &window));
}

// Only the pages of the corners are ever touched.
static void test_offsets_past_32_bits(ab_test *t) {
    size_t bytes = (size_t)(FAR + 2) * (FAR + 2) * FAR_CHANNELS * sizeof(float);
    void *image = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    AB_CHECK(t, image != MAP_FAILED, "%zu bytes of addresses are not to be had", bytes);
    if (image == MAP_FAILED) return;
    ab_trial far = {.build = at_corners, .context = image, .dtype = ABELE_FLOAT32};
    ab_trial near = {.build = at_corners, .dtype = ABELE_FLOAT32};
    double apart = distance(&far, &near);
    AB_CHECK(t, apart < 1e-6, "%g %s", apart, far.err.message);
    ab_trial_free(&far);
    ab_trial_free(&near);
    munmap(image, bytes);
}

// ---- Norms ----

// With a context, it is the plain norm of the image in groups.
static void grouped_norm(ab_graph *g, ab_trial *t) {
    int64_t size[5]; // images, the two factors of the channels, height and width
    for (int i = 0; i < 5; i++) size[i] = ab_roll(&t->dice, i < 3 ? 1 : 2, i ? 7 : 3);
    int axis = (int)ab_roll(&t->dice, 1, 2);
    ab_type image = AB_SHAPE(t->dtype, size[0], size[1] * size[2], size[3], size[4]);
    ab_type groups =
        AB_SHAPE(t->dtype, size[0], size[1], size[2], t->context ? size[3] * size[4] : 1);
    ab_value *in[3] = {ab_trial_input(t, image, 4, 6)}, *x = in[0];
    for (int i = 1; i < 3; i++)
        in[i] = ab_trial_input(t, AB_SHAPE(t->dtype, size[1], size[2], 1), -1, 1);
    ab_normalized norm = t->context ? ab_norm(g, ab_reshape(g, x, &groups), in[1], in[2],
                                              AB_AXIS(axis) | AB_AXIS(3), 1e-5, false)
                                    : ab_group_norm(g, x, in[1], in[2], &groups, axis, 1e-5);
    ab_value *y = ab_reshape(g, norm.y, &image);
    ab_trial_output(t, y);
    ab_trial_output(t, norm.mean);
    ab_trial_output(t, norm.variance);
    ab_trial_gradients(t, y, in, 3);
}

static void test_group_norm_is_the_norm_of_the_groups(ab_test *t) {
    for (uint64_t seed = 0; seed < ab_test_cases(30); seed++) {
        ab_trial got = {.build = grouped_norm,
                        .dice.seed = seed,
                        .dtype = seed % 2 ? ABELE_FLOAT32 : ABELE_FLOAT64};
        ab_trial wanted = {
            .build = grouped_norm, .context = t, .dice.seed = seed, .dtype = ABELE_FLOAT64};
        double apart = distance(&got, &wanted);
        AB_CHECK(t, apart < (seed % 2 ? 2e-5 : 1e-12), "seed %" PRIu64 ": %g %s", seed, apart,
                 got.err.message);
        ab_trial_free(&got);
        ab_trial_free(&wanted);
    }
}

// The moments of a large image, far from zero, in which one row is unlike the others. With a
// context, they are written out.
static void large_moments(ab_graph *g, ab_trial *t) {
    enum { HEIGHT = 31 };
    ab_value *rows = ab_unsqueeze(g, ab_iota(g, ABELE_FLOAT32, HEIGHT), 1);
    ab_value *odd = ab_binary(g, AB_OP_EQ, rows, ab_number(g, rows, (double)t->dice.seed));
    ab_value *x = ab_trial_input(t, AB_SHAPE(ABELE_FLOAT32, 2, 40, HEIGHT, 29), 999, 1001);
    x = ab_cast(g, ab_where(g, odd, ab_shift(g, x, 20), x), t->dtype);
    ab_axes axes = AB_AXES(0, 4) & ~AB_AXIS(1);
    ab_normalized norm = ab_norm(g, x, NULL, NULL, axes, 1e-5, true);
    if (t->context) {
        norm.mean = ab_mean(g, x, axes);
        ab_value *spread = ab_sub(g, x, norm.mean);
        norm.variance = ab_mean(g, ab_mul(g, spread, spread), axes);
    }
    ab_trial_output(t, norm.mean);
    ab_trial_output(t, norm.variance);
}

static void test_moments_from_one_sweep_are_accurate(ab_test *t) {
    for (uint64_t row = 0; row < 10; row++) {
        ab_trial got = {.build = large_moments,
                        .dice.seed = row,
                        .dtype = ABELE_FLOAT32,
                        .threads = thread_counts[row % AB_LEN(thread_counts)]};
        ab_trial wanted = {
            .build = large_moments, .context = t, .dice.seed = row, .dtype = ABELE_FLOAT64};
        double apart = distance(&got, &wanted);
        AB_CHECK(t, apart < 5e-6 && ab_trial_count(&got, AB_OP_SLICE) == 1,
                 "row %" PRIu64 ": %g %s", row, apart, got.err.message);
        ab_trial_free(&got);
        ab_trial_free(&wanted);
    }
}

// ---- Activations ----

// A ReLU after each sum that has a compound instruction, on whole numbers, which meet its bounds.
// With a context, it is written as choices.
static void rectified(ab_graph *g, ab_trial *t) {
    int64_t cols = ab_roll(&t->dice, 1, 70), cap = t->dice.seed % 2 ? 6 : 0;
    ab_value *x = integers(g, t, AB_SHAPE(t->dtype, 9, cols)), *row[3], *y = x;
    for (int i = 0; i < 3; i++) row[i] = integers(g, t, AB_SHAPE(t->dtype, cols));
    uint64_t form = t->dice.seed / 2 % 4;
    if (form == 2) y = ab_add(g, y, integers(g, t, x->type));
    if (form == 3) y = ab_mul(g, ab_sub(g, y, row[0]), row[1]);
    if (form > 0) y = ab_add(g, y, row[2]);
    if (t->context) {
        ab_value *zero = ab_number(g, y, 0), *top = ab_number(g, y, cap ? (double)cap : INFINITY);
        y = ab_where(g, ab_binary(g, AB_OP_LE, y, zero), zero,
                     ab_where(g, ab_binary(g, AB_OP_LE, top, y), top, y));
    } else {
        y = AB_EMIT(g, AB_OP_RELU, &(ab_attr){.index = cap}, y);
    }
    ab_trial_output(t, y);
    ab_trial_gradients(t, y, &x, 1);
}

static void test_relu_with_a_cap(ab_test *t) {
    for (uint64_t seed = 0; seed < ab_test_cases(24); seed++)
        for (size_t i = 0; ab_test_isa(i); i++) {
            ab_trial got = {.build = rectified,
                            .dice.seed = seed,
                            .dtype = seed % 3 ? ABELE_FLOAT32 : ABELE_FLOAT64,
                            .isa = ab_test_isa(i)};
            ab_trial wanted = {
                .build = rectified, .context = t, .dice.seed = seed, .dtype = ABELE_FLOAT64};
            double apart = distance(&got, &wanted);
            AB_CHECK(t, apart < 1e-7, "seed %" PRIu64 " on %s: %g", seed, got.isa->name, apart);
            ab_trial_free(&got);
            ab_trial_free(&wanted);
        }
}

AB_TEST_MAIN(test_winograd_is_taken_unless_disabled, test_convolutions_absorb_padding,
             test_offsets_past_32_bits, test_group_norm_is_the_norm_of_the_groups,
             test_moments_from_one_sweep_are_accurate, test_relu_with_a_cap)
