#include "base/swap.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <unistd.h>

#include "base/pages.h"

// From this size on huge pages, which are many times cheaper to bring in, waste little.
#define HUGE_FILE_BYTES (128 * AB_SWAP_GRAIN)

// The kernel reads no more ahead for one call than its own window, which is at least this.
#define FETCH_BYTES ((size_t)128 << 10)

// ---- The file ----

// Returns 0 or an errno value. An attempt beyond the free space would fill the disk for a moment.
static int reserve_and_map(int fd, size_t bytes, void **data) {
    struct statfs info;
    if (bytes > PTRDIFF_MAX || bytes > ab_file_size_limit()) return EFBIG;
    if (fstatfs(fd, &info) == 0 && info.f_blocks > 0 && info.f_bsize > 0 &&
        bytes / (size_t)info.f_bsize > info.f_bfree)
        return ENOSPC;
    int code = EINTR;
    while (code == EINTR) code = posix_fallocate(fd, 0, (off_t)bytes);
    if (code) return code;
    errno = ENOMEM;
    *data = ab_pages_map(fd, bytes, AB_PAGES_SHARED);
    return *data ? 0 : errno;
}

abele_status ab_swap_open(const char *folder, size_t bytes, ab_swap *out, abele_error *err) {
    *out = (ab_swap){0};
    if (!folder) folder = ab_temporary_folder();
    if (bytes == 0) bytes = 1;
    void *data = NULL;
    int fd = ab_open_unnamed(folder);
    int code = fd < 0 ? errno : reserve_and_map(fd, bytes, &data);
    if (fd >= 0) close(fd);
    if (code)
        return ab_fail(err, code == ENOMEM ? ABELE_NO_MEMORY : ABELE_IO,
                       "cannot offload %zu bytes to a file in '%s': %s; ABELE_OFFLOAD_DIR or the "
                       "options can name another folder",
                       bytes, folder, strerror(code));
    if (bytes >= HUGE_FILE_BYTES) madvise(data, bytes, MADV_HUGEPAGE);
    *out = (ab_swap){.data = data, .bytes = bytes, .owner = getpid()};
    return ABELE_OK;
}

void ab_swap_close(ab_swap *swap) {
    if (swap->data) ab_pages_unmap(swap->data, swap->bytes);
    *swap = (ab_swap){0};
}

bool ab_swap_is_inherited(const ab_swap *swap) {
    return swap && swap->data && swap->owner != getpid();
}

abele_status ab_check_files_owned(const ab_files *files, abele_error *err) {
    if (!ab_swap_is_inherited(files->first)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID,
                   "the session's state is offloaded to a file of process %ld, so a process that "
                   "was forked from that one needs a session of its own",
                   (long)files->first->owner);
}

// ---- Pages. All of this is advice, and nothing is lost where the kernel does not take it. ----

static size_t page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static void advise(const char *data, size_t bytes, int advice) {
    size_t before = (uintptr_t)data % page_bytes();
    madvise((char *)data - before, before + bytes, advice);
}

void ab_page_out(const ab_swap *swap) {
    if (swap->data) madvise(swap->data, swap->bytes, MADV_DONTNEED);
}

void ab_fetch_ahead(const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += FETCH_BYTES)
        advise((const char *)data + at, bytes - at < FETCH_BYTES ? bytes - at : FETCH_BYTES,
               MADV_WILLNEED);
}

// Older C libraries lack the names of these two.
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

void ab_page_in(const void *data, size_t bytes, bool for_writing) {
    advise(data, bytes, for_writing ? POPULATE_WRITE : POPULATE_READ);
}

// Zeros are not copied, so state that was never written costs nothing on either side.
void ab_swap_take(char *to, char *from, size_t bytes, bool frees) {
    size_t page = page_bytes(), freed = (page - (uintptr_t)from % page) % page;
    for (size_t at = 0; at < bytes; at += AB_SWAP_GRAIN) {
        size_t size = bytes - at < AB_SWAP_GRAIN ? bytes - at : AB_SWAP_GRAIN;
        if (from[at] || memcmp(from + at, from + at + 1, size - 1) != 0)
            ab_pages_copy(to + at, from + at, size);
        size_t whole = at + size > freed ? (at + size - freed) / page * page : 0;
        if (frees && whole) madvise(from + freed, whole, MADV_DONTNEED);
        freed += whole;
    }
}
