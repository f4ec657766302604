#include "autodiff/layer_rules.h"

#include "autodiff/autodiff.h"
#include "ir/attention.h"
#include "ir/build.h"
#include "ir/decide.h"

#define X (n->in[0])
#define Y (n->out)

AB_RULE(ab_matmul_grad) {
    ab_value *a = n->in[0], *b = n->in[1], *d = *dy;
    if (i == 0) return ab_matmul(g, d, ab_transpose_matrices(g, b));
    if (b->type.rank == 2) { // shared by all matrices of `a`: one product sums over them
        a = ab_flatten(g, a, a->type.rank - 1);
        d = ab_flatten(g, d, d->type.rank - 1);
        // A weight that is read transposed, as a tied embedding is, gets a product that lies as it
        // does.
        const ab_node *maker = b->node->op == AB_OP_CAST ? b->node->in[0]->node : b->node;
        if (maker->op == AB_OP_TRANSPOSE)
            return ab_transpose_matrices(g, ab_matmul(g, ab_transpose_matrices(g, d), a));
    }
    return ab_matmul(g, ab_transpose_matrices(g, a), d);
}

static ab_value *windowed(ab_graph *g, ab_op op, const ab_node *n, int i, ab_value *first,
                          ab_value *second) {
    ab_attr attr = {.window = n->attr->window};
    if (op != AB_OP_CONV && op != AB_OP_SUM_POOL) attr.type = n->in[i]->type;
    return ab_emit(g, op, (ab_value *[]){first, second}, ab_ops[op].inputs, &attr)->out;
}

// The three directions of a convolution are each other's gradients.
AB_RULE(ab_conv_grad) {
    return i == 0 ? windowed(g, AB_OP_CONV_DX, n, i, *dy, n->in[1])
                  : windowed(g, AB_OP_CONV_DW, n, i, n->in[0], *dy);
}

AB_RULE(ab_conv_dx_grad) {
    return i == 0 ? windowed(g, AB_OP_CONV, n, i, *dy, n->in[1])
                  : windowed(g, AB_OP_CONV_DW, n, i, *dy, n->in[0]);
}

AB_RULE(ab_conv_dw_grad) {
    return i == 0 ? windowed(g, AB_OP_CONV_DX, n, i, n->in[1], *dy)
                  : windowed(g, AB_OP_CONV, n, i, n->in[0], *dy);
}

AB_RULE(ab_sum_pool_grad) { return windowed(g, AB_OP_SUM_POOL_DX, n, i, *dy, NULL); }
AB_RULE(ab_sum_pool_dx_grad) { return windowed(g, AB_OP_SUM_POOL, n, i, *dy, NULL); }
AB_RULE(ab_max_pool_grad) { return AB_EMIT(g, AB_OP_MAX_POOL_DX, n->attr, X, *dy); }

ab_value *ab_own_maximum(ab_graph *g, ab_op op, const ab_node *n, int in_count) {
    ab_attr attr = *n->attr;
    attr.real++; // which no maximum reads, and which sets it apart from its twin
    return ab_emit(g, op, n->in, in_count, &attr)->out;
}

// What each window sees of x at one of its taps. The padding is zeros.
static ab_value *at_tap(ab_graph *g, const ab_node *n, ab_value *x, int64_t tap) {
    const ab_window *w = &n->attr->window;
    ab_type padded = x->type;
    int64_t before[AB_MAX_RANK] = {0}, ones[AB_MAX_RANK] = {1, 1, 1, 1, 1};
    int64_t start[AB_MAX_RANK] = {0}, step[AB_MAX_RANK] = {1, 1};
    for (int i = x->type.rank - 3; i >= 0; tap /= w->kernel[i--]) {
        padded.dim[i + 2] += w->pad_before[i] + w->pad_after[i];
        before[i + 2] = w->pad_before[i];
        start[i + 2] = tap % w->kernel[i] * w->dilation[i];
        step[i + 2] = w->stride[i];
    }
    return ab_slice(g, ab_unslice(g, x, &padded, before, ones), &n->in[1]->type, start, step);
}

// Each window takes the gradient at its first largest element.
AB_RULE(ab_max_pool_dx_grad) {
    if (i != 1) return NULL;
    int64_t taps = 1;
    for (int k = 0; k < X->type.rank - 2; k++) {
        taps *= n->attr->window.kernel[k];
        ab_expect_unrollable(g, taps, 9);
    }
    ab_value *inside = ab_broadcast(g, ab_scalar(g, ABELE_BOOL, 1), &X->type);
    ab_value *taken = ab_number(g, X, 0), *largest = ab_own_maximum(g, AB_OP_MAX_POOL, n, 1);
    for (int64_t tap = taps - 1; tap >= 0; tap--) {
        ab_value *won = ab_binary(g, AB_OP_EQ, at_tap(g, n, X, tap), largest);
        won = ab_binary(g, AB_OP_MIN, won, at_tap(g, n, inside, tap));
        taken = ab_where(g, won, at_tap(g, n, *dy, tap), taken);
    }
    return taken;
}

AB_RULE(ab_softmax_grad) { return ab_softmax_gradient(g, Y, *dy); }

AB_RULE(ab_log_softmax_grad) {
    ab_value *total = ab_sum(g, *dy, AB_AXIS(Y->type.rank - 1));
    return ab_sub(g, *dy, ab_mul(g, ab_unary(g, AB_OP_EXP, Y), total));
}

// The maxima count as constants, so the logarithms of the sums have all the gradient of both.
AB_RULE(ab_cross_entropy_grad) {
    ab_value *labels = n->in[1];
    int last = labels->type.rank;
    ab_value *peak = ab_unsqueeze(g, &n->out[1], last),
             *log_sum = ab_unsqueeze(g, &n->out[2], last);
    ab_value *p = ab_unary(g, AB_OP_EXP, ab_sub(g, ab_sub(g, X, peak), log_sum));
    ab_value *of_sum = dy[2] ? ab_mul(g, p, ab_unsqueeze(g, dy[2], last)) : NULL;
    if (!dy[0]) return of_sum;
    ab_value *counted = ab_binary(g, AB_OP_LE, ab_number(g, labels, 0), labels);
    ab_value *weight = ab_unsqueeze(g, ab_mask(g, counted, dy[0]), last);
    ab_value *hot = ab_cast(g, ab_label_mask(g, labels, X->type.dim[last]), X->type.dtype);
    ab_value *dx = ab_mul(g, ab_sub(g, p, hot), weight);
    return of_sum ? ab_add(g, dx, of_sum) : dx;
}

// The two sums over the normalised axes that a norm's gradients are made of, taken in one sweep.
// Where the scale does not vary over those axes, as in a batch norm, it is left out of the sweep
// and the same sums serve the scale and the bias.
typedef struct {
    ab_value *inverse_deviation;
    ab_value *d, *factor; // dy * scale / deviation, as a tensor and a factor for each statistic
    ab_value *sum, *dot;  // of d, and of d * (x - mean)
} norm_sums;

static bool is_per_statistic(const ab_node *n, const ab_value *x) {
    int added = X->type.rank - x->type.rank;
    for (int k = 0; k < x->type.rank; k++)
        if (n->attr->axes & AB_AXIS(k + added) && x->type.dim[k] != 1) return false;
    return true;
}

enum { SUMMING_SWEEP = -1, FINAL_SWEEP = -2 };

static norm_sums sum_for_norm(ab_graph *g, const ab_node *n, ab_value *dy) {
    norm_sums s = {.inverse_deviation = ab_inverse_deviation(g, &n->out[2], n->attr->real)};
    bool outside = is_per_statistic(n, n->in[1]);
    s.factor = outside ? ab_mul(g, s.inverse_deviation, n->in[1]) : s.inverse_deviation;
    s.d = outside ? dy : ab_mul(g, dy, n->in[1]);
    s.dot = ab_sum(g, ab_mul(g, s.d, ab_centred(g, X, &n->out[1], SUMMING_SWEEP)), n->attr->axes);
    s.sum = ab_sum(g, s.d, n->attr->axes);
    return s;
}

static ab_value *norm_input_grad(ab_graph *g, const ab_node *n, ab_value *const *dy) {
    double share = 1.0 / (double)ab_max64(ab_reduced_count(&X->type, n->attr->axes), 1);
    // dx = d * factor + (x - mean) * slope + offset
    ab_value *slope = dy[2] ? ab_scale(g, dy[2], 2) : ab_number(g, X, 0);
    ab_value *offset = dy[1] ? dy[1] : ab_number(g, X, 0);
    norm_sums s = {0};
    if (dy[0]) {
        s = sum_for_norm(g, n, dy[0]);
        ab_value *precision = ab_mul(g, s.inverse_deviation, s.inverse_deviation);
        slope = ab_sub(g, slope, ab_mul(g, ab_mul(g, s.dot, s.factor), precision));
        offset = ab_sub(g, offset, ab_mul(g, s.sum, s.factor));
    }
    slope = ab_scale(g, slope, share);
    offset = ab_scale(g, offset, share);
    ab_value *dx = ab_add(g, ab_mul(g, ab_centred(g, X, &n->out[1], FINAL_SWEEP), slope), offset);
    return dy[0] ? ab_add(g, ab_mul(g, s.d, s.factor), dx) : dx;
}

AB_RULE(ab_norm_grad) {
    if (i == 0) return norm_input_grad(g, n, dy);
    if (!dy[0]) return NULL;
    norm_sums s = sum_for_norm(g, n, dy[0]);
    bool shared = s.d == dy[0] && is_per_statistic(n, n->in[i]);
    if (i == 2) return shared ? s.sum : dy[0];
    if (shared) return ab_mul(g, s.dot, s.inverse_deviation);
    return ab_mul(g, dy[0],
                  ab_mul(g, ab_centred(g, X, &n->out[1], SUMMING_SWEEP), s.inverse_deviation));
}

AB_RULE(ab_attention_grad) {
    ab_value *in[AB_ATTENTION_DY + 1];
    for (int k = 0; k <= AB_ATTENTION_DY; k++) in[k] = k < n->in_count ? n->in[k] : *dy;
    return &ab_emit(g, AB_OP_ATTENTION_GRADIENTS, in, AB_LEN(in), n->attr)->out[i];
}

// Second gradients are rare, and go through the simpler primitives.
AB_RULE(ab_attention_gradients_grad) {
    ab_tape tape = ab_start_tape(g);
    ab_value *in[AB_ATTENTION_DY + 1], *results[AB_MAX_RESULTS], *seeds[AB_MAX_RESULTS], *dx;
    for (int k = 0; k <= AB_ATTENTION_DY; k++)
        in[k] = k == i ? ab_unary(g, AB_OP_COPY, n->in[k]) : n->in[k];
    for (int k = 0; k < n->out_count; k++) seeds[k] = dy[k];
    ab_node on_copy = *n;
    on_copy.in = in;
    ab_write_out_attention(g, &on_copy, results);
    ab_backpropagate(g, tape, (ab_gradients){results, seeds, (size_t)n->out_count},
                     (ab_gradients){&in[i], &dx, 1});
    return dx;
}
