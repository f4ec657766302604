// Memory that a file stands behind, so that it need not stay resident.
//
// The file has no name, and goes with its mapping. Its space is reserved ahead, so a full disk is
// an error when it is made. Releasing a page never loses what it holds: the kernel writes the page
// out and frees it when memory is short, and reads it back when it is touched.
#ifndef AB_BASE_SWAP_H
#define AB_BASE_SWAP_H

#include <sys/types.h>

#include "base/status.h"

// The most that touching one byte makes resident: a huge page.
#define AB_SWAP_GRAIN ((size_t)2 << 20)

// All zero is none.
typedef struct ab_swap {
    void *data;
    size_t bytes;
    pid_t owner;
    struct ab_swap *next; // for whoever keeps a list
} ab_swap;

// Zeroed memory, which ab_pages_release knows. A `folder` of NULL is the temporary one.
abele_status ab_swap_open(const char *folder, size_t bytes, ab_swap *out, abele_error *err);
void ab_swap_close(ab_swap *swap);

// A forked process shares the file with its parent, and so may not write to it. `swap` may be NULL.
bool ab_swap_is_inherited(const ab_swap *swap);

// The files that hold a session's state.
typedef struct {
    ab_swap *first;     // the newest
    const char *folder; // for further ones, or NULL
} ab_files;

// Fails in a process that was forked after the first was made.
abele_status ab_check_files_owned(const ab_files *files, abele_error *err);

// Releases all its pages.
void ab_page_out(const ab_swap *swap);

// Starts reading a range from the disk. It neither waits nor makes the range resident.
void ab_fetch_ahead(const void *data, size_t bytes);

// Makes a range resident at once, which costs less than a fault for each page.
void ab_page_in(const void *data, size_t bytes, bool for_writing);

// Moves bytes to a part of a file that is still zero. If `frees`, they come from private memory,
// whose pages it frees.
void ab_swap_take(char *to, char *from, size_t bytes, bool frees);

#endif
