// Products that share their right operand become one product of their stacked rows, unless one
// needs another. What the later ones are made from moves up, so a stack of layers that was written
// step by step runs layer by layer.
//
// A weight is *free* if no product with it depends on another such product. A node's *level* is the
// most products with free weights on a path to it. Products of one level cannot need each other.
#include <stdlib.h>

#include "ir/build.h"
#include "passes/merge.h"

enum { LEAST_PRODUCTS = 3 };

typedef struct {
    size_t uses;
    uint64_t bit; // weights that share one only make each other seem less free
    bool is_recurrent;
} weight;

typedef struct slot {
    ab_node *node;
    struct slot *fence; // the last check before it, which it may rely on
    weight *weight;     // of a product that may merge
    uint64_t weights;   // the bits of those that it depends on
    size_t level, place;
    size_t due;  // the position by which it must have run
    size_t rank; // in an order that respects the dependencies
} slot;

typedef struct {
    ab_graph *g;
    slot *slots;
    size_t count;
    slot **of; // by the id of a result
} merger;

static int64_t rows_of(const ab_value *x) { return ab_dim_product(&x->type, 0, x->type.rank - 1); }

static bool is_small_product(const ab_graph *g, const ab_node *n) {
    return ab_is_plain_product(g, n) && rows_of(n->in[0]) <= AB_FEW_SAMPLES;
}

// Whether it is harmless on any data, and so may pass a check.
static bool is_harmless(const ab_node *n) {
    return ab_has(n, AB_POINTWISE | AB_REDUCES | AB_VIEW | AB_SOURCE) || n->op == AB_OP_MATMUL ||
           n->op == AB_OP_CONCAT || n->op == AB_OP_UNSLICE;
}

// Of k from -1 on: the fence, which may be NULL, and then the operands.
static slot *needed(const merger *m, const slot *s, int k) {
    return k < 0 ? s->fence : m->of[s->node->in[k]->id];
}

static void add_slots(merger *m, const ab_region *region) {
    slot *fence = NULL;
    for (size_t i = 0; i < region->count; i++) {
        ab_node *n = region->nodes[i];
        slot *s = &m->slots[m->count++];
        *s = (slot){n, is_harmless(n) ? NULL : fence, .due = i, .rank = i};
        if (ab_has(n, AB_MAY_FAIL | AB_EFFECT) && !ab_has(n, AB_HANDS_ON)) fence = s;
        for (int k = 0; k < n->out_count; k++) m->of[n->out[k].id] = s;
    }
}

// Returns whether any is free.
static bool find_levels(merger *m, weight *weights) {
    unsigned bits = 0;
    for (slot *s = m->slots; s < m->slots + m->count; s++) {
        for (int k = -1; k < s->node->in_count; k++)
            if (needed(m, s, k)) s->weights |= needed(m, s, k)->weights;
        weight *w = is_small_product(m->g, s->node) ? &weights[s->node->in[1]->id] : NULL;
        if (!w || w->uses < LEAST_PRODUCTS) continue;
        if (!w->bit) w->bit = (uint64_t)1 << (bits++ % 64);
        w->is_recurrent |= (s->weights & w->bit) != 0;
        s->weights |= w->bit;
        s->weight = w;
    }
    bool any = false;
    for (slot *s = m->slots; s < m->slots + m->count; s++) {
        for (int k = -1; k < s->node->in_count; k++)
            if (needed(m, s, k) && needed(m, s, k)->level > s->level)
                s->level = needed(m, s, k)->level;
        if (s->weight && s->weight->is_recurrent) s->weight = NULL;
        s->level += s->weight != NULL;
        any |= s->weight != NULL;
    }
    return any;
}

static int compare(size_t a, size_t b) { return (a > b) - (a < b); }

// Within a level, the products that may merge come first, by weight.
static int by_level(const void *first, const void *second) {
    const slot *a = *(slot *const *)first, *b = *(slot *const *)second;
    int order = compare(a->level, b->level);
    if (!order) order = compare(!a->weight, !b->weight);
    if (!order && a->weight) order = compare(a->node->in[1]->id, b->node->in[1]->id);
    if (!order && a->weight) order = compare(a->node->part, b->node->part);
    if (!order && a->weight) order = compare(a->place, b->place);
    return order ? order : compare(a->due, b->due);
}

static int by_due(const void *first, const void *second) {
    const slot *a = *(slot *const *)first, *b = *(slot *const *)second;
    return a->due != b->due ? compare(a->due, b->due) : compare(a->rank, b->rank);
}

static bool merge_together(const slot *a, const slot *b) {
    return a->weight && a->weight == b->weight && a->level == b->level &&
           a->node->part == b->node->part;
}

// How many from the first on become one product.
static size_t set_size(slot *const *order, size_t left) {
    size_t size = 1;
    while (size < left && merge_together(order[0], order[size])) size++;
    return size;
}

// A set is due with its first member, and a node with the first of its readers.
static void find_dues(const merger *m, slot **order) {
    for (size_t end = m->count, begin; end > 0; end = begin) {
        size_t due = order[begin = end - 1]->due;
        for (; begin > 0 && merge_together(order[begin - 1], order[begin]); begin--)
            if (order[begin - 1]->due < due) due = order[begin - 1]->due;
        for (size_t i = begin; i < end; i++) {
            order[i]->due = due;
            order[i]->rank = i;
            for (int k = -1; k < order[i]->node->in_count; k++) {
                slot *earlier = needed(m, order[i], k);
                if (earlier && earlier->due > due) earlier->due = due;
            }
        }
    }
}

static void emit_set(ab_graph *g, slot *const *set, size_t size) {
    ab_value **parts = AB_ALLOC(g, ab_value *, size);
    g->origin = set[0]->node->origin;
    g->part = set[0]->node->part;
    for (size_t i = 0; i < size; i++) {
        ab_value *x = ab_resolve(set[i]->node->in[0]);
        parts[i] = ab_flatten(g, x, x->type.rank - 1);
    }
    ab_value *all =
        ab_matmul(g, ab_concat(g, parts, (int)size, 0), ab_resolve(set[0]->node->in[1]));
    int64_t row = 0;
    for (size_t i = 0; i < size; row += parts[i++]->type.dim[0]) {
        ab_value *y = set[i]->node->out;
        y->replacement = ab_reshape(g, ab_slice_axis(g, all, 0, row, rows_of(y)), &y->type);
    }
}

static void rebuild(ab_graph *g, slot *const *order, size_t count) {
    ab_step_part part = g->part;
    g->main = (ab_region){0};
    for (size_t i = 0, size; i < count; i += size) {
        size = set_size(order + i, count - i);
        ab_node *n = order[i]->node;
        if (size > 1) {
            emit_set(g, order + i, size);
            continue;
        }
        for (int k = 0; k < n->in_count; k++) n->in[k] = ab_resolve(n->in[k]);
        AB_PUSH(g, g->main.nodes, g->main.count, n);
    }
    g->origin = NULL;
    g->part = part;
}

// NULL if no weight has enough products.
static weight *count_uses(ab_graph *g) {
    weight *weights = AB_ALLOC(g, weight, g->value_count);
    bool any = false;
    for (size_t i = 0; i < g->main.count; i++)
        if (is_small_product(g, g->main.nodes[i]))
            any |= ++weights[g->main.nodes[i]->in[1]->id].uses >= LEAST_PRODUCTS;
    return any ? weights : NULL;
}

void ab_merge_products(ab_graph *g) {
    size_t placed;
    const size_t *place = ab_merge_gradient_sums(g, &placed);
    ab_prune(g);
    weight *weights = count_uses(g);
    if (!weights) return;
    merger m = {g, AB_ALLOC(g, slot, g->main.count), 0, AB_ALLOC(g, slot *, g->value_count)};
    add_slots(&m, &g->main);
    if (!find_levels(&m, weights)) return;
    slot **order = AB_ALLOC(g, slot *, m.count);
    for (size_t i = 0; i < m.count; i++) {
        slot *s = order[i] = &m.slots[i];
        if (s->weight && s->node->in[0]->id < placed) s->place = place[s->node->in[0]->id];
    }
    qsort((void *)order, m.count, sizeof(slot *), by_level);
    find_dues(&m, order);
    qsort((void *)order, m.count, sizeof(slot *), by_due);
    rebuild(g, order, m.count);
}
