// The heap that gives values their offsets.
#include "plan/heap.h"
#include "test.h"

enum { BLOCKS = 8 * AB_MAX_GAPS };

static void leave_gaps(ab_graph *g, void *context) {
    ab_test *t = context;
    ab_heap heap = {0};
    bool *taken = AB_ALLOC(g, bool, (size_t)2 * BLOCKS);
    for (size_t i = 0; i < BLOCKS; i++) taken[ab_heap_take(g, &heap, 1)] = true;
    for (size_t i = 0; i < BLOCKS; i += 2) {
        ab_heap_give(g, &heap, i, 1);
        taken[i] = false;
    }
    AB_CHECK(t, heap.gap_count == AB_MAX_GAPS, "it keeps %zu gaps", heap.gap_count);
    for (size_t i = 0; i < BLOCKS / 2; i++) {
        size_t at = ab_heap_take(g, &heap, 1);
        AB_REQUIRE(t, at < heap.size && !taken[at], "offset %zu is given twice", at);
        taken[at] = true;
    }
    AB_CHECK(t, heap.used == BLOCKS && heap.size == BLOCKS + BLOCKS / 2 - AB_MAX_GAPS,
             "%zu of %zu bytes are used", heap.used, heap.size);
}

static void test_many_gaps_stay_bounded(ab_test *t) {
    ab_graph g = {0};
    AB_CHECK(t, ab_graph_try(&g, leave_gaps, t, NULL) == ABELE_OK, "it raised");
    ab_arena_free(&g.arena);
}

AB_TEST_MAIN(test_many_gaps_stay_bounded)
