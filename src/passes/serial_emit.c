// Writes serialized work out, in waves. A wave is a stretch of nodes that is gone through once for
// each piece. Its whole nodes run with the first piece, or with the last if they need them all. It
// ends before a piece would need such a node's result. So where the loss is a sum over samples, one
// wave holds the forward and the backward pass of each slice in turn.
#include "ir/build.h"
#include "ir/marks.h"
#include "passes/serial.h"

typedef struct {
    const ab_series *series; // of `pieces`, or NULL
    ab_cut cut;
    ab_value **pieces;
    bool is_part;    // its pieces are combined as they come
    ab_value *whole; // NULL until it is needed and there
    size_t ready;    // the wave with whose last piece the whole is there, or 0
} version;

typedef struct {
    ab_graph *g;
    ab_node *const *nodes; // as the pass found them
    const ab_serial_node *serial;
    version *values;
    const bool *checkpoints;
    bool *is_late; // for each node: its whole form runs with the last piece
} emitter;

static bool gives_piece(const version *x, const ab_series *series, ab_cut cut) {
    return x->series == series && !x->is_part && ab_same_cut(x->cut, cut);
}

static ab_value *whole_of(const emitter *e, const ab_value *value) {
    version *x = &e->values[value->id];
    if (!x->whole)
        x->whole = ab_join_pieces(e->g, &value->type, x->cut, x->pieces, x->series->pieces);
    return x->whole;
}

// ---- Emitting ----

// A node that also has pieces is copied, since they look its operands up.
static void emit_whole(const emitter *e, ab_node *n, bool has_pieces) {
    ab_graph *g = e->g;
    ab_value **in = has_pieces ? AB_ALLOC(g, ab_value *, (size_t)n->in_count) : n->in;
    for (int i = 0; i < n->in_count; i++) in[i] = whole_of(e, n->in[i]);
    ab_node *whole = has_pieces ? ab_emit_like(g, n, in) : n;
    if (!has_pieces) AB_PUSH(g, g->main.nodes, g->main.count, n);
    for (int k = 0; k < n->out_count; k++) e->values[n->out[k].id].whole = &whole->out[k];
}

// The new part is the first operand, so that the sum is its epilogue and waits for no later piece.
static void add_part(ab_graph *g, const ab_node *n, version *y, ab_value *part, bool is_last) {
    part = ab_widen(g, part);
    y->whole = y->whole ? ab_binary(g, ab_joining_op(n), part, y->whole) : part;
    if (is_last) y->whole = ab_cast(g, y->whole, n->out->type.dtype);
}

static ab_piece piece_of(ab_cut cut, int index, int pieces) {
    int64_t least = cut.count / pieces, more = cut.count % pieces;
    return (ab_piece){least * index + ab_min64(index, more), least + (index < more)};
}

static void emit_piece(const emitter *e, const ab_node *n, const ab_serial_node *how, int index) {
    ab_graph *g = e->g;
    int pieces = how->series->pieces;
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count), *results[AB_MAX_RESULTS];
    for (int i = 0; i < n->in_count; i++) {
        const version *x = &e->values[n->in[i]->id];
        ab_cut cut = how->slots[i];
        if (gives_piece(x, how->series, cut))
            in[i] = x->pieces[index];
        else if (cut.count)
            in[i] = ab_take_piece(g, whole_of(e, n->in[i]), cut, piece_of(cut, index, pieces));
        else
            in[i] = whole_of(e, n->in[i]);
    }
    ab_cut cut = n->out_count ? how->slots[n->in_count] : (ab_cut){0};
    ab_emit_piece(g, n, in, cut, piece_of(cut, index, pieces), results);
    for (int k = 0; k < n->out_count; k++) {
        version *y = &e->values[n->out[k].id];
        if (y->is_part)
            add_part(g, n, y, results[k], index == pieces - 1);
        else
            y->pieces[index] = results[k];
        if (e->checkpoints[n->out[k].id]) ab_mark_checkpoint(g, y->is_part ? y->whole : results[k]);
    }
}

static void emit_wave(const emitter *e, size_t from, size_t to, int pieces) {
    for (int index = 0; index < pieces; index++)
        for (size_t i = from; i < to; i++) {
            ab_node *n = e->nodes[i];
            const ab_serial_node *how = &e->serial[i];
            e->g->origin = n->origin;
            e->g->part = n->part;
            if (how->series) emit_piece(e, n, how, index);
            if ((!how->series || how->also_whole) && index == (e->is_late[i] ? pieces - 1 : 0))
                emit_whole(e, n, how->series != NULL);
        }
}

// ---- Waves ----

typedef struct {
    size_t number, from;
    const ab_series *series;
    // A late node has an effect or a decision, which nothing that may fail overtakes.
    bool is_fenced;
} wave;

static bool needs_next_wave(const emitter *e, const wave *w, size_t position) {
    const ab_node *n = e->nodes[position];
    const ab_serial_node *how = &e->serial[position];
    bool needs =
        (w->series && w->series != how->series) || (w->is_fenced && ab_has(n, AB_MAY_FAIL));
    for (int i = 0; i < n->in_count; i++) {
        const version *x = &e->values[n->in[i]->id];
        needs |= x->ready == w->number && !gives_piece(x, how->series, how->slots[i]);
    }
    return needs;
}

static void plan_pieces(const emitter *e, const wave *w, size_t position) {
    const ab_node *n = e->nodes[position];
    const ab_serial_node *how = &e->serial[position];
    bool has_cut = false;
    for (int i = 0; i < n->in_count; i++) has_cut |= how->slots[i].count > 0;
    for (int k = 0; k < n->out_count; k++) {
        ab_cut cut = how->slots[n->in_count + k];
        e->values[n->out[k].id] =
            (version){.series = how->series,
                      .cut = cut,
                      .pieces = AB_ALLOC(e->g, ab_value *, (size_t)how->series->pieces),
                      .is_part = has_cut && !cut.count,
                      .ready = w->number};
    }
}

static void plan_whole(const emitter *e, wave *w, size_t position) {
    const ab_node *n = e->nodes[position];
    bool is_late =
        (n->part == AB_UPDATE && !ab_has(n, AB_SOURCE)) || (w->is_fenced && ab_has(n, AB_MAY_FAIL));
    for (int i = 0; i < n->in_count; i++) is_late |= e->values[n->in[i]->id].ready == w->number;
    e->is_late[position] = is_late;
    w->is_fenced |=
        is_late && ab_has(n, AB_MAY_FAIL) && n->op != AB_OP_GUARD && n->op != AB_OP_CHECK_INDEX;
    for (int k = 0; k < n->out_count; k++) e->values[n->out[k].id].ready = is_late ? w->number : 0;
}

void ab_emit_serially(ab_graph *g, const ab_serial_node *nodes) {
    size_t count = g->main.count;
    ab_step_part part = g->part;
    emitter e = {g,
                 g->main.nodes,
                 nodes,
                 AB_ALLOC(g, version, g->value_count),
                 ab_find_checkpoints(g),
                 AB_ALLOC(g, bool, count)};
    g->main = (ab_region){0};
    wave w = {.number = 1};
    for (size_t i = 0; i < count; i++) {
        if (nodes[i].series) {
            if (needs_next_wave(&e, &w, i)) {
                emit_wave(&e, w.from, i, w.series ? w.series->pieces : 1);
                w = (wave){.number = w.number + 1, .from = i};
            }
            w.series = nodes[i].series;
            plan_pieces(&e, &w, i);
        }
        if (!nodes[i].series || nodes[i].also_whole) plan_whole(&e, &w, i);
    }
    emit_wave(&e, w.from, count, w.series ? w.series->pieces : 1);
    g->origin = NULL;
    g->part = part;
}
