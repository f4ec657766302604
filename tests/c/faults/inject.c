#include "faults/inject.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <zlib.h>

#include "base/names.h"
#include "base/random.h"

// ---- Choosing the call ----

static struct {
    ab_fault fault;
    int kinds, failing_kinds;
    long chosen;
    atomic_long count;
    const char *failed;
    ab_call calls[AB_MAX_CALLS];
} plan;

void ab_arm(ab_fault fault, int kinds, long chosen) {
    plan.fault = fault;
    plan.kinds = kinds;
    plan.failing_kinds = 0;
    plan.chosen = chosen;
    plan.count = 0;
    plan.failed = NULL;
}

long ab_disarm(void) {
    plan.kinds = 0;
    return plan.count;
}

const char *ab_failed_call(void) { return plan.failed; }
const ab_call *ab_recorded_calls(void) { return plan.calls; }

static uint64_t hash_stack(void) {
    void *frames[9];
    int count = backtrace(frames, AB_LEN(frames));
    return ab_hash_bytes(0, (const void *)frames, (size_t)count * sizeof *frames);
}

static bool fails(const char *name, int kind, int code) {
    if (!(plan.kinds & kind) || plan.fault == AB_STUTTER) return false;
    long number = plan.count++;
    if (plan.fault == AB_RECORD) {
        if (number < AB_MAX_CALLS) plan.calls[number] = (ab_call){name, hash_stack()};
        return false;
    }
    if (number == plan.chosen) {
        if (plan.fault == AB_KILL) raise(SIGKILL);
        if (plan.fault == AB_FAIL_FROM) plan.failing_kinds = kind;
        plan.failed = name;
    } else if (!(plan.failing_kinds & kind)) {
        return false;
    }
    errno = code;
    return true;
}

static bool is_interrupted(void) {
    if (!plan.kinds || plan.fault != AB_STUTTER || plan.count++ % 2) return false;
    errno = EINTR;
    return true;
}

static size_t shortened(size_t size) {
    return plan.kinds && plan.fault == AB_STUTTER ? (size + 2) / 3 : size;
}

// ---- What is held ----

// A set, since the C library allocates some of what is freed.
enum { SLOTS = 1 << 18 };
static const void *blocks[SLOTS];
static long block_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long mapped_bytes, threads;

static size_t slot_of(const void *block) {
    size_t slot = ab_mix((uintptr_t)block) % SLOTS;
    while (blocks[slot] && blocks[slot] != block) slot = (slot + 1) % SLOTS;
    return slot;
}

static void *remember(void *block) {
    pthread_mutex_lock(&lock);
    if (block) blocks[slot_of(block)] = block;
    block_count += block != NULL;
    pthread_mutex_unlock(&lock);
    return block;
}

static void forget(const void *block) {
    pthread_mutex_lock(&lock);
    size_t slot = slot_of(block);
    block_count -= blocks[slot] != NULL;
    for (bool is_first = true; blocks[slot]; slot = (slot + 1) % SLOTS, is_first = false) {
        const void *moved = blocks[slot];
        blocks[slot] = NULL;
        if (!is_first) blocks[slot_of(moved)] = moved;
    }
    pthread_mutex_unlock(&lock);
}

ab_holdings ab_held_now(void) {
    long descriptors = 0;
    for (int fd = 0; fd < 24; fd++) descriptors += fcntl(fd, F_GETFD) >= 0;
    return (ab_holdings){block_count, mapped_bytes, descriptors, threads};
}

// ---- The wrappers. CMakeLists.txt takes their names from the lines that begin with WRAP. ----

// NOLINTBEGIN(bugprone-reserved-identifier,bugprone-macro-parentheses)
#define WRAP(name, type, parameters)                                                               \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters

#define WRAP_FILE(name, type, failure, parameters, arguments)                                      \
    WRAP(name, type, parameters) {                                                                 \
        return fails(#name, AB_FILE_CALLS, EIO) ? failure : __real_##name arguments;               \
    }

static bool lacks(const char *name) { return fails(name, AB_MEMORY_CALLS, ENOMEM); }

// clang-format off
WRAP(malloc, void *, (size_t size)) {
    return lacks("malloc") ? NULL : remember(__real_malloc(size));
}

WRAP(calloc, void *, (size_t count, size_t size)) {
    return lacks("calloc") ? NULL : remember(__real_calloc(count, size));
}

WRAP(realloc, void *, (void *old, size_t size)) {
    if (lacks("realloc")) return NULL;
    forget(old);
    return remember(__real_realloc(old, size));
}

WRAP(posix_memalign, int, (void **out, size_t alignment, size_t size)) {
    int code = lacks("posix_memalign") ? ENOMEM : __real_posix_memalign(out, alignment, size);
    if (code == 0) remember(*out);
    return code;
}

WRAP(free, void, (void *block)) {
    forget(block);
    __real_free(block);
}

WRAP(open_memstream, FILE *, (char **text, size_t *size)) {
    return lacks("open_memstream") ? NULL : __real_open_memstream(text, size);
}

WRAP(newlocale, locale_t, (int mask, const char *name, locale_t base)) {
    return lacks("newlocale") ? (locale_t)0 : __real_newlocale(mask, name, base);
}

WRAP(inflateInit2_, int, (z_stream *stream, int bits, const char *version, int size)) {
    return lacks("inflateInit2") ? Z_MEM_ERROR : __real_inflateInit2_(stream, bits, version, size);
}

WRAP(inflate, int, (z_stream *stream, int flush)) {
    return lacks("inflate") ? Z_MEM_ERROR : __real_inflate(stream, flush);
}

WRAP(mmap64, void *, (void *at, size_t size, int access, int flags, int fd, off_t offset)) {
    if (fails("mmap", AB_ALL_CALLS, ENOMEM)) return MAP_FAILED;
    void *data = __real_mmap64(at, size, access, flags, fd, offset);
    if (data != MAP_FAILED) mapped_bytes += (long)size;
    return data;
}

WRAP(munmap, int, (void *data, size_t size)) {
    mapped_bytes -= (long)size;
    return __real_munmap(data, size);
}

WRAP(pthread_create, int,
     (pthread_t *thread, const pthread_attr_t *attr, void *(*run)(void *), void *context)) {
    int code = lacks("pthread_create") ? EAGAIN : __real_pthread_create(thread, attr, run, context);
    threads += code == 0;
    return code;
}

WRAP(pthread_join, int, (pthread_t thread, void **result)) {
    threads--;
    return __real_pthread_join(thread, result);
}

WRAP(open64, int, (const char *path, int flags, ...)) {
    va_list args;
    va_start(args, flags);
    bool creates = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE;
    mode_t mode = creates ? va_arg(args, mode_t) : 0;
    va_end(args);
    return fails("open", AB_FILE_CALLS, EIO) ? -1 : __real_open64(path, flags, mode);
}

WRAP(read, ssize_t, (int fd, void *to, size_t size)) {
    if (is_interrupted() || fails("read", AB_FILE_CALLS, EIO)) return -1;
    return __real_read(fd, to, shortened(size));
}

WRAP(write, ssize_t, (int fd, const void *from, size_t size)) {
    if (is_interrupted() || fails("write", AB_FILE_CALLS, ENOSPC)) return -1;
    return __real_write(fd, from, shortened(size));
}

// No test here cuts the power, so none needs to wait for the disk.
WRAP(fsync, int, (int fd)) {
    bool is_folder = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY;
    const char *name = is_folder ? "fsync of a folder" : "fsync";
    return is_interrupted() || fails(name, AB_FILE_CALLS, EIO) ? -1 : 0;
}

// Linux closes the descriptor even when it reports an error.
WRAP(close, int, (int fd)) {
    int result = __real_close(fd);
    return fails("close", AB_FILE_CALLS, EIO) ? -1 : result;
}

WRAP(unlink, int, (const char *path)) {
    return !plan.failing_kinds && fails("unlink", AB_FILE_CALLS, EIO) ? -1 : __real_unlink(path);
}

WRAP(posix_fallocate64, int, (int fd, off_t offset, off_t size)) {
    if (is_interrupted() || fails("posix_fallocate", AB_FILE_CALLS, ENOSPC)) return errno;
    return __real_posix_fallocate64(fd, offset, size);
}

WRAP_FILE(access, int, -1, (const char *path, int mode), (path, mode))
WRAP_FILE(fchmod, int, -1, (int fd, mode_t mode), (fd, mode))
WRAP_FILE(flock, int, -1, (int fd, int operation), (fd, operation))
WRAP_FILE(fopen64, FILE *, NULL, (const char *path, const char *mode), (path, mode))
WRAP_FILE(fstat64, int, -1, (int fd, struct stat *info), (fd, info))
WRAP_FILE(fstatfs64, int, -1, (int fd, struct statfs *info), (fd, info))
WRAP_FILE(ftruncate64, int, -1, (int fd, off_t size), (fd, size))
WRAP_FILE(lstat64, int, -1, (const char *path, struct stat *info), (path, info))
WRAP_FILE(madvise, int, -1, (void *data, size_t size, int advice), (data, size, advice))
WRAP_FILE(mkdir, int, -1, (const char *path, mode_t mode), (path, mode))
WRAP_FILE(mkostemp64, int, -1, (char *path, int flags), (path, flags))
WRAP_FILE(pread64, ssize_t, -1, (int fd, void *to, size_t size, off_t at), (fd, to, size, at))
WRAP_FILE(readlink, ssize_t, -1, (const char *path, char *to, size_t size), (path, to, size))
WRAP_FILE(realpath, char *, NULL, (const char *path, char *to), (path, to))
WRAP_FILE(rename, int, -1, (const char *from, const char *to), (from, to))
WRAP_FILE(stat64, int, -1, (const char *path, struct stat *info), (path, info))
WRAP_FILE(statfs64, int, -1, (const char *path, struct statfs *info), (path, info))
WRAP_FILE(symlink, int, -1, (const char *text, const char *path), (text, path))
// clang-format on
// NOLINTEND(bugprone-reserved-identifier,bugprone-macro-parentheses)
