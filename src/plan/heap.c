#include "plan/heap.h"

#include <string.h>

struct ab_gap {
    size_t offset, bytes;
};

static void remove_gap(ab_heap *heap, struct ab_gap *gap) {
    struct ab_gap *end = heap->gaps + heap->gap_count--;
    memmove(gap, gap + 1, (size_t)(end - gap - 1) * sizeof *gap);
}

size_t ab_heap_take(ab_graph *g, ab_heap *heap, size_t bytes) {
    if (bytes == 0) return 0;
    if (heap->size > PTRDIFF_MAX / 2)
        ab_raise(g, ABELE_NO_MEMORY, "the program needs more than %zu bytes", heap->size);
    heap->used += bytes;
    struct ab_gap *best = NULL;
    for (size_t i = 0; i < heap->gap_count && !(best && best->bytes == bytes); i++)
        if (heap->gaps[i].bytes >= bytes && (!best || heap->gaps[i].bytes < best->bytes))
            best = &heap->gaps[i];
    if (best) {
        size_t offset = best->offset;
        *best = (struct ab_gap){offset + bytes, best->bytes - bytes};
        if (best->bytes == 0) remove_gap(heap, best);
        return offset;
    }
    size_t offset = heap->size;
    const struct ab_gap *last = heap->gap_count ? &heap->gaps[heap->gap_count - 1] : NULL;
    if (last && last->offset + last->bytes == heap->size) {
        offset = last->offset;
        heap->gap_count--;
    }
    heap->size = offset + bytes;
    return offset;
}

static void forget_smallest_gap(ab_heap *heap) {
    struct ab_gap *smallest = heap->gaps;
    for (size_t i = 1; i < heap->gap_count; i++)
        if (heap->gaps[i].bytes < smallest->bytes) smallest = &heap->gaps[i];
    remove_gap(heap, smallest);
}

void ab_heap_give(ab_graph *g, ab_heap *heap, size_t offset, size_t bytes) {
    if (bytes == 0) return;
    heap->used -= bytes;
    struct ab_gap fresh = {offset, bytes};
    if (heap->gap_count == heap->gap_capacity) AB_PUSH(g, heap->gaps, heap->gap_capacity, fresh);
    struct ab_gap *gap = heap->gaps + heap->gap_count++, *end = gap + 1;
    for (; gap > heap->gaps && gap[-1].offset > offset; gap--) gap[0] = gap[-1];
    *gap = fresh;
    if (gap + 1 < end && offset + bytes == gap[1].offset) {
        gap->bytes += gap[1].bytes;
        remove_gap(heap, gap + 1);
    }
    if (gap > heap->gaps && gap[-1].offset + gap[-1].bytes == offset) {
        gap[-1].bytes += gap->bytes;
        remove_gap(heap, gap);
    }
    if (heap->gap_count > AB_MAX_GAPS) forget_smallest_gap(heap);
}
