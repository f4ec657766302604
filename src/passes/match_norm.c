// Recognising (x - mean) / sqrt(variance + epsilon), and then its scale and its bias.
#include <math.h>

#include "passes/match.h"

typedef struct {
    ab_value *x;
    ab_axes axes;
} population;

// What y is the mean of. It has no `x` if y is no mean.
static population mean_of(const ab_matcher *m, ab_value *y) {
    double factor = 1;
    const ab_node *sum = ab_made_by(m, ab_unscaled(m, y, &factor), AB_OP_SUM);
    if (!sum) return (population){0};
    factor *= (double)ab_reduced_count(&sum->in[0]->type, sum->attr->axes);
    // Half-precision would not tell a division by n - 1 from one by n.
    if (fabs(factor - 1) > (m->dtype == ABELE_FLOAT64 ? 0x1p-52 : 0x1p-23)) return (population){0};
    return (population){ab_uncast(m, sum->in[0]), sum->attr->axes};
}

static bool is_same(population a, population b) { return a.x && a.x == b.x && a.axes == b.axes; }

// Likewise, for x - mean.
static population centred(const ab_matcher *m, ab_value *y) {
    const ab_node *sub = y ? ab_made_by(m, y, AB_OP_SUB) : NULL;
    population p = sub ? mean_of(m, sub->in[1]) : (population){0};
    return p.x && p.x == ab_uncast(m, sub->in[0]) ? p : (population){0};
}

// What y is this power of, or NULL.
static ab_value *base_of(const ab_matcher *m, ab_value *y, double power) {
    const ab_node *n = y ? ab_uncast(m, y)->node : NULL;
    if (!n) return NULL;
    bool is_power =
        (n->op == AB_OP_POW && ab_number_in(m, n->in[1]) == power) ||
        (n->op == AB_OP_SQRT && power == 0.5) ||
        (n->op == AB_OP_MUL && power == 2 && ab_uncast(m, n->in[0]) == ab_uncast(m, n->in[1]));
    if (is_power && ab_same_shape(&n->in[0]->type, &y->type)) return ab_uncast(m, n->in[0]);
    return n->op == AB_OP_DIV && power == -1 && ab_number_in(m, n->in[0]) == 1 ? n->in[1] : NULL;
}

// The mean of the squared deviations, or the mean of the squares less the squared mean.
static bool is_variance(const ab_matcher *m, ab_value *y, population p) {
    const ab_node *sub = ab_made_by(m, y, AB_OP_SUB);
    population squares = mean_of(m, sub ? sub->in[0] : y);
    ab_value *root = base_of(m, squares.x, 2), *mean = sub ? base_of(m, sub->in[1], 2) : NULL;
    if (squares.axes != p.axes) return false;
    return sub ? root == p.x && mean && is_same(mean_of(m, mean), p) : is_same(centred(m, root), p);
}

// `spread` should be variance + epsilon. It may be NULL.
static ab_value *normalized(const ab_matcher *m, ab_value *numerator, ab_value *spread) {
    const ab_node *add = spread ? ab_made_by(m, spread, AB_OP_ADD) : NULL;
    population p = centred(m, numerator);
    for (int i = 0; add && p.x && i < 2; i++) {
        double epsilon = ab_number_in(m, add->in[1 - i]);
        if (epsilon >= 0 && is_variance(m, add->in[i], p))
            return ab_norm(m->g, p.x, NULL, NULL, p.axes, epsilon, false).y;
    }
    return NULL;
}

// Takes `other` into a norm that lacks it, as operand 1, the scale, or as operand 2, the bias.
static ab_value *absorbed(const ab_matcher *m, ab_value *y, ab_value *other, int operand) {
    const ab_node *norm = ab_made_by(m, y, AB_OP_NORM);
    if (!norm || norm->attr->index || ab_number_in(m, norm->in[2]) != 0 ||
        (operand == 1 && ab_number_in(m, norm->in[1]) != 1))
        return NULL;
    ab_type joint = ab_broadcast_type(m->g, &y->type, &other->type);
    if (!ab_same_shape(&joint, &y->type) ||
        ab_elements(&other->type) > ab_reduced_count(&y->type, norm->attr->axes))
        return NULL;
    ab_value *in[] = {norm->in[0], norm->in[1], norm->in[2]};
    in[operand] = ab_widen(m->g, other);
    return ab_emit_like(m->g, norm, in)->out;
}

ab_value *ab_match_norm(const ab_matcher *m, const ab_node *n) {
    if (n->op == AB_OP_DIV) return normalized(m, n->in[0], base_of(m, n->in[1], 0.5));
    ab_value *y = NULL;
    for (int i = 0; i < 2 && !y; i++) {
        ab_value *x = n->in[i], *other = n->in[1 - i];
        y = absorbed(m, x, other, n->op == AB_OP_MUL ? 1 : 2);
        if (y || n->op != AB_OP_MUL) continue;
        ab_value *spread = base_of(m, other, -0.5);
        y = normalized(m, x, spread ? spread : base_of(m, base_of(m, other, -1), 0.5));
    }
    return y;
}
