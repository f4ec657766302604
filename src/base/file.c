#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "abele/storage.h"
#include "base/draft.h"
#include "base/pages.h"

enum { BUFFER_BYTES = 1 << 16, MAX_LINKS = 40 };

abele_status ab_file_error(int code, const char *verb, const char *path, abele_error *err) {
    if (code == 0) return ABELE_OK;
    abele_status status = code == ENOMEM ? ABELE_NO_MEMORY : ABELE_IO;
    return ab_fail(err, status, "cannot %s '%s': %s", verb, path, strerror(code));
}

const char *ab_path_name(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

int ab_path_beside(const char *path, const char *name, char *to) {
    size_t folder = name[0] == '/' ? 0 : (size_t)(ab_path_name(path) - path);
    size_t size = strlen(name) + 1;
    if (folder + size > PATH_MAX) return ENAMETOOLONG;
    memmove(to, path, folder);
    memcpy(to + folder, name, size);
    return 0;
}

int ab_follow_links(const char *path, char *to) {
    int code = ab_path_beside("", path, to);
    for (int i = 0; i < MAX_LINKS && !code; i++) {
        char link[PATH_MAX];
        ssize_t length = readlink(to, link, sizeof link - 1);
        if (length < 0) return errno == EINVAL || errno == ENOENT ? 0 : errno;
        link[length] = '\0';
        code = ab_path_beside(to, link, to);
    }
    return code ? code : ELOOP;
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
    return ab_file_error(code, "read", path, err);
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
    ab_draft_file draft; // without a path for a device or a pipe
    int error;
    bool is_finished;
    uint64_t position, limit;
    size_t buffered;
    char path[PATH_MAX];   // as the caller wrote it
    char target[PATH_MAX]; // with links followed
    char buffer[BUFFER_BYTES];
};

static int open_target(ab_writer *writer, const char *path) {
    if (!path[0]) return ENOENT;
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && errno != ENOENT) return errno;
    if (exists && !S_ISREG(old.st_mode)) {
        writer->draft.fd = open(path, O_WRONLY | O_CLOEXEC);
        return writer->draft.fd < 0 ? errno : 0;
    }
    if (exists && access(path, W_OK) != 0) return errno;
    writer->limit = ab_file_size_limit();
    mode_t mode = exists ? old.st_mode & 0777 : 0666;
    int code = ab_follow_links(path, writer->target);
    if (!code) code = ab_draft_create(&writer->draft, writer->target, mode);
    AB_ASSUME(code || writer->draft.fd >= 0);
    // This undoes the umask. Some file systems have no permissions, so it may fail.
    if (!code && exists) (void)fchmod(writer->draft.fd, mode);
    return code;
}

abele_status ab_writer_open(const char *path, ab_writer **out, abele_error *err) {
    *out = NULL;
    ab_writer *writer = calloc(1, sizeof *writer);
    if (!writer) return ab_no_memory(err);
    writer->draft.fd = -1;
    writer->limit = UINT64_MAX;
    int code = ab_path_beside("", path, writer->path);
    if (!code) code = open_target(writer, path);
    if (code)
        ab_writer_abort(writer);
    else
        *out = writer;
    return ab_file_error(code, "write", path, err);
}

static void write_through(ab_writer *writer, const char *bytes, size_t size) {
    if (!writer->error) writer->error = ab_write_releasing(writer->draft.fd, bytes, size);
}

static void flush(ab_writer *writer) {
    write_through(writer, writer->buffer, writer->buffered);
    writer->buffered = 0;
}

void ab_writer_put(ab_writer *writer, const void *bytes, size_t size) {
    writer->position += size;
    if (writer->position > writer->limit && !writer->error) writer->error = EFBIG;
    if (size > BUFFER_BYTES - writer->buffered) flush(writer);
    if (size >= BUFFER_BYTES) {
        write_through(writer, bytes, size);
    } else if (size > 0) {
        memcpy(writer->buffer + writer->buffered, bytes, size);
        writer->buffered += size;
        ab_pages_release(bytes, size);
    }
}

uint64_t ab_writer_position(const ab_writer *writer) { return writer->position; }

// Some file systems cannot do it, and have nothing to report.
static int sync_descriptor(int fd) {
    while (fsync(fd) != 0)
        if (errno != EINTR) return errno == EINVAL || errno == ENOTSUP ? 0 : errno;
    return 0;
}

// Makes a rename last through a power cut. The new file stands whether or not this works.
static void sync_folder(const char *path) {
    char folder[PATH_MAX];
    int fd = ab_path_beside(path, ".", folder) ? -1 : open(folder, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    (void)sync_descriptor(fd);
    close(fd);
}

abele_status ab_writer_finish(ab_writer *writer, abele_error *err) {
    flush(writer);
    if (!writer->error && !writer->is_finished && writer->draft.path[0])
        writer->error = sync_descriptor(writer->draft.fd);
    writer->is_finished = true;
    return ab_file_error(writer->error, "write", writer->path, err);
}

abele_status ab_writer_commit_as(ab_writer *writer, const char *target, abele_error *err) {
    abele_status status = ab_writer_finish(writer, err);
    if (status == ABELE_OK && writer->draft.path[0]) {
        status = ab_file_error(ab_draft_rename(&writer->draft, target), "write", writer->path, err);
        if (status == ABELE_OK) sync_folder(target);
    }
    ab_writer_abort(writer);
    return status;
}

abele_status ab_writer_commit(ab_writer *writer, abele_error *err) {
    return ab_writer_commit_as(writer, writer->target, err);
}

void ab_writer_abort(ab_writer *writer) {
    if (!writer) return;
    ab_draft_close(&writer->draft);
    free(writer);
}

abele_status abele_save_bytes(const abele_piece *pieces, size_t count, const char *path,
                              abele_error *err) {
    bool given = path && (pieces || !count);
    for (size_t i = 0; given && i < count; i++) given = pieces[i].data || !pieces[i].size;
    if (!given) return ab_fail(err, ABELE_INVALID, "the path or a piece of the file is NULL");
    ab_writer *writer;
    AB_TRY(ab_writer_open(path, &writer, err));
    for (size_t i = 0; i < count; i++) ab_writer_put(writer, pieces[i].data, pieces[i].size);
    return ab_writer_commit(writer, err);
}

abele_status ab_check_writable(const char *path, abele_error *err) {
    // Opening a pipe would wait for its reader, and closing it would end the reader's input.
    struct stat info;
    if (stat(path, &info) == 0 && S_ISFIFO(info.st_mode))
        return ab_file_error(access(path, W_OK) == 0 ? 0 : errno, "write", path, err);
    ab_writer *writer;
    AB_TRY(ab_writer_open(path, &writer, err));
    ab_writer_abort(writer);
    return ABELE_OK;
}
