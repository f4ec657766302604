#include "onnx/given_files.h"

#include <stdatomic.h>
#include <string.h>

#include "base/names.h"

enum { GIVEN, FOUND };

// A ring of hashes takes no allocation, and no lock that a fork could find taken.
static _Atomic uint64_t hashes[1 << 16];
static atomic_size_t noted;

static uint64_t hash_of(int kind, const char *path) {
    return ab_hash_bytes(0, path, strlen(path) + 1) << 1 | (uint64_t)kind;
}

static bool is_noted(uint64_t hash) {
    for (size_t i = 0; i < noted && i < AB_LEN(hashes); i++)
        if (hashes[i] == hash) return true;
    return false;
}

static void note(uint64_t hash) {
    if (!is_noted(hash)) hashes[noted++ % AB_LEN(hashes)] = hash;
}

void ab_note_given_file(const char *path) { note(hash_of(GIVEN, path)); }
void ab_note_found_file(const char *path) { note(hash_of(FOUND, path)); }
bool ab_is_given_file(const char *path) { return is_noted(hash_of(GIVEN, path)); }

bool ab_is_known_file(const char *path) {
    return ab_is_given_file(path) || is_noted(hash_of(FOUND, path));
}
