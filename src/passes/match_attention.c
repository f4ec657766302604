// Recognising attention, from its last product back: dropout and a guard against NaN, a softmax,
// scales, biases and masks in any order, and the product of queries and keys. Reshapes that regroup
// the matrices may come anywhere.
#include <math.h>

#include "ir/attention.h"
#include "passes/match.h"

enum { MAX_STEPS = 6 };

// What is done to the scores: `node`, if there is one, adds to them or masks them, and then they
// are multiplied by `factor`.
typedef struct {
    double factor;
    const ab_node *node;
    int scores; // which of its operands they are
} step;

typedef struct {
    const ab_matcher *m;
    const ab_node *products;
    step dropout; // of the weights, and not of the scores
    double gain;  // of the weights
    ab_zeroed_rows zeroed;
    step steps[MAX_STEPS]; // the last comes first
    int step_count;
    ab_type shape; // of the scores, with four axes
} pattern;

static bool has_same_matrices(const ab_type *a, const ab_type *b) {
    return a->rank >= 2 && b->rank >= 2 && a->dim[a->rank - 1] == b->dim[b->rank - 1] &&
           a->dim[a->rank - 2] == b->dim[b->rank - 2];
}

// x without constant factors, and without reshapes that keep its matrices.
static ab_value *bare(const ab_matcher *m, ab_value *x, double *factor) {
    for (int i = 0; i < MAX_STEPS; i++) {
        x = ab_unscaled(m, x, factor);
        if (x->node->op != AB_OP_RESHAPE || !has_same_matrices(&x->type, &x->node->in[0]->type))
            break;
        x = x->node->in[0];
    }
    return x;
}

static bool is_batched_product(const ab_node *n) {
    return n->op == AB_OP_MATMUL && n->in[1]->type.rank > 2;
}

// ---- Finding it ----

// The operand of a node that goes on where a mask or a bias joins it.
static bool may_be_scores(const ab_node *n, int i) {
    return (n->op == AB_OP_ADD || (n->op == AB_OP_WHERE && i > 0)) &&
           ab_same_shape(&n->in[i]->type, &n->out->type);
}

static bool find_products(pattern *p, ab_value *x, int depth) {
    double factor = 1;
    const ab_node *n = bare(p->m, x, &factor)->node;
    p->steps[depth] = (step){.factor = factor};
    p->step_count = depth + 1;
    p->products = n;
    if (is_batched_product(n)) return true;
    for (int i = 0; depth + 1 < MAX_STEPS && i < n->in_count; i++) {
        if (!may_be_scores(n, i) || !find_products(p, n->in[i], depth + 1)) continue;
        p->steps[depth] = (step){factor, n, i};
        return true;
    }
    return false;
}

// where(isnan(x), 0, x)
static bool zeroes_nan(const ab_matcher *m, const ab_node *where) {
    const ab_node *negation = ab_made_by(m, where->in[0], AB_OP_EQ);
    const ab_node *equal = negation ? ab_made_by(m, negation->in[0], AB_OP_EQ) : NULL;
    return equal && ab_number_in(m, negation->in[1]) == 0 && ab_number_in(m, where->in[1]) == 0 &&
           equal->in[0] == where->in[2] && equal->in[1] == where->in[2];
}

static bool find_pattern(pattern *p, ab_value *weights) {
    const ab_node *n = bare(p->m, weights, &p->gain)->node;
    for (int i = 1; i < 3 && n->op == AB_OP_WHERE && !p->dropout.node; i++) {
        if (!may_be_scores(n, i) || ab_number_in(p->m, n->in[3 - i]) != 0 || zeroes_nan(p->m, n))
            continue;
        p->dropout = (step){1, n, i};
        n = bare(p->m, n->in[i], &p->gain)->node;
    }
    if (n->op == AB_OP_WHERE && may_be_scores(n, 2) && zeroes_nan(p->m, n)) {
        p->zeroed = AB_ZERO_NAN_ROWS;
        n = bare(p->m, n->in[2], &p->gain)->node;
    }
    return n->op == AB_OP_SOFTMAX && find_products(p, n->in[0], 0);
}

// ---- Building it ----

// The grouping in which a mask is written, since that keeps it small. Otherwise the first axis
// stays, which holds the samples.
static ab_type choose_shape(const pattern *p) {
    for (int i = 0; i < p->step_count - 1; i++)
        if (p->steps[i].node->out->type.rank == 4) return p->steps[i].node->out->type;
    const ab_type *t = &p->products->out->type;
    int rows = t->rank - 2;
    return (ab_type){
        t->dtype, 4, {t->dim[0], ab_dim_product(t, 1, rows), t->dim[rows], t->dim[rows + 1]}};
}

// `x` broadcasts to `type`. This gives its matrices in the grouping of the scores.
static ab_value *regrouped(const pattern *p, ab_value *x, const ab_type *type) {
    ab_graph *g = p->m->g;
    ab_type all = *type, shape = p->shape;
    AB_ASSUME(all.rank >= 2 && all.rank <= AB_MAX_RANK);
    for (int i = 1; i <= 2; i++)
        all.dim[all.rank - i] = shape.dim[4 - i] =
            i <= x->type.rank ? x->type.dim[x->type.rank - i] : 1;
    if (ab_same_shape(&all, &shape)) return x;
    if (ab_dim_product(&x->type, 0, x->type.rank - 2) != 1)
        return ab_reshape(g, ab_broadcast(g, x, &all), &shape);
    shape.dim[0] = shape.dim[1] = 1;
    return ab_reshape(g, x, &shape);
}

static ab_value *operand_of(const pattern *p, const ab_node *n, int i) {
    return regrouped(p, n->in[i], &n->out->type);
}

// Where a mask lets its operand through.
static ab_value *gate_of(const pattern *p, const step *s) {
    ab_value *condition = operand_of(p, s->node, 0);
    return s->scores == 1 ? condition : ab_not(p->m->g, condition);
}

static void apply(const pattern *p, const step *s, ab_scoring *how) {
    ab_graph *g = p->m->g;
    if (s->node && s->node->op == AB_OP_ADD) {
        ab_value *term = operand_of(p, s->node, 1 - s->scores);
        how->bias = how->bias ? ab_add(g, how->bias, term) : term;
    } else if (s->node) {
        ab_value *gate = gate_of(p, s), *fill = operand_of(p, s->node, 3 - s->scores);
        how->bias = ab_where(g, gate, how->bias ? how->bias : ab_number(g, fill, 0), fill);
        how->gate = how->gate ? ab_binary(g, AB_OP_MIN, how->gate, gate) : gate;
    }
    how->scale *= s->factor;
    if (how->bias && s->factor != 1) how->bias = ab_scale(g, how->bias, s->factor);
}

// One of the three operands, with four axes. Its constant factors go to `factor`.
static ab_value *heads_of(const pattern *p, ab_value *x, double *factor) {
    x = bare(p->m, x, factor);
    return regrouped(p, x, &x->type);
}

// What ab_share_heads has made x from, or x.
static ab_value *unshared(ab_graph *g, ab_value *x) {
    const ab_node *n = x->node->op == AB_OP_RESHAPE ? x->node->in[0]->node : x->node;
    if (n->op != AB_OP_BROADCAST || n->in[0]->type.rank != 5 || n->out->type.rank != 5) return x;
    ab_type shape = x->type;
    shape.dim[1] = n->out->type.dim[1];
    ab_type one_each = ab_insert_dim(g, &shape, 2, 1);
    bool repeats_heads = ab_same_shape(&n->in[0]->type, &one_each) &&
                         n->out->type.dim[0] == shape.dim[0] &&
                         has_same_matrices(&n->out->type, &shape);
    return repeats_heads ? ab_reshape(g, n->in[0], &shape) : x;
}

static ab_value *build(pattern *p, const ab_node *last) {
    ab_graph *g = p->m->g;
    p->shape = choose_shape(p);
    ab_scoring how = {.scale = 1, .zeroed = p->zeroed};
    ab_value *q = heads_of(p, p->products->in[0], &how.scale);
    ab_value *k = heads_of(p, ab_transpose_matrices(g, bare(p->m, p->products->in[1], &how.scale)),
                           &how.scale);
    ab_value *v = heads_of(p, last->in[1], &p->gain);
    ab_value *fewer_k = unshared(g, k), *fewer_v = unshared(g, v);
    if (fewer_k->type.dim[1] == fewer_v->type.dim[1]) {
        k = fewer_k;
        v = fewer_v;
    }
    for (int i = p->step_count - 1; i >= 0; i--) apply(p, &p->steps[i], &how);
    if (p->dropout.node) how.kept = gate_of(p, &p->dropout);
    if (!isnormal((float)how.scale) || !isnormal((float)p->gain)) return NULL;
    ab_value *y = ab_attention(g, ab_widen(g, q), k, v, &how);
    return ab_reshape(g, p->gain == 1 ? y : ab_scale(g, y, p->gain), &last->out->type);
}

ab_value *ab_match_attention(const ab_matcher *m, const ab_node *n) {
    const ab_node *last = ab_uncast(m, n->out)->node;
    pattern p = {.m = m, .gain = 1};
    if (!is_batched_product(last) || !find_pattern(&p, last->in[0]) ||
        ab_elements(&p.products->out->type) == 0)
        return NULL;
    // Half-precision rounds the scores of a row that is all masked, which float32 would not.
    return ab_is_half(m->dtype) && p.step_count > 1 ? NULL : build(&p, last);
}
