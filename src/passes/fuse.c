// Fusion. A group is a set of nodes over one shape that runs where its last member stood. It is
// open, and may take in later nodes, until something outside it reads one of its values. Moving an
// open group down to its next member can therefore never make a cycle, and one walk is enough.
#include "passes/passes.h"

typedef struct group {
    struct group *parent; // the group that has taken this one in
    const ab_type *shape;
    int size;
    bool closed, reduces, has_head, scatters;
    const ab_node *last;
    ab_region body;
} group;

typedef struct {
    size_t value_count; // when the pass began
    group **of;         // for each of those values
    bool *escapes;      // whether something outside its group reads it
    bool sums;
} fusion;

static group *group_of(const fusion *f, const ab_value *v) {
    group *found = v->id < f->value_count ? f->of[v->id] : NULL;
    while (found && found->parent) found = found->parent;
    return found;
}

// A layer's kernel finishes its result block by block, in no order that would suit a reduction.
static bool can_merge(const group *a, const group *b) {
    return a->size + b->size <= AB_MAX_FUSED && !(a->has_head && b->has_head) &&
           !((a->has_head || b->has_head) && (a->reduces || b->reduces));
}

static void start_group(ab_graph *g, fusion *f, const ab_node *n, bool head) {
    group *own = AB_ALLOC(g, group, 1);
    bool reduces = ab_has(n, AB_REDUCES);
    *own = (group){.shape = reduces ? &n->in[0]->type : &n->out->type,
                   .size = 1,
                   .reduces = reduces,
                   .has_head = head,
                   .scatters = head && n->op == AB_OP_SCATTER_ADD,
                   .last = n};
    f->of[n->out->id] = own;
}

static bool adds_gradients(const ab_node *n) {
    return n->op == AB_OP_ADD && n->part == AB_BACKWARD;
}

static void join_operands(fusion *f, const ab_node *n) {
    group *own = ab_has(n, AB_POINTWISE | AB_REDUCES) ? f->of[n->out->id] : NULL;
    for (int i = 0; i < n->in_count; i++) {
        group *other = group_of(f, n->in[i]);
        if (other && (!own || ab_has(n->in[i]->node, AB_REDUCES) ||
                      !ab_same_shape(other->shape, own->shape)))
            other->closed = true;
    }
    // A product can hide an epilogue's traffic behind its arithmetic, so scatters come second.
    for (int turn = 0; own && turn < 2 * n->in_count; turn++) {
        int i = turn % n->in_count;
        group *other = group_of(f, n->in[i]);
        if (!other || other == own || other->closed || (other->scatters && turn == i)) continue;
        other->closed = true;
        if (!can_merge(own, other)) continue;
        if (!f->sums && adds_gradients(n) && adds_gradients(n->in[i]->node)) continue;
        other->parent = own;
        own->size += other->size;
        own->reduces |= other->reduces;
        own->has_head |= other->has_head;
        own->scatters |= other->scatters;
    }
}

static void add_operand(ab_graph *g, ab_value ***in, size_t *count, ab_value *x) {
    for (size_t i = 0; i < *count; i++)
        if ((*in)[i] == x) return;
    AB_PUSH(g, *in, *count, x);
}

static void emit_group(ab_graph *g, const fusion *f, group *own) {
    ab_region *body = &own->body;
    ab_value **in = NULL;
    ab_type types[AB_MAX_FUSED];
    size_t in_count = 0, out_count = 0;
    for (size_t i = 0; i < body->count; i++) {
        ab_node *n = body->nodes[i];
        for (int k = 0; k < n->in_count; k++)
            if (group_of(f, n->in[k]) != own) add_operand(g, &in, &in_count, n->in[k]);
        if (!f->escapes[n->out->id]) continue;
        types[out_count] = n->out->type;
        AB_PUSH(g, body->results, out_count, n->out);
    }
    g->origin = body->nodes[0]->origin;
    ab_node *fused = ab_emit(g, AB_OP_FUSED, in, (int)in_count, NULL);
    fused->body = body;
    ab_set_results(g, fused, types, (int)out_count);
    for (size_t k = 0; k < out_count; k++) {
        ab_value *outer = &fused->out[k], *inner = body->results[k];
        outer->storage = outer;
        for (int i = 0; i < outer->type.rank; i++) outer->stride[i] = inner->stride[i];
        inner->replacement = outer;
    }
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    const fusion *f = context;
    if (ab_has(n, AB_VIEW)) n->out->storage = n->in[0]->storage;
    group *own = n->out_count ? group_of(f, n->out) : NULL;
    if (!own || own->size == 1) return true;
    ab_region *body = &own->body;
    AB_PUSH(g, body->nodes, body->count, n);
    // The head reads nothing of its group, so it can go first.
    for (size_t i = body->count - 1; ab_has(n, AB_TAKES_EPILOGUE) && i > 0; i--) {
        body->nodes[i] = body->nodes[i - 1];
        body->nodes[i - 1] = n;
    }
    if (n == own->last) emit_group(g, f, own);
    return false;
}

void ab_fuse(ab_graph *g, ab_is_tuned_fn *is_tuned, bool sums) {
    fusion f = {g->value_count, AB_ALLOC(g, group *, g->value_count),
                AB_ALLOC(g, bool, g->value_count), sums};
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        bool head = ab_has(n, AB_TAKES_EPILOGUE) && is_tuned && is_tuned(n);
        if (head || ab_has(n, AB_POINTWISE | AB_REDUCES)) start_group(g, &f, n, head);
        join_operands(&f, n);
    }
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        const group *own = n->out_count ? group_of(&f, n->out) : NULL;
        for (int k = 0; k < n->in_count; k++)
            f.escapes[n->in[k]->id] |= group_of(&f, n->in[k]) != own;
    }
    ab_rewrite(g, visit, &f);
}
