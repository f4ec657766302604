// Recomputation. The backward pass reads a copy of each value that is not to be stored, which is
// made just before its first reader there. Copies draw the same random numbers, as those depend on
// a key and a position, and they write no state. The pass follows "cse", which would merge them.
#include "passes/recompute.h"

#include <stdlib.h>
#include <string.h>

#include "ir/marks.h"

// ---- What is stored ----

// A scalar or a statistic takes next to no room, and may stand for any amount of work.
static bool is_summary(const ab_node *n, const ab_value *y) {
    enum { SHRINKS = 16 };
    return ab_elements(&y->type) <= 1 ||
           (ab_has(n, AB_REDUCES) &&
            ab_elements(&y->type) <= ab_elements(&n->in[0]->type) / SHRINKS);
}

// Such as x == max(x), whose outcome would change if one side were rounded otherwise.
static bool compares_results(const ab_node *n) {
    bool compares = n->op == AB_OP_EQ || n->op == AB_OP_LT || n->op == AB_OP_LE;
    for (int k = 0; compares && k < 2; k++) {
        const ab_node *maker = n->in[k]->storage->node;
        compares = ab_is_float(n->in[k]->type.dtype) && !ab_has(maker, AB_SOURCE) &&
                   maker->op != AB_OP_RANDOM && n->in[k] != n->in[1 - k];
    }
    return compares;
}

// Each run has copies of its own, and a maximum's gradient may find the winner in one run and look
// for it in another. So where there are several, what it compares is stored.
static void pin_rivals(const ab_recomputation *r, const ab_node *n) {
    if (n->op != AB_OP_LARGEST && n->op != AB_OP_SCATTER_MAX &&
        !(n->op == AB_OP_EQ && compares_results(n)))
        return;
    for (const ab_value *x = n->in[0]->storage;; x = x->node->in[0]->storage) {
        r->values[x->id].pinned = true;
        bool hands_on = x->node->op == AB_OP_CAST || x->node->op == AB_OP_COPY;
        if (!hands_on || x->node->part == AB_FORWARD) return;
    }
}

static void note_reads(const ab_recomputation *r, const ab_node *n, size_t position) {
    int64_t region = ab_marks_of(r->g, n)->region;
    for (int k = 0; k < n->in_count; k++) {
        const ab_value *storage = n->in[k]->storage;
        ab_stored *x = &r->values[storage->id];
        if (n->part == AB_UPDATE || ab_has(n, AB_HANDS_ON)) {
            x->pinned = x->saved = true;
        } else if (n->part == AB_BACKWARD) {
            x->saved = true;
        } else {
            x->last_forward_read = position;
            x->leaves_region |= ab_marks_of(r->g, storage->node)->region != region;
        }
    }
}

// Returns whether there is a backward pass.
static bool survey(ab_recomputation *r) {
    ab_graph *g = r->g;
    const bool *checkpoints = ab_find_checkpoints(g);
    size_t run = 0;
    bool is_backward = false, has_backward = false;
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (!ab_has(n, AB_SOURCE | AB_VIEW)) {
            run += is_backward && ab_is_forward_work(n);
            is_backward = n->part == AB_BACKWARD || (is_backward && !ab_is_forward_work(n));
            has_backward |= is_backward;
            note_reads(r, n, i);
            if (n->part == AB_BACKWARD && g->thrift->batch_slices > 1) pin_rivals(r, n);
        }
        r->runs[i] = run;
        for (int k = 0; k < n->out_count; k++) {
            const ab_value *y = &n->out[k];
            bool replays = ab_is_work_of(n, r->part) && !ab_has(n, AB_MAY_FAIL) && !n->body &&
                           !compares_results(n);
            r->values[y->id] = (ab_stored){
                .born = i, .last_forward_read = i, .pinned = !replays || is_summary(n, y)};
            if (!checkpoints[y->id]) continue;
            ab_stored *kept = &r->values[y->storage->id];
            kept->pinned = kept->is_checkpoint = r->has_checkpoints = true;
        }
    }
    return has_backward;
}

// Returns whether there are any.
static bool follow_marks(const ab_recomputation *r) {
    bool found = false;
    for (size_t i = 0; i < r->g->main.count; i++) {
        const ab_node *n = r->g->main.nodes[i];
        const ab_marks *marks = ab_marks_of(r->g, n);
        for (int k = 0; k < n->out_count; k++) {
            ab_stored *y = &r->values[n->out[k].id];
            y->again |= !y->pinned && (marks->recomputed || (marks->region && !y->leaves_region));
            found |= y->again;
        }
    }
    return found;
}

// ---- The copies ----

typedef struct {
    const ab_recomputation *r;
    ab_node *const *nodes; // as the pass found them
    size_t position;
    ab_value **copies; // by id
    size_t *copied_in; // for each node, 1 + the run of its last copy
    size_t *cone, cone_count;
} copier;

static bool is_dropped(const copier *c, const ab_value *x) {
    return x->node->part == c->r->part && c->r->values[x->storage->id].again;
}

static void need_operands(copier *c, const ab_node *n) {
    size_t stamp = c->r->runs[c->position] + 1;
    for (int k = 0; k < n->in_count; k++) {
        size_t born = c->r->values[n->in[k]->id].born;
        if (!is_dropped(c, n->in[k]) || c->copied_in[born] == stamp) continue;
        c->copied_in[born] = stamp;
        c->cone[c->cone_count++] = born;
    }
}

static ab_value *operand_for(const copier *c, ab_value *x) {
    return is_dropped(c, x) ? c->copies[x->id] : x;
}

static void copy_node(ab_graph *g, const copier *c, const ab_node *n) {
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int k = 0; k < n->in_count; k++) in[k] = operand_for(c, n->in[k]);
    g->origin = n->origin;
    g->part = AB_RECOMPUTED;
    ab_node *copy = ab_emit_like(g, n, in);
    for (int k = 0; k < n->out_count; k++) {
        ab_value *y = c->copies[n->out[k].id] = &copy->out[k];
        y->storage = ab_has(n, AB_VIEW) ? in[0]->storage : y;
        y->offset = n->out[k].offset;
        memcpy(y->stride, n->out[k].stride, sizeof y->stride);
    }
}

static int ascending(const void *a, const void *b) {
    size_t x = *(const size_t *)a, y = *(const size_t *)b;
    return (x > y) - (x < y);
}

static bool visit(ab_graph *g, ab_node *n, void *context) {
    copier *c = context;
    if (n->part >= AB_BACKWARD) {
        c->cone_count = 0;
        need_operands(c, n);
        for (size_t i = 0; i < c->cone_count; i++) need_operands(c, c->nodes[c->cone[i]]);
        qsort(c->cone, c->cone_count, sizeof *c->cone, ascending);
        for (size_t i = 0; i < c->cone_count; i++) copy_node(g, c, c->nodes[c->cone[i]]);
        for (int k = 0; k < n->in_count; k++) n->in[k] = operand_for(c, n->in[k]);
        if (ab_has(n, AB_VIEW)) n->out->storage = n->in[0]->storage;
    }
    c->position++;
    return true;
}

static void make_copies(const ab_recomputation *r) {
    ab_graph *g = r->g;
    copier c = {.r = r,
                .nodes = g->main.nodes,
                .copies = AB_ALLOC(g, ab_value *, g->value_count),
                .copied_in = AB_ALLOC(g, size_t, g->main.count),
                .cone = AB_ALLOC(g, size_t, g->main.count)};
    ab_rewrite(g, visit, &c);
    ab_prune(g);
}

static ab_recomputation begin(ab_graph *g, ab_step_part part) {
    return (ab_recomputation){g, part, AB_ALLOC(g, ab_stored, g->value_count),
                              AB_ALLOC(g, size_t, g->main.count), false};
}

void ab_recompute(ab_graph *g, const ab_thrift *thrift, bool cheap) {
    ab_recomputation r = begin(g, AB_FORWARD);
    if (!survey(&r)) return;
    cheap &= !thrift->only_as_asked;
    bool is_asked = thrift->recomputation != ABELE_RECOMPUTE_CHEAP;
    bool has_segments = thrift->recomputation >= ABELE_RECOMPUTE_SEGMENTS;
    bool has_marks = follow_marks(&r);
    if (has_segments) ab_choose_segments(&r, thrift);
    if (cheap || is_asked) ab_choose_cheap(&r, is_asked);
    make_copies(&r);
    if (!has_segments && !(has_marks && (cheap || is_asked))) return;
    // A segment that is back need not hold its cheap values either.
    r = begin(g, AB_RECOMPUTED);
    survey(&r);
    ab_choose_cheap(&r, true);
    make_copies(&r);
}
