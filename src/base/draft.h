// The hidden file in which a save is written before it is renamed.
//
// Its maker holds a lock on it, so one without a lock is from a process that was killed. The next
// draft in that folder removes it.
#ifndef AB_BASE_DRAFT_H
#define AB_BASE_DRAFT_H

#include <limits.h>
#include <sys/types.h>

typedef struct {
    int fd;              // -1 when it is closed
    char path[PATH_MAX]; // "" when there is no file to rename or remove
} ab_draft_file;

// These return 0 or an errno value.
int ab_draft_create(ab_draft_file *draft, const char *beside, mode_t mode);
int ab_draft_rename(ab_draft_file *draft, const char *target);

// Removes the file unless it was renamed.
void ab_draft_close(ab_draft_file *draft);

#endif
