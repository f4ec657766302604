#include "fit/zip.h"

#include <limits.h>
#include <string.h>
#define ZLIB_CONST
#include <zlib.h>

#include "base/limits.h"
#include "base/text.h"
#include "store/checksum.h"

// The signature and the fixed size of each record.
enum {
    LOCAL = 0x04034b50,
    LOCAL_SIZE = 30,
    CENTRAL = 0x02014b50,
    CENTRAL_SIZE = 46,
    END = 0x06054b50,
    END_SIZE = 22,
    END64 = 0x06064b50,
    END64_SIZE = 56,
    LOCATOR = 0x07064b50,
    LOCATOR_SIZE = 20,
};
enum { STORED = 0, DEFLATED = 8 };
enum { ENCRYPTED = 1, UTF8_NAME = 0x800 };
enum { ZIP64_FIELD = 1, ZIP64_VERSION = 45 };
enum { BEST_DEFLATE_RATIO = 1032 };

// ---- Reading ----

// A little-endian number.
static uint64_t get(const uint8_t *at, size_t width) {
    uint64_t value = 0;
    memcpy(&value, at, width);
    return value;
}

// NULL unless all `size` bytes lie in the file.
static const uint8_t *span(const ab_file *file, uint64_t offset, uint64_t size) {
    if (offset > file->size || size > file->size - offset) return NULL;
    return (const uint8_t *)file->data + offset;
}

static const uint8_t *record(const ab_file *file, uint64_t offset, uint32_t signature,
                             size_t size) {
    const uint8_t *at = span(file, offset, size);
    return at && get(at, 4) == signature ? at : NULL;
}

bool ab_is_zip(const ab_file *file) { return record(file, 0, LOCAL, 4) || record(file, 0, END, 4); }

static abele_status damaged(const char *part, uint64_t offset, abele_error *err) {
    return ab_fail(err, ABELE_INVALID, "the archive is damaged in %s, at byte %" PRIu64, part,
                   offset);
}

static abele_status find_directory(const ab_file *file, uint64_t *offset, uint64_t *count,
                                   abele_error *err) {
    // A comment of up to UINT16_MAX bytes may follow the end record.
    const uint8_t *end = NULL;
    uint64_t at = file->size;
    while (!end && at > 0 && file->size - at < END_SIZE + UINT16_MAX)
        end = record(file, --at, END, END_SIZE);
    if (!end)
        return ab_fail(err, ABELE_INVALID,
                       "the archive is truncated: its %zu bytes end before the list of its arrays",
                       file->size);
    *count = get(end + 10, 2);
    *offset = get(end + 16, 4);
    const uint8_t *locator = record(file, at - LOCATOR_SIZE, LOCATOR, LOCATOR_SIZE);
    if (locator) {
        end = record(file, get(locator + 8, 8), END64, END64_SIZE);
        if (!end) return damaged("its end", at, err);
        *count = get(end + 32, 8);
        *offset = get(end + 48, 8);
    }
    return *count > file->size / CENTRAL_SIZE ? damaged("its end", at, err) : ABELE_OK;
}

// A number that does not fit its 32 bits is all ones there, and stands in an extra field.
static bool read_zip64(const uint8_t *extra, uint64_t size, ab_zip_member *member) {
    uint64_t *numbers[] = {&member->size, &member->packed_size, &member->offset};
    for (uint64_t at = 0; at + 4 <= size;) {
        uint64_t id = get(extra + at, 2), end = at + 4 + get(extra + at + 2, 2);
        if (end > size) return false;
        at += 4;
        for (size_t i = 0; id == ZIP64_FIELD && i < AB_LEN(numbers); i++) {
            if (*numbers[i] != UINT32_MAX) continue;
            if (at + 8 > end) return false;
            *numbers[i] = get(extra + at, 8);
            at += 8;
        }
        at = end;
    }
    return true;
}

// Moves *offset past the entry.
static abele_status read_entry(const ab_file *file, uint64_t *offset, ab_arena *arena,
                               ab_zip_member *member, abele_error *err) {
    const uint8_t *entry = record(file, *offset, CENTRAL, CENTRAL_SIZE);
    if (!entry) return damaged("its list of arrays", *offset, err);
    *member = (ab_zip_member){
        .flags = (uint16_t)get(entry + 8, 2),
        .method = (uint16_t)get(entry + 10, 2),
        .crc = (uint32_t)get(entry + 16, 4),
        .packed_size = get(entry + 20, 4),
        .size = get(entry + 24, 4),
        .offset = get(entry + 42, 4),
    };
    uint64_t name_size = get(entry + 28, 2), extra_size = get(entry + 30, 2);
    const uint8_t *name = span(file, *offset + CENTRAL_SIZE, name_size + extra_size);
    if (!name || !read_zip64(name + name_size, extra_size, member))
        return damaged("its list of arrays", *offset, err);
    member->name = ab_arena_copy(arena, name, name_size);
    *offset += CENTRAL_SIZE + name_size + extra_size + get(entry + 32, 2);
    return member->name ? ABELE_OK : ab_no_memory(err);
}

abele_status ab_zip_list(const ab_file *file, ab_arena *arena, ab_zip_member **members,
                         size_t *count, abele_error *err) {
    uint64_t offset, entries, packed = 0, size = 0;
    AB_TRY(find_directory(file, &offset, &entries, err));
    *count = entries;
    *members = AB_NEW(arena, ab_zip_member, entries);
    if (!*members) return ab_no_memory(err);
    for (ab_zip_member *member = *members; member < *members + entries; member++) {
        AB_TRY(read_entry(file, &offset, arena, member, err));
        // Members that overlap, or claim too much, could make a small file take any memory.
        if (member->packed_size > file->size - packed ||
            member->size / BEST_DEFLATE_RATIO > member->packed_size)
            return damaged("the size of an array", member->offset, err);
        packed += member->packed_size;
        size += member->size;
    }
    if (record(file, offset, CENTRAL, CENTRAL_SIZE))
        return damaged("its count of arrays", offset, err);
    if (size > ab_expansion_budget(packed))
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "its %" PRIu64 " compressed bytes would become %" PRIu64
                       ", above the limit of %" PRIu64 "; save it uncompressed, with numpy.savez",
                       packed, size, ab_expansion_budget(packed));
    return ABELE_OK;
}

// zlib counts in unsigned ints, so large members go through it in pieces.
static uInt piece(const uint8_t *at, const uint8_t *end) {
    return (size_t)(end - at) < UINT_MAX ? (uInt)(end - at) : UINT_MAX;
}

static abele_status inflate_member(const ab_zip_member *member, const uint8_t *packed,
                                   uint8_t *bytes, abele_error *err) {
    z_stream stream = {.next_in = packed, .next_out = bytes};
    int result = inflateInit2(&stream, -MAX_WBITS);
    while (result == Z_OK) {
        stream.avail_in = piece(stream.next_in, packed + member->packed_size);
        stream.avail_out = piece(stream.next_out, bytes + member->size);
        result = inflate(&stream, Z_NO_FLUSH);
    }
    bool whole = result == Z_STREAM_END && stream.next_out == bytes + member->size;
    inflateEnd(&stream);
    if (result == Z_MEM_ERROR) return ab_no_memory(err);
    return whole ? ABELE_OK : damaged("its compressed data", member->offset, err);
}

abele_status ab_zip_read(const ab_file *file, const ab_zip_member *member, ab_arena *arena,
                         const void **bytes, abele_error *err) {
    if (member->flags & ENCRYPTED) return ab_fail(err, ABELE_UNSUPPORTED, "it is encrypted");
    if (member->method != STORED && member->method != DEFLATED)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "it is compressed by method %d, and only deflate is supported",
                       member->method);
    const uint8_t *local = record(file, member->offset, LOCAL, LOCAL_SIZE);
    if (!local) return damaged("its header", member->offset, err);
    uint64_t offset = member->offset + LOCAL_SIZE + get(local + 26, 2) + get(local + 28, 2);
    const uint8_t *data = span(file, offset, member->packed_size);
    if (!data || (member->method == STORED && member->size != member->packed_size))
        return damaged("its size", member->offset, err);
    if (member->method == DEFLATED) {
        uint8_t *inflated = AB_NEW(arena, uint8_t, member->size);
        if (!inflated) return ab_no_memory(err);
        AB_TRY(inflate_member(member, data, inflated, err));
        ab_pages_release(data, member->packed_size);
        data = inflated;
    }
    if (ab_checksum(0, data, member->size) != member->crc)
        return ab_fail(err, ABELE_INVALID, "it is damaged: its checksum does not match its data");
    *bytes = data;
    return ABELE_OK;
}

// ---- Writing, always with 64-bit sizes, so that small and large files take one path ----

static void put(ab_writer *writer, uint64_t value, size_t width) {
    ab_writer_put(writer, &value, width);
}

// What the local header and the central entry share, up to the size of the extra field.
static void put_description(ab_writer *writer, const ab_zip_member *member) {
    enum { FIRST_OF_JANUARY_1980 = 1 << 5 | 1 };
    put(writer, ZIP64_VERSION, 2);
    put(writer, ab_is_utf8(member->name) ? UTF8_NAME : 0, 2);
    put(writer, STORED, 2);
    put(writer, 0, 2);
    put(writer, FIRST_OF_JANUARY_1980, 2);
    put(writer, member->crc, 4);
    put(writer, UINT32_MAX, 4);
    put(writer, UINT32_MAX, 4);
    put(writer, strlen(member->name), 2);
}

// The name, then an extra field with the first `count` of the member's 64-bit numbers.
static void put_name_and_numbers(ab_writer *writer, const ab_zip_member *member, size_t count) {
    uint64_t numbers[] = {member->size, member->packed_size, member->offset};
    ab_writer_put(writer, member->name, strlen(member->name));
    put(writer, ZIP64_FIELD, 2);
    put(writer, 8 * count, 2);
    ab_writer_put(writer, numbers, 8 * count);
}

ab_zip_member ab_zip_put(ab_writer *writer, const char *name, const void *head, size_t head_size,
                         const void *body, size_t body_size) {
    uLong crc = crc32_z(0, head, head_size);
    ab_zip_member member = {
        .name = name,
        .offset = ab_writer_position(writer),
        .size = head_size + body_size,
        .packed_size = head_size + body_size,
        .crc = (uint32_t)(body_size ? crc32_z(crc, body, body_size) : crc),
    };
    put(writer, LOCAL, 4);
    put_description(writer, &member);
    put(writer, 4 + 2 * 8, 2);
    put_name_and_numbers(writer, &member, 2);
    ab_writer_put(writer, head, head_size);
    ab_writer_put(writer, body, body_size);
    return member;
}

static void put_entry(ab_writer *writer, const ab_zip_member *member) {
    put(writer, CENTRAL, 4);
    put(writer, ZIP64_VERSION, 2);
    put_description(writer, member);
    put(writer, 4 + 3 * 8, 2);
    put(writer, 0, 6); // no comment, the first disk, binary
    put(writer, 0, 4); // no file attributes
    put(writer, UINT32_MAX, 4);
    put_name_and_numbers(writer, member, 3);
}

static void put_end64(ab_writer *writer, uint64_t start, size_t count) {
    uint64_t end = ab_writer_position(writer);
    put(writer, END64, 4);
    put(writer, END64_SIZE - 12, 8);
    put(writer, ZIP64_VERSION, 2);
    put(writer, ZIP64_VERSION, 2);
    put(writer, 0, 8); // the first disk
    put(writer, count, 8);
    put(writer, count, 8);
    put(writer, end - start, 8);
    put(writer, start, 8);

    put(writer, LOCATOR, 4);
    put(writer, 0, 4);
    put(writer, end, 8);
    put(writer, 1, 4); // one disk
}

void ab_zip_put_directory(ab_writer *writer, const ab_zip_member *members, size_t count) {
    uint64_t start = ab_writer_position(writer);
    for (size_t i = 0; i < count; i++) put_entry(writer, &members[i]);
    // Readers know an empty archive by its plain end record at the very start.
    uint64_t see_end64 = count ? UINT64_MAX : 0;
    if (count) put_end64(writer, start, count);
    put(writer, END, 4);
    put(writer, 0, 4);         // the first disk
    put(writer, see_end64, 4); // the counts
    put(writer, see_end64, 8); // the size and the offset
    put(writer, 0, 2);         // no comment
}
