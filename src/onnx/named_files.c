#include "onnx/named_files.h"

#include <stdatomic.h>
#include <string.h>

#include "base/names.h"

// A ring of hashes takes no allocation, and no lock that a fork could leave held.
static _Atomic uint64_t hashes[1 << 16];
static atomic_size_t noted;

static uint64_t hash_of(const char *path) { return ab_hash_bytes(0, path, strlen(path) + 1); }

bool ab_is_named_file(const char *path) {
    uint64_t hash = hash_of(path);
    for (size_t i = 0; i < noted && i < AB_LEN(hashes); i++)
        if (hashes[i] == hash) return true;
    return false;
}

void ab_note_named_file(const char *path) {
    if (!ab_is_named_file(path)) hashes[noted++ % AB_LEN(hashes)] = hash_of(path);
}
