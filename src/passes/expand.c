// Layers stay whole through autodiff, which gives them short and stable gradients. Those that the
// device has no kernel for are then written out here, and stand-ins for gradients are dropped.
#include "ir/attention.h"
#include "ir/build.h"
#include "passes/passes.h"

enum { VARIANCE_SWEEP = 1, RESULT_SWEEP };

// One in every k of the elements that share a mean, for k below 32. NULL for an x that is small
// enough to be read twice, or if no outer axis is long enough.
static ab_value *sample_of(ab_graph *g, ab_value *x, ab_axes axes) {
    enum { CACHED_ELEMENTS = 1 << 16, LEAST_STEP = 4, MOST_STEP = 16 };
    int64_t start[AB_MAX_RANK] = {0}, step[AB_MAX_RANK];
    ab_type type = x->type;
    int axis = -1;
    for (int i = 0; i < type.rank; i++) {
        step[i] = 1;
        if (axes & AB_AXIS(i) && i + 1 < type.rank && (axis < 0 || type.dim[i] > type.dim[axis]))
            axis = i;
    }
    if (axis < 0 || type.dim[axis] < LEAST_STEP || ab_elements(&type) <= CACHED_ELEMENTS)
        return NULL;
    step[axis] = ab_min64(type.dim[axis], MOST_STEP);
    start[axis] = step[axis] / 2;
    type.dim[axis] = ab_ceil_div(type.dim[axis] - start[axis], step[axis]);
    return ab_slice(g, x, &type, start, step);
}

// A sample's mean is within sqrt(k) deviations of the true one. So both moments can be taken
// about it, in one sweep, and little cancels.
static ab_normalized moments_of(ab_graph *g, ab_value *x, ab_axes axes) {
    ab_value *sample = sample_of(g, x, axes), *centre = ab_mean(g, sample ? sample : x, axes);
    ab_value *spread = ab_centred(g, x, centre, VARIANCE_SWEEP);
    ab_value *squares = ab_sum(g, ab_mul(g, spread, spread), axes);
    ab_value *sum = sample ? ab_sum(g, spread, axes) : NULL;
    ab_value *count = ab_number(g, x, (double)ab_reduced_count(&x->type, axes));
    ab_value *power = ab_div(g, squares, count);
    if (!sample) return (ab_normalized){.mean = centre, .variance = power};
    ab_value *off = ab_div(g, sum, count);
    ab_value *variance = ab_unary(g, AB_OP_RELU, ab_sub(g, power, ab_mul(g, off, off)));
    return (ab_normalized){.mean = ab_add(g, centre, off), .variance = variance};
}

static void expand_norm(ab_graph *g, ab_node *n) {
    ab_value *x = n->in[0], *scale = n->in[1];
    ab_normalized moments = moments_of(g, x, n->attr->axes);
    ab_value *mean = moments.mean, *variance = moments.variance;
    ab_value *factor = ab_inverse_deviation(g, variance, n->attr->real);
    ab_type joint = ab_broadcast_type(g, &factor->type, &scale->type);
    bool scale_first = ab_same_shape(&joint, &factor->type);
    if (scale_first) factor = ab_mul(g, factor, scale);
    ab_value *y = ab_mul(g, ab_centred(g, x, mean, RESULT_SWEEP), factor);
    n->out[0].replacement = ab_add(g, scale_first ? y : ab_mul(g, y, scale), n->in[2]);
    n->out[1].replacement = mean;
    n->out[2].replacement = variance;
}

// The largest of the terms is 1. It is summed apart, so that it does not round the others away.
static ab_value *log_of_sum(ab_graph *g, ab_value *terms, ab_axes axes) {
    ab_value *ones = ab_mask(g, ab_equals(g, terms, 1), terms);
    ab_value *others = ab_sum(g, ab_sub(g, terms, ones), axes);
    return ab_unary(g, AB_OP_LOG1P, ab_add(g, ab_shift(g, ab_sum(g, ones, axes), -1), others));
}

static void expand_softmax(ab_graph *g, ab_node *n) {
    ab_value *x = n->in[0];
    int last = x->type.rank - 1;
    ab_value *peak = ab_reduce(g, AB_OP_LARGEST, x, AB_AXIS(last));
    ab_value *shifted = ab_sub(g, x, peak), *raised = ab_unary(g, AB_OP_EXP, shifted);
    if (n->op == AB_OP_SOFTMAX) {
        n->out->replacement = ab_div(g, raised, ab_sum(g, raised, AB_AXIS(last)));
        return;
    }
    ab_value *log_sum = log_of_sum(g, raised, AB_AXIS(last));
    if (n->op == AB_OP_LOG_SOFTMAX) {
        n->out->replacement = ab_sub(g, shifted, log_sum);
        return;
    }
    ab_value *hot = ab_label_mask(g, n->in[1], x->type.dim[last]);
    ab_value *results[] = {ab_sum(g, ab_mask(g, hot, ab_sub(g, log_sum, shifted)), AB_AXIS(last)),
                           peak, log_sum};
    for (int k = 0; k < 3; k++) n->out[k].replacement = ab_squeeze(g, results[k], AB_AXIS(last));
}

static void expand_attention(ab_graph *g, ab_node *n) {
    ab_value *results[AB_MAX_RESULTS];
    ab_write_out_attention(g, n, results);
    for (int k = 0; k < n->out_count; k++) n->out[k].replacement = results[k];
}

static void drop_stand_ins(ab_graph *g, ab_node *n) {
    (void)g;
    for (int k = 0; k < n->out_count; k++) n->out[k].replacement = n->in[k];
}

static void (*const expansions[AB_OP_COUNT])(ab_graph *g, ab_node *n) = {
    [AB_OP_SURROGATE] = drop_stand_ins,     [AB_OP_OWN_GRADIENT] = drop_stand_ins,
    [AB_OP_SOFTMAX] = expand_softmax,       [AB_OP_LOG_SOFTMAX] = expand_softmax,
    [AB_OP_CROSS_ENTROPY] = expand_softmax, [AB_OP_NORM] = expand_norm,
    [AB_OP_ATTENTION] = expand_attention,   [AB_OP_ATTENTION_GRADIENTS] = expand_attention,
};

typedef struct {
    ab_is_tuned_fn *is_tuned;
    bool again; // attention has left a softmax, which may need expanding in turn
} expander;

static bool visit(ab_graph *g, ab_node *n, void *context) {
    expander *e = context;
    if (!expansions[n->op] || (expansions[n->op] != drop_stand_ins && e->is_tuned(n))) return true;
    e->again |= expansions[n->op] == expand_attention;
    expansions[n->op](g, n);
    return false;
}

void ab_expand(ab_graph *g, ab_is_tuned_fn *is_tuned) {
    expander e = {is_tuned, false};
    ab_rewrite(g, visit, &e);
    if (e.again) ab_rewrite(g, visit, &e);
}
