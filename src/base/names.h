// A hash table from names to pointers.
#ifndef AB_BASE_NAMES_H
#define AB_BASE_NAMES_H

#include "base/arena.h"

// All zero is an empty table. It lives in the arena that it grows in, and does not copy names.
typedef struct {
    struct ab_name_entry *entries;
    size_t count, capacity;
} ab_names;

// NULL for a name that is not there.
void *ab_names_get(const ab_names *names, const char *name);

// Adds or replaces. Returns false when memory runs out.
bool ab_names_put(ab_names *names, ab_arena *arena, const char *name, const void *value);

uint64_t ab_hash_bytes(uint64_t seed, const void *bytes, size_t size);

#endif
