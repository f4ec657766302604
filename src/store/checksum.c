#include "store/checksum.h"

#include <string.h>
#include <zlib.h>

uint32_t ab_checksum(uint32_t before, const void *bytes, size_t size) {
    enum { SLAB = 2 << 20 }; // files are checked while a budget's memory is in use
    uLong sum = before;
    for (size_t at = 0; at < size; at += SLAB) {
        const uint8_t *slab = (const uint8_t *)bytes + at;
        size_t length = size - at < SLAB ? size - at : SLAB;
        sum = crc32_z(sum, slab, length);
        ab_pages_release(slab, length);
    }
    return (uint32_t)sum;
}

void ab_sink_put(ab_sink *sink, const void *bytes, size_t size) {
    sink->size += size;
    if (!sink->writer || !size) return;
    sink->checksum = ab_checksum(sink->checksum, bytes, size);
    ab_writer_put(sink->writer, bytes, size);
}

void ab_sink_seal(ab_sink *sink) {
    uint32_t checksum = sink->checksum;
    ab_sink_put(sink, &checksum, sizeof checksum);
}

bool ab_is_sealed(const ab_file *file) {
    uint32_t checksum;
    if (file->size < sizeof checksum) return false;
    size_t size = file->size - sizeof checksum;
    memcpy(&checksum, (const char *)file->data + size, sizeof checksum);
    return checksum == ab_checksum(0, file->data, size);
}
