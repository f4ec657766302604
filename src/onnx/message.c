#include "onnx/message.h"

#include <string.h>

const ab_field *ab_pb_next(const ab_message *message, uint32_t number, const ab_field *after) {
    if (!message) return NULL;
    for (size_t i = after ? (size_t)(after - message->fields) + 1 : 0; i < message->count; i++)
        if (message->fields[i].number == number) return &message->fields[i];
    return NULL;
}

size_t ab_pb_count(const ab_message *message, uint32_t number) {
    size_t count = 0;
    AB_PB_EACH (field, message, number) count++;
    return count;
}

const ab_field *ab_pb_last(const ab_message *message, uint32_t number) {
    const ab_field *last = NULL;
    AB_PB_EACH (field, message, number) last = field;
    return last;
}

int64_t ab_pb_int(const ab_message *message, uint32_t number) {
    const ab_field *field = ab_pb_last(message, number);
    return field && field->wire != AB_WIRE_BYTES ? (int64_t)field->value : 0;
}

const char *ab_pb_text(const ab_message *message, uint32_t number) {
    const ab_field *field = ab_pb_last(message, number);
    return field ? field->bytes : "";
}

ab_message *ab_pb_child(const ab_message *message, uint32_t number) {
    const ab_field *field = ab_pb_last(message, number);
    return field ? field->message : NULL;
}

ab_message *ab_pb_find(const ab_message *message, uint32_t number, uint32_t key, const char *text) {
    AB_PB_EACH (field, message, number)
        if (strcmp(ab_pb_text(field->message, key), text) == 0) return field->message;
    return NULL;
}

const char *ab_pb_domain(const ab_message *message, uint32_t number) {
    const char *domain = ab_pb_text(message, number);
    return strcmp(domain, "ai.onnx") == 0 ? "" : domain;
}

void *ab_pool_note(ab_pb_pool *pool, void *allocated) {
    if (!allocated) pool->failed = true;
    return allocated;
}

ab_message *ab_pb_new(ab_pb_pool *pool, ab_pb_kind kind) {
    ab_message *message = AB_POOL_NEW(pool, ab_message, 1);
    if (message) message->kind = kind;
    return message;
}

static bool move_fields(ab_pb_pool *pool, ab_message *message, size_t capacity) {
    ab_field *fields = AB_POOL_NEW(pool, ab_field, capacity);
    if (!fields) return false;
    if (message->count) memcpy(fields, message->fields, message->count * sizeof *fields);
    message->fields = fields;
    message->capacity = capacity;
    return true;
}

ab_message *ab_pb_copy(ab_pb_pool *pool, const ab_message *message) {
    ab_message *copy = message ? AB_POOL_NEW(pool, ab_message, 1) : NULL;
    if (!copy) return NULL;
    *copy = *message;
    return move_fields(pool, copy, copy->count) ? copy : NULL;
}

void ab_pb_add(ab_pb_pool *pool, ab_message *message, ab_field field) {
    if (!message) return;
    if (message->count < message->capacity || move_fields(pool, message, 2 * message->count + 4))
        message->fields[message->count++] = field;
}

void ab_pb_add_int(ab_pb_pool *pool, ab_message *message, uint32_t number, int64_t value) {
    ab_pb_add(pool, message, (ab_field){number, AB_WIRE_VARINT, .value = (uint64_t)value});
}

// Out of memory, the field is an empty string, so that the message can still be read.
static ab_field text_field(ab_pb_pool *pool, uint32_t number, const char *text) {
    const char *copy = ab_pool_note(pool, text ? ab_arena_string(&pool->arena, text) : NULL);
    if (!copy) copy = "";
    return (ab_field){number, AB_WIRE_BYTES, .value = strlen(copy), .bytes = copy};
}

void ab_pb_add_text(ab_pb_pool *pool, ab_message *message, uint32_t number, const char *text) {
    ab_pb_add(pool, message, text_field(pool, number, text));
}

void ab_pb_add_child(ab_pb_pool *pool, ab_message *message, uint32_t number,
                     const ab_message *child) {
    if (child)
        ab_pb_add(pool, message, (ab_field){number, AB_WIRE_BYTES, .message = (ab_message *)child});
}

ab_message *ab_pb_add_new(ab_pb_pool *pool, ab_message *message, uint32_t number, ab_pb_kind kind) {
    ab_message *child = ab_pb_new(pool, kind);
    ab_pb_add_child(pool, message, number, child);
    return child;
}

void ab_pb_set_child(ab_message *message, uint32_t number, const ab_message *child) {
    ab_field *field = (ab_field *)ab_pb_last(message, number);
    if (field && child) field->message = (ab_message *)child;
}

void ab_pb_trim(ab_message *message, uint32_t number, size_t keep) {
    if (!message) return;
    size_t count = 0, seen = 0;
    for (size_t i = 0; i < message->count; i++)
        if (message->fields[i].number != number || seen++ < keep)
            message->fields[count++] = message->fields[i];
    message->count = count;
}

ab_message *ab_pb_with_text(ab_pb_pool *pool, const ab_message *message, uint32_t number,
                            size_t index, const char *text) {
    ab_message *copy = ab_pb_copy(pool, message);
    for (size_t i = 0, seen = 0; copy && i < copy->count; i++)
        if (copy->fields[i].number == number && seen++ == index)
            copy->fields[i] = text_field(pool, number, text);
    return copy;
}

abele_status ab_pb_walk(ab_message *root, ab_pb_visit_fn *visit, void *context, abele_error *err) {
    for (size_t i = 0; i < root->count; i++)
        if (root->fields[i].message)
            AB_TRY(ab_pb_walk(root->fields[i].message, visit, context, err));
    return visit(context, root, err);
}

const ab_message *ab_pb_map(ab_pb_pool *pool, const ab_message *root, ab_pb_kind kind,
                            ab_pb_map_fn *map, void *context) {
    ab_message *copy = NULL;
    for (size_t i = 0; root && i < root->count; i++) {
        const ab_message *child = root->fields[i].message;
        if (!child || child->kind == AB_PB_SPARSE) continue;
        const ab_message *mapped =
            child->kind == kind ? map(context, child) : ab_pb_map(pool, child, kind, map, context);
        if (mapped == child) continue;
        if (!copy) copy = ab_pb_copy(pool, root);
        if (!copy || !mapped) return NULL;
        copy->fields[i].message = (ab_message *)mapped;
    }
    return copy ? copy : root;
}
