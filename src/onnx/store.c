#include "onnx/store.h"

#include <stdlib.h>
#include <string.h>

#include "base/identity.h"
#include "base/pages.h"

// Copies of this size are kept apart from the arena, where stores can share them.
#define BULK_BYTES ((size_t)256 << 10)

// The stores of a process keep this much of their large tensors in memory, and the rest in files.
#define MAX_RESIDENT_BYTES ((size_t)32 << 20)

static atomic_size_t resident_bytes;

// A file or a large copy. It refers to nothing, so stores may share it in any direction.
typedef struct {
    atomic_size_t holders;
    ab_file file;
    ab_identity origin; // of a file
} bulk;

struct ab_store_link {
    bulk *bulk;
    struct ab_store_link *next;
};

ab_store *ab_store_new(ab_store *base) {
    ab_store *store = calloc(1, sizeof *store);
    if (!store) return NULL;
    atomic_init(&store->holders, 1);
    store->base = base;
    if (base) atomic_fetch_add(&base->holders, 1);
    return store;
}

static void release_bulk(bulk *b) {
    if (atomic_fetch_sub(&b->holders, 1) > 1) return;
    if (!b->file.mapped) atomic_fetch_sub(&resident_bytes, b->file.size);
    ab_file_close(&b->file);
    free(b);
}

void ab_store_release(ab_store *store) {
    while (store && atomic_fetch_sub(&store->holders, 1) == 1) {
        ab_store *base = store->base;
        for (struct ab_store_link *link = store->links; link; link = link->next)
            release_bulk(link->bulk);
        ab_arena_free(&store->pool.arena);
        free(store);
        store = base;
    }
}

static bool hold(ab_store *store, bulk *b) {
    struct ab_store_link *link = AB_NEW(&store->pool.arena, struct ab_store_link, 1);
    if (!link) return false;
    atomic_fetch_add(&b->holders, 1);
    *link = (struct ab_store_link){b, store->links};
    store->links = link;
    return true;
}

// Takes over `file`. NULL when memory runs out.
static const ab_file *adopt(ab_store *store, ab_file file) {
    bulk *b = calloc(1, sizeof *b);
    if (!b || !hold(store, b)) {
        free(b);
        ab_file_close(&file);
        return NULL;
    }
    if (!file.mapped) atomic_fetch_add(&resident_bytes, file.size);
    b->file = file;
    return &b->file;
}

// It has no data if the bytes had better stay in memory, or must.
static ab_file spilled(const void *bytes, size_t size) {
    bool stays = size < BULK_BYTES || resident_bytes + size <= MAX_RESIDENT_BYTES;
    return (ab_file){stays ? NULL : ab_pages_spill(bytes, size, AB_PAGES_READ), size, true};
}

abele_status ab_store_open(ab_store *store, const char *path, const ab_file **out,
                           abele_error *err) {
    ab_file file, moved = {0};
    AB_TRY(ab_file_open(path, &file, err));
    if (!file.mapped) moved = spilled(file.data, file.size);
    if (moved.data) ab_file_close(&file);
    *out = adopt(store, moved.data ? moved : file);
    if (!*out) return ab_no_memory(err);
    store->links->bulk->origin = ab_identify(path);
    return ABELE_OK;
}

bool ab_store_has_read(const ab_store *store, const char *path) {
    ab_identity file = ab_identify(path);
    for (; store; store = store->base)
        for (const struct ab_store_link *link = store->links; link; link = link->next)
            if (ab_same_identity(&file, &link->bulk->origin)) return true;
    return false;
}

const void *ab_store_copy(ab_store *store, const void *bytes, size_t size) {
    if (size < BULK_BYTES) return ab_arena_copy(&store->pool.arena, bytes, size);
    ab_file file = spilled(bytes, size);
    if (!file.data) {
        void *copy = malloc(size);
        if (!copy) return NULL;
        ab_pages_copy(copy, bytes, size);
        file = (ab_file){copy, size, false};
    }
    return adopt(store, file) ? file.data : NULL;
}

// As ab_store_copy for bytes of another store, which are not copied if they are large.
static const void *share(ab_store *store, const ab_store *from, const void *bytes, size_t size) {
    for (; from && size >= BULK_BYTES; from = from->base)
        for (const struct ab_store_link *link = from->links; link; link = link->next)
            if ((uintptr_t)bytes - (uintptr_t)link->bulk->file.data < link->bulk->file.size)
                return hold(store, link->bulk) ? bytes : NULL;
    return ab_store_copy(store, bytes, size);
}

ab_message *ab_store_clone(ab_store *store, const ab_store *from, const ab_message *message) {
    ab_pb_pool *pool = &store->pool;
    ab_message *copy = ab_pb_copy(pool, message);
    if (!copy) return NULL;
    copy->file = 0;
    copy->tensor = NULL;
    for (ab_field *field = copy->fields; field < copy->fields + copy->count; field++) {
        if (field->message) {
            field->message = ab_store_clone(store, from, field->message);
            field->bytes = NULL;
        } else if (field->wire == AB_WIRE_BYTES) {
            // Only a copy in the arena ends in the zero that a string needs.
            bool is_data = copy->kind == AB_PB_TENSOR && field->number != AB_TENSOR_NAME &&
                           field->number != AB_TENSOR_DOC;
            field->bytes = is_data ? share(store, from, field->bytes, field->value)
                                   : ab_arena_copy(&pool->arena, field->bytes, field->value);
            ab_pool_note(pool, (void *)field->bytes);
        }
    }
    return copy;
}
