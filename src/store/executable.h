// Files of compiled programs. Each program is some bytes under a key.
#ifndef AB_STORE_EXECUTABLE_H
#define AB_STORE_EXECUTABLE_H

#include "store/checksum.h"

// Checks the version, the build and the checksum. A failure leaves *out closed.
abele_status ab_executable_open(const char *path, ab_file *out, abele_error *err);

typedef struct {
    uint64_t key;
    const uint8_t *bytes;
    size_t size;
} ab_stored_program;

// Steps to the program after *program, which is all zero at first. False at the end, and for a file
// that is closed.
bool ab_next_stored(const ab_file *file, ab_stored_program *program);

// A file is its head, each program after its own, and ab_sink_seal.
void ab_put_executable_head(ab_sink *sink);
void ab_put_program_head(ab_sink *sink, uint64_t key, uint64_t size);

#endif
