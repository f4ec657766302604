// Telling that two paths, however they are spelt, lead to one file.
#ifndef AB_BASE_IDENTITY_H
#define AB_BASE_IDENTITY_H

#include <stdbool.h>
#include <stdint.h>

// A regular file as it was at one time, since a new file may get the inode of one that has gone.
// All zero is none, and is the same as no other.
typedef struct {
    uint64_t device, inode;
    int64_t size, seconds, nanoseconds;
} ab_identity;

// `path` may be NULL.
ab_identity ab_identify(const char *path);
bool ab_same_identity(const ab_identity *a, const ab_identity *b);

// Whether writing to either would give one regular file, which need not exist yet.
bool ab_same_target(const char *a, const char *b);

#endif
