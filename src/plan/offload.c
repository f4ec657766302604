#include "plan/offload.h"

#include <stdlib.h>

#include "ir/marks.h"
#include "ir/work.h"
#include "plan/heap.h"
#include "plan/windows.h"

// A budget leaves smaller tensors in memory, since they cannot free a page.
enum { MIN_BYTES = 4096 };

// The kind "activations" means those that rest for this many kernels, or this part of all.
enum { LONG_REST = 16 };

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
           rests(own, 2 + ab_min_size(c->kernel_count / LONG_REST, LONG_REST)) &&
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
                places[y->id] =
                    (ab_place){AB_IN_FILE, ab_heap_take(c->g, &heap, ab_placed_bytes(y))};
        }
        if (!ab_has_work(n)) continue;
        for (int k = 0; c->reuse && k < n->in_count; k++) {
            const ab_value *x = n->in[k]->storage;
            if (!holds[x->id] || c->lives[x->id].last_use != now) continue;
            ab_heap_give(c->g, &heap, places[x->id].at, ab_placed_bytes(x));
            holds[x->id] = false;
        }
        now++;
    }
    return heap.size;
}

// ---- The choice ----

// Offloads what is wished, and the first `taken` candidates.
static ab_offloading plan_with(const chooser *c, size_t taken) {
    ab_graph *g = c->g;
    ab_offloading o = {.plan = c->plain, .state_in_file = AB_ALLOC(g, bool, c->state_count)};
    bool *in_file = AB_ALLOC(g, bool, g->value_count), any_activation = false;
    for (size_t i = 0; i < taken; i++)
        (c->candidates[i].is_state ? o.state_in_file : in_file)[c->candidates[i].index] = true;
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
    ab_cut_windows(g, c->wish, &o, state_file + o.file_bytes);
    o.resident_state_bytes =
        c->wish->state_bytes - state_file +
        ab_max_size(o.window_bytes, ab_update_window(c->wish, o.state_in_file, state_file));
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
        if (rests(own, 2) && !is_wished(c, own) && ab_placed_bytes(own->storage) >= MIN_BYTES)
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
