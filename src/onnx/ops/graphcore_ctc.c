// The loss of connectionist temporal classification, ai.graphcore.Ctc. Its gradient is that of the
// forward recursion. A path's states are the target's labels with a blank around each.
#include <math.h>

#include "onnx/ops/graphcore_loss.h"

// The logarithm of what cannot happen. It is finite, since -inf would make gradients NaN.
#define IMPOSSIBLE (-1e30)

enum { LOG_PROBABILITIES, TARGETS, INPUT_LENGTHS, TARGET_LENGTHS };

static ab_value *log_sum_exp(ab_graph *g, ab_value *const *terms, int count) {
    ab_value *peak = terms[0], *sum = ab_number(g, peak, 0);
    for (int i = 1; i < count; i++) peak = ab_binary(g, AB_OP_MAX, peak, terms[i]);
    peak = ab_unary(g, AB_OP_DETACH, peak);
    for (int i = 0; i < count; i++)
        sum = ab_add(g, sum, ab_unary(g, AB_OP_EXP, ab_sub(g, terms[i], peak)));
    return ab_add(g, peak, ab_unary(g, AB_OP_LOG, sum));
}

// Each state gets what the state `by` before it has in x, which is [samples, states].
static ab_value *shifted(ab_graph *g, ab_value *x, int64_t by, double fill) {
    ab_type front = {x->type.dtype, 2, {x->type.dim[0], by}};
    ab_value *longer = ab_concat(g, (ab_value *[]){ab_full(g, &front, fill), x}, 2, 1);
    return ab_slice_axis(g, longer, 1, 0, x->type.dim[1]);
}

// As a column of int64.
static ab_value *read_lengths(ab_graph *g, ab_call *c, int index, int64_t most) {
    const char *name = c->node->inputs[index];
    ab_expect_vector(g, c->in[index], c->in[LOG_PROBABILITIES]->type.dim[1], name);
    ab_value *lengths = ab_cast(g, ab_index_input(c, index, name), ABELE_INT64);
    ab_guard_range(g, lengths, 0, (double)most, name);
    return ab_unsqueeze(g, lengths, 1);
}

// The class of each state, [samples, states]. What pads the targets is not read.
static ab_value *state_classes(ab_graph *g, ab_call *c, ab_value *lengths) {
    int64_t classes = c->in[LOG_PROBABILITIES]->type.dim[2], blank = ab_int_attr(c, "blank", 0);
    AB_EXPECT(g, blank >= 0 && blank < classes,
              "'blank' is %" PRId64 ", but there are %" PRId64 " classes", blank, classes);
    ab_value *labels = ab_cast(g, c->in[TARGETS], ABELE_INT64);
    ab_value *padding = ab_binary(g, AB_OP_LE, lengths, ab_positions(g, &labels->type, 1));
    labels = ab_fill_where(g, padding, (double)blank, labels);
    ab_guard_range(g, labels, 0, (double)(classes - 1), c->node->inputs[TARGETS]);
    ab_type states = labels->type;
    states.dim[1] = 2 * states.dim[1] + 1;
    ab_value *odd = ab_shift(g, labels, (double)-blank);
    odd = ab_unslice(g, odd, &states, (int64_t[]){0, 1}, (int64_t[]){1, 2});
    return ab_shift(g, odd, (double)blank);
}

// The log probability of ending in each state. `emitted` is [time, samples, states], `over` tells
// the steps past a sample's length, and `no_skip` the states that cannot follow the last but one.
static ab_value *forward_recursion(ab_graph *g, ab_value *emitted, ab_value *over,
                                   ab_value *no_skip) {
    ab_type states = ab_slice_type(&emitted->type), column = ab_slice_type(&over->type);
    ab_draft draft = ab_begin_body(g);
    ab_value *old = ab_parameter(g, &draft, &states), *emission = ab_parameter(g, &draft, &states);
    ab_value *done = ab_parameter(g, &draft, &column);
    ab_value *barred = ab_parameter(g, &draft, &no_skip->type);
    ab_value *ways[3] = {old, shifted(g, old, 1, IMPOSSIBLE)};
    ways[2] = ab_fill_where(g, barred, IMPOSSIBLE, shifted(g, old, 2, IMPOSSIBLE));
    ab_value *now = ab_where(g, done, old, ab_add(g, log_sum_exp(g, ways, 3), emission));
    const ab_body *body = ab_end_body(g, &draft, &now, 1);

    ab_value *first = ab_equals(g, ab_positions(g, &states, 1), 0);
    ab_value *start = ab_fill_where(g, first, 0, ab_full(g, &states, IMPOSSIBLE));
    ab_loop loop = {body, (ab_value *[]){start, emitted, over, no_skip}, 4, 1, 2};
    return *ab_scan(g, &loop, emitted->type.dim[0], false);
}

// The loss of each sample, as a column. A path ends in the last label or in the blank after it.
static ab_value *path_losses(ab_graph *g, ab_call *c, ab_value *ends, ab_value *lengths) {
    ab_value *last = ab_scale(g, lengths, 2);
    ab_value *ways[2] = {ab_take_along(g, ends, last, 1)};
    ways[1] = ab_take_along(g, shifted(g, ends, 1, IMPOSSIBLE), last, 1);
    ab_value *total = log_sum_exp(g, ways, 2);
    ab_value *no_path = ab_binary(g, AB_OP_LT, total, ab_number(g, total, IMPOSSIBLE / 2));
    double instead = ab_flag_attr(c, "zeroInfinity", false) ? 0 : INFINITY;
    return ab_fill_where(g, no_path, instead, ab_neg(g, total));
}

static abele_dtype result_dtype(ab_call *c) {
    if (ab_int_attr(c, "outDataType", 0) == 0) return c->in[LOG_PROBABILITIES]->type.dtype;
    abele_dtype dtype = ab_dtype_attr(c, "outDataType", ABELE_NO_TYPE);
    AB_EXPECT(c->g, ab_is_float(dtype), "'outDataType' must be floating-point, but is %s",
              abele_dtype_name(dtype));
    return dtype;
}

static ab_value *lower_ctc(ab_graph *g, ab_call *c) {
    ab_value *logp = ab_widen(g, c->in[LOG_PROBABILITIES]);
    const ab_type *targets = &ab_index_input(c, TARGETS, c->node->inputs[TARGETS])->type;
    AB_EXPECT(g, logp->type.rank == 3 && targets->rank == 2 && targets->dim[0] == logp->type.dim[1],
              "log probabilities of shape %s and targets of shape %s are not [T, N, C] and [N, S]",
              ab_shape_text(&logp->type).text, ab_shape_text(targets).text);
    ab_find_attr(c, "enableReducedClassesInLabel", ABELE_ATTR_INT); // it tunes an IPU's kernel
    int64_t time = logp->type.dim[0];
    ab_value *steps = read_lengths(g, c, INPUT_LENGTHS, time);
    ab_value *lengths = read_lengths(g, c, TARGET_LENGTHS, targets->dim[1]);
    ab_value *classes = state_classes(g, c, lengths);

    ab_type trellis = ab_insert_dim(g, &classes->type, 0, time);
    ab_value *emitted = ab_take_along(g, logp, ab_broadcast(g, classes, &trellis), 2);
    ab_value *over = ab_binary(g, AB_OP_LE, steps, ab_positions(g, &trellis, 0));
    emitted = ab_binary(g, AB_OP_MAX, ab_fill_where(g, over, 0, emitted),
                        ab_number(g, emitted, IMPOSSIBLE));
    ab_value *no_skip = ab_binary(g, AB_OP_EQ, classes, shifted(g, classes, 2, -1));
    ab_value *losses = path_losses(g, c, forward_recursion(g, emitted, over, no_skip), lengths);

    ab_loss_reduction how = ab_reduction_attr(c);
    if (how == AB_REDUCE_MEAN) {
        ab_value *divisors = ab_binary(g, AB_OP_MAX, lengths, ab_number(g, lengths, 1));
        losses = ab_div(g, losses, ab_cast(g, divisors, losses->type.dtype));
    }
    return ab_cast(g, ab_reduce_losses(g, how, ab_as_vector(g, losses)), result_dtype(c));
}

const ab_operator ab_graphcore_ctc_operators[] = {
    {"ai.graphcore.Ctc", 0, 4, 4, 1, AB_FLOATS, lower_ctc, 0},
    {0},
};
