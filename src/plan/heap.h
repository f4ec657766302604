// Hands out offsets in a range that grows as needed, by best fit.
#ifndef AB_PLAN_HEAP_H
#define AB_PLAN_HEAP_H

#include "ir/graph.h"

// Each call searches the gaps, so beyond this many the smallest are not used again.
#define AB_MAX_GAPS 1024

// All zero is an empty heap.
typedef struct {
    struct ab_gap *gaps; // in order of offset, none touching another
    size_t gap_count, gap_capacity;
    size_t size, used;
} ab_heap;

size_t ab_heap_take(ab_graph *g, ab_heap *heap, size_t bytes);
void ab_heap_give(ab_graph *g, ab_heap *heap, size_t offset, size_t bytes);

#endif
