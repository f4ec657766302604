// How each primitive can be done in pieces, for the pass that serializes work.
#ifndef AB_PASSES_CUTS_H
#define AB_PASSES_CUTS_H

#include "ir/graph.h"

// An axis that is some repeats of `count` items, each `inner` long. A piece has some of the items
// of every repeat. All zero is no cut.
typedef struct {
    int64_t count, inner;
    int axis;
} ab_cut;

static inline bool ab_same_cut(ab_cut a, ab_cut b) {
    return a.count == b.count && a.inner == b.inner && a.axis == b.axis;
}

// A node's slots are its operands and then its results. Given the cut of one, this sets those of
// all, or returns false if the node cannot be done in such pieces. Each piece reads the whole of an
// operand without a cut, and gives a part of a result without one, which ab_joining_op combines.
bool ab_cut_node(const ab_node *n, int slot, ab_cut cut, ab_cut *slots);

ab_op ab_joining_op(const ab_node *n);

// Items [first, first + count) of a cut.
typedef struct {
    int64_t first, count;
} ab_piece;

// A view.
ab_value *ab_take_piece(ab_graph *g, ab_value *x, ab_cut cut, ab_piece piece);

// The value of type `whole` that has these pieces.
ab_value *ab_join_pieces(ab_graph *g, const ab_type *whole, ab_cut cut, ab_value *const *pieces,
                         int count);

// Emits one piece of a node, whose first result has the cut `cut`, and sets its results.
void ab_emit_piece(ab_graph *g, const ab_node *n, ab_value *const *in, ab_cut cut, ab_piece piece,
                   ab_value **results);

#endif
