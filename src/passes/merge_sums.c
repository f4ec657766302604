// The gradient of a weight that many steps share is a sum of products, each as large as the weight.
// That is one product, of the steps' stacked inputs and gradients, which can then take the
// optimizer as its epilogue. A bias's gradient becomes one sum over the same stack.
#include <stdlib.h>
#include <string.h>

#include "ir/build.h"
#include "ir/marks.h"
#include "passes/merge.h"

enum { LEAST_TERMS = 3 };

bool ab_is_plain_product(const ab_graph *g, const ab_node *n) {
    if (n->op != AB_OP_MATMUL || n->attr->index || n->in[1]->type.rank != 2) return false;
    const ab_marks *marks = ab_marks_of(g, n);
    return !marks->recomputed && !marks->region && marks->serial_axis == AB_SERIAL_NONE &&
           ab_elements(&n->in[0]->type) > 0 && ab_elements(&n->out->type) > 0;
}

ab_term ab_term_of(const ab_value *x, const size_t *readers) {
    ab_term term = {0};
    for (; readers[x->id] == 1 && ab_is_float(x->type.dtype); x = x->node->in[0]) {
        ab_op op = x->node->op;
        if (term.wrapper_count == AB_MAX_WRAPPERS ||
            (op != AB_OP_RESHAPE && op != AB_OP_TRANSPOSE && op != AB_OP_CAST)) {
            term.core = x->node;
            break;
        }
        term.wrappers[term.wrapper_count++] = x->node;
    }
    return term;
}

ab_value *ab_wrap_like(ab_graph *g, const ab_term *term, ab_value *core) {
    for (int i = term->wrapper_count; i-- > 0;)
        core = ab_emit_like(g, term->wrappers[i], &core)->out;
    return core;
}

bool ab_is_weight_gradient(const ab_graph *g, const ab_node *n) {
    if (!n || !ab_is_plain_product(g, n) || n->out->type.rank != 2 ||
        n->in[0]->node->op != AB_OP_TRANSPOSE || n->in[0]->node->attr->order[0] != 1)
        return false;
    const int64_t *dim = n->out->type.dim, rows = n->in[1]->type.dim[0];
    return rows <= AB_FEW_SAMPLES || rows <= dim[0] * dim[1] / (dim[0] + dim[1]);
}

// ---- Finding the sums ----

typedef struct {
    const ab_node *core;
    size_t key;
} piece;

typedef struct {
    ab_term like; // of the terms that merge
    piece *pieces;
    ab_value **others;
    size_t count, other_count;
} sum;

typedef struct {
    size_t *readers, *place;
    bool *is_partial; // a sum that only another sum reads
    sum **sums;
} merger;

static bool adds_equals(const ab_node *n) {
    return n->op == AB_OP_ADD && ab_same_shape(&n->in[0]->type, &n->in[1]->type);
}

// What a core stacks. A weight gradient also stacks its other operand, in the same order.
static ab_value *stacked(const ab_node *core) { return core->in[core->in_count - 1]; }

static bool are_alike(const ab_node *a, const ab_node *b) {
    return a->op == b->op && ab_same_type(&a->out->type, &b->out->type) &&
           ab_same_attr(a->attr, b->attr);
}

static bool joins(const sum *s, const ab_term *term) {
    if (!s->count) return true;
    bool alike =
        term->wrapper_count == s->like.wrapper_count && are_alike(term->core, s->like.core);
    for (int i = 0; alike && i < term->wrapper_count; i++)
        alike = are_alike(term->wrappers[i], s->like.wrappers[i]);
    return alike;
}

// Only a sum over the rows of what is stacked anyway.
static bool is_bias_gradient(const merger *m, const ab_node *n) {
    return n && n->op == AB_OP_SUM && n->attr->axes == AB_AXIS(0) && m->place[n->in[0]->id];
}

static int by_key(const void *a, const void *b) {
    size_t first = ((const piece *)a)->key, second = ((const piece *)b)->key;
    return (first > second) - (first < second);
}

// Of a weight gradient, side 1 is the operand that it reads transposed.
static const ab_value *factor(const ab_node *core, int side) {
    return side ? core->in[0]->node->in[0] : stacked(core);
}

// The order is that of a stack which exists, or else of time, which the backward pass reverses.
// Equal stacks then merge as twins.
static void put_in_order(const merger *m, sum *s, int sides) {
    for (size_t i = 0; i < s->count; i++) s->pieces[i].key = SIZE_MAX - s->pieces[i].core->out->id;
    for (int side = 0; side < sides; side++) {
        size_t placed = 0;
        while (placed < s->count && m->place[factor(s->pieces[placed].core, side)->id]) placed++;
        for (size_t i = 0; placed == s->count && i < s->count; i++)
            s->pieces[i].key = m->place[factor(s->pieces[i].core, side)->id];
    }
    qsort(s->pieces, s->count, sizeof *s->pieces, by_key);
    for (size_t i = 0; i < s->count; i++)
        for (int side = 0; side < sides; side++)
            m->place[factor(s->pieces[i].core, side)->id] = i + 1;
}

static sum *find_sum(ab_graph *g, merger *m, const ab_node *root, bool of_weight) {
    sum s = {0};
    const ab_node **adds = NULL;
    size_t add_count = 0;
    AB_PUSH(g, adds, add_count, root);
    for (size_t i = 0; i < 2 * add_count; i++) {
        ab_value *x = adds[i / 2]->in[i % 2];
        ab_term term = ab_term_of(x, m->readers);
        if (m->is_partial[x->id]) {
            AB_PUSH(g, adds, add_count, x->node);
        } else if ((of_weight ? ab_is_weight_gradient(g, term.core)
                              : is_bias_gradient(m, term.core)) &&
                   joins(&s, &term)) {
            s.like = term;
            AB_PUSH(g, s.pieces, s.count, ((piece){term.core, 0}));
        } else {
            AB_PUSH(g, s.others, s.other_count, x);
        }
    }
    if (s.count < LEAST_TERMS) return NULL;
    put_in_order(m, &s, 1 + of_weight);
    return ab_need(g, ab_arena_copy(&g->arena, &s, sizeof s));
}

static bool stacks_matrices(const ab_node *n) {
    bool stacks = n->op == AB_OP_CONCAT && n->attr->index == 0 && n->in_count >= LEAST_TERMS &&
                  n->out->type.rank == 3;
    for (int i = 0; stacks && i < n->in_count; i++) {
        const ab_node *view = n->in[i]->node;
        stacks = view->op == AB_OP_RESHAPE && view->in[0]->type.rank == 2 &&
                 view->in[0]->type.dim[1] == n->out->type.dim[2];
    }
    return stacks;
}

static void find_sums(ab_graph *g, merger *m) {
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        for (int k = 0; adds_equals(n) && k < 2; k++)
            m->is_partial[n->in[k]->id] =
                adds_equals(n->in[k]->node) && m->readers[n->in[k]->id] == 1;
        for (int k = stacks_matrices(n) ? n->in_count : 0; k > 0; k--)
            m->place[n->in[k - 1]->node->in[0]->id] = (size_t)k;
    }
    for (int of_weight = 1; of_weight >= 0; of_weight--)
        for (size_t i = 0; i < g->main.count; i++) {
            const ab_node *n = g->main.nodes[i];
            if (adds_equals(n) && !m->is_partial[n->out->id] && !m->sums[n->out->id] &&
                (m->is_partial[n->in[0]->id] || m->is_partial[n->in[1]->id]))
                m->sums[n->out->id] = find_sum(g, m, n, of_weight);
        }
}

// ---- Rewriting ----

static ab_value *merged_sum(ab_graph *g, const sum *s) {
    ab_value **parts = AB_ALLOC(g, ab_value *, s->count), *y;
    for (size_t i = 0; i < s->count; i++) parts[i] = ab_resolve(stacked(s->pieces[i].core));
    ab_value *stack = ab_concat(g, parts, (int)s->count, 0);
    if (s->like.core->op == AB_OP_SUM) {
        y = ab_emit_like(g, s->like.core, &stack)->out;
    } else {
        for (size_t i = 0; i < s->count; i++)
            parts[i] = ab_resolve(s->pieces[i].core->in[0]->node->in[0]);
        y = ab_matmul(g, ab_move_axis(g, ab_concat(g, parts, (int)s->count, 0), 0, 1), stack);
    }
    y = ab_wrap_like(g, &s->like, y);
    for (size_t i = 0; i < s->other_count; i++) y = ab_add(g, y, ab_resolve(s->others[i]));
    return y;
}

static ab_value *restacked(ab_graph *g, const ab_node *n) {
    ab_value **parts = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++) parts[i] = n->in[i]->node->in[0];
    return ab_reshape(g, ab_concat(g, parts, n->in_count, 0), &n->out->type);
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    const merger *m = context;
    if (stacks_matrices(n))
        n->out->replacement = restacked(g, n);
    else if (n->op == AB_OP_ADD && m->sums[n->out->id])
        n->out->replacement = merged_sum(g, m->sums[n->out->id]);
    else if (n->op == AB_OP_TRANSPOSE && n->in[0]->node->op == AB_OP_TRANSPOSE)
        n->out->replacement = ab_transpose(g, n->in[0], n->attr->order); // the sum was between them
    else
        return true;
    return false;
}

const size_t *ab_merge_gradient_sums(ab_graph *g, size_t *count) {
    size_t values = *count = g->value_count;
    merger m = {ab_count_readers(g, &g->main, values), AB_ALLOC(g, size_t, values),
                AB_ALLOC(g, bool, values), AB_ALLOC(g, sum *, values)};
    find_sums(g, &m);
    ab_rewrite(g, visit, &m);
    return m.place;
}
