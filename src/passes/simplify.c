// Algebraic rewrites. None changes a result by more than a rounding or the sign of a zero, except
// that -infinity to the power of one half becomes NaN, as in PyTorch.
#include <math.h>

#include "ir/build.h"
#include "passes/passes.h"

// The number that `x` is everywhere, or NaN.
static double number_of(ab_graph *g, ab_value *x) {
    double number;
    if (ab_elements(&x->type) == 1) ab_known(g, x);
    return ab_known_scalar(x, &number) ? number : NAN;
}

static ab_value *simpler_power(ab_graph *g, ab_value *x, double p) {
    if (p == 1) return x;
    if (p == 2) return ab_mul(g, x, x);
    if (p == 3) return ab_mul(g, ab_mul(g, x, x), x);
    if (p == 0.5 && ab_is_float(x->type.dtype)) return ab_unary(g, AB_OP_SQRT, x);
    return NULL;
}

// Only the inverse of a power of two is exact, and only well inside the range of the type.
static bool has_exact_inverse(const ab_value *x, double divisor) {
    int exponent;
    return ab_is_float(x->type.dtype) && isfinite(divisor) &&
           fabs(frexp(divisor, &exponent)) == 0.5 && exponent > -14 && exponent < 14;
}

// A value that broadcasts to the result of the pointwise node, or NULL.
static ab_value *simpler(ab_graph *g, const ab_node *n, ab_value *const *in) {
    ab_value *x = in[0], *y = in[n->in_count > 1];
    double first = number_of(g, x), second = number_of(g, y);
    switch (n->op) {
    case AB_OP_COPY:
    case AB_OP_DETACH: return x;
    case AB_OP_CAST: // to float32 and back
        return ab_is_half(n->out->type.dtype) && x->type.dtype == ABELE_FLOAT32 &&
                       x->node->op == AB_OP_CAST && x->node->in[0]->type.dtype == n->out->type.dtype
                   ? x->node->in[0]
                   : NULL;
    case AB_OP_NEG: return x->node->op == AB_OP_NEG ? x->node->in[0] : NULL;
    case AB_OP_ADD: return second == 0 ? x : first == 0 ? y : NULL;
    case AB_OP_SUB: return second == 0 ? x : NULL;
    case AB_OP_MUL: return second == 1 ? x : first == 1 ? y : NULL;
    case AB_OP_DIV:
        return second == 1 ? x : has_exact_inverse(x, second) ? ab_scale(g, x, 1 / second) : NULL;
    case AB_OP_POW: return simpler_power(g, x, second);
    case AB_OP_WHERE: return first == 1 ? y : first == 0 ? in[2] : NULL;
    default: return NULL;
    }
}

// Pointwise work broadcasts by itself, and on the smaller operands there may be less of it.
static ab_value *simplify_pointwise(ab_graph *g, const ab_node *n) {
    ab_value *in[3] = {n->in[0]};
    bool stripped = false;
    for (int i = 0; i < n->in_count; i++) {
        in[i] = n->in[i];
        for (; in[i]->node->op == AB_OP_BROADCAST; stripped = true) in[i] = in[i]->node->in[0];
    }
    ab_value *y = simpler(g, n, in);
    if (!y && stripped) y = ab_emit_like(g, n, in)->out;
    return y ? ab_broadcast(g, y, &n->out->type) : NULL;
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    (void)context;
    ab_value *y = NULL;
    if (ab_has(n, AB_POINTWISE))
        y = simplify_pointwise(g, n);
    else if (n->op == AB_OP_TRANSPOSE && n->in[0]->node->op == AB_OP_TRANSPOSE)
        y = ab_transpose(g, n->in[0], n->attr->order);
    else if (n->op == AB_OP_RESHAPE && n->in[0]->node->op == AB_OP_RESHAPE)
        y = ab_reshape(g, n->in[0]->node->in[0], &n->out->type);
    if (y) n->out->replacement = y;
    return !y;
}

void ab_simplify(ab_graph *g) {
    ab_rewrite(g, visit, NULL);
    ab_absorb_padding(g);
}
