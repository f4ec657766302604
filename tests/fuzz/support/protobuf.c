#include "support/protobuf.h"

#include <string.h>

#include "base/random.h"
#include "onnx/wire.h"
#include "support/fuzz.h"

typedef struct {
    ab_message *message;
    size_t index;
} place;

typedef struct {
    ab_pb_pool pool;
    place *places; // of all fields
    size_t count;
    uint64_t random;
} mutator;

static size_t draw(mutator *m, size_t limit) { return (m->random = ab_mix(m->random + 1)) % limit; }

static abele_status list_fields(void *context, ab_message *message, abele_error *err) {
    mutator *m = context;
    for (size_t i = 0; i < message->count; i++) {
        m->places = ab_arena_grow(&m->pool.arena, m->places, m->count, sizeof *m->places);
        if (!m->places) return ab_no_memory(err);
        m->places[m->count++] = (place){message, i};
    }
    return ABELE_OK;
}

static ab_field *field_at(place p) { return &p.message->fields[p.index]; }

// Another field, and if one is soon found, one of the same meaning. A node's names are all alike.
static ab_field relative_of(mutator *m, place p) {
    place other = p;
    for (int i = 0; i < 64; i++) {
        other = m->places[draw(m, m->count)];
        bool alike = field_at(other)->number == field_at(p)->number ||
                     (p.message->kind == AB_PB_NODE && !field_at(other)->message);
        if (other.message->kind == p.message->kind && alike) break;
    }
    // The bytes that it was parsed from stand for a message, so that the tree gets no cycle.
    ab_field field = *field_at(other);
    field.message = NULL;
    return field;
}

static void mutate_value(mutator *m, ab_field *field) {
    static const int64_t edges[] = {0, 1, 2, 3, -1, 13, INT32_MAX, 1LL << 32, 1LL << 47, INT64_MIN};
    if (field->wire != AB_WIRE_BYTES) {
        uint64_t choices[] = {(uint64_t)edges[draw(m, AB_LEN(edges))], draw(m, 28),
                              field->value + draw(m, 3) - 1};
        field->value = choices[draw(m, AB_LEN(choices))];
        return;
    }
    size_t capacity = field->value + 32;
    uint8_t *bytes = AB_NEW(&m->pool.arena, uint8_t, capacity);
    AB_FUZZ_REQUIRE(bytes, "out of memory");
    memcpy(bytes, field->bytes, field->value);
    field->value = LLVMFuzzerMutate(bytes, field->value, capacity);
    field->bytes = (const char *)bytes;
    field->message = NULL;
}

static void mutate(mutator *m) {
    place p = m->places[draw(m, m->count)];
    ab_field *field = field_at(p), other = relative_of(m, p);
    switch (draw(m, 8)) {
    case 0: memmove(field, field + 1, (--p.message->count - p.index) * sizeof *field); break;
    case 1: ab_pb_add(&m->pool, p.message, other); break;
    case 2:
        other.number = 1 + (uint32_t)draw(m, AB_PB_FIELD_LIMIT);
        ab_pb_add(&m->pool, p.message, other);
        break;
    case 3:
    case 4:
        other.number = field->number;
        *field = other;
        break;
    default: mutate_value(m, field);
    }
}

size_t ab_fuzz_mutate_fields(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    mutator m = {.random = seed};
    const void *copy = ab_arena_copy(&m.pool.arena, data, size);
    ab_message *root;
    size_t written = 0;
    if (copy && draw(&m, 8) && ab_pb_parse(&m.pool, AB_PB_MODEL, copy, size, &root, NULL) == 0 &&
        ab_pb_walk(root, list_fields, &m, NULL) == ABELE_OK && m.count) {
        mutate(&m);
        if (ab_pb_size(root) <= capacity) written = ab_pb_size(root);
        if (written) ab_pb_write(root, data);
    }
    ab_arena_free(&m.pool.arena);
    return written ? written : LLVMFuzzerMutate(data, size, capacity);
}
