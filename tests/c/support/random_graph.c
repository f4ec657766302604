#include "support/random_graph.h"

#include <float.h>
#include <math.h>

#include "ir/attention.h"

static int64_t roll(ab_trial *t, int64_t low, int64_t high) { return ab_roll(&t->dice, low, high); }
static bool one_in(ab_trial *t, int64_t odds) { return roll(t, 1, odds) == 1; }

// Mostly sizes around the edges of vectors and tiles.
static int64_t size_upto(ab_trial *t, int64_t most) {
    static const int64_t edges[] = {1, 4, 6, 8, 16, 32, 48, 64, 128, 384};
    int64_t size = edges[roll(t, 0, AB_LEN(edges) - 1)];
    size += roll(t, -1, 1);
    return size < 1 || size > most || one_in(t, 3) ? roll(t, 1, most) : size;
}

static void shuffle(ab_trial *t, int *order, int rank) {
    for (int i = 0; i < rank; i++) {
        int other = (int)roll(t, 0, i);
        order[i] = other == i ? i : order[other];
        order[other] = i;
    }
}

// An input of this shape that may lie transposed, reversed, or inside a larger one.
static ab_value *strided_input(ab_graph *g, ab_trial *t, ab_type type) {
    int order[AB_MAX_RANK] = {0};
    shuffle(t, order, type.rank);
    bool permuted = one_in(t, 2);
    if (permuted) type = ab_type_permuted(&type, order);
    int axis = (int)roll(t, 0, type.rank - 1);
    int64_t margin = one_in(t, 4) ? roll(t, 1, 70) : 0, size = type.dim[axis];
    type.dim[axis] += margin;
    ab_value *x = ab_slice_axis(g, ab_trial_input(t, type, -1, 1), axis, margin / 2, size);
    if (one_in(t, 10)) x = ab_flip(g, x, axis);
    return permuted ? ab_untranspose(g, x, order) : x;
}

// Work that becomes an epilogue. It has no kink at which float32 and float64 could part.
static ab_value *finished(ab_graph *g, ab_trial *t, ab_value *y) {
    if (one_in(t, 2)) return y;
    if (one_in(t, 4)) ab_trial_output(t, y);
    ab_type other = y->type;
    for (int i = 0; i < other.rank; i++)
        if (one_in(t, 2)) other.dim[i] = 1;
    ab_value *bias = strided_input(g, t, other);
    return ab_unary(g, AB_OP_TANH, ab_add(g, ab_scale(g, y, 0.1), bias));
}

static void finish_layer(ab_graph *g, ab_trial *t, ab_value *y, ab_value *const *in, size_t count) {
    y = finished(g, t, y);
    ab_trial_output(t, y);
    ab_trial_gradients(t, y, in, count);
}

void ab_random_matmul(ab_graph *g, ab_trial *t) {
    int64_t size[3], large = roll(t, 0, 5);
    for (int i = 0; i < 3; i++)
        size[i] = one_in(t, 40) ? 0 : size_upto(t, i == large ? 1300 : large > 3 ? 200 : 70);
    ab_type a = {t->dtype, 2, {size[0], size[1]}}, b = {t->dtype, 2, {size[1], size[2]}};
    bool shared = one_in(t, 2);
    for (int64_t i = large < 3 ? 0 : roll(t, 0, 2); i > 0; i--) {
        a = ab_insert_dim(g, &a, 0, roll(t, 1, 3));
        if (!shared) b = ab_insert_dim(g, &b, 0, one_in(t, 4) ? 1 : a.dim[0]);
    }
    ab_value *in[2] = {strided_input(g, t, a)};
    in[1] = strided_input(g, t, b);
    finish_layer(g, t, ab_matmul(g, in[0], in[1]), in, 2);
}

void ab_random_skinny_matmul(ab_graph *g, ab_trial *t) {
    ab_type a = {t->dtype, 2, {one_in(t, 2) ? roll(t, 1, 2) : size_upto(t, 30)}},
            b = {t->dtype, 2, {0}};
    a.dim[1] = b.dim[0] = roll(t, 520, 600);
    b.dim[1] = roll(t, 520, 600);
    ab_value *x = strided_input(g, t, a);
    ab_trial_output(t, finished(g, t, ab_matmul(g, x, ab_trial_input(t, b, -1, 1))));
}

// Adds the spatial axes to an image's type.
static ab_window random_window(ab_trial *t, ab_type *x, int64_t largest) {
    ab_window w = {.groups = 1};
    int spatial = one_in(t, 2) ? 2 : (int)roll(t, 1, 3);
    bool pointwise = one_in(t, 8);
    for (int i = 0; i < spatial && i < AB_MAX_SPATIAL; i++) {
        w.kernel[i] = pointwise ? 1 : roll(t, 1, spatial == 3 ? 3 : 5);
        w.stride[i] = pointwise || one_in(t, 2) ? 1 : roll(t, 2, 3);
        w.dilation[i] = one_in(t, 4) ? 2 : 1;
        w.pad_before[i] = pointwise ? 0 : roll(t, 0, w.kernel[i]);
        w.pad_after[i] = pointwise ? 0 : roll(t, 0, w.kernel[i]);
        int64_t least = (w.kernel[i] - 1) * w.dilation[i] + 1 - w.pad_before[i] - w.pad_after[i];
        x->dim[x->rank++] = ab_max64(least, roll(t, 1,
                                                 spatial == 1   ? 5 * largest
                                                 : spatial == 2 ? largest
                                                                : 4));
    }
    return w;
}

static void convolve(ab_graph *g, ab_trial *t, ab_type x, ab_type w, const ab_window *window) {
    ab_value *in[2] = {ab_trial_input(t, x, -1, 1)};
    in[1] = ab_trial_input(t, w, -1, 1);
    ab_value *y = ab_conv(g, in[0], in[1], window);
    in[1] = y->node->in[1];
    finish_layer(g, t, y, in, 2);
    // The gradients with epilogues, as under an optimizer or after an activation.
    ab_attr attr = {.type = in[1]->type, .window = y->node->attr->window};
    ab_value *dy = ab_trial_input(t, y->type, -1, 1);
    ab_trial_output(t, finished(g, t, AB_EMIT(g, AB_OP_CONV_DW, &attr, in[0], dy)));
    attr.type = x;
    ab_trial_output(t, finished(g, t, AB_EMIT(g, AB_OP_CONV_DX, &attr, dy, in[1])));
}

void ab_random_conv(ab_graph *g, ab_trial *t) {
    bool depthwise = one_in(t, 4), deep = !depthwise && one_in(t, 6);
    int64_t groups = depthwise ? size_upto(t, 70) : one_in(t, 3) ? roll(t, 2, 3) : 1;
    int64_t channels = depthwise ? 1 : size_upto(t, deep ? 450 : 20);
    int64_t outputs = depthwise ? 1 : size_upto(t, deep ? 20 : 140 / groups);
    ab_type x = {t->dtype, 2, {roll(t, 1, 3), channels * groups}};
    ab_window window = random_window(t, &x, deep ? 3 : 12);
    ab_type w = {t->dtype, x.rank, {outputs * groups, channels}};
    for (int i = 2; i < x.rank; i++) w.dim[i] = window.kernel[i - 2];
    window.groups = groups;
    convolve(g, t, x, w, &window);
}

void ab_random_conv_3x3(ab_graph *g, ab_trial *t) {
    // The largest images, and channels and outputs: each kind passes some limit of a block.
    static const int64_t kinds[][3] = {{30, 24, 24}, {5, 150, 150}, {9, 20, 300}, {12, 80, 40}};
    const int64_t *most = kinds[t->dice.seed % AB_LEN(kinds)];
    ab_type x = {t->dtype, 4, {roll(t, 1, 3)}}, w = {t->dtype, 4, {0, 0, 3, 3}};
    ab_window window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = 1};
    for (int i = 0; i < 2; i++) {
        w.dim[1 - i] = roll(t, most[i + 1] / 2, most[i + 1]);
        if (one_in(t, 2)) w.dim[1 - i] = ab_round_up(w.dim[1 - i], 16);
        window.pad_before[i] = one_in(t, 3) ? roll(t, 0, 3) : 1;
        window.pad_after[i] = one_in(t, 3) ? roll(t, 0, 3) : 1;
        x.dim[i + 2] = roll(t, most[0] / 2 + 1, most[0]);
    }
    x.dim[1] = w.dim[1];
    convolve(g, t, x, w, &window);
}

void ab_random_depthwise_3x3(ab_graph *g, ab_trial *t) {
    ab_window window = {.dilation = {1, 1},
                        .groups = one_in(t, 4) ? size_upto(t, 70) : 16 * roll(t, 1, 3)};
    ab_type x = {t->dtype, 4, {roll(t, 1, 2), window.groups}};
    for (int i = 0; i < 2; i++) {
        window.stride[i] = one_in(t, 4) ? 2 : 1;
        window.pad_before[i] = roll(t, 0, 2);
        window.pad_after[i] = roll(t, 0, 2);
        x.dim[i + 2] = roll(t, 3, i ? 70 : 8);
    }
    convolve(g, t, x, AB_SHAPE(t->dtype, window.groups, 1, 3, 3), &window);
}

void ab_random_conv_1x1(ab_graph *g, ab_trial *t) {
    ab_window window = {.stride = {1, 1}, .dilation = {1, 1}, .groups = 1};
    bool shallow = one_in(t, 3);
    int64_t size[2], deep = roll(t, 0, 1), side = shallow ? 24 : 9;
    for (int i = 0; i < 2; i++)
        size[i] = i != deep      ? 64 * roll(t, 1, 3) - one_in(t, 2) * roll(t, 1, 5)
                  : shallow      ? size_upto(t, 63)
                  : one_in(t, 4) ? 512
                                 : roll(t, 64, 600);
    ab_type x = {t->dtype, 4, {1, size[0]}};
    for (int i = 2; i < 4; i++) x.dim[i] = roll(t, side / 2, side);
    convolve(g, t, x, AB_SHAPE(t->dtype, size[1], size[0], 1, 1), &window);
}

void ab_random_pool(ab_graph *g, ab_trial *t) {
    ab_type type = {t->dtype, 2, {roll(t, 1, 3)}};
    type.dim[1] = size_upto(t, 70);
    ab_window window = random_window(t, &type, 16);
    ab_value *x = ab_trial_input(t, type, -4, 4);
    if (one_in(t, 2)) x = ab_unary(g, AB_OP_ROUND, x); // ties
    finish_layer(g, t, ab_pool(g, one_in(t, 2) ? AB_OP_MAX_POOL : AB_OP_SUM_POOL, x, &window), &x,
                 1);
}

void ab_random_softmax(ab_graph *g, ab_trial *t) {
    ab_type type = {t->dtype, 2, {size_upto(t, 100)}}, labels = {ABELE_INT64, 1, {type.dim[0]}};
    type.dim[1] = size_upto(t, 400);
    ab_value *x = ab_trial_input(t, type, -20, 20), *y;
    if (one_in(t, 3))
        y = ab_cross_entropy(g, x, ab_trial_input(t, labels, -1, (double)type.dim[1] - 0.01), -1);
    else
        y = ab_softmax(g, one_in(t, 2) ? AB_OP_SOFTMAX : AB_OP_LOG_SOFTMAX, x, 1);
    finish_layer(g, t, y, &x, 1);
}

// A shape that broadcasts to the scores.
static ab_type mask_type(ab_trial *t, const ab_type *scores, abele_dtype dtype) {
    ab_type type = {.dtype = dtype, .rank = (int)roll(t, 1, 4)};
    for (int i = 0; i < type.rank; i++)
        type.dim[i] = one_in(t, i == type.rank - 1 ? 8 : 3) ? 1 : scores->dim[4 - type.rank + i];
    return type;
}

static ab_value *random_flags(ab_graph *g, ab_trial *t, const ab_type *scores) {
    ab_value *x = strided_input(g, t, mask_type(t, scores, t->dtype));
    return ab_binary(g, AB_OP_LT, x, ab_number(g, x, 0.5));
}

// Each row of the bias hides some keys here and there, and all from some point on, which may be 0.
static ab_value *hide_keys(ab_graph *g, ab_trial *t, ab_value *bias, double fill) {
    ab_type rows = bias->type;
    int64_t keys = rows.dim[rows.rank - 1];
    rows.dim[rows.rank - 1] = 1;
    ab_value *length = ab_trial_input(t, rows, -0.1 * (double)keys, 1.1 * (double)keys);
    ab_value *seen = ab_binary(g, AB_OP_MIN, ab_binary(g, AB_OP_LT, ab_number(g, bias, -0.8), bias),
                               ab_binary(g, AB_OP_LT, ab_iota(g, t->dtype, keys), length));
    return ab_where(g, seen, bias, ab_number(g, bias, fill));
}

void ab_random_attention(ab_graph *g, ab_trial *t) {
    bool lengthy = one_in(t, 3);
    int64_t size[4]; // queries, keys, and the two widths
    for (int i = 0; i < 4; i++)
        size[i] = one_in(t, 80) ? 0 : size_upto(t, (i < 2) == lengthy ? 70 + 80 * lengthy : 20);
    if (!lengthy && size[2] < 30 && one_in(t, 3)) size[1] += 600;
    int64_t batch = roll(t, 1, 2), heads = roll(t, 1, 2), group = roll(t, 1, lengthy ? 2 : 3);
    ab_value *in[4] = {
        strided_input(g, t, AB_SHAPE(t->dtype, batch, heads * group, size[0], size[2]))};
    for (int i = 1; i < 3; i++)
        in[i] = strided_input(g, t, AB_SHAPE(t->dtype, batch, heads, size[1], size[1 + i]));
    ab_type scores = ab_scores_type(g, &in[0]->type, &in[1]->type, &in[2]->type);
    ab_scoring how = {.scale = 0.6, .causal = one_in(t, 3)};
    how.zeroed = (ab_zeroed_rows)roll(t, 0, 2);
    bool may_blind = how.zeroed != AB_ZERO_NO_ROWS;
    how.past = roll(t, may_blind ? -3 : 0, 5);
    if (one_in(t, 4)) how.gate = random_flags(g, t, &scores);
    if (one_in(t, 4)) how.kept = random_flags(g, t, &scores);
    if (!one_in(t, 3)) how.bias = in[3] = strided_input(g, t, mask_type(t, &scores, t->dtype));
    if (how.bias && !one_in(t, 3))
        how.bias = hide_keys(g, t, how.bias, may_blind && one_in(t, 2) ? -INFINITY : -FLT_MAX);
    int64_t first = one_in(t, 4) ? roll(t, 1, 2) : 0, end = how.bias && one_in(t, 2) ? 4 : 3;
    finish_layer(g, t, ab_attention(g, in[0], in[1], in[2], &how), in + first,
                 (size_t)(end - first));
}

void ab_random_indexing(ab_graph *g, ab_trial *t) {
    ab_type type = {.dtype = t->dtype, .rank = (int)roll(t, 1, 3)};
    for (int i = 0; i < type.rank; i++)
        type.dim[i] = size_upto(t, 900 / type.rank / type.rank / type.rank);
    int axis = (int)roll(t, 0, type.rank - 1);
    ab_value *in[2] = {strided_input(g, t, type)};
    // Quarters have ties, which both types see alike.
    ab_value *coarse = ab_scale(g, ab_unary(g, AB_OP_ROUND, ab_scale(g, in[0], 4)), 0.25);
    ab_trial_output(t, ab_argsort(g, coarse, axis, one_in(t, 2)));
    double size = (double)type.dim[axis];
    type.dim[axis] = size_upto(t, 40);
    ab_value *indices =
        ab_trial_input(t, AB_SHAPE(ABELE_INT64, type.dim[axis]), -size, size - 0.01);
    in[1] = strided_input(g, t, type);
    ab_scatter_mode mode = (ab_scatter_mode)roll(t, AB_SCATTER_SET, AB_SCATTER_MIN);
    ab_value *y = ab_scatter(g, in[0], indices, in[1], axis, mode);
    finish_layer(g, t, ab_gather(g, y, indices, axis), in, 2);
}

// ---- Chains ----

enum { MAX_STEPS = 50 };

typedef struct {
    ab_value *values[2 * MAX_STEPS], *inputs[AB_TEST_MAX_TENSORS];
    size_t count, input_count;
} chain;

// An earlier value that broadcasts to the shape of x, or a new input or constant that does.
static ab_value *partner(ab_graph *g, ab_trial *t, chain *c, const ab_value *x) {
    for (int attempt = 0; attempt < 3; attempt++) {
        ab_value *other = c->values[roll(t, 0, (int64_t)c->count - 1)];
        bool fits = other->type.rank == x->type.rank;
        for (int i = 0; fits && i < x->type.rank; i++)
            fits = other->type.dim[i] == 1 || other->type.dim[i] == x->type.dim[i];
        if (fits) return other;
    }
    if (c->input_count == 12 || one_in(t, 4)) return ab_number(g, x, (double)roll(t, 0, 2) / 2);
    ab_type type = x->type;
    for (int i = 0; i < type.rank; i++)
        if (one_in(t, 3)) type.dim[i] = 1;
    return c->inputs[c->input_count++] = strided_input(g, t, type);
}

// All of these are smooth and keep values near 1, so that rounding does not grow.
static ab_value *pointwise_step(ab_graph *g, ab_trial *t, ab_value *x, ab_value *y) {
    static const ab_op bounded[] = {AB_OP_TANH, AB_OP_SIGMOID, AB_OP_ERF, AB_OP_SIN,
                                    AB_OP_COS,  AB_OP_NEG,     AB_OP_GELU};
    ab_value *above_one = ab_shift(g, ab_binary(g, AB_OP_POW, x, ab_number(g, x, 2)), 1);
    switch (roll(t, 0, 9)) {
    case 8: return ab_binary(g, AB_OP_ATAN2, y, above_one);
    case 9: return ab_unary(g, AB_OP_EXPM1, ab_neg(g, ab_mul(g, x, x)));
    case 0: return ab_scale(g, ab_add(g, x, y), 0.5);
    case 1: return ab_sub(g, ab_scale(g, y, 0.25), ab_scale(g, x, 0.75));
    case 2: return ab_mul(g, ab_unary(g, AB_OP_TANH, y), x);
    case 3: return ab_div(g, y, ab_unary(g, AB_OP_SQRT, above_one));
    case 4: return ab_unary(g, AB_OP_EXP, ab_neg(g, ab_unary(g, AB_OP_LOG, above_one)));
    case 5: {
        ab_value *draw = ab_random(g, ab_int_scalar(g, ABELE_INT64, 7), roll(t, 0, 9), &x->type);
        return ab_where(g, ab_binary(g, AB_OP_LT, draw, ab_number(g, draw, 0.5)), x, y);
    }
    default: return ab_unary(g, bounded[roll(t, 0, AB_LEN(bounded) - 1)], x);
    }
}

static ab_value *shape_step(ab_graph *g, ab_trial *t, chain *c, ab_value *x) {
    int rank = x->type.rank, order[AB_MAX_RANK] = {0}, axis = (int)roll(t, 0, rank - 1);
    ab_axes axes = (ab_axes)roll(t, 1, (int64_t)AB_AXIS(rank) - 1);
    shuffle(t, order, rank);
    ab_type permuted = ab_type_permuted(&x->type, order);
    int64_t size = x->type.dim[axis], cut = roll(t, 0, size);
    switch (roll(t, 0, 7)) {
    case 0: return ab_transpose(g, x, order);
    case 1: return ab_reshape(g, x, &permuted);
    case 2: return ab_flip(g, x, axis);
    case 3: {
        ab_value *parts[2] = {ab_slice_axis(g, x, axis, cut, size - cut)};
        parts[1] = ab_slice_axis(g, x, axis, 0, cut);
        return ab_concat(g, parts, 2, axis);
    }
    case 4: return ab_broadcast(g, ab_mean(g, x, axes), &x->type);
    case 5: return ab_sub(g, x, ab_mean(g, x, axes));
    case 6: return ab_sub(g, x, ab_unary(g, AB_OP_DETACH, ab_reduce(g, AB_OP_LARGEST, x, axes)));
    default: return ab_norm(g, x, partner(g, t, c, x), NULL, axes, 1, false).y;
    }
}

void ab_random_chain(ab_graph *g, ab_trial *t) {
    ab_type type = {.dtype = t->dtype, .rank = (int)roll(t, 1, 4)};
    int first = (int)roll(t, 0, 3);
    for (int64_t i = 0, room = one_in(t, 3) ? 40000 : 1500; i < type.rank; i++) {
        int64_t size = type.dim[(first + i) % type.rank] =
            size_upto(t, ab_min64(room, type.rank > 2 ? 70 : 3000));
        room /= size;
    }
    chain c = {.count = 1, .input_count = 1};
    ab_value *x = c.values[0] = c.inputs[0] = strided_input(g, t, type);
    for (int64_t steps = roll(t, 1, one_in(t, 5) ? MAX_STEPS : 8); steps > 0; steps--) {
        if (one_in(t, 6)) x = c.values[roll(t, 0, (int64_t)c.count - 1)];
        x = one_in(t, 4) ? shape_step(g, t, &c, x) : pointwise_step(g, t, x, partner(g, t, &c, x));
        c.values[c.count++] = x;
        if (one_in(t, 8)) ab_trial_output(t, x);
    }
    ab_trial_output(t, x);
    ab_trial_gradients(t, x, c.inputs, c.input_count);
}
