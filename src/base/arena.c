#include "base/arena.h"

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

// GCC and clang announce AddressSanitizer in different ways.
#ifndef __has_feature
#define __has_feature(name) 0 // NOLINT(bugprone-reserved-identifier)
#endif

// Under AddressSanitizer every allocation is a block of its own, so that overruns are seen.
#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#define SHARED_BLOCK_BYTES ((size_t)0)
#define MAPPED_BYTES SIZE_MAX
#else
#define SHARED_BLOCK_BYTES ((size_t)64 << 10)
#define MAPPED_BYTES ((size_t)2 << 20)
#endif

// An arena that has grown this large goes on in huge pages, or walking it would miss the TLB.
#define LARGE_ARENA_BYTES ((size_t)32 << 20)
#define LARGE_BLOCK_BYTES ((size_t)8 << 20)

struct ab_arena_block {
    struct ab_arena_block *next;
    size_t buffer_bytes; // 0 unless it is of ab_buffer_alloc
    alignas(max_align_t) char bytes[];
};

static char *add_block(ab_arena *arena, size_t size, bool is_buffer) {
    size += sizeof(struct ab_arena_block);
    struct ab_arena_block *block = is_buffer ? ab_buffer_alloc(size) : calloc(1, size);
    if (!block) return NULL;
    block->next = arena->blocks;
    block->buffer_bytes = is_buffer ? size : 0;
    arena->blocks = block;
    return block->bytes;
}

void *ab_arena_alloc(ab_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2) return NULL;
    arena->bytes += bytes;
    if (bytes + 1 > SHARED_BLOCK_BYTES / 4) return add_block(arena, bytes, false);
    bytes = (bytes + alignof(max_align_t) - 1) / alignof(max_align_t) * alignof(max_align_t);
    if (!arena->next || bytes > (size_t)(arena->end - arena->next)) {
        bool is_large = arena->shared_bytes >= LARGE_ARENA_BYTES;
        size_t room =
            is_large ? LARGE_BLOCK_BYTES - sizeof(struct ab_arena_block) : SHARED_BLOCK_BYTES;
        char *fresh = add_block(arena, room, is_large);
        if (!fresh) return NULL;
        arena->next = fresh;
        arena->end = fresh + room;
        arena->shared_bytes += room;
    }
    arena->next += bytes;
    return arena->next - bytes;
}

void *ab_arena_copy(ab_arena *arena, const void *bytes, size_t size) {
    char *copy = size < SIZE_MAX ? ab_arena_alloc(arena, size + 1, 1) : NULL;
    if (copy && size) memcpy(copy, bytes, size);
    return copy;
}

char *ab_arena_string(ab_arena *arena, const char *text) {
    return ab_arena_copy(arena, text, strlen(text));
}

char *ab_arena_printf(ab_arena *arena, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *text = length < 0 ? NULL : ab_arena_alloc(arena, (size_t)length + 1, 1);
    if (!text) return NULL;
    va_start(args, format);
    vsnprintf(text, (size_t)length + 1, format, args);
    va_end(args);
    return text;
}

void *ab_arena_grow(ab_arena *arena, void *items, size_t count, size_t size) {
    enum { FIRST_CAPACITY = 4 };
    bool full = count >= FIRST_CAPACITY && (count & (count - 1)) == 0;
    if (items && !full) return items;
    void *larger = ab_arena_alloc(arena, full ? 2 * count : FIRST_CAPACITY, size);
    if (larger && items) memcpy(larger, items, count * size);
    return larger;
}

void ab_arena_free(ab_arena *arena) {
    while (arena->blocks) {
        struct ab_arena_block *block = arena->blocks;
        arena->blocks = block->next;
        ab_buffer_free(block, block->buffer_bytes);
    }
    *arena = (ab_arena){0};
}

void *ab_buffer_alloc(size_t size) {
    if (size > PTRDIFF_MAX / 2) return NULL;
    if (size < MAPPED_BYTES) {
        void *buffer;
        if (posix_memalign(&buffer, AB_ALIGNMENT, size ? size : 1)) return NULL;
        return memset(buffer, 0, size);
    }
    void *buffer = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (buffer == MAP_FAILED) return NULL;
#ifdef MADV_HUGEPAGE
    madvise(buffer, size, MADV_HUGEPAGE);
#endif
    return buffer;
}

void ab_buffer_free(void *buffer, size_t size) {
    if (size < MAPPED_BYTES)
        free(buffer);
    else if (buffer)
        munmap(buffer, size);
}

bool ab_buffer_reserve(void **buffer, size_t *capacity, size_t size) {
    if (*buffer && *capacity >= size) return true;
    ab_buffer_free(*buffer, *capacity);
    *buffer = ab_buffer_alloc(size);
    *capacity = *buffer ? size : 0;
    return *buffer != NULL;
}
