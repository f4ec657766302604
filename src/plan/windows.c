#include "plan/windows.h"

#include "base/swap.h"
#include "ir/marks.h"
#include "ir/work.h"

// A window holds this part of the files or of half the budget, up to MAX_WINDOW_BYTES, unless one
// kernel needs more.
enum { WINDOWS = 16 };
#define MAX_WINDOW_BYTES ((size_t)64 << 20)

typedef struct {
    ab_graph *g;
    const ab_offload_wish *wish;
    ab_offloading *o;
    size_t limit, slack; // of a window; what a use brings in beyond its own bytes
    size_t bytes;        // of the last window
    struct listing {
        size_t window, use; // the first counts from 1
    } *listings;            // by the index of a state, and then by the id of an activation
} cutter;

// NULL for a value that is in memory or empty.
static struct listing *listing_of(const cutter *w, const ab_value *x) {
    if (ab_placed_bytes(x->storage) == 0) return NULL;
    ab_place place = w->o->plan.places[x->storage->id];
    if (place.space == AB_IN_FILE) return &w->listings[w->wish->state_count + x->storage->id];
    return place.space == AB_IN_STATE && w->o->state_in_file[place.at] ? &w->listings[place.at]
                                                                       : NULL;
}

static const ab_value *port(const ab_node *n, int p) {
    return p < n->in_count ? n->in[p] : &n->out[p - n->in_count];
}

// What a node adds to the last window. A tensor that it has twice counts twice.
static size_t added_bytes(const cutter *w, const ab_node *n) {
    size_t bytes = 0;
    for (int p = 0; p < n->in_count + n->out_count; p++) {
        const struct listing *listing = listing_of(w, port(n, p));
        if (listing && (!listing->window || listing->window != w->o->window_count))
            bytes += ab_placed_bytes(port(n, p)->storage) + w->slack;
    }
    return bytes;
}

static void add_use(cutter *w, const ab_node *n, int p) {
    const ab_value *x = port(n, p)->storage;
    struct listing *listing = listing_of(w, x);
    if (!listing) return;
    ab_page_window *window = &w->o->windows[w->o->window_count - 1];
    bool written = p >= n->in_count, sparse = n->op == AB_OP_GATHER && p == 0;
    if (listing->window != w->o->window_count) {
        ab_place place = w->o->plan.places[x->id];
        unsigned kind =
            place.space == AB_IN_FILE ? ABELE_OFFLOAD_ACTIVATIONS : w->wish->states[place.at].kind;
        bool fetched = !written && !(w->wish->options->on_demand & kind);
        *listing = (struct listing){w->o->window_count, window->use_count};
        AB_PUSH(w->g, window->uses, window->use_count,
                ((ab_window_use){place, ab_bytes(&x->type), written, fetched, sparse}));
        w->bytes += ab_placed_bytes(x) + w->slack;
    }
    window->uses[listing->use].written |= written;
    window->uses[listing->use].sparse &= sparse;
}

static size_t window_limit(const ab_offload_wish *wish, size_t all_files) {
    return ab_min_size(ab_min_size(all_files, wish->budget / 2) / WINDOWS, MAX_WINDOW_BYTES);
}

static size_t slack_of(size_t all_files) {
    return ab_min_size(all_files / WINDOWS / 8, AB_SWAP_GRAIN);
}

size_t ab_update_window(const ab_offload_wish *wish, const bool *in_file, size_t state_file) {
    size_t largest = 0, own = 0;
    const void *weight = NULL;
    for (size_t i = 0; i < wish->state_count; i++) {
        const ab_stored_state *state = &wish->states[i];
        if (!state->updated_with || !in_file[i]) continue;
        if (state->updated_with != weight) own = 0;
        weight = state->updated_with;
        own += state->bytes + slack_of(state_file);
        largest = ab_max_size(largest, own);
    }
    return largest ? ab_min_size(ab_max_size(largest, window_limit(wish, state_file)), state_file)
                   : 0;
}

// A window also ends with its execution phase. State that is copied after the kernels is resident
// one tensor at a time.
void ab_cut_windows(ab_graph *g, const ab_offload_wish *wish, ab_offloading *o, size_t all_files) {
    cutter w = {g,
                wish,
                o,
                .limit = window_limit(wish, all_files),
                .slack = slack_of(all_files),
                .listings = AB_ALLOC(g, struct listing, wish->state_count + g->value_count)};
    o->windows = AB_ALLOC(g, ab_page_window, g->main.count);
    int64_t phase = -1;
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        size_t bytes = 0;
        if (n->op == AB_OP_ASSIGN && o->plan.places[n->in[0]->storage->id].space != AB_IN_STATE)
            bytes = (ab_placed_bytes(n->in[0]) + w.slack) *
                    (o->state_in_file[n->attr->index] + (size_t)(listing_of(&w, n->in[0]) != NULL));
        size_t added = ab_has_work(n) ? added_bytes(&w, n) : 0;
        int64_t own_phase = added ? ab_marks_of(g, n)->phase : phase;
        if (added && (!o->window_count || w.bytes + added > w.limit || own_phase != phase)) {
            o->windows[o->window_count++].from = i;
            w.bytes = 0;
        }
        phase = own_phase;
        for (int p = 0; ab_has_work(n) && p < n->in_count + n->out_count; p++) add_use(&w, n, p);
        o->window_bytes =
            ab_max_size(o->window_bytes, ab_min_size(ab_max_size(bytes, w.bytes), all_files));
    }
}
