// Recognising softmax, its logarithm, and cross-entropy.
#include "passes/match.h"

// ---- Softmax ----

// If y is the sum of exp(z) along one axis: z, and that axis.
static ab_value *summed_exponent(const ab_matcher *m, ab_value *y, int *axis) {
    const ab_node *sum = ab_made_by(m, y, AB_OP_SUM);
    const ab_node *exp = sum ? ab_made_by(m, sum->in[0], AB_OP_EXP) : NULL;
    if (!exp || __builtin_popcountll(sum->attr->axes) != 1) return NULL;
    *axis = __builtin_ctzll(sum->attr->axes);
    return ab_uncast(m, exp->in[0]);
}

// x for z = x - max(x), since the kernel takes the maximum off itself. Any other z stays.
static ab_value *unshifted(const ab_matcher *m, ab_value *z, int axis) {
    const ab_node *sub = ab_made_by(m, z, AB_OP_SUB);
    const ab_node *peak = sub ? ab_made_by(m, sub->in[1], AB_OP_LARGEST) : NULL;
    bool of_rows = peak && peak->attr->axes == AB_AXIS(axis) &&
                   ab_uncast(m, peak->in[0]) == ab_uncast(m, sub->in[0]);
    return of_rows ? sub->in[0] : z;
}

// exp(z) / sum(exp(z))
static ab_value *match_quotient(const ab_matcher *m, const ab_node *n) {
    int axis = 0;
    const ab_node *exp = ab_made_by(m, n->in[0], AB_OP_EXP);
    ab_value *z = exp ? summed_exponent(m, n->in[1], &axis) : NULL;
    if (!z || z != ab_uncast(m, exp->in[0])) return NULL;
    return ab_softmax(m->g, AB_OP_SOFTMAX, unshifted(m, z, axis), axis);
}

// x - log(sum(exp(x))), or x - (log(sum(exp(x - s))) + s) as for ReduceLogSumExp
static ab_value *match_difference(const ab_matcher *m, const ab_node *n) {
    int axis = 0;
    const ab_node *add = ab_made_by(m, n->in[1], AB_OP_ADD);
    const ab_node *log = ab_made_by(m, add ? add->in[0] : n->in[1], AB_OP_LOG);
    ab_value *z = log ? summed_exponent(m, log->in[0], &axis) : NULL, *x = ab_uncast(m, n->in[0]);
    if (z && add) {
        const ab_node *sub = ab_made_by(m, z, AB_OP_SUB);
        bool cancels = sub && ab_uncast(m, sub->in[1]) == ab_uncast(m, add->in[1]) &&
                       ab_same_shape(&sub->in[1]->type, &log->out->type) &&
                       ab_same_shape(&sub->in[0]->type, &z->type);
        z = cancels ? ab_uncast(m, sub->in[0]) : NULL;
    }
    return z == x ? ab_softmax(m->g, AB_OP_LOG_SOFTMAX, unshifted(m, x, axis), axis) : NULL;
}

ab_value *ab_match_softmax(const ab_matcher *m, const ab_node *n) {
    if (n->op == AB_OP_LOG) return ab_log_of_softmax(m->g, n->in[0]);
    return (n->op == AB_OP_DIV ? match_quotient : match_difference)(m, n);
}

// ---- Cross-entropy: a gather of one element from each row of a log-softmax ----

// Whether the labels are checked or clamped to be classes.
static bool are_classes(const ab_matcher *m, ab_value *labels, int64_t classes) {
    const ab_node *n = ab_unreshaped(labels)->node;
    if (n->op == AB_OP_CHECK_INDEX) return n->attr->index <= classes;
    double last = n->op == AB_OP_MIN ? ab_number_in(m, n->in[1]) : -1;
    return last >= 0 && last < (double)classes && n->in[0]->node->op == AB_OP_RELU;
}

// How far apart the classes lie after a transpose that moves only their axis. Otherwise 0.
static int64_t class_step(const ab_node *transpose) {
    const ab_type *type = &transpose->out->type;
    int64_t step = 0;
    for (int i = 0, next = 0; i < type->rank; i++) {
        if (transpose->attr->order[i] == type->rank - 1)
            step = ab_dim_product(type, i + 1, type->rank);
        else if (transpose->attr->order[i] != next++)
            return 0;
    }
    return step;
}

// If the offsets are those of each row's first class, plus its label times `step`: the labels.
static ab_value *labels_in(const ab_matcher *m, ab_value *offsets, int64_t classes, int64_t step) {
    const ab_node *check = ab_made_by(m, offsets, AB_OP_CHECK_INDEX);
    const ab_node *add = check ? ab_made_by(m, check->in[0], AB_OP_ADD) : NULL;
    const ab_node *mul = add ? ab_made_by(m, add->in[1], AB_OP_MUL) : NULL;
    int64_t rows = ab_elements(&offsets->type);
    if (!mul || ab_number_in(m, mul->in[1]) != (double)step ||
        !are_classes(m, mul->in[0], classes) || ab_elements(&mul->in[0]->type) != rows ||
        ab_elements(&add->in[0]->type) != rows)
        return NULL;
    const int64_t *first = ab_known(m->g, add->in[0]);
    for (int64_t i = 0; first && i < rows; i++)
        if (first[i] != i / step * classes * step + i % step) return NULL;
    return first ? mul->in[0] : NULL;
}

ab_value *ab_match_cross_entropy(const ab_matcher *m, const ab_node *n) {
    if (n->in[0]->type.rank != 1) return NULL;
    ab_value *x = ab_unreshaped(ab_uncast(m, ab_unreshaped(n->in[0])));
    const ab_node *transpose = ab_made_by(m, x, AB_OP_TRANSPOSE);
    const ab_node *rows = ab_made_by(m, transpose ? transpose->in[0] : x, AB_OP_LOG_SOFTMAX);
    if (!rows) return NULL;
    ab_type shape = rows->out->type;
    int64_t classes = shape.dim[--shape.rank], step = transpose ? class_step(transpose) : 1;
    if (step == 0 || classes == 0 || ab_elements(&shape) != ab_elements(&n->out->type)) return NULL;
    ab_value *labels = labels_in(m, n->in[1], classes, step);
    if (!labels) return NULL;
    labels = ab_reshape(m->g, labels, &shape);
    ab_value *losses = AB_EMIT(m->g, AB_OP_CROSS_ENTROPY, NULL, rows->in[0], labels);
    return ab_reshape(m->g, ab_neg(m->g, losses), &n->out->type);
}
