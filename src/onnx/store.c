#include "onnx/store.h"

#include <stdlib.h>

struct ab_store_file {
    ab_file file;
    struct ab_store_file *next;
};

ab_store *ab_store_new(ab_store *base) {
    ab_store *store = calloc(1, sizeof *store);
    if (!store) return NULL;
    atomic_init(&store->holders, 1);
    store->base = base;
    if (base) atomic_fetch_add(&base->holders, 1);
    return store;
}

void ab_store_release(ab_store *store) {
    while (store && atomic_fetch_sub(&store->holders, 1) == 1) {
        ab_store *base = store->base;
        for (struct ab_store_file *held = store->files; held; held = held->next)
            ab_file_close(&held->file);
        ab_arena_free(&store->pool.arena);
        free(store);
        store = base;
    }
}

abele_status ab_store_open(ab_store *store, const char *path, const ab_file **out,
                           abele_error *err) {
    struct ab_store_file *held = AB_NEW(&store->pool.arena, struct ab_store_file, 1);
    if (!held) return ab_no_memory(err);
    AB_TRY(ab_file_open(path, &held->file, err));
    held->next = store->files;
    store->files = held;
    *out = &held->file;
    return ABELE_OK;
}
