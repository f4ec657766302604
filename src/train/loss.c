#include "train/loss.h"

#include "ir/build.h"

#define IGNORED_LABEL (-100)

// The most views between a model's last activation and its output that are looked through.
#define MAX_VIEWS 8

static ab_type without_ones(const ab_type *type, int left_out) {
    ab_type shape = {0};
    for (int i = 0; i < type->rank; i++)
        if (i != left_out && type->dim[i] != 1) shape.dim[shape.rank++] = type->dim[i];
    return shape;
}

// Whether `target` has the shape of `prediction` without axis `left_out`, but for axes of size 1.
static bool suits(const ab_type *prediction, int left_out, const ab_type *target) {
    ab_type a = without_ones(prediction, left_out), b = without_ones(target, -1);
    return ab_same_shape(&a, &b);
}

// Whether the target of a cross-entropy holds a probability for each class.
static bool is_soft(const ab_type *prediction, const ab_type *target) {
    return ab_same_shape(prediction, target);
}

ab_type ab_target_type(ab_graph *g, abele_loss kind, const ab_value *prediction,
                       const ab_type *given) {
    const ab_type *p = &prediction->type;
    ab_type type = *given;
    type.dtype = ab_is_half(p->dtype) ? ABELE_FLOAT32 : p->dtype;
    if (kind != ABELE_LOSS_CROSS_ENTROPY) {
        AB_EXPECT(g, suits(p, -1, given), "the target has the shape %s, and the model gives %s",
                  ab_shape_text(given).text, ab_shape_text(p).text);
        return type;
    }
    AB_EXPECT(g, p->rank >= 2 && (p->dim[1] > 1 || p->dim[p->rank - 1] > 1),
              "cross-entropy needs scores of shape [batch, classes] for two classes or more, and "
              "the model gives %s; for one score a sample, use binary cross-entropy",
              ab_shape_text(p).text);
    if (is_soft(p, given)) return type;
    AB_EXPECT(g, suits(p, 1, given) || suits(p, p->rank - 1, given),
              "the target has the shape %s, which gives neither one label nor one probability a "
              "class for scores of shape %s",
              ab_shape_text(given).text, ab_shape_text(p).text);
    type.dtype = ABELE_INT64;
    return type;
}

// The activation that a prediction ends in, if any.
typedef struct {
    ab_op op;
    ab_value *before; // its operand, arranged like the prediction
    int64_t length;   // of its last axis
    bool transposed;
    bool watched; // a gradient is wanted between the operand and the prediction
} ending;

// What is wanted has passed through a copy.
static const ab_node *maker_of(const ab_value *x, ending *e) {
    for (; x->node->op == AB_OP_COPY; x = x->node->in[0]) e->watched = true;
    return x->node;
}

// scikit-learn gives two classes [1 - sigmoid(z), sigmoid(z)], which is the softmax of [0, z].
// Returns that softmax's node for such a concatenation, and any other node as it is.
static const ab_node *as_softmax(ab_graph *g, const ab_node *n, ending *e) {
    if (n->op != AB_OP_CONCAT || n->in_count != 2) return n;
    const ab_node *no = maker_of(n->in[0], e), *yes = maker_of(n->in[1], e);
    int axis = (int)n->attr->index;
    double first;
    if (yes->op != AB_OP_SIGMOID || axis != n->out->type.rank - 1 || n->out->type.dim[axis] != 2 ||
        no->op != AB_OP_SUB || maker_of(no->in[1], e) != yes ||
        !ab_known_scalar(maker_of(no->in[0], e)->out, &first) || first != 1)
        return n;
    ab_value *logits[] = {ab_full(g, &yes->out->type, 0), yes->in[0]};
    return ab_unary(g, AB_OP_SOFTMAX, ab_concat(g, logits, 2, axis))->node;
}

static ending find_ending(ab_graph *g, ab_value *prediction) {
    ending e = {0};
    const ab_node *views[MAX_VIEWS], *n = maker_of(prediction, &e);
    int count = 0;
    for (; count < MAX_VIEWS &&
           (n->op == AB_OP_RESHAPE || n->op == AB_OP_TRANSPOSE || n->op == AB_OP_CAST);
         n = maker_of(n->in[0], &e))
        views[count++] = n;
    n = as_softmax(g, n, &e);
    e.op = n->op;
    if (n->op != AB_OP_SOFTMAX && n->op != AB_OP_LOG_SOFTMAX && n->op != AB_OP_SIGMOID) return e;
    e.before = n->in[0];
    e.length = e.before->type.rank ? e.before->type.dim[e.before->type.rank - 1] : 1;
    while (count-- > 0) {
        e.transposed |= views[count]->op == AB_OP_TRANSPOSE;
        if (ab_has(views[count], AB_VIEW)) e.before = ab_emit_like(g, views[count], &e.before)->out;
    }
    e.before = ab_cast(g, e.before, prediction->type.dtype);
    return e;
}

static ab_value *total(ab_graph *g, ab_value *x, abele_dtype dtype) {
    return ab_total(g, ab_cast(g, x, dtype));
}

static ab_loss mean_of(ab_graph *g, ab_value *terms, ab_value *correct) {
    abele_dtype dtype = terms->type.dtype;
    return (ab_loss){.sum = total(g, terms, dtype),
                     .count = ab_scalar(g, dtype, (double)ab_elements(&terms->type)),
                     .correct = correct ? total(g, correct, dtype) : NULL};
}

static void guard_probabilities(ab_graph *g, ab_value *target) {
    ab_value *above = ab_binary(g, AB_OP_LE, ab_number(g, target, 0), target);
    ab_value *below = ab_binary(g, AB_OP_LE, target, ab_number(g, target, 1));
    ab_guard(g, ab_binary(g, AB_OP_MIN, above, below), target, ABELE_INVALID,
             "the target's values must be from 0 to 1, but one is");
}

// PyTorch has the classes on axis 1. They are taken to be last where only that fits the labels or
// the model's own softmax.
static int class_axis(const ab_type *scores, const ab_type *target, const ending *softmax) {
    int last = scores->rank - 1;
    bool soft = is_soft(scores, target);
    if (!soft && !suits(scores, last, target)) return 1;
    if (!soft && !suits(scores, 1, target)) return last;
    return softmax && !softmax->transposed && softmax->length == scores->dim[last] ? last : 1;
}

// log(p), no lower than PyTorch's -100, and with no gradient where it is cut off.
static ab_value *bounded_log(ab_graph *g, ab_value *p) {
    ab_value *zero = ab_binary(g, AB_OP_LE, p, ab_number(g, p, 0));
    ab_value *log_p = ab_unary(g, AB_OP_LOG, ab_where(g, zero, ab_number(g, p, 1), p));
    return ab_where(g, zero, ab_number(g, p, -100), log_p);
}

// The cross-entropy of a softmax or its logarithm as it stands. The classes are last.
static ab_value *literal_sum(ab_graph *g, const ending *e, ab_value *scores, ab_value *shares) {
    ab_value *log_p = e->op == AB_OP_SOFTMAX ? bounded_log(g, scores) : scores;
    return ab_neg(g, ab_total(g, ab_mul(g, ab_cast(g, shares, log_p->type.dtype), log_p)));
}

static ab_loss cross_entropy(ab_graph *g, ab_value *scores, ab_value *target) {
    ending e = find_ending(g, scores);
    AB_ASSUME(scores->type.rank >= 2 && scores->type.rank <= AB_MAX_RANK);
    bool normalised = e.op == AB_OP_SOFTMAX || e.op == AB_OP_LOG_SOFTMAX;
    int axis = class_axis(&scores->type, &target->type, normalised ? &e : NULL);
    int last = scores->type.rank - 1;
    AB_EXPECT(g, !normalised || e.length == scores->type.dim[axis],
              "the model ends in a softmax over %" PRId64 " values, but has %" PRId64 " classes",
              e.length, scores->type.dim[axis]);
    ab_value *logits = ab_move_axis(g, normalised ? e.before : scores, axis, last);
    ab_value *watched = normalised && e.watched ? ab_move_axis(g, scores, axis, last) : NULL;
    if (is_soft(&scores->type, &target->type)) {
        guard_probabilities(g, target);
        target = ab_move_axis(g, target, axis, last);
        ab_value *log_p = ab_softmax(g, AB_OP_LOG_SOFTMAX, logits, last);
        ab_value *terms = ab_neg(g, ab_sum(g, ab_mul(g, target, log_p), AB_AXIS(last)));
        ab_loss loss =
            mean_of(g, terms,
                    ab_binary(g, AB_OP_EQ, ab_argmax(g, logits, last), ab_argmax(g, target, last)));
        if (watched) loss.literal_sum = literal_sum(g, &e, watched, target);
        return loss;
    }
    ab_value *chosen = ab_squeeze(g, ab_argmax(g, logits, last), AB_AXIS(last));
    ab_value *labels = ab_reshape(g, target, &chosen->type);
    ab_value *terms = ab_cross_entropy(g, logits, labels, IGNORED_LABEL);
    ab_loss loss = mean_of(g, terms, ab_binary(g, AB_OP_EQ, chosen, labels));
    loss.count =
        total(g, ab_binary(g, AB_OP_LE, ab_number(g, labels, 0), labels), terms->type.dtype);
    if (!watched) return loss;
    ab_value *classes = ab_iota(g, ABELE_INT64, e.length);
    loss.literal_sum =
        literal_sum(g, &e, watched, ab_binary(g, AB_OP_EQ, ab_unsqueeze(g, labels, last), classes));
    return loss;
}

static ab_value *terms_of_probabilities(ab_graph *g, ab_value *p, ab_value *target) {
    ab_value *no = ab_mul(g, ab_one_minus(g, target), bounded_log(g, ab_one_minus(g, p)));
    return ab_neg(g, ab_add(g, ab_mul(g, target, bounded_log(g, p)), no));
}

static ab_loss binary_cross_entropy(ab_graph *g, ab_value *scores, ab_value *target) {
    guard_probabilities(g, target);
    ending e = find_ending(g, scores);
    ab_value *zero = ab_number(g, target, 0);
    ab_value *half = ab_number(g, target, 0.5), *terms, *positive;
    if (e.op == AB_OP_SOFTMAX || e.op == AB_OP_LOG_SOFTMAX) {
        ab_value *p = e.op == AB_OP_SOFTMAX ? scores : ab_unary(g, AB_OP_EXP, scores);
        terms = terms_of_probabilities(g, p, target);
        positive = ab_binary(g, AB_OP_LT, half, p);
    } else {
        // max(z, 0) - z t + log(1 + exp(-|z|)). Both kinks take one side, so that they cancel at 0.
        ab_value *z = e.op == AB_OP_SIGMOID ? e.before : scores;
        positive = ab_binary(g, AB_OP_LT, zero, z);
        ab_value *tail = ab_unary(g, AB_OP_EXP, ab_where(g, positive, ab_neg(g, z), z));
        terms = ab_add(g, ab_sub(g, ab_mask(g, positive, z), ab_mul(g, z, target)),
                       ab_unary(g, AB_OP_LOG1P, tail));
    }
    ab_loss loss =
        mean_of(g, terms, ab_binary(g, AB_OP_EQ, positive, ab_binary(g, AB_OP_LT, half, target)));
    if (e.op == AB_OP_SIGMOID && e.watched)
        loss.literal_sum = ab_total(g, terms_of_probabilities(g, scores, target));
    return loss;
}

ab_loss ab_build_loss(ab_graph *g, abele_loss kind, ab_value *prediction, ab_value *target) {
    prediction = ab_widen(g, prediction);
    if (kind == ABELE_LOSS_TENSOR) return mean_of(g, prediction, NULL);
    if (kind == ABELE_LOSS_CROSS_ENTROPY) return cross_entropy(g, prediction, target);
    target = ab_reshape(g, target, &prediction->type);
    if (kind == ABELE_LOSS_BINARY_CROSS_ENTROPY) return binary_cross_entropy(g, prediction, target);
    ab_value *error = ab_sub(g, prediction, target);
    return mean_of(
        g, kind == ABELE_LOSS_MSE ? ab_mul(g, error, error) : ab_unary(g, AB_OP_ABS, error), NULL);
}
