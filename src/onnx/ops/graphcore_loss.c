// The losses of the domain ai.graphcore.
#include "onnx/ops/graphcore_loss.h"

#include <math.h>

ab_loss_reduction ab_reduction_attr(ab_call *c) {
    return (ab_loss_reduction)ab_choice_attr(c, "reduction", "Mean, Sum, None");
}

ab_value *ab_reduce_losses(ab_graph *g, ab_loss_reduction how, ab_value *losses) {
    if (how == AB_NO_REDUCTION || losses->type.rank == 0) return losses;
    ab_axes all = AB_AXES(0, losses->type.rank);
    return how == AB_REDUCE_SUM ? ab_total(g, losses) : ab_squeeze(g, ab_mean(g, losses, all), all);
}

static ab_value *lower_identity_loss(ab_graph *g, ab_call *c) {
    return ab_reduce_losses(g, ab_reduction_attr(c), c->in[0]);
}

static ab_value *lower_l1(ab_graph *g, ab_call *c) {
    double lambda = ab_required_attr(c, "lambda", ABELE_ATTR_FLOAT)->f;
    ab_value *sizes = ab_unary(g, AB_OP_ABS, c->in[0]);
    return ab_scale(g, ab_reduce_losses(g, ab_reduction_attr(c), sizes), lambda);
}

// ---- Nll ----

#define LEAST_HALF 6.104e-5

static ab_value *at_labels(ab_graph *g, ab_value *p, ab_value *labels, int64_t ignored) {
    int last = labels->type.rank;
    ab_value *checked = ab_check_labels(g, labels, p->type.dim[last], ignored);
    // With both bounds in sight, a pass can turn the pick into a cross-entropy.
    ab_value *highest = ab_int_scalar(g, ABELE_INT64, p->type.dim[last] - 1);
    ab_value *classes = ab_binary(g, AB_OP_MIN, ab_unary(g, AB_OP_RELU, checked), highest);
    ab_value *picked = ab_take_along(g, p, ab_unsqueeze(g, classes, last), last);
    return ab_squeeze(g, picked, AB_AXIS(last));
}

static ab_value *at_least(ab_graph *g, ab_value *x, double least) {
    return ab_binary(g, AB_OP_MAX, x, ab_number(g, x, least));
}

// The probability is held above a floor for the value, and above another for the gradient. That of
// a softmax needs none for the gradient, which is p - onehot.
static ab_value *surprise(ab_graph *g, ab_value *p, ab_value *labels, int64_t ignored) {
    bool half = p->type.dtype == ABELE_FLOAT16;
    double least = half ? LEAST_HALF : 1e-7;
    ab_value *log_p = ab_log_of_softmax(g, ab_widen(g, p));
    if (log_p) {
        ab_value *exact = ab_neg(g, at_labels(g, log_p, labels, ignored));
        ab_value *capped = ab_binary(g, AB_OP_MIN, exact, ab_number(g, exact, -log(least)));
        return ab_surrogate(g, capped, exact);
    }
    ab_value *picked = at_labels(g, ab_widen(g, p), labels, ignored);
    ab_value *divisor = at_least(g, ab_unary(g, AB_OP_DETACH, picked), half ? LEAST_HALF : 1e-10);
    ab_value *value = ab_unary(g, AB_OP_LOG, at_least(g, picked, least));
    return ab_neg(g, ab_surrogate(g, value, ab_div(g, picked, divisor)));
}

static ab_value *lower_nll(ab_graph *g, ab_call *c) {
    ab_value *p = c->in[0], *labels = c->in[1];
    ab_expect_rank(g, p, 1, AB_MAX_RANK, c->node->inputs[0]);
    ab_expect_kind(g, labels, AB_INTEGERS, c->node->inputs[1]);
    ab_type rows = p->type;
    rows.rank--;
    AB_EXPECT(g, ab_same_shape(&labels->type, &rows),
              "the labels have shape %s, but probabilities of shape %s need %s",
              ab_shape_text(&labels->type).text, ab_shape_text(&p->type).text,
              ab_shape_text(&rows).text);
    int64_t ignored = ab_int_attr(c, "ignoreIndex", INT64_MIN);
    if (labels->type.dtype == ABELE_UINT32 && ignored < 0 && ignored >= INT32_MIN)
        ignored = (uint32_t)ignored;
    labels = ab_cast(g, labels, ABELE_INT64);

    ab_value *losses = ab_flag_attr(c, "inputIsLogProbability", false)
                           ? ab_neg(g, at_labels(g, ab_widen(g, p), labels, ignored))
                           : surprise(g, p, labels, ignored);
    ab_loss_reduction how = ab_reduction_attr(c);
    if (ignored == INT64_MIN) return ab_cast(g, ab_reduce_losses(g, how, losses), p->type.dtype);
    ab_value *counts =
        ab_not(g, ab_binary(g, AB_OP_EQ, labels, ab_int_scalar(g, ABELE_INT64, ignored)));
    losses = ab_mask(g, counts, losses);
    if (how != AB_NO_REDUCTION) losses = ab_total(g, losses);
    if (how == AB_REDUCE_MEAN)
        losses =
            ab_div(g, losses, at_least(g, ab_total(g, ab_cast(g, counts, losses->type.dtype)), 1));
    return ab_cast(g, losses, p->type.dtype);
}

const ab_operator ab_graphcore_loss_operators[] = {
    {"ai.graphcore.IdentityLoss", 0, 1, 1, 1, AB_NUMBERS, lower_identity_loss, 0},
    {"ai.graphcore.L1", 0, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_l1, 0},
    {"ai.graphcore.Nll", 0, 2, 2, 1, AB_FLOATS, lower_nll, 0},
    {0},
};
