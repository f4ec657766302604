// Archives: a graph and what goes with it, as bytes.
//
// One function describes both directions. Each takes a place, which it writes out or reads into.
// Reading raises at whatever is out of range, and allocates no more than the bytes left can fill.
#ifndef AB_STORE_ARCHIVE_H
#define AB_STORE_ARCHIVE_H

#include "ir/graph.h"
#include "store/checksum.h"

typedef struct {
    const void *pointer;
    size_t size;
    int kind;
} ab_archived;

typedef struct {
    ab_graph *g;             // it raises, and owns what is read and what writing needs
    ab_sink *sink;           // NULL when reading
    const uint8_t *at, *end; // what is left to read

    // What has been met so far, and is only numbered when it is met again.
    ab_archived *shared;
    size_t shared_count;
    ab_names numbers;
} ab_archive;

static inline bool ab_reads(const ab_archive *a) { return !a->sink; }

_Noreturn void ab_archive_damaged(ab_archive *a, const char *what);

// Returns the number, which is below `limit`.
uint64_t ab_archive_number(ab_archive *a, uint64_t number, uint64_t limit);
#define AB_ARCHIVE(a, place, limit)                                                                \
    ((place) = (__typeof__(place))ab_archive_number(a, (uint64_t)(place), limit))

// The number of items that follow, each of which takes at least a byte.
size_t ab_archive_count(ab_archive *a, size_t count);

// `items`, or when reading new room for them.
void *ab_archive_room(ab_archive *a, const void *items, size_t count, size_t size);
#define AB_ARCHIVE_ROOM(a, items, count)                                                           \
    ((items) = (__typeof__(items))ab_archive_room(a, (const void *)(items), count,                 \
                                                  sizeof(__typeof__(*(items)))))

// An object of 8-byte words, most of them zero, that holds no pointer.
void ab_archive_words(ab_archive *a, void *object, size_t size);

// A checked type. With `may_be_none`, it may also be ABELE_NO_TYPE.
void ab_archive_type(ab_archive *a, ab_type *type, bool may_be_none);

// Text, which may be NULL, and aligned data. Both keep their identity.
const char *ab_archive_text(ab_archive *a, const char *text);
const void *ab_archive_data(ab_archive *a, const void *data, size_t size);

// Makes data that both sides have stand for itself. They must offer the same, in one order.
void ab_archive_offer(ab_archive *a, const void *data, size_t size);

// Whether *pointer has been met before, and is done with. If not, the caller goes through the
// object, and then calls ab_archive_remember.
enum { AB_SHARED_TEXT, AB_SHARED_DATA, AB_SHARED_ORIGIN, AB_SHARED_BODY };
bool ab_archive_recall(ab_archive *a, int kind, const void **pointer, size_t size);
void ab_archive_remember(ab_archive *a, int kind, const void *pointer, size_t size);

// The nodes of an optimised graph, with their layouts and marks. What is read has been verified.
void ab_archive_graph(ab_archive *a, const ab_graph *graph);

// Raises unless verified nodes lie in memory, and are fused, as the passes leave them.
void ab_check_layouts(ab_archive *a, const ab_region *nodes);

// False if a node calls outside code, or checks a decision.
bool ab_can_archive(const ab_region *region);

#endif
