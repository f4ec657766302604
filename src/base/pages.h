// Mappings of files, whose pages can leave memory and come back. The library keeps a list of those
// that it has made, so that code which has read a tensor can let go of it wherever it lies.
#ifndef AB_BASE_PAGES_H
#define AB_BASE_PAGES_H

#include "base/status.h"

// Whoever walks a large tensor releases it in slabs of this size.
#define AB_SLAB_BYTES ((size_t)16 << 20)

typedef enum {
    AB_PAGES_READ,   // read-only
    AB_PAGES_SHARED, // writes go to the file
    AB_PAGES_COPIED, // writes stay in memory, as in a private copy
} ab_pages_kind;

// Maps the first `size` bytes of a file, which may then be closed. NULL, with errno set, on
// failure.
void *ab_pages_map(int fd, size_t size, ab_pages_kind kind);
void ab_pages_unmap(const void *data, size_t size);

// Takes these bytes, and some around them, out of resident memory if ab_pages_map has mapped them
// and their file holds them. Their contents never change, so any memory may be passed.
void ab_pages_release(const void *data, size_t size);

// memcpy that releases both sides as it goes.
void ab_pages_copy(void *to, const void *from, size_t size);

// $ABELE_OFFLOAD_DIR, or else $TMPDIR or /tmp, or /var/tmp where that is itself memory.
const char *ab_temporary_folder(void);

// A new file without a name, or -1 with errno set.
int ab_open_unnamed(const char *folder);

// A mapped copy in such a file in that folder, or NULL if the disk has no room for one.
void *ab_pages_spill(const void *data, size_t size, ab_pages_kind kind);

// For many bytes of a read-only mapping: such a copy, which is made once and goes with the mapping.
// Otherwise NULL.
const void *ab_pages_aligned(const void *data, size_t size);

// The most bytes that a file may have, or UINT64_MAX. Passing that raises a signal, which ends the
// process.
uint64_t ab_file_size_limit(void);

// Writes all the bytes, releasing them as it goes. Returns 0 or an errno value.
int ab_write_releasing(int fd, const void *bytes, size_t size);

#endif
