#include "base/names.h"

#include <string.h>

#include "base/random.h"

struct ab_name_entry {
    const char *name;
    const void *value;
};

uint64_t ab_hash_bytes(uint64_t seed, const void *bytes, size_t size) {
    for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
        uint64_t word = 0;
        if (size - at >= sizeof word)
            memcpy(&word, (const char *)bytes + at, sizeof word);
        else
            memcpy(&word, (const char *)bytes + at, size - at);
        seed = ab_mix(seed ^ word);
    }
    return seed;
}

static struct ab_name_entry *find(const ab_names *names, const char *name) {
    // The seed differs between processes, so that no file can hold names that all collide.
    static char seed;
    size_t mask = names->capacity - 1;
    size_t at = ab_hash_bytes((uintptr_t)&seed, name, strlen(name)) & mask;
    while (names->entries[at].name && strcmp(names->entries[at].name, name) != 0)
        at = (at + 1) & mask;
    return &names->entries[at];
}

void *ab_names_get(const ab_names *names, const char *name) {
    return names->capacity ? (void *)find(names, name)->value : NULL;
}

bool ab_names_put(ab_names *names, ab_arena *arena, const char *name, const void *value) {
    if (2 * names->count >= names->capacity) {
        ab_names larger = {NULL, names->count, names->capacity ? 2 * names->capacity : 16};
        larger.entries = AB_NEW(arena, struct ab_name_entry, larger.capacity);
        if (!larger.entries) return false;
        for (size_t i = 0; i < names->capacity; i++)
            if (names->entries[i].name) *find(&larger, names->entries[i].name) = names->entries[i];
        *names = larger;
    }
    struct ab_name_entry *entry = find(names, name);
    names->count += entry->name == NULL;
    *entry = (struct ab_name_entry){name, value};
    return true;
}
