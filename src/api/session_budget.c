// Meeting the budget. A compile is cheap, so this compiles ever thriftier programs until one fits:
// with recomputation, then with slices of the batch, then with offloading. None of them runs.
#include "api/session_budget.h"

#include <stdio.h>
#include <stdlib.h>

#include "ir/marks.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif

// The budget's own slices go no further, since a program grows with their number.
enum { MOST_SLICES = 64, MOST_GUESSES = 4 };

// What is known of a program that was tried.
typedef struct {
    ab_thrift thrift;
    ab_footprint needs;
    size_t code_bytes;
} trial;

typedef struct {
    abele_session *s;
    abele_mode mode;
    trial best, last;
    ab_compiled *program; // that of `last`
    bool last_is_best;
    bool counts_code; // programs are compared with their own size, which grows with the slices
} search;

static bool is_done(const search *q) { return ab_fits_budget(q->s, q->best.needs); }

static void drop_program(search *q) {
    if (!q->program) return;
    ab_free_program(q->program);
    q->program = NULL;
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

// Only one program is there at a time, unless the next needs the last one's decisions.
static abele_status build(search *q, ab_thrift thrift, const ab_compiled *missed,
                          abele_error *err) {
    if (q->program && q->program->graph.decision_count == 0) drop_program(q);
    ab_compiled *c = calloc(1, sizeof *c);
    if (!c) return ab_no_memory(err);
    *c = (ab_compiled){.mode = q->mode, .thrift = thrift};
    abele_status status = ab_build_program(q->s, c, missed ? missed : q->program, err);
    drop_program(q);
    q->program = c;
    AB_TRY(status);
    q->last = (trial){thrift, ab_footprint_of(q->s, c), c->graph.arena.bytes};
    return ABELE_OK;
}

static size_t cost_of(const search *q, const trial *t) {
    return ab_own_bytes(t->needs) + (q->counts_code ? t->code_bytes : 0);
}

typedef enum { IF_SMALLER, UNLESS_LARGER, IF_IT_FITS } rule;

// Compiles another program, which may take the place of the best.
static abele_status attempt(search *q, ab_thrift thrift, rule keeps, abele_error *err) {
    AB_TRY(build(q, thrift, NULL, err));
    q->last_is_best = keeps == IF_IT_FITS
                          ? ab_fits_budget(q->s, q->last.needs)
                          : cost_of(q, &q->last) < cost_of(q, &q->best) + (keeps == UNLESS_LARGER);
    // Smaller kernels need less scratch, but that is no reason to store more activations.
    if (keeps == IF_SMALLER && q->last.needs.arena > q->best.needs.arena) q->last_is_best = false;
    if (q->last_is_best) q->best = q->last;
    return ABELE_OK;
}

// ---- What the options and the model ask for ----

// Where the samples may lie.
typedef struct {
    int axis;
    int64_t size;
} guess;

typedef struct {
    guess at[MOST_GUESSES];
    int count;
} guesses;

// The first axes of the inputs come first. Sequences often have their samples on the second, and an
// input such as a mask may have none.
static guesses guess_batch(const abele_session *s) {
    guesses all = {0};
    for (int axis = 0; axis < 2; axis++)
        for (size_t i = 0; i < s->feeds.count && all.count < MOST_GUESSES; i++) {
            const ab_type *type = &s->feeds.at[i].type;
            bool is_new = type->rank > axis && type->dim[axis] > 1;
            for (int k = 0; k < all.count && is_new; k++)
                is_new = all.at[k].axis != axis || all.at[k].size != type->dim[axis];
            if (is_new) all.at[all.count++] = (guess){axis, type->dim[axis]};
        }
    return all;
}

static ab_thrift sliced(const search *q, int64_t slices, guess batch) {
    ab_thrift thrift = q->best.thrift;
    thrift.batch_axis = batch.axis;
    thrift.batch_size = batch.size;
    thrift.batch_slices = ab_min64(ab_min64(slices, thrift.batch_size), AB_MAX_PIECES);
    return thrift;
}

static bool has_serial_matmuls(const ab_graph *g) {
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        const ab_marks *marks = ab_marks_of(g, n);
        if (marks->serial_axis && marks->serial_factor > 1) return true;
    }
    return false;
}

static bool convolves(const ab_graph *g) {
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if ((n->body ? n->body->nodes[0] : n)->op == AB_OP_CONV) return true;
    }
    return false;
}

// Where images far outweigh the weights, a forward pass waits for memory. Slices keep the images in
// the caches, and each reads the weights again.
static abele_status slice_for_caches(search *q, abele_error *err) {
    enum { CACHED_BYTES = 8 << 20, FEWEST_SLICES = 4 };
    const ab_graph *g = &q->program->graph;
    guess batch = guess_batch(q->s).at[0];
    if (q->mode >= ABELE_STEP || !(q->s->passes & AB_PASS_SLICE) || q->best.thrift.only_as_asked ||
        g->decision_count > 0 || batch.axis > 0 || batch.size < FEWEST_SLICES || !convolves(g))
        return ABELE_OK;
    size_t weights = q->s->weight_bytes + q->program->program.const_bytes;
    size_t parts = q->best.needs.arena / (weights > CACHED_BYTES ? weights : CACHED_BYTES);
    if (parts < FEWEST_SLICES) return ABELE_OK;
    int64_t slices = FEWEST_SLICES;
    while ((size_t)slices < parts && slices < MOST_SLICES) slices *= 2;
    return attempt(q, sliced(q, slices, batch), IF_SMALLER, err);
}

// Slices make the step store its weights' gradients, and cannot pass a batch norm. So they may cost
// more than they save, and are then left out. A guess stands if it saves half of what it could.
static abele_status follow_options(search *q, abele_error *err) {
    abele_session *s = q->s;
    int64_t slices = s->options.memory.batch_slices;
    guesses all = guess_batch(s);
    size_t half = q->best.needs.arena / 2;
    for (int i = 0; slices > 1 && i < all.count; i++) {
        ab_thrift thrift = sliced(q, slices, all.at[i]);
        AB_TRY(attempt(q, thrift, IF_SMALLER, err));
        if (q->best.needs.arena <= half + half / (size_t)thrift.batch_slices) break;
    }
    if (slices > 1 && q->best.thrift.batch_slices < 2 && !*s->warning)
        snprintf(s->warning, sizeof s->warning,
                 "the batch is not sliced, as that would save no memory: its samples meet, as in a "
                 "batch norm, or the weights' gradients outweigh the activations");
    if (slices < 2) AB_TRY(slice_for_caches(q, err));
    if (!has_serial_matmuls(&q->program->graph)) return ABELE_OK;
    ab_thrift thrift = q->best.thrift;
    thrift.slices_matmuls = true;
    return attempt(q, thrift, UNLESS_LARGER, err);
}

// ---- The budget ----

// What the arena may take.
static size_t arena_room(const search *q) {
    size_t rest = ab_all_bytes(q->best.needs) - q->best.needs.arena,
           budget = q->s->options.memory.budget;
    return budget > rest ? budget - rest : 0;
}

static abele_status recompute(search *q, abele_error *err) {
    ab_thrift thrift = q->best.thrift;
    if (q->mode < ABELE_STEP) return ABELE_OK;
    if (thrift.recomputation == ABELE_RECOMPUTE_CHEAP && arena_room(q) > q->best.needs.arena / 2) {
        thrift.recomputation = ABELE_RECOMPUTE_NORMS;
        AB_TRY(attempt(q, thrift, IF_SMALLER, err));
    }
    if (is_done(q) || thrift.recomputation == ABELE_RECOMPUTE_SEGMENTS) return ABELE_OK;
    thrift.recomputation = ABELE_RECOMPUTE_SEGMENTS;
    return attempt(q, thrift, IF_SMALLER, err);
}

// Stores as many activations as there is room for, so that the rest alone are computed again.
static abele_status spend_room(search *q, abele_error *err) {
    ab_thrift thrift = q->best.thrift;
    if (thrift.recomputation != ABELE_RECOMPUTE_SEGMENTS ||
        q->s->options.memory.recomputation == ABELE_RECOMPUTE_SEGMENTS)
        return ABELE_OK;
    size_t room = arena_room(q) > q->best.needs.arena ? arena_room(q) - q->best.needs.arena : 0;
    for (int tries = 0; tries < 2 && room > q->best.needs.arena / 16; tries++, room /= 2) {
        thrift.spare_bytes = room;
        AB_TRY(attempt(q, thrift, IF_IT_FITS, err));
        if (q->best.thrift.spare_bytes) break;
    }
    return ABELE_OK;
}

// The first slices may cost more than they save. It stops when twice as many save little, or
// when the program, which then doubles, outweighs its activations.
static abele_status slice_along(search *q, guess batch, int64_t slices, abele_error *err) {
    int64_t most = ab_min64(batch.size, MOST_SLICES);
    size_t before = SIZE_MAX;
    while (slices < most && !is_done(q)) {
        if (q->best.code_bytes > q->best.needs.arena) break;
        slices = ab_min64(2 * slices, most);
        AB_TRY(attempt(q, sliced(q, slices, batch), IF_SMALLER, err));
        if (cost_of(q, &q->last) + q->best.needs.arena / 32 >= before) break;
        before = cost_of(q, &q->last);
    }
    return ABELE_OK;
}

// Slices that the options have led to are made finer. A single sample is not worth the compiles.
static abele_status slice(search *q, abele_error *err) {
    ab_thrift asked = q->best.thrift;
    if (asked.batch_slices > 1)
        return slice_along(q, (guess){asked.batch_axis, asked.batch_size}, asked.batch_slices, err);
    guesses all = guess_batch(q->s);
    for (int i = 0; i < all.count && all.at[0].axis == 0; i++)
        AB_TRY(slice_along(q, all.at[i], 1, err));
    return ABELE_OK;
}

// The process may have grown by the time that the program is there, so it aims ever lower, and at
// last offloads all that it can.
static abele_status offload(search *q, abele_error *err) {
    for (size_t tries = 1; tries <= 3 && !is_done(q); tries++) {
        ab_thrift thrift = q->best.thrift;
        size_t rest = q->best.needs.other + q->best.needs.foreign,
               budget = q->s->options.memory.budget;
        thrift.offload_to = budget > rest ? budget - rest : 0;
        thrift.offload_to -= thrift.offload_to / 64 * tries * tries * tries;
        if (!thrift.offload_to || tries == 3) thrift.offload_to = 1;
        if (thrift.offload_to == q->best.thrift.offload_to) break;
        AB_TRY(attempt(q, thrift, UNLESS_LARGER, err));
    }
    return ABELE_OK;
}

static abele_status meet_budget(search *q, abele_error *err) {
    q->counts_code = true;
    AB_TRY(recompute(q, err));
    // Where the state must go to a file anyway, each slice would read it from there again.
    bool state_fits = arena_room(q) > 0;
    if (state_fits) AB_TRY(slice(q, err));
    if (is_done(q)) return spend_room(q, err);
    AB_TRY(offload(q, err));
    return state_fits ? ABELE_OK : slice(q, err);
}

static abele_status find(search *q, const ab_compiled *missed, abele_error *err) {
    const abele_options *o = &q->s->options;
    ab_thrift thrift = {.recomputation = o->memory.recomputation,
                        .only_as_asked = o->dialect == ABELE_POPART};
    AB_TRY(build(q, thrift, missed, err));
    q->best = q->last;
    q->last_is_best = true;
    AB_TRY(follow_options(q, err));
    if (!is_done(q)) AB_TRY(meet_budget(q, err));
    if (!q->last_is_best) AB_TRY(build(q, q->best.thrift, NULL, err));
    return is_done(q) ? ABELE_OK : ab_refuse_program(q->s, q->program, q->best.needs, err);
}

abele_status ab_build_within_budget(abele_session *s, abele_mode mode, const ab_compiled *missed,
                                    ab_compiled **out, abele_error *err) {
    search q = {.s = s, .mode = mode};
    abele_status status = find(&q, missed, err);
    if (status == ABELE_OK)
        *out = q.program;
    else
        drop_program(&q);
    return status;
}
