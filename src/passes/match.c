#include "passes/match.h"

#include <math.h>

enum { MAX_STEPS = 8 };

ab_value *ab_uncast(const ab_matcher *m, ab_value *x) {
    for (int i = 0; i < MAX_STEPS && ab_is_half(m->dtype) && x->node->op == AB_OP_CAST; i++) {
        abele_dtype from = x->node->in[0]->type.dtype, to = x->type.dtype;
        if (!(from == m->dtype && to == ABELE_FLOAT32) &&
            !(from == ABELE_FLOAT32 && to == m->dtype))
            break;
        x = x->node->in[0];
    }
    return x;
}

const ab_node *ab_made_by(const ab_matcher *m, ab_value *x, ab_op op) {
    x = ab_uncast(m, x);
    return x->node->op == op && x == x->node->out ? x->node : NULL;
}

ab_value *ab_unreshaped(ab_value *x) {
    for (int i = 0; i < MAX_STEPS && x->node->op == AB_OP_RESHAPE; i++) x = x->node->in[0];
    return x;
}

double ab_number_in(const ab_matcher *m, ab_value *x) {
    if (x->varies) return NAN;
    for (int i = 0; i < MAX_STEPS && ab_elements(&x->type) > 1 && ab_has(x->node, AB_VIEW); i++)
        x = x->node->in[0];
    double number;
    bool known = ab_elements(&x->type) == 1 && ab_known(m->g, x) && ab_known_scalar(x, &number);
    return known ? number : NAN;
}

bool ab_is_about(const ab_matcher *m, double x, double wanted) {
    int bits = m->dtype == ABELE_FLOAT64   ? 53
               : m->dtype == ABELE_FLOAT32 ? 24
               : m->dtype == ABELE_FLOAT16 ? 11
                                           : 8;
    return fabs(x - wanted) <= ldexp(fabs(wanted), 2 - bits);
}

// One step of ab_unscaled, or NULL.
static ab_value *scaled_operand(const ab_matcher *m, const ab_node *n, double *factor) {
    for (int i = 0; i < (n->op == AB_OP_MUL ? 2 : n->op == AB_OP_DIV); i++) {
        double number = ab_number_in(m, n->in[1 - i]);
        if (!isnormal(number) || !ab_same_shape(&n->in[i]->type, &n->out->type)) continue;
        *factor = n->op == AB_OP_MUL ? *factor * number : *factor / number;
        return n->in[i];
    }
    return NULL;
}

ab_value *ab_unscaled(const ab_matcher *m, ab_value *x, double *factor) {
    x = ab_uncast(m, x);
    for (int i = 0; i < MAX_STEPS; i++) {
        ab_value *inner = scaled_operand(m, x->node, factor);
        if (!inner) break;
        x = ab_uncast(m, inner);
    }
    return x;
}
