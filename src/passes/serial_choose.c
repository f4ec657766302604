// Chooses the work that is done in pieces. A cut starts at the inputs or at a marked matmul, and
// follows the values through the forward and the backward pass. Any choice gives the same results:
// a node that cannot take pieces gets them joined.
#include "ir/marks.h"
#include "ir/work.h"
#include "passes/serial.h"
#include "passes/thrift.h"

typedef struct {
    const ab_series *series;
    ab_cut cut;
    bool in_pieces;  // it is made so; otherwise the cut only shows where its samples lie
    bool weighted;   // it depends on a weight
    bool widened;    // it is a weight in another type, which each piece had better convert itself
    bool is_wanted;  // in pieces, of this series and cut, by a reader
    bool read_whole; // or in other pieces
} flow;

typedef struct {
    ab_graph *g;
    flow *values;
    ab_serial_node *nodes;
    bool found;
} chooser;

static ab_cut *cut_from(ab_graph *g, const ab_node *n, int slot, ab_cut cut) {
    ab_cut *slots = AB_ALLOC(g, ab_cut, (size_t)(n->in_count + n->out_count));
    return ab_cut_node(n, slot, cut, slots) ? slots : NULL;
}

static const ab_series *new_series(ab_graph *g, int64_t factor, int64_t count, const char *origin) {
    ab_series *series = AB_ALLOC(g, ab_series, 1);
    *series = (ab_series){(int)ab_min64(ab_min64(factor, count), AB_MAX_PIECES), origin};
    return series;
}

// ---- From operands to results ----

static bool is_stored(const ab_value *x) {
    while (ab_has(x->node, AB_VIEW)) x = x->node->in[0];
    return x->node->op == AB_OP_STATE || x->node->op == AB_OP_CONST;
}

static void note_weights(const chooser *c, const ab_node *n) {
    bool weighted = n->op == AB_OP_STATE && n->out->type.rank > 0;
    for (int i = 0; i < n->in_count; i++) weighted |= c->values[n->in[i]->id].weighted;
    for (int k = 0; k < n->out_count; k++) c->values[n->out[k].id].weighted = weighted;
    if (n->op == AB_OP_CAST ? is_stored(n->in[0])
                            : ab_has(n, AB_VIEW) && c->values[n->in[0]->id].widened)
        c->values[n->out->id].widened = true;
}

// The series of a matmul ends at the next layer, unless that layer sums over its pieces.
static ab_serial_node follow_operands(const chooser *c, const ab_node *n, bool in_pieces) {
    for (int i = 0; i < n->in_count; i++) {
        const flow *x = &c->values[n->in[i]->id];
        ab_cut *slots =
            x->cut.count && x->in_pieces == in_pieces ? cut_from(c->g, n, i, x->cut) : NULL;
        if (slots && !(x->series->origin && x->series->origin != n->origin &&
                       ab_node_flops(n) > 0 && slots[n->in_count].count))
            return (ab_serial_node){.series = x->series, .slots = slots};
    }
    return (ab_serial_node){0};
}

static ab_serial_node start_at_matmul(ab_graph *g, const ab_node *n) {
    const ab_marks *marks = ab_marks_of(g, n);
    if (n->op != AB_OP_MATMUL || n->part != AB_FORWARD || !marks->serial_axis ||
        marks->serial_factor < 2)
        return (ab_serial_node){0};
    int slot = marks->serial_axis == AB_SERIAL_N;
    const ab_type *type = &n->in[slot]->type;
    int axis = type->rank - (marks->serial_axis == AB_SERIAL_M ? 2 : 1);
    int64_t count = type->dim[axis];
    ab_cut *slots = count > 1 ? cut_from(g, n, slot, (ab_cut){count, 1, axis}) : NULL;
    return (ab_serial_node){.series = slots ? new_series(g, marks->serial_factor, count, n->origin)
                                            : NULL,
                            .slots = slots};
}

// What depends on the inputs alone stays whole, or a count of labels would wait for every slice.
static void go_forward(chooser *c, bool at_matmuls) {
    for (size_t i = 0; i < c->g->main.count; i++) {
        const ab_node *n = c->g->main.nodes[i];
        note_weights(c, n);
        if (n->part == AB_UPDATE) continue;
        ab_serial_node own = follow_operands(c, n, true);
        if (!own.series && at_matmuls) own = start_at_matmul(c->g, n);
        bool in_pieces = own.series != NULL;
        if (!own.series) own = follow_operands(c, n, false);
        if (!own.series) continue;
        in_pieces |= ab_node_flops(n) > 0 || (n->out_count && c->values[n->out->id].weighted);
        if (in_pieces) c->nodes[i] = own;
        c->found |= in_pieces;
        for (int k = 0; k < n->out_count; k++) {
            flow *y = &c->values[n->out[k].id];
            y->series = own.series;
            y->cut = own.slots[n->in_count + k];
            y->in_pieces = in_pieces;
        }
    }
}

// ---- From readers to what they read: masks, random numbers and the gradient of the loss ----

static ab_serial_node follow_readers(const chooser *c, const ab_node *n) {
    const flow *y = n->out_count == 1 ? &c->values[n->out->id] : NULL;
    if (!y || !y->is_wanted || ab_has(n, AB_SOURCE | AB_MAY_FAIL)) return (ab_serial_node){0};
    bool is_layer = ab_node_flops(n) > 0;
    if ((is_layer && y->series->origin) ||
        (y->read_whole && (is_layer || (y->weighted && !y->widened))))
        return (ab_serial_node){0};
    ab_cut *slots =
        y->cut.count ? cut_from(c->g, n, n->in_count, y->cut) : AB_ALLOC(c->g, ab_cut, 2);
    return (ab_serial_node){slots ? y->series : NULL, slots, y->read_whole};
}

static void want(flow *x, const ab_series *series, ab_cut cut) {
    if (x->in_pieces) return;
    if (!x->is_wanted && (cut.count || (x->widened && !series->origin))) {
        x->is_wanted = true;
        x->series = series;
        x->cut = cut;
    }
    x->read_whole |= !x->is_wanted || x->series != series || !ab_same_cut(x->cut, cut);
}

static void go_back(const chooser *c) {
    for (size_t i = c->g->main.count; i-- > 0;) {
        const ab_node *n = c->g->main.nodes[i];
        ab_serial_node *own = &c->nodes[i];
        if (!own->series) *own = follow_readers(c, n);
        for (int k = 0; k < n->in_count; k++) {
            flow *x = &c->values[n->in[k]->id];
            if (own->series) want(x, own->series, own->slots[k]);
            x->read_whole |= !own->series || own->also_whole;
        }
    }
}

static chooser new_chooser(ab_graph *g) {
    return (chooser){g, AB_ALLOC(g, flow, g->value_count),
                     AB_ALLOC(g, ab_serial_node, g->main.count), false};
}

static void serialize(chooser *c, bool at_matmuls) {
    go_forward(c, at_matmuls);
    if (!c->found) return;
    go_back(c);
    ab_emit_serially(c->g, c->nodes);
    ab_prune(c->g);
}

void ab_slice_batch(ab_graph *g, const ab_thrift *thrift) {
    int axis = thrift->batch_axis;
    if (thrift->batch_slices < 2 || thrift->batch_size < 2) return;
    chooser c = new_chooser(g);
    const ab_series *series = new_series(g, thrift->batch_slices, thrift->batch_size, NULL);
    for (size_t i = 0; i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        if (n->op == AB_OP_INPUT && n->out->type.rank > axis &&
            n->out->type.dim[axis] == thrift->batch_size)
            c.values[n->out->id] = (flow){.series = series, .cut = {thrift->batch_size, 1, axis}};
    }
    serialize(&c, false);
}

void ab_slice_matmuls(ab_graph *g) {
    chooser c = new_chooser(g);
    serialize(&c, true);
}
