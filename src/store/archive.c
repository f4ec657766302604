#include "store/archive.h"

#include <stdio.h>
#include <string.h>

void ab_archive_damaged(ab_archive *a, const char *what) {
    ab_raise(a->g, ABELE_INVALID, "the executable is damaged in %s", what);
}

static size_t bytes_left(const ab_archive *a) { return (size_t)(a->end - a->at); }

static const uint8_t *take(ab_archive *a, size_t size) {
    if (size > bytes_left(a)) ab_archive_damaged(a, "its length");
    a->at += size;
    return a->at - size;
}

// Seven bits a byte, from the lowest.
static uint64_t any_number(ab_archive *a, uint64_t number) {
    if (ab_reads(a)) {
        number = 0;
        for (int shift = 0; shift < 64; shift += 7) {
            uint8_t byte = *take(a, 1);
            number |= (uint64_t)(byte & 0x7f) << shift;
            if (byte < 0x80) return number;
        }
        ab_archive_damaged(a, "a number");
    }
    uint8_t bytes[10];
    size_t count = 0;
    for (uint64_t rest = number; rest || !count; rest >>= 7)
        bytes[count++] = (uint8_t)((rest & 0x7f) | (rest > 0x7f ? 0x80 : 0));
    ab_sink_put(a->sink, bytes, count);
    return number;
}

uint64_t ab_archive_number(ab_archive *a, uint64_t number, uint64_t limit) {
    number = any_number(a, number);
    if (number >= limit) ab_archive_damaged(a, "the range of a number");
    return number;
}

size_t ab_archive_count(ab_archive *a, size_t count) {
    count = ab_archive_number(a, count, INT32_MAX);
    if (ab_reads(a) && count > bytes_left(a)) ab_archive_damaged(a, "a count");
    return count;
}

void *ab_archive_room(ab_archive *a, const void *items, size_t count, size_t size) {
    return ab_reads(a) ? ab_need(a->g, ab_arena_alloc(&a->g->arena, count, size)) : (void *)items;
}

// Each word that is not zero follows the distance from the last such one.
void ab_archive_words(ab_archive *a, void *object, size_t size) {
    size_t count = size / sizeof(uint64_t);
    if (ab_reads(a)) memset(object, 0, size);
    for (size_t done = 0;;) {
        uint64_t word = 0;
        size_t next = done;
        while (!ab_reads(a) && next < count && !word)
            memcpy(&word, (char *)object + next++ * sizeof word, sizeof word);
        size_t distance = ab_archive_number(a, word ? next - done : 0, count - done + 1);
        if (!distance) return;
        done += distance;
        word = any_number(a, word);
        if (ab_reads(a)) memcpy((char *)object + (done - 1) * sizeof word, &word, sizeof word);
    }
}

void ab_archive_type(ab_archive *a, ab_type *type, bool may_be_none) {
    AB_ARCHIVE(a, type->dtype, ABELE_BFLOAT16 + 1);
    AB_ARCHIVE(a, type->rank, AB_MAX_RANK + 1);
    for (int i = 0; i < type->rank; i++) AB_ARCHIVE(a, type->dim[i], INT64_MAX);
    ab_type checked = *type;
    if (may_be_none && type->dtype == ABELE_NO_TYPE) checked.dtype = ABELE_UINT8;
    if (ab_type_check(&checked, NULL) != ABELE_OK) ab_archive_damaged(a, "a type");
}

// ---- What is met more than once ----

typedef struct {
    char text[64];
} identity;

static identity identify(int kind, const void *pointer, size_t size) {
    identity id;
    snprintf(id.text, sizeof id.text, "%d %p %zu", kind, pointer, size);
    return id;
}

bool ab_archive_recall(ab_archive *a, int kind, const void **pointer, size_t size) {
    const size_t *known =
        ab_reads(a) ? NULL : ab_names_get(&a->numbers, identify(kind, *pointer, size).text);
    size_t number = ab_archive_number(a, known ? *known : 0, a->shared_count + 1);
    if (!number) return false;
    const ab_archived *found = &a->shared[number - 1];
    if (found->kind != kind || found->size != size) ab_archive_damaged(a, "a reference");
    *pointer = found->pointer;
    return true;
}

void ab_archive_remember(ab_archive *a, int kind, const void *pointer, size_t size) {
    ab_graph *g = a->g;
    AB_PUSH(g, a->shared, a->shared_count, ((ab_archived){pointer, size, kind}));
    if (ab_reads(a)) return;
    ab_bind(g, &a->numbers,
            ab_need(g, ab_arena_string(&g->arena, identify(kind, pointer, size).text)),
            ab_need(g, ab_arena_copy(&g->arena, &a->shared_count, sizeof a->shared_count)));
}

static const void *bytes(ab_archive *a, const void *data, size_t size) {
    if (ab_reads(a)) return ab_need(a->g, ab_arena_copy(&a->g->arena, take(a, size), size));
    ab_sink_put(a->sink, data, size);
    return data;
}

const char *ab_archive_text(ab_archive *a, const char *text) {
    const void *pointer = text;
    if (!ab_archive_number(a, text != NULL, 2)) return NULL;
    if (ab_archive_recall(a, AB_SHARED_TEXT, &pointer, 0)) return pointer;
    pointer = bytes(a, text, ab_archive_count(a, text ? strlen(text) : 0));
    ab_archive_remember(a, AB_SHARED_TEXT, pointer, 0);
    return pointer;
}

const void *ab_archive_data(ab_archive *a, const void *data, size_t size) {
    if (ab_archive_recall(a, AB_SHARED_DATA, &data, size)) return data;
    data = bytes(a, data, size);
    ab_archive_offer(a, data, size);
    return data;
}

void ab_archive_offer(ab_archive *a, const void *data, size_t size) {
    ab_archive_remember(a, AB_SHARED_DATA, data, size);
}
