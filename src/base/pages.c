#include "base/pages.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "abele/storage.h"
#include "base/fork.h"

// Less is not worth a system call, and goes with its neighbours.
#define MIN_RELEASED_BYTES ((size_t)32 << 10)

// Less is not worth a file.
#define MIN_ALIGNED_BYTES ((size_t)256 << 10)

// A fault maps up to this much around its address.
#define FAULT_BYTES ((size_t)2 << 20)

// Copies leave this much of the disk to others.
#define SPARED_DISK_BYTES ((uint64_t)256 << 20)

#define TMPFS_TYPE 0x01021994

typedef struct aligned_copy {
    const void *of, *data;
    size_t size;
    struct aligned_copy *next;
} aligned_copy;

typedef struct {
    char *data;
    size_t size;
    ab_pages_kind kind;
    aligned_copy *copies;
} mapping;

// ---- The list ----

static struct {
    pthread_mutex_t lock;
    mapping *at; // by address
    size_t count, capacity;
} list = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void lock(void) { ab_lock(&list.lock); }
static void unlock(void) { ab_unlock(&list.lock); }

// How many mappings begin at or before an address.
static size_t count_up_to(const void *data) {
    size_t low = 0, high = list.count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)list.at[middle].data <= (uintptr_t)data)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool enlist(mapping fresh) {
    if (list.count == list.capacity) {
        mapping *larger = realloc(list.at, (2 * list.capacity + 16) * sizeof *larger);
        if (!larger) return false;
        list.at = larger;
        list.capacity = 2 * list.capacity + 16;
    }
    size_t at = count_up_to(fresh.data);
    memmove(list.at + at + 1, list.at + at, (list.count++ - at) * sizeof fresh);
    list.at[at] = fresh;
    return true;
}

void *ab_pages_map(int fd, size_t size, ab_pages_kind kind) {
    void *data = mmap(NULL, size, kind == AB_PAGES_READ ? PROT_READ : PROT_READ | PROT_WRITE,
                      kind == AB_PAGES_SHARED ? MAP_SHARED : MAP_PRIVATE, fd, 0);
    if (data == MAP_FAILED) return NULL;
    lock();
    bool listed = enlist((mapping){data, size, kind, NULL});
    unlock();
    if (listed) return data;
    munmap(data, size);
    errno = ENOMEM;
    return NULL;
}

void ab_pages_unmap(const void *data, size_t size) {
    lock();
    size_t at = count_up_to(data);
    aligned_copy *copy = NULL;
    if (at > 0 && list.at[at - 1].data == data) {
        copy = list.at[at - 1].copies;
        memmove(list.at + at - 1, list.at + at, (list.count-- - at) * sizeof(mapping));
    }
    unlock();
    munmap((void *)data, size);
    for (aligned_copy *next; copy; copy = next) {
        next = copy->next;
        ab_pages_unmap(copy->data, copy->size);
        free(copy);
    }
}

// The one that holds all these bytes, or one of size 0.
static mapping find(const void *data, size_t size) {
    lock();
    size_t at = count_up_to(data);
    mapping found = at > 0 ? list.at[at - 1] : (mapping){0};
    unlock();
    size_t offset = (uintptr_t)data - (uintptr_t)found.data;
    return offset < found.size && size <= found.size - offset ? found : (mapping){0};
}

// ---- Releasing ----

// Whether a private mapping may have pages here that its file lacks. `data` begins a page.
static bool is_written(const char *data, size_t size) {
    enum { ENTRIES = 512, IS_OF_FILE = 61, IS_SWAPPED = 62, IS_PRESENT = 63 };
    size_t page = (size_t)sysconf(_SC_PAGESIZE), first = (uintptr_t)data / page;
    size_t pages = (size + page - 1) / page;
    int fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return true;
    bool written = false;
    for (size_t done = 0; done < pages && !written; done += ENTRIES) {
        uint64_t entries[ENTRIES];
        size_t count = pages - done < ENTRIES ? pages - done : ENTRIES;
        size_t bytes = count * sizeof *entries;
        written =
            pread(fd, entries, bytes, (off_t)((first + done) * sizeof *entries)) != (ssize_t)bytes;
        for (size_t i = 0; i < count && !written; i++)
            written = (entries[i] >> IS_SWAPPED & 1) ||
                      ((entries[i] >> IS_PRESENT & 1) && !(entries[i] >> IS_OF_FILE & 1));
    }
    close(fd);
    return written;
}

void ab_pages_release(const void *data, size_t size) {
    mapping m = size < MIN_RELEASED_BYTES ? (mapping){0} : find(data, size);
    if (m.size == 0) return;
    size_t begin = (size_t)((const char *)data - m.data), end = begin + size;
    begin = begin < FAULT_BYTES ? 0 : (begin / FAULT_BYTES - 1) * FAULT_BYTES;
    end = end + FAULT_BYTES < m.size ? (end / FAULT_BYTES + 1) * FAULT_BYTES : m.size;
    if (m.kind != AB_PAGES_COPIED || !is_written(m.data + begin, end - begin))
        madvise(m.data + begin, end - begin, MADV_DONTNEED);
}

static size_t next_slab(size_t left) { return left < AB_SLAB_BYTES ? left : AB_SLAB_BYTES; }

void ab_pages_copy(void *to, const void *from, size_t size) {
    for (size_t done = 0, slab; done < size; done += slab) {
        slab = next_slab(size - done);
        memcpy((char *)to + done, (const char *)from + done, slab);
        ab_pages_release((const char *)from + done, slab);
        ab_pages_release((char *)to + done, slab);
    }
}

uint64_t ab_file_size_limit(void) {
    struct rlimit limit;
    bool is_limited = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    return is_limited ? limit.rlim_cur : UINT64_MAX;
}

static int write_all(int fd, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)bytes + done;
        ssize_t count = write(fd, rest, next_slab(size - done));
        if (count == 0 || (count < 0 && errno != EINTR)) return count == 0 ? EIO : errno;
        if (count < 0) continue;
        ab_pages_release(rest, (size_t)count);
        done += (size_t)count;
    }
    return 0;
}

// A pipe without a reader sends the writing thread a SIGPIPE, which by default ends the process.
int ab_write_releasing(int fd, const void *bytes, size_t size) {
    sigset_t broken, before, pending;
    sigemptyset(&broken);
    sigaddset(&broken, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &broken, &before);
    bool was_pending = sigpending(&pending) == 0 && sigismember(&pending, SIGPIPE);
    int code = write_all(fd, bytes, size);
    if (code == EPIPE && !was_pending)
        while (sigtimedwait(&broken, NULL, &(struct timespec){0}) < 0 && errno == EINTR) {
        }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return code;
}

// ---- Files without names ----

static bool is_on_disk(const char *folder) {
    struct statfs info;
    return statfs(folder, &info) == 0 && info.f_type != TMPFS_TYPE;
}

const char *ab_temporary_folder(void) {
    const char *chosen = getenv("ABELE_OFFLOAD_DIR");
    if (chosen && chosen[0]) return chosen;
    chosen = getenv("TMPDIR");
    const char *usual = chosen && chosen[0] ? chosen : "/tmp";
    bool is_memory = access(usual, F_OK) == 0 && !is_on_disk(usual);
    return is_memory && is_on_disk("/var/tmp") && access("/var/tmp", W_OK) == 0 ? "/var/tmp"
                                                                                : usual;
}

int ab_open_unnamed(const char *folder) {
    int fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    char path[PATH_MAX];
    if (fd >= 0 || snprintf(path, sizeof path, "%s/.abele-XXXXXX", folder) >= PATH_MAX) return fd;
    fd = mkostemp(path, O_CLOEXEC);
    if (fd >= 0) unlink(path);
    return fd;
}

// A file of these bytes, or -1.
static int file_of(const void *data, size_t size) {
    if (size > ab_file_size_limit()) return -1;
    int fd = ab_open_unnamed(ab_temporary_folder());
    if (fd < 0) return -1;
    struct statfs info;
    bool has_room = fstatfs(fd, &info) != 0 ||
                    (uint64_t)info.f_bavail * (uint64_t)info.f_bsize >= size + SPARED_DISK_BYTES;
    if (has_room && ab_write_releasing(fd, data, size) == 0) return fd;
    close(fd);
    return -1;
}

void *ab_pages_spill(const void *data, size_t size, ab_pages_kind kind) {
    int fd = size ? file_of(data, size) : -1;
    if (fd < 0) return NULL;
    void *copy = ab_pages_map(fd, size, kind);
    close(fd);
    return copy;
}

const void *ab_pages_aligned(const void *data, size_t size) {
    mapping m = size < MIN_ALIGNED_BYTES ? (mapping){0} : find(data, size);
    if (m.size == 0 || m.kind != AB_PAGES_READ) return NULL;
    for (const aligned_copy *copy = m.copies; copy; copy = copy->next)
        if (copy->of == data && copy->size == size) return copy->data;
    aligned_copy *copy = malloc(sizeof *copy);
    const void *aligned = copy ? ab_pages_spill(data, size, AB_PAGES_READ) : NULL;
    if (!aligned) {
        free(copy);
        return NULL;
    }
    lock();
    mapping *own = &list.at[count_up_to(data) - 1];
    *copy = (aligned_copy){data, aligned, size, own->copies};
    own->copies = copy;
    unlock();
    return aligned;
}

void *abele_spill(const void *data, size_t bytes) {
    return data ? ab_pages_spill(data, bytes, AB_PAGES_COPIED) : NULL;
}

void abele_spill_free(void *copy, size_t bytes) {
    if (copy) ab_pages_unmap(copy, bytes);
}

void abele_spill_again(void *copy) {
    mapping m = find(copy, 1);
    if (m.size == 0 || m.kind != AB_PAGES_COPIED) return;
    if (!is_written(m.data, m.size)) {
        madvise(m.data, m.size, MADV_DONTNEED);
        return;
    }
    // The new mapping is made aside, so that a failure leaves the old one.
    int fd = file_of(m.data, m.size);
    if (fd < 0) return;
    void *fresh = mmap(NULL, m.size, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 0);
    close(fd);
    if (fresh != MAP_FAILED &&
        mremap(fresh, m.size, m.size, MREMAP_MAYMOVE | MREMAP_FIXED, m.data) == MAP_FAILED)
        munmap(fresh, m.size);
}
