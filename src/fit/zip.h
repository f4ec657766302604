// The part of the ZIP format that .npz files use: stored or deflated members, and 64-bit sizes.
#ifndef AB_FIT_ZIP_H
#define AB_FIT_ZIP_H

#include "base/arena.h"
#include "base/file.h"

typedef struct {
    const char *name;
    uint64_t offset; // of its local header
    uint64_t size, packed_size;
    uint32_t crc;
    uint16_t flags, method;
} ab_zip_member;

bool ab_is_zip(const ab_file *file);

// Reads the central directory into the arena.
abele_status ab_zip_list(const ab_file *file, ab_arena *arena, ab_zip_member **members,
                         size_t *count, abele_error *err);

// The member's checked bytes: in the file if they are stored, and otherwise in the arena.
abele_status ab_zip_read(const ab_file *file, const ab_zip_member *member, ab_arena *arena,
                         const void **bytes, abele_error *err);

// Stores `head` followed by `body`, and describes the member for ab_zip_put_directory. The name,
// which is kept, has at most UINT16_MAX bytes.
ab_zip_member ab_zip_put(ab_writer *writer, const char *name, const void *head, size_t head_size,
                         const void *body, size_t body_size);

// Ends the archive.
void ab_zip_put_directory(ab_writer *writer, const ab_zip_member *members, size_t count);

#endif
