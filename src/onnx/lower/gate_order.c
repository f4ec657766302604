#include "onnx/lower/gate_order.h"

#include <string.h>

#include "ir/build.h"

enum { MAX_GATES = 4 };

// The matrix that a stack of directions has at `direction`, or NULL.
static const ab_node *unstacked(const ab_value *x, int direction) {
    const ab_node *n = x->node;
    if (n->op == AB_OP_CONCAT && n->attr->index == 0 && n->in_count == x->type.dim[0])
        n = n->in[direction]->node;
    bool adds_axis = n->op == AB_OP_RESHAPE && n->out->type.dim[0] == 1 &&
                     n->in[0]->type.rank == 2 && n->in[0]->type.dim[0] == x->type.dim[1];
    return adds_axis ? n->in[0]->node : NULL;
}

// The matrix whose blocks of rows `joined` has in another order, or NULL. Block k was at places[k].
static ab_value *original(const ab_node *joined, int gates, int *places) {
    if (!joined || joined->op != AB_OP_CONCAT || joined->attr->index != 0 ||
        joined->in_count != gates)
        return NULL;
    int64_t units = joined->out->type.dim[0] / gates;
    ab_value *source = NULL;
    unsigned seen = 0;
    for (int k = 0; k < gates; k++) {
        const ab_node *n = joined->in[k]->node;
        if (n->op != AB_OP_SLICE || (source && n->in[0] != source) || units == 0 ||
            !ab_same_type(&n->in[0]->type, &joined->out->type) || n->out->type.dim[0] != units ||
            n->attr->start[0] % units || n->attr->step[0] != 1 || n->attr->step[1] != 1)
            return NULL;
        source = n->in[0];
        places[k] = (int)(n->attr->start[0] / units);
        seen |= 1U << places[k];
    }
    return seen == (1U << gates) - 1 ? source : NULL;
}

static ab_value *put_back(ab_graph *g, ab_value *bias, int gates, const int *places) {
    if (!bias) return NULL;
    ab_value *parts[MAX_GATES];
    int64_t units = bias->type.dim[0] / gates;
    for (int k = 0; k < gates; k++) parts[places[k]] = ab_slice_axis(g, bias, 0, k * units, units);
    return ab_concat(g, parts, gates, 0);
}

void ab_keep_gate_order(ab_graph *g, ab_recurrence *l, ab_value *w, ab_value *r, int direction) {
    int gates = l->cell == AB_LSTM_CELL ? 4 : 3, places[MAX_GATES] = {0}, same[MAX_GATES] = {0};
    if (l->cell == AB_PLAIN_CELL) return;
    w = original(unstacked(w, direction), gates, places);
    r = original(unstacked(r, direction), gates, same);
    if (!w || !r || memcmp(places, same, sizeof same) != 0 || (gates == 3 && places[2] != 2))
        return;
    l->w = ab_move_axis(g, ab_widen(g, w), 0, 1);
    l->r = ab_move_axis(g, ab_widen(g, r), 0, 1);
    l->bias = put_back(g, l->bias, gates, places);
    l->hidden_bias = put_back(g, l->hidden_bias, gates, places);
    l->gates = (ab_lstm_gates){places[0], places[1], places[2], places[3]};
}
