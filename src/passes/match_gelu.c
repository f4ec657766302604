// Recognising GELU. Exporters group its products and sums in many ways, so the work is multiplied
// out as plain(x) + factor(x) * curve(argument(x)), with three polynomials, and those are compared.
#include <math.h>

#include "passes/match.h"

enum { TERMS = 4, MAX_NODES = 40, MAX_DEPTH = 4 };

typedef struct {
    double of[TERMS]; // lowest power first
} polynomial;

typedef struct {
    polynomial plain, factor;
} expression;

typedef struct {
    const ab_matcher *m;
    const ab_node *curve; // the erf or tanh
    ab_value *x;
    int budget; // negative once the work is found to have another form
} expander;

static polynomial plus(polynomial a, polynomial b, double sign) {
    for (int i = 0; i < TERMS; i++) a.of[i] += sign * b.of[i];
    return a;
}

static polynomial times(expander *e, polynomial a, polynomial b) {
    polynomial product = {0};
    for (int i = 0; i < TERMS; i++)
        for (int j = 0; j < TERMS; j++) {
            if (i + j < TERMS)
                product.of[i + j] += a.of[i] * b.of[j];
            else if (a.of[i] * b.of[j] != 0)
                e->budget = -1;
        }
    return product;
}

static bool is_about(const expander *e, polynomial p, polynomial wanted) {
    for (int i = 0; i < TERMS; i++)
        if (!ab_is_about(e->m, p.of[i], wanted.of[i])) return false;
    return true;
}

static expression multiplied(expander *e, expression a, expression b) {
    if (!is_about(e, times(e, a.factor, b.factor), (polynomial){0})) e->budget = -1;
    return (expression){times(e, a.plain, b.plain),
                        plus(times(e, a.plain, b.factor), times(e, a.factor, b.plain), 1)};
}

static expression expand(expander *e, ab_value *y) {
    y = ab_uncast(e->m, y);
    const ab_node *n = y->node;
    if (--e->budget < 0) return (expression){0};
    if (y == e->x) return (expression){.plain = {{0, 1}}};
    if (n == e->curve) return (expression){.factor = {{1}}};
    double number = ab_number_in(e->m, y);
    if (isfinite(number)) return (expression){.plain = {{number}}};
    if (n->op == AB_OP_ADD || n->op == AB_OP_SUB || n->op == AB_OP_MUL) {
        expression a = expand(e, n->in[0]), b = expand(e, n->in[1]);
        double sign = n->op == AB_OP_SUB ? -1 : 1;
        if (n->op == AB_OP_MUL) return multiplied(e, a, b);
        return (expression){plus(a.plain, b.plain, sign), plus(a.factor, b.factor, sign)};
    }
    number = n->op == AB_OP_DIV || n->op == AB_OP_POW ? ab_number_in(e->m, n->in[1]) : NAN;
    if (n->op == AB_OP_DIV && isnormal(number))
        return multiplied(e, expand(e, n->in[0]), (expression){.plain = {{1 / number}}});
    if (n->op == AB_OP_POW && (number == 2 || number == 3)) {
        expression base = expand(e, n->in[0]), square = multiplied(e, base, base);
        return number == 2 ? square : multiplied(e, square, base);
    }
    e->budget = -1;
    return (expression){0};
}

// y as a multiple of the GELU of x, or NULL.
static ab_value *gelu_of(const ab_matcher *m, const ab_node *curve, ab_value *y, ab_value *x) {
    expander e = {m, curve, x, MAX_NODES};
    expression outer = expand(&e, y), inner = expand(&e, curve->in[0]);
    double half = outer.plain.of[1], root = sqrt(M_2_PI);
    polynomial line = {{0, half}}, argument = {{0, M_SQRT1_2}};
    if (curve->op == AB_OP_TANH) argument = (polynomial){{0, root, 0, root * AB_GELU_CUBIC}};
    if (e.budget < 0 || !isnormal(half) || !is_about(&e, outer.plain, line) ||
        !is_about(&e, outer.factor, line) || !is_about(&e, inner.plain, argument))
        return NULL;
    ab_value *gelu = ab_gelu(m->g, x, curve->op == AB_OP_ERF ? AB_GELU_ERF : AB_GELU_TANH);
    return half == 0.5 ? gelu : ab_scale(m->g, gelu, 2 * half);
}

typedef struct {
    ab_value *at[2 << MAX_DEPTH];
    int count;
} terms;

static void list_terms(const ab_matcher *m, ab_value *y, int depth, terms *list) {
    y = list->at[list->count++] = ab_uncast(m, y);
    ab_op op = y->node->op;
    if (depth == MAX_DEPTH || (op != AB_OP_MUL && op != AB_OP_DIV && op != AB_OP_ADD)) return;
    for (int i = 0; i < 2; i++) list_terms(m, y->node->in[i], depth + 1, list);
}

ab_value *ab_match_gelu(const ab_matcher *m, const ab_node *n) {
    // Where the half comes last, twice the GELU has been found before it.
    double factor = 1;
    ab_value *unscaled = ab_unscaled(m, n->out, &factor);
    if (unscaled->node->op == AB_OP_GELU && factor == 1) return unscaled;
    terms list = {0};
    list_terms(m, n->out, 0, &list);
    for (int i = 1; i < list.count; i++) {
        const ab_node *curve = list.at[i]->node;
        for (int k = 1; (curve->op == AB_OP_ERF || curve->op == AB_OP_TANH) && k < list.count;
             k++) {
            ab_value *gelu = k == i ? NULL : gelu_of(m, curve, n->out, list.at[k]);
            if (gelu) return gelu;
        }
    }
    return NULL;
}
