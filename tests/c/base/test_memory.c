// Arenas, buffers and the table of names.
#include <stdalign.h>

#include "base/names.h"
#include "test.h"

static bool all_are(const char *bytes, size_t size, char value) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != value) return false;
    return true;
}

static void test_allocations_are_zeroed_aligned_and_apart(ab_test *t) {
    ab_arena arena = {0};
    char *blocks[200];
    for (size_t i = 0; i < AB_LEN(blocks); i++) {
        blocks[i] = ab_arena_alloc(&arena, i, i);
        AB_REQUIRE(t, blocks[i] && (uintptr_t)blocks[i] % alignof(max_align_t) == 0, "%zu", i);
        AB_CHECK(t, all_are(blocks[i], i * i, 0), "block %zu is not zero", i);
        memset(blocks[i], (int)i, i * i);
    }
    for (size_t i = 0; i < AB_LEN(blocks); i++)
        AB_CHECK(t, all_are(blocks[i], i * i, (char)i), "block %zu was overwritten", i);
    AB_CHECK(t, !ab_arena_alloc(&arena, SIZE_MAX / 2 + 2, 2), "a product overflowed");
    ab_arena_free(&arena);
}

static void test_an_array_keeps_its_items_as_it_grows(ab_test *t) {
    ab_arena arena = {0};
    size_t *items = NULL;
    for (size_t i = 0; i < 1000; i++) {
        items = ab_arena_grow(&arena, items, i, sizeof *items);
        AB_REQUIRE(t, items, "no memory");
        items[i] = i;
    }
    for (size_t i = 0; i < 1000; i++) AB_CHECK(t, items[i] == i, "item %zu is %zu", i, items[i]);
    ab_arena_free(&arena);
}

static void test_buffers_are_zeroed_and_aligned(ab_test *t) {
    static const size_t sizes[] = {0, 1, 1000, (2 << 20) - 1, 2 << 20};
    for (size_t i = 0; i < AB_LEN(sizes); i++) {
        char *buffer = ab_buffer_alloc(sizes[i]);
        AB_CHECK(t, buffer && (uintptr_t)buffer % AB_ALIGNMENT == 0 && all_are(buffer, sizes[i], 0),
                 "%zu bytes", sizes[i]);
        ab_buffer_free(buffer, sizes[i]);
    }
    AB_CHECK(t, !ab_buffer_alloc(SIZE_MAX), "an impossible size");
}

static void test_names_are_found_and_replaced(ab_test *t) {
    static char values[3000];
    ab_arena arena = {0};
    ab_names names = {0};
    AB_CHECK(t, !ab_names_get(&names, ""), "an empty table has a name");
    for (int i = 0; i < 3000; i++) {
        const char *name = ab_arena_printf(&arena, "layer.%d", i % 2000);
        AB_REQUIRE(t, name && ab_names_put(&names, &arena, name, &values[i]), "no memory");
    }
    AB_CHECK(t, names.count == 2000, "%zu names", names.count);
    for (int i = 0; i < 2100; i++) {
        const char *want = i < 1000 ? &values[i + 2000] : i < 2000 ? &values[i] : NULL;
        AB_CHECK(t, ab_names_get(&names, ab_arena_printf(&arena, "layer.%d", i)) == want, "%d", i);
    }
    ab_arena_free(&arena);
}

AB_TEST_MAIN(test_allocations_are_zeroed_aligned_and_apart,
             test_an_array_keeps_its_items_as_it_grows, test_buffers_are_zeroed_and_aligned,
             test_names_are_found_and_replaced)
