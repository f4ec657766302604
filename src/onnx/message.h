// Protobuf messages as trees of fields. Fields that Abele does not know stay in the tree.
//
// Trees share their parts, so a message is never changed once it is part of a model: an edit copies
// the messages on the way to it.
#ifndef AB_ONNX_MESSAGE_H
#define AB_ONNX_MESSAGE_H

#include "base/arena.h"
#include "onnx/graph.h"
#include "onnx/schema.h"

typedef enum {
    AB_WIRE_VARINT = 0,
    AB_WIRE_FIXED64 = 1,
    AB_WIRE_BYTES = 2,
    AB_WIRE_FIXED32 = 5,
} ab_wire_type;

typedef struct ab_message ab_message;

typedef struct {
    uint32_t number;
    uint8_t wire;
    bool deferred;       // `bytes` only identifies the content, which the writer asks for
    uint64_t value;      // a number, or the size of `bytes`
    const char *bytes;   // followed by a zero byte where the schema has a string
    ab_message *message; // in place of `bytes` where the schema has a message
} ab_field;

struct ab_message {
    ab_pb_kind kind;
    uint32_t file;   // of a linked tensor: its number among the model's files, from 1
    uint64_t offset; // in that file
    size_t count, capacity;
    ab_field *fields;
    const ab_onnx_tensor *tensor; // what a dense or sparse tensor decodes to
};

// ---- Reading. A NULL message has no fields, and a missing field has its default value. ----

// The next field of this number after `after`, the first when that is NULL, or NULL.
const ab_field *ab_pb_next(const ab_message *message, uint32_t number, const ab_field *after);

#define AB_PB_EACH(field, message, number)                                                         \
    for (const ab_field *(field) = NULL; ((field) = ab_pb_next(message, number, field));)

size_t ab_pb_count(const ab_message *message, uint32_t number);
const ab_field *ab_pb_last(const ab_message *message, uint32_t number);
int64_t ab_pb_int(const ab_message *message, uint32_t number);
const char *ab_pb_text(const ab_message *message, uint32_t number);
ab_message *ab_pb_child(const ab_message *message, uint32_t number);

// The first child whose string field `key` is `text`, or NULL.
ab_message *ab_pb_find(const ab_message *message, uint32_t number, uint32_t key, const char *text);

// A domain field, with "ai.onnx" as "".
const char *ab_pb_domain(const ab_message *message, uint32_t number);

// ---- Building ----

// An arena that remembers running out of memory. The functions below then return NULL or do
// nothing, and accept such results, so that a caller checks once, before it reads what it built.
typedef struct {
    ab_arena arena;
    bool failed;
} ab_pb_pool;

// Returns `allocated`, and notes when it is NULL.
void *ab_pool_note(ab_pb_pool *pool, void *allocated);
#define AB_POOL_NEW(pool, type, count)                                                             \
    ((type *)ab_pool_note(pool, AB_NEW(&(pool)->arena, type, count)))

// Reports a failure since the last check.
static inline abele_status ab_pool_check(ab_pb_pool *pool, abele_error *err) {
    if (!pool->failed) return ABELE_OK;
    pool->failed = false;
    return ab_no_memory(err);
}

ab_message *ab_pb_new(ab_pb_pool *pool, ab_pb_kind kind);
ab_message *ab_pb_copy(ab_pb_pool *pool, const ab_message *message); // shares the children

// Each appends a field. Text is copied; bytes and children are not.
void ab_pb_add(ab_pb_pool *pool, ab_message *message, ab_field field);
void ab_pb_add_int(ab_pb_pool *pool, ab_message *message, uint32_t number, int64_t value);
void ab_pb_add_text(ab_pb_pool *pool, ab_message *message, uint32_t number, const char *text);
void ab_pb_add_child(ab_pb_pool *pool, ab_message *message, uint32_t number,
                     const ab_message *child);
ab_message *ab_pb_add_new(ab_pb_pool *pool, ab_message *message, uint32_t number, ab_pb_kind kind);

// Replaces the child in a field that the message has.
void ab_pb_set_child(ab_message *message, uint32_t number, const ab_message *child);

// Removes the fields of this number from the `keep`th on.
void ab_pb_trim(ab_message *message, uint32_t number, size_t keep);

// A copy in which the `index`th string of this number is `text`.
ab_message *ab_pb_with_text(ab_pb_pool *pool, const ab_message *message, uint32_t number,
                            size_t index, const char *text);

// ---- Whole trees ----

// Calls `visit` on each message of a tree, children first.
typedef abele_status ab_pb_visit_fn(void *context, ab_message *message, abele_error *err);
abele_status ab_pb_walk(ab_message *root, ab_pb_visit_fn *visit, void *context, abele_error *err);

// The tree with each outermost message of `kind` below the root replaced by what `map` returns for
// it. What does not change is shared, and that may be the root. Sparse tensors are not entered:
// the onnx package looks for no external data in them.
typedef const ab_message *ab_pb_map_fn(void *context, const ab_message *message);
const ab_message *ab_pb_map(ab_pb_pool *pool, const ab_message *root, ab_pb_kind kind,
                            ab_pb_map_fn *map, void *context);

#endif
