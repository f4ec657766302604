#include "onnx/given_files.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

typedef struct entry {
    struct entry *next;
    char path[];
} entry;

// The list only grows and needs no lock, which a fork could find taken.
static _Atomic(entry *) newest;

bool ab_is_given_file(const char *path) {
    for (const entry *e = newest; e; e = e->next)
        if (strcmp(e->path, path) == 0) return true;
    return false;
}

abele_status ab_note_given_file(const char *path, abele_error *err) {
    if (ab_is_given_file(path)) return ABELE_OK;
    size_t size = strlen(path) + 1;
    entry *fresh = malloc(sizeof *fresh + size);
    if (!fresh) return ab_no_memory(err);
    memcpy(fresh->path, path, size);
    fresh->next = newest;
    while (!atomic_compare_exchange_weak(&newest, &fresh->next, fresh)) continue;
    return ABELE_OK;
}
