// What the files of the pass that serializes work share.
#ifndef AB_PASSES_SERIAL_H
#define AB_PASSES_SERIAL_H

#include "passes/cuts.h"

// Work that is done in the same pieces: the batch's, or that around one matmul.
typedef struct {
    int pieces;
    const char *origin; // of that matmul, or NULL
} ab_series;

typedef struct {
    const ab_series *series; // NULL for a node that is only done whole
    ab_cut *slots;           // as ab_cut_node gives them
    bool also_whole;         // some readers take its pieces, and others the node as it is
} ab_serial_node;

// Emits the graph anew. `nodes` has an entry for each node.
void ab_emit_serially(ab_graph *g, const ab_serial_node *nodes);

#endif
