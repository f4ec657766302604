// The losses over class labels.
#include "onnx/lower/call.h"

typedef enum { REDUCE_MEAN, REDUCE_SUM, REDUCE_NONE } reduction;

typedef struct {
    ab_value *given;   // int64
    ab_value *counts;  // whether a label is not the ignored one
    ab_value *classes; // the nearest class to each label, which is safe to index with
    int64_t ignored;
} labels;

static labels read_labels(ab_graph *g, ab_call *c) {
    const ab_type *scores = &c->in[0]->type;
    ab_expect_rank(g, c->in[0], 2, AB_MAX_RANK, c->node->inputs[0]);
    labels l = {.given = ab_cast(g, ab_index_input(c, 1, "labels"), ABELE_INT64)};
    ab_type implied = ab_insert_dim(g, &l.given->type, l.given->type.rank > 0, scores->dim[1]);
    AB_EXPECT(g, ab_same_shape(&implied, scores),
              "labels of shape %s do not fit scores of shape %s",
              ab_shape_text(&l.given->type).text, ab_shape_text(scores).text);
    l.ignored = ab_int_attr(c, "ignore_index", INT64_MIN);
    ab_value *ignored = ab_int_scalar(g, ABELE_INT64, l.ignored);
    l.counts = ab_not(g, ab_binary(g, AB_OP_EQ, l.given, ignored));
    ab_value *last = ab_int_scalar(g, ABELE_INT64, scores->dim[1] - 1);
    l.classes = ab_binary(g, AB_OP_MIN, ab_unary(g, AB_OP_RELU, l.given), last);
    return l;
}

// Selecting, and not multiplying, keeps gradients finite when the mean is over no label.
static ab_value *weigh_and_reduce(ab_graph *g, ab_call *c, const labels *l, ab_value *losses) {
    ab_value *weights = ab_number(g, losses, 1);
    if (c->in[2]) {
        ab_expect_vector(g, c->in[2], c->in[0]->type.dim[1], "weights");
        weights = ab_gather(g, c->in[2], l->classes, 0);
    }
    weights = ab_mask(g, l->counts, weights);
    losses = ab_mask(g, l->counts, ab_mul(g, losses, weights));
    reduction how = (reduction)ab_choice_attr(c, "reduction", "mean, sum, none");
    if (how == REDUCE_NONE) return losses;
    ab_value *sum = ab_total(g, losses);
    return how == REDUCE_SUM ? sum : ab_div(g, sum, ab_total(g, weights));
}

static ab_value *lower_likelihood(ab_graph *g, ab_call *c) {
    labels l = read_labels(g, c);
    ab_check_labels(g, l.given, c->in[0]->type.dim[1], l.ignored);
    ab_value *picked = ab_take_along(g, c->in[0], ab_unsqueeze(g, l.classes, 1), 1);
    return weigh_and_reduce(g, c, &l, ab_neg(g, ab_squeeze(g, picked, AB_AXIS(1))));
}

static ab_value *lower_cross_entropy(ab_graph *g, ab_call *c) {
    abele_dtype dtype = c->in[0]->type.dtype;
    labels l = read_labels(g, c);
    if (c->out_count > 1) c->out[1] = ab_softmax(g, AB_OP_LOG_SOFTMAX, c->in[0], 1);
    if (c->in[2]) c->in[2] = ab_widen(g, c->in[2]);
    ab_value *logits = ab_move_axis(g, ab_widen(g, c->in[0]), 1, c->in[0]->type.rank - 1);
    ab_value *losses = ab_cross_entropy(g, logits, l.given, l.ignored);
    return ab_cast(g, weigh_and_reduce(g, c, &l, losses), dtype);
}

const ab_operator ab_loss_operators[] = {
    {"NegativeLogLikelihoodLoss", 12, 2, 3, 1, AB_FLOATS | AB_WIDENS, lower_likelihood, 0},
    {"SoftmaxCrossEntropyLoss", 12, 2, 3, 2, AB_FLOATS, lower_cross_entropy, 0},
    {0},
};
