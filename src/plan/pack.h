// Places blocks whose lives are all known, which leaves smaller gaps than taking them as they come.
#ifndef AB_PLAN_PACK_H
#define AB_PLAN_PACK_H

#include "ir/graph.h"

// It is in use from the node at `born` to that at `dies`, both included.
typedef struct {
    size_t born, dies, bytes, offset;
} ab_life;

// The blocks are in the order of their births, and fill `size` bytes as they lie. Moves them if it
// can come nearer to `least`, the most that is live at once, and returns the size.
size_t ab_pack(ab_graph *g, ab_life *blocks, size_t count, size_t size, size_t least);

#endif
