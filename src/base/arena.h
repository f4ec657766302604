// Arenas: many allocations with one lifetime.
#ifndef AB_BASE_ARENA_H
#define AB_BASE_ARENA_H

#include "base/status.h"

// The alignment of tensor data: a cache line, and the widest vector.
#define AB_ALIGNMENT ((size_t)64)

// All zero is an empty arena.
typedef struct {
    struct ab_arena_block *blocks;
    char *next, *end;
    size_t bytes;        // that it has handed out
    size_t shared_bytes; // of the blocks that hold small allocations
} ab_arena;

// Zeroed memory for `count` items of `size` bytes, or NULL when there is none or the product
// overflows. A count of zero gives a pointer that is not NULL.
void *ab_arena_alloc(ab_arena *arena, size_t count, size_t size);
#define AB_NEW(arena, type, count) ((type *)ab_arena_alloc(arena, count, sizeof(type)))

// A copy of `size` bytes followed by a zero byte, or NULL.
void *ab_arena_copy(ab_arena *arena, const void *bytes, size_t size);
char *ab_arena_string(ab_arena *arena, const char *text);
char *ab_arena_printf(ab_arena *arena, const char *format, ...) AB_PRINTF(2, 3);

// Makes room for item number `count` of an array that has only ever grown by this function.
// Returns the array, which may have moved, or NULL.
void *ab_arena_grow(ab_arena *arena, void *items, size_t count, size_t size);

void ab_arena_free(ab_arena *arena);

// Zeroed memory at AB_ALIGNMENT for tensor data, or NULL. Large blocks are mapped, and cost
// nothing until they are touched. Freeing takes the same size.
void *ab_buffer_alloc(size_t size);
void ab_buffer_free(void *buffer, size_t size);

// Makes `*buffer`, which may be NULL, hold at least `size` bytes. Growing it loses its contents.
// Returns false, with the buffer gone, when memory runs out.
bool ab_buffer_reserve(void **buffer, size_t *capacity, size_t size);

static inline size_t ab_align(size_t size) {
    return (size + AB_ALIGNMENT - 1) / AB_ALIGNMENT * AB_ALIGNMENT;
}

#endif
