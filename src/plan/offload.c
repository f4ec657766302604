#include "plan/offload.h"

#include <stdlib.h>

#include "ir/marks.h"
#include "plan/heap.h"
#include "runtime/device.h"
#include "runtime/swap.h"

// A window holds this part of the files or of half the budget, up to MAX_WINDOW_BYTES, unless one
// kernel needs more.
enum { WINDOWS = 16 };
#define MAX_WINDOW_BYTES ((size_t)64 << 20)

// A budget leaves smaller tensors in memory, since they cannot free a page.
enum { MIN_BYTES = 4096 };

// An activation, with times counted in kernels.
typedef struct {
    const ab_value *storage;
    size_t last_use, longest_rest;
    ab_location location;
} life;

// What a budget may offload.
typedef struct {
    int rank;     // the lower, the less time each of its bytes costs
    size_t merit; // within a rank
    size_t index; // of the state, or the id of the activation
    bool is_state;
} candidate;

typedef struct {
    ab_graph *g;
    const ab_offload_wish *wish;
    size_t state_count, kernel_count, target;
    bool reuse;
    ab_plan plain;
    life *lives; // by id
    candidate *candidates;
    size_t candidate_count;
} chooser;

static size_t bytes_of(const ab_value *storage) { return ab_align(ab_bytes(&storage->type)); }
static size_t least(size_t a, size_t b) { return a < b ? a : b; }
static size_t most(size_t a, size_t b) { return a > b ? a : b; }

// ---- Activations ----

// A gradient has the marks of the node that it is the gradient of, which do not speak of it.
static ab_location said_location(const chooser *c, const ab_node *n, int k) {
    const ab_node *maker = n->body ? n->body->results[k]->node : n;
    if (maker->part != AB_FORWARD) return AB_LOCATION_UNSAID;
    const ab_marks *marks = ab_marks_of(c->g, maker);
    const ab_location *named = marks->name ? ab_names_get(c->wish->locations, marks->name) : NULL;
    return named ? *named : marks->location;
}

// Outputs stay in memory, where the caller reads them.
static void find_lives(chooser *c) {
    c->lives = AB_ALLOC(c->g, life, c->g->value_count);
    for (size_t i = 0; i < c->g->main.count; i++) {
        const ab_node *n = c->g->main.nodes[i];
        size_t now = c->kernel_count;
        c->kernel_count += ab_has_work(n);
        for (int k = 0; k < n->out_count; k++) {
            const ab_value *y = n->out[k].storage;
            life *own = &c->lives[y->id];
            if (y == &n->out[k] && c->plain.places[y->id].space == AB_IN_ARENA)
                *own = (life){.storage = y, .last_use = now};
            if (own->storage && !own->location) own->location = said_location(c, n, k);
        }
        for (int k = 0; k < n->in_count && !ab_has(n, AB_VIEW); k++) {
            life *own = &c->lives[n->in[k]->storage->id];
            if (n->op == AB_OP_OUTPUT) own->location = AB_RESIDENT;
            if (own->last_use > now) continue;
            if (now - own->last_use > own->longest_rest) own->longest_rest = now - own->last_use;
            own->last_use = now;
            if (n->op != AB_OP_ASSIGN) continue;
            own->last_use = SIZE_MAX; // it is copied after all the kernels
            own->longest_rest += c->g->main.count - i;
        }
    }
}

// With fewer kernels between its uses, a tensor never leaves the window.
static bool rests(const life *own, size_t kernels) {
    return own->storage && own->location != AB_RESIDENT && own->longest_rest > kernels;
}

static bool is_wished(const chooser *c, const life *own) {
    const abele_offload *o = c->wish->options;
    if (own->storage && own->location == AB_OFFLOADED) return true;
    return (o->kinds & ABELE_OFFLOAD_ACTIVATIONS) &&
           rests(own, 2 + least(c->kernel_count / WINDOWS, WINDOWS)) &&
           ab_elements(&own->storage->type) >=
               o->min_elements[ab_offload_index(ABELE_OFFLOAD_ACTIVATIONS)];
}

static size_t place_in_file(const chooser *c, const bool *in_file, ab_place *places) {
    ab_heap heap = {0};
    bool *holds = AB_ALLOC(c->g, bool, c->g->value_count);
    for (size_t i = 0, now = 0; i < c->g->main.count; i++) {
        const ab_node *n = c->g->main.nodes[i];
        if (ab_has(n, AB_VIEW)) continue;
        for (int k = 0; k < n->out_count; k++) {
            const ab_value *y = &n->out[k];
            holds[y->id] = in_file[y->id];
            if (in_file[y->id])
                places[y->id] = (ab_place){AB_IN_FILE, ab_heap_take(c->g, &heap, bytes_of(y))};
        }
        if (!ab_has_work(n)) continue;
        for (int k = 0; c->reuse && k < n->in_count; k++) {
            const ab_value *x = n->in[k]->storage;
            if (!holds[x->id] || c->lives[x->id].last_use != now) continue;
            ab_heap_give(c->g, &heap, places[x->id].at, bytes_of(x));
            holds[x->id] = false;
        }
        now++;
    }
    return heap.size;
}

// ---- Windows ----

typedef struct {
    const chooser *c;
    ab_offloading *o;
    size_t limit, slack; // of a window; what a use brings in beyond its own bytes
    size_t bytes;        // of the last window
    struct listing {
        size_t window, use; // the first counts from 1
    } *listings;            // by the index of a state, and then by the id of an activation
} cutter;

// NULL for a value in memory.
static struct listing *listing_of(const cutter *w, const ab_value *x) {
    ab_place place = w->o->plan.places[x->storage->id];
    if (place.space == AB_IN_FILE) return &w->listings[w->c->state_count + x->storage->id];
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
            bytes += bytes_of(port(n, p)->storage) + w->slack;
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
        unsigned kind = place.space == AB_IN_FILE ? ABELE_OFFLOAD_ACTIVATIONS
                                                  : w->c->wish->states[place.at].kind;
        bool fetched = !written && !(w->c->wish->options->on_demand & kind);
        *listing = (struct listing){w->o->window_count, window->use_count};
        AB_PUSH(w->c->g, window->uses, window->use_count,
                ((ab_use){place, ab_bytes(&x->type), written, fetched, sparse}));
        w->bytes += bytes_of(x) + w->slack;
    }
    window->uses[listing->use].written |= written;
    window->uses[listing->use].sparse &= sparse;
}

static size_t window_limit(const chooser *c, size_t all_files) {
    return least(least(all_files, c->wish->budget / 2) / WINDOWS, MAX_WINDOW_BYTES);
}

static size_t slack_of(size_t all_files) { return least(all_files / WINDOWS / 8, AB_SWAP_GRAIN); }

// The update that follows micro-batches runs while their arena is resident.
static size_t update_window(const chooser *c, const bool *in_file, size_t state_file) {
    size_t largest = 0, own = 0;
    const void *weight = NULL;
    for (size_t i = 0; i < c->state_count; i++) {
        const ab_stored_state *state = &c->wish->states[i];
        if (!state->updated_with || !in_file[i]) continue;
        if (state->updated_with != weight) own = 0;
        weight = state->updated_with;
        own += state->bytes + slack_of(state_file);
        largest = most(largest, own);
    }
    return largest ? least(most(largest, window_limit(c, state_file)), state_file) : 0;
}

// A window also ends with its execution phase. State that is copied after the kernels is resident
// one tensor at a time.
static void cut_windows(const chooser *c, ab_offloading *o, size_t all_files) {
    cutter w = {c, o, .limit = window_limit(c, all_files), .slack = slack_of(all_files),
                .listings = AB_ALLOC(c->g, struct listing, c->state_count + c->g->value_count)};
    int64_t phase = -1;
    for (size_t i = 0; i < c->g->main.count; i++) {
        const ab_node *n = c->g->main.nodes[i];
        size_t bytes = 0;
        if (n->op == AB_OP_ASSIGN && o->plan.places[n->in[0]->storage->id].space != AB_IN_STATE)
            bytes = (bytes_of(n->in[0]) + w.slack) *
                    (o->state_in_file[n->attr->index] + (size_t)(listing_of(&w, n->in[0]) != NULL));
        size_t added = ab_has_work(n) ? added_bytes(&w, n) : 0;
        int64_t own_phase = added ? ab_marks_of(c->g, n)->phase : phase;
        if (added && (!o->window_count || w.bytes + added > w.limit || own_phase != phase)) {
            AB_PUSH(c->g, o->windows, o->window_count, ((ab_page_window){.from = i}));
            w.bytes = 0;
        }
        phase = own_phase;
        for (int p = 0; ab_has_work(n) && p < n->in_count + n->out_count; p++) add_use(&w, n, p);
        o->window_bytes = most(o->window_bytes, least(most(bytes, w.bytes), all_files));
    }
}

// ---- The choice ----

// Offloads what is wished, and the first `taken` candidates.
static ab_offloading plan_with(const chooser *c, size_t taken) {
    ab_graph *g = c->g;
    ab_offloading o = {.plan = c->plain, .state_in_file = AB_ALLOC(g, bool, c->state_count)};
    bool *in_file = AB_ALLOC(g, bool, g->value_count), any_activation = false;
    for (const candidate *t = c->candidates; t < c->candidates + taken; t++)
        (t->is_state ? o.state_in_file : in_file)[t->index] = true;
    for (size_t id = 0; id < g->value_count; id++)
        any_activation |= in_file[id] |= is_wished(c, &c->lives[id]);
    size_t state_file = 0;
    for (size_t i = 0; i < c->state_count; i++) {
        const ab_stored_state *state = &c->wish->states[i];
        o.state_in_file[i] |= state->shows_previous ? o.state_in_file[i - 1] : state->in_file;
        if (o.state_in_file[i]) state_file += state->bytes;
    }
    if (!any_activation && !state_file) return (ab_offloading){.plan = c->plain};
    if (any_activation) {
        o.plan = ab_make_plan(g, c->state_count, c->reuse, in_file);
        o.file_bytes = place_in_file(c, in_file, o.plan.places);
    }
    cut_windows(c, &o, state_file + o.file_bytes);
    o.resident_state_bytes = c->wish->state_bytes - state_file +
                             most(o.window_bytes, update_window(c, o.state_in_file, state_file));
    return o;
}

static int by_preference(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->rank != b->rank) return a->rank - b->rank;
    if (a->merit != b->merit) return a->merit > b->merit ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

// A step moves a moment or an activation once each way, an accumulator so for each micro-batch, and
// a weight in twice and out once. Activations save the most where they rest the longest.
static void list_candidates(chooser *c) {
    enum { MOMENTS, ACTIVATIONS, ACCUMULATORS, WEIGHTS };
    c->candidates = AB_ALLOC(c->g, candidate, c->state_count + c->g->value_count);
    for (size_t i = 0; i < c->state_count; i++) {
        const ab_stored_state *state = &c->wish->states[i];
        int rank = state->kind == ABELE_OFFLOAD_OPTIMIZER      ? MOMENTS
                   : state->kind == ABELE_OFFLOAD_ACCUMULATORS ? ACCUMULATORS
                                                               : WEIGHTS;
        if (state->kind && !state->in_file && state->bytes >= MIN_BYTES)
            c->candidates[c->candidate_count++] = (candidate){rank, state->bytes, i, true};
    }
    for (size_t id = 0; id < c->g->value_count; id++) {
        const life *own = &c->lives[id];
        if (rests(own, 2) && !is_wished(c, own) && bytes_of(own->storage) >= MIN_BYTES)
            c->candidates[c->candidate_count++] =
                (candidate){ACTIVATIONS, own->longest_rest, id, false};
    }
    qsort(c->candidates, c->candidate_count, sizeof *c->candidates, by_preference);
}

static bool fits(const chooser *c, const ab_offloading *o) {
    size_t state = o->state_in_file ? o->resident_state_bytes : c->wish->state_bytes;
    return state + o->plan.arena_bytes <= c->target;
}

typedef struct {
    chooser c;
    size_t taken;
    bool fits;
} trial;

static void run_trial(ab_graph *g, void *context) {
    trial *t = context;
    t->c.g = g;
    ab_offloading o = plan_with(&t->c, t->taken);
    t->fits = fits(&t->c, &o);
}

// It plans in an arena of its own, since the graph's lasts as long as the program.
static bool would_fit(const chooser *c, size_t taken) {
    ab_graph scratch = *c->g;
    scratch.arena = (ab_arena){0};
    trial t = {*c, taken, false};
    abele_status status = ab_graph_try(&scratch, run_trial, &t, c->g->err);
    ab_arena_free(&scratch.arena);
    if (status != ABELE_OK) ab_reraise(c->g, status);
    return t.fits;
}

// Bisects for the fewest candidates that meet the target, to within a sixteenth.
static size_t count_needed(chooser *c) {
    if (!c->target || would_fit(c, 0)) return 0;
    list_candidates(c);
    size_t too_few = 0, enough = c->candidate_count;
    while (enough - too_few > 1 + enough / 16) {
        size_t middle = too_few + (enough - too_few) / 2;
        *(would_fit(c, middle) ? &enough : &too_few) = middle;
    }
    return enough;
}

static bool wishes_nothing(const chooser *c) {
    if (c->target || c->wish->options->kinds || c->wish->options->tensors.count) return false;
    for (size_t i = 0; i < c->state_count; i++)
        if (c->wish->states[i].in_file) return false;
    for (size_t i = 0; i < c->g->main.count; i++) {
        const ab_node *n = c->g->main.nodes[i];
        for (int k = 0; k < n->out_count; k++)
            if (said_location(c, n, k) == AB_OFFLOADED) return false;
    }
    return true;
}

ab_offloading ab_plan_offloading(ab_graph *g, size_t state_count, bool reuse,
                                 const ab_offload_wish *wish, size_t target) {
    chooser c = {.g = g,
                 .wish = wish,
                 .state_count = state_count,
                 .target = target,
                 .reuse = reuse,
                 .plain = ab_make_plan(g, state_count, reuse, NULL)};
    if (!wish || wishes_nothing(&c)) return (ab_offloading){.plan = c.plain};
    find_lives(&c);
    return plan_with(&c, count_needed(&c));
}
