// Cuts each forward pass into segments. What crosses from one to a later one is stored, and the
// rest is computed again when the backward pass reaches its segment.
#include <math.h>

#include "ir/marks.h"
#include "ir/work.h"
#include "passes/recompute.h"

// For each node.
typedef struct {
    double saved;    // the bytes of its results that the backward pass reads
    double crossing; // the bytes that a cut before it would store
    double spared;   // the work of the last product before it, which such a cut need not repeat
    bool is_fixed;   // a run or a stage begins with it
    bool is_cut;     // a segment does
} place;

static bool same_stage(const ab_marks *a, const ab_marks *b) {
    return a->stage == b->stage && a->phase == b->phase && a->device == b->device;
}

// A node without a stage is in that of the one before it. Returns whether there are stages.
static bool fix_cuts(const ab_recomputation *r, bool at_stages, place *places) {
    const ab_marks *none = ab_marks_at(r->g, NULL), *stage = none;
    bool has_stages = false;
    for (size_t i = 0; i < r->g->main.count; i++) {
        const ab_node *n = r->g->main.nodes[i];
        places[i].is_fixed = i == 0 || r->runs[i] != r->runs[i - 1];
        const ab_marks *own = ab_marks_of(r->g, n);
        if (!at_stages || !ab_is_forward_work(n) || same_stage(own, none)) continue;
        if (stage != none && !same_stage(own, stage)) places[i].is_fixed = has_stages = true;
        stage = own;
    }
    return has_stages;
}

static void measure(const ab_recomputation *r, place *places) {
    size_t count = r->g->main.count;
    for (size_t i = 0; i < count; i++) {
        const ab_node *n = r->g->main.nodes[i];
        bool is_product = n->op == AB_OP_MATMUL || n->op == AB_OP_CONV;
        places[i + 1].spared = is_product ? ab_node_flops(n) : places[i].spared;
        for (int k = 0; ab_is_forward_work(n) && k < n->out_count; k++) {
            const ab_stored *y = &r->values[n->out[k].id];
            double bytes = (double)ab_bytes(&n->out[k].type);
            if (y->pinned) continue;
            places[i].saved += y->saved ? bytes : 0;
            places[i + 1].crossing += bytes;
            places[y->last_forward_read + 1].crossing -= bytes;
        }
    }
    for (size_t i = 1; i <= count; i++) places[i].crossing += places[i - 1].crossing;
}

static bool is_as_good(const place *a, const place *b) {
    return a->crossing != b->crossing ? a->crossing < b->crossing : a->spared >= b->spared;
}

// Where a segment that begins at `from` ends, if it is to save between half of `limit` and all.
static size_t end_of_segment(const place *places, size_t count, size_t from, double limit) {
    size_t best = 0, i = from + 1;
    for (double saved = places[from].saved; i < count && !places[i].is_fixed; i++) {
        if (saved >= limit / 2 && (!best || is_as_good(&places[i], &places[best]))) best = i;
        saved += places[i].saved;
        if (saved > limit && best) return best;
    }
    return i;
}

// Sets the cuts, and returns about how many bytes they leave at the peak.
static double cut(const ab_recomputation *r, place *places, double limit) {
    size_t count = r->g->main.count;
    double stored = 0, peak = 0;
    for (size_t from = 0, to; from < count; from = to) {
        to = end_of_segment(places, count, from, limit);
        if (from && r->runs[from] != r->runs[from - 1]) stored = 0;
        double held = stored;
        for (size_t i = from; i < to; i++) {
            const ab_node *n = r->g->main.nodes[i];
            places[i].is_cut = i == from;
            held += places[i].saved;
            for (int k = 0; ab_is_forward_work(n) && k < n->out_count; k++) {
                const ab_stored *y = &r->values[n->out[k].id];
                if (!y->pinned && y->last_forward_read >= to)
                    stored += (double)ab_bytes(&n->out[k].type);
            }
        }
        peak = fmax(peak, held);
    }
    return peak;
}

// Tries limits in steps of the square root of two.
static double best_limit(const ab_recomputation *r, place *places) {
    enum { TRIES = 24 };
    double limit = 0, best = INFINITY, lowest = INFINITY;
    for (size_t i = 0; i < r->g->main.count; i++) limit += places[i].saved;
    for (int i = 0; i < TRIES && limit >= 1; i++) {
        double peak = cut(r, places, limit);
        if (peak < lowest) {
            lowest = peak;
            best = limit;
        }
        limit *= M_SQRT1_2;
    }
    return best;
}

void ab_choose_segments(const ab_recomputation *r, const ab_thrift *thrift) {
    size_t count = r->g->main.count;
    place *places = AB_ALLOC(r->g, place, count + 1);
    bool has_stages = fix_cuts(r, thrift->recomputation != ABELE_RECOMPUTE_ALL, places);
    measure(r, places);
    // Without any checkpoint, all would be back at once and nothing would be saved.
    bool chooses =
        thrift->recomputation == ABELE_RECOMPUTE_SEGMENTS || !(has_stages || r->has_checkpoints);
    cut(r, places, chooses ? best_limit(r, places) : INFINITY);

    // The end of a forward pass is what the backward pass needs first, so it is stored.
    size_t end = count;
    bool is_last = true;
    double spare = (double)thrift->spare_bytes;
    for (size_t i = count; i-- > 0;) {
        const ab_node *n = r->g->main.nodes[i];
        if (!is_last) spare -= places[i].saved;
        for (int k = 0; k < n->out_count; k++) {
            ab_stored *y = &r->values[n->out[k].id];
            bool is_inner = !y->pinned && y->last_forward_read < end;
            y->again |= is_inner && !is_last && spare < 0;
            y->saved |= ab_is_forward_work(n) && y->last_forward_read >= end;
            is_last &= !y->is_checkpoint;
        }
        if (!places[i].is_cut) continue;
        end = i;
        is_last = i > 0 && r->runs[i] != r->runs[i - 1];
        if (is_last) spare = (double)thrift->spare_bytes;
    }
}
