// Checksums of files that are read and written a slab at a time.
#ifndef AB_STORE_CHECKSUM_H
#define AB_STORE_CHECKSUM_H

#include "base/file.h"
#include "base/pages.h"

// The CRC-32 of bytes that follow those whose checksum is `before`. Mapped ones are released.
uint32_t ab_checksum(uint32_t before, const void *bytes, size_t size);

// Counts and checksums what goes to a writer. Without one, it only counts.
typedef struct {
    ab_writer *writer;
    uint64_t size;
    uint32_t checksum;
} ab_sink;

void ab_sink_put(ab_sink *sink, const void *bytes, size_t size);

// Appends the checksum of all that came before.
void ab_sink_seal(ab_sink *sink);

// Whether a file ends as ab_sink_seal leaves it.
bool ab_is_sealed(const ab_file *file);

#endif
