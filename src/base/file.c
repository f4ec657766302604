#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/pages.h"

enum { BUFFER_BYTES = 1 << 16, MAX_LINKS = 40, MAX_TEMPORARIES = 10000 };

// The static functions return 0 or an errno value, which this turns into an error.
static abele_status report(int code, const char *verb, const char *path, abele_error *err) {
    if (code == 0) return ABELE_OK;
    abele_status status = code == ENOMEM ? ABELE_NO_MEMORY : ABELE_IO;
    return ab_fail(err, status, "cannot %s '%s': %s", verb, path, strerror(code));
}

const char *ab_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

// ---- Reading ----

static int read_stream(int fd, size_t expected, ab_file *out) {
    for (size_t capacity = 0;;) {
        if (out->size == capacity) {
            capacity = capacity ? 2 * capacity : expected + 1;
            void *larger = realloc((void *)out->data, capacity);
            if (!larger) return ENOMEM;
            out->data = larger;
        }
        ssize_t count = read(fd, (char *)out->data + out->size, capacity - out->size);
        if (count == 0) return 0;
        if (count > 0) out->size += (size_t)count;
        if (count < 0 && errno != EINTR) return errno;
    }
}

static int read_descriptor(int fd, ab_file *out) {
    struct stat info;
    if (fstat(fd, &info) != 0) return errno;
    if (S_ISDIR(info.st_mode)) return EISDIR;
    // A device such as /dev/zero has no end to read to.
    if (S_ISCHR(info.st_mode) || S_ISBLK(info.st_mode)) return ENOTSUP;
    size_t size = S_ISREG(info.st_mode) ? (size_t)info.st_size : BUFFER_BYTES;
    if (size < AB_MAPPED_FILE_BYTES) return read_stream(fd, size, out);
    void *data = ab_pages_map(fd, size, AB_PAGES_READ);
    if (!data) return errno == ENODEV ? read_stream(fd, size, out) : errno;
    *out = (ab_file){data, size, true};
    return 0;
}

abele_status ab_file_open(const char *path, ab_file *out, abele_error *err) {
    *out = (ab_file){0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    int code = fd < 0 ? errno : read_descriptor(fd, out);
    if (fd >= 0) close(fd);
    if (code == 0 && out->size > 0) return ABELE_OK;
    ab_file_close(out);
    if (code == 0) return ab_fail(err, ABELE_INVALID, "'%s' is empty", path);
    if (code == ENOTSUP) return ab_fail(err, ABELE_IO, "'%s' is a device, not a file", path);
    return report(code, "read", path, err);
}

void ab_file_close(ab_file *file) {
    if (file->mapped)
        ab_pages_unmap(file->data, file->size);
    else
        free((void *)file->data);
    *file = (ab_file){0};
}

// ---- Writing ----

struct ab_writer {
    int fd, error;
    uint64_t position;
    size_t buffered;
    char path[PATH_MAX];      // as the caller wrote it
    char target[PATH_MAX];    // with links followed
    char temporary[PATH_MAX]; // "" when there is none to rename or remove
    char buffer[BUFFER_BYTES];
};

// Writes the path of `name` in the folder of `path`. `to` may be `path`.
static int path_beside(const char *path, const char *name, char *to) {
    size_t folder = name[0] == '/' ? 0 : (size_t)(ab_path_name(path) - path);
    size_t size = strlen(name) + 1;
    if (folder + size > PATH_MAX) return ENAMETOOLONG;
    memmove(to, path, folder);
    memcpy(to + folder, name, size);
    return 0;
}

// Unlike realpath, this also follows a link to a file that does not exist yet.
static int follow_links(char *path) {
    for (int i = 0; i < MAX_LINKS; i++) {
        char link[PATH_MAX];
        ssize_t length = readlink(path, link, sizeof link - 1);
        if (length < 0) return 0;
        link[length] = '\0';
        int code = path_beside(path, link, path);
        if (code) return code;
    }
    return ELOOP;
}

static int create_temporary(ab_writer *writer, mode_t mode) {
    int code = EEXIST;
    for (int i = 0; i < MAX_TEMPORARIES && code == EEXIST; i++) {
        char name[64];
        snprintf(name, sizeof name, ".abele-%ld-%d.tmp", (long)getpid(), i);
        code = path_beside(writer->target, name, writer->temporary);
        if (code) break;
        writer->fd = open(writer->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
        if (writer->fd < 0) code = errno;
    }
    if (code) writer->temporary[0] = '\0';
    return code;
}

static int open_target(ab_writer *writer, const char *path) {
    if (!path[0]) return ENOENT;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT) return errno;
    if (exists && !S_ISREG(old.st_mode)) {
        writer->fd = open(path, O_WRONLY | O_CLOEXEC);
        return writer->fd < 0 ? errno : 0;
    }
    if (exists && access(path, W_OK) != 0) return errno;
    int code = follow_links(writer->target);
    if (!code) code = create_temporary(writer, exists ? old.st_mode & 0777 : 0666);
    // This undoes the umask. Some file systems have no permissions, so it may fail.
    if (!code && exists) (void)fchmod(writer->fd, old.st_mode & 0777);
    return code;
}

abele_status ab_writer_open(const char *path, ab_writer **out, abele_error *err) {
    *out = NULL;
    ab_writer *writer = calloc(1, sizeof *writer);
    if (!writer) return ab_no_memory(err);
    writer->fd = -1;
    int code = path_beside("", path, writer->path);
    memcpy(writer->target, writer->path, sizeof writer->target);
    if (!code) code = open_target(writer, path);
    if (code)
        ab_writer_abort(writer);
    else
        *out = writer;
    return report(code, "write", path, err);
}

static void write_through(ab_writer *writer, const char *bytes, size_t size) {
    if (!writer->error) writer->error = ab_write_releasing(writer->fd, bytes, size);
}

static void flush(ab_writer *writer) {
    write_through(writer, writer->buffer, writer->buffered);
    writer->buffered = 0;
}

void ab_writer_put(ab_writer *writer, const void *bytes, size_t size) {
    writer->position += size;
    if (size > BUFFER_BYTES - writer->buffered) flush(writer);
    if (size >= BUFFER_BYTES) {
        write_through(writer, bytes, size);
    } else if (size > 0) {
        memcpy(writer->buffer + writer->buffered, bytes, size);
        writer->buffered += size;
    }
}

uint64_t ab_writer_position(const ab_writer *writer) { return writer->position; }

// Makes a rename last through a power cut. The new file stands whether or not this works.
static void sync_folder(const char *path) {
    char folder[PATH_MAX];
    int fd = path_beside(path, ".", folder) ? -1 : open(folder, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    (void)fsync(fd);
    close(fd);
}

static int finish(ab_writer *writer) {
    flush(writer);
    if (writer->error || !writer->temporary[0]) return writer->error;
    if (fsync(writer->fd) != 0 && errno != EINVAL) return errno;
    if (rename(writer->temporary, writer->target) != 0) return errno;
    writer->temporary[0] = '\0';
    sync_folder(writer->target);
    return 0;
}

abele_status ab_writer_commit(ab_writer *writer, abele_error *err) {
    abele_status status = report(finish(writer), "write", writer->path, err);
    ab_writer_abort(writer);
    return status;
}

void ab_writer_abort(ab_writer *writer) {
    if (!writer) return;
    if (writer->fd >= 0) close(writer->fd);
    if (writer->temporary[0]) unlink(writer->temporary);
    free(writer);
}

abele_status ab_check_writable(const char *path, abele_error *err) {
    // Opening a pipe would wait for its reader, and closing it would end the reader's input.
    struct stat info;
    if (stat(path, &info) == 0 && S_ISFIFO(info.st_mode))
        return report(access(path, W_OK) == 0 ? 0 : errno, "write", path, err);
    ab_writer *writer;
    AB_TRY(ab_writer_open(path, &writer, err));
    ab_writer_abort(writer);
    return ABELE_OK;
}
