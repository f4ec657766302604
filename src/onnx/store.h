// The memory and the files that a model's messages point into. A model made from another shares
// its messages, and so holds on to its store.
#ifndef AB_ONNX_STORE_H
#define AB_ONNX_STORE_H

#include <stdatomic.h>

#include "base/file.h"
#include "onnx/message.h"

typedef struct ab_store {
    atomic_size_t holders;
    struct ab_store *base;
    ab_pb_pool pool;             // only the model that the store was made for adds to it
    struct ab_store_link *links; // to its files and large copies
} ab_store;

// A store with one holder, that holds `base` unless that is NULL. NULL when memory runs out.
ab_store *ab_store_new(ab_store *base);
void ab_store_release(ab_store *store);

// Opens a file for as long as the store lives.
abele_status ab_store_open(ab_store *store, const char *path, const ab_file **out,
                           abele_error *err);

// Whether `path` leads to a file that was opened so, and has not changed since.
bool ab_store_has_read(const ab_store *store, const char *path);

// An aligned copy for as long as the store lives, or NULL. Once the process has many large ones,
// they go to files without names, and take memory only while they are read.
const void *ab_store_copy(ab_store *store, const void *bytes, size_t size);

// A tree that outlives `from`. Its tensors are not decoded yet, and none is linked. A lack of
// memory is noted in the pool.
ab_message *ab_store_clone(ab_store *store, const ab_store *from, const ab_message *message);

#endif
