#include "fit/log.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/pages.h"

enum { LONGEST_LINE = 512 };
#define SECONDS_BETWEEN_WRITES 1.0

// ---- Opening ----

// The whole number after `key`, or 0.
static int64_t number_after(const char *line, const char *key) {
    const char *at = strstr(line, key);
    return at ? strtoll(at + strlen(key), NULL, 10) : 0;
}

static bool is_to_come(const char *line, const ab_position *at) {
    if (!strchr(line, '\n')) return *line == '{' && strlen(line) < LONGEST_LINE - 1;
    if (strstr(line, "\"event\": \"epoch\""))
        return number_after(line, "\"epoch\": ") > at->epochs_done;
    return number_after(line, "\"step\": ") > at->steps_done;
}

// Returns 0 or an errno value.
static int cut_back(const ab_log *log, const ab_position *at) {
    FILE *old = fopen(log->path, "re");
    if (!old) return errno;
    off_t kept = 0;
    char line[LONGEST_LINE];
    const char *found;
    while ((found = fgets(line, sizeof line, old)) != NULL && !is_to_come(line, at))
        kept = ftello(old);
    fclose(old);
    return found && ftruncate(log->fd, kept) != 0 ? errno : 0;
}

static abele_status fail(ab_log *log, int cause, abele_error *err) {
    ab_set_error(err, ABELE_IO, "cannot write the log '%s': %s", log->path, strerror(cause));
    ab_log_close(log);
    return ABELE_IO;
}

// The descriptor of the standard output or error, if `path` leads to its file, and otherwise -1.
static int standard_stream(const char *path) {
    struct stat file, stream;
    if (stat(path, &file) != 0) return -1;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (fstat(fd, &stream) == 0 && stream.st_dev == file.st_dev &&
            stream.st_ino == file.st_ino && (fcntl(fd, F_GETFL) & O_ACCMODE) != O_RDONLY)
            return fd;
    return -1;
}

abele_status ab_log_open(ab_log *log, const char *path, const ab_position *resumed,
                         abele_error *err) {
    // Opened anew, a stream's file would be emptied, and the two would write over each other.
    int stream = standard_stream(path);
    if (stream >= 0) {
        *log = (ab_log){.path = path, .fd = fcntl(stream, F_DUPFD_CLOEXEC, 0)};
        return log->fd < 0 ? fail(log, errno, err) : ABELE_OK;
    }
    int flags = O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (resumed ? 0 : O_TRUNC);
    *log = (ab_log){.path = path, .fd = open(path, flags, 0666)};
    struct stat file;
    if (log->fd < 0 || fstat(log->fd, &file) != 0) return fail(log, errno, err);
    int cause = resumed && S_ISREG(file.st_mode) ? cut_back(log, resumed) : 0;
    return cause ? fail(log, cause, err) : ABELE_OK;
}

void ab_log_close(ab_log *log) {
    if (log->path && log->fd >= 0) close(log->fd);
    log->path = NULL;
}

// ---- Writing ----

// Returns 0 or an errno value.
static int append(const ab_log *log) {
    uint64_t limit = ab_file_size_limit();
    struct stat file;
    if (limit != UINT64_MAX && fstat(log->fd, &file) == 0 && S_ISREG(file.st_mode) &&
        (uint64_t)file.st_size + log->size > limit)
        return EFBIG;
    return ab_write_releasing(log->fd, log->lines, log->size);
}

abele_status ab_log_flush(ab_log *log, abele_error *err) {
    int cause = log->path && log->size ? append(log) : 0;
    log->size = 0;
    return cause ? fail(log, cause, err) : ABELE_OK;
}

static AB_PRINTF(2, 3) void put(ab_log *log, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int size = vsnprintf(log->lines + log->size, sizeof log->lines - log->size, format, args);
    va_end(args);
    log->size += (size_t)size;
}

// JSON has no NaN, and its decimal point is not the locale's.
static void put_number(ab_log *log, const char *key, double value) {
    char text[48] = "null";
    if (isfinite(value)) snprintf(text, sizeof text, "%.9g", value);
    size_t whole = isfinite(value) ? strspn(text, "0123456789+-e") : strlen(text);
    const char *rest = text + whole + strcspn(text + whole, "0123456789");
    put(log, ", \"%s\": %.*s%s%s", key, (int)whole, text, *rest ? "." : "", rest);
}

static void put_metrics(ab_log *log, const char *loss, const char *accuracy,
                        const abele_metrics *metrics) {
    put_number(log, loss, metrics->loss);
    if (!isnan(metrics->accuracy)) put_number(log, accuracy, metrics->accuracy);
}

abele_status ab_log_add(ab_log *log, const abele_progress *p, bool validates, abele_error *err) {
    if (!log->path) return ABELE_OK;
    bool ends_epoch = p->event == ABELE_FIT_EPOCH;
    put(log, "{\"event\": \"%s\", \"epoch\": %" PRId64 ", \"step\": %" PRId64,
        ends_epoch ? "epoch" : "step", p->epoch, p->step);
    put_metrics(log, "loss", "accuracy", ends_epoch ? &p->training : &p->batch);
    if (ends_epoch && validates)
        put_metrics(log, "validation_loss", "validation_accuracy", &p->validation);
    if (ends_epoch && p->best_epoch) put(log, ", \"best_epoch\": %" PRId64, p->best_epoch);
    put_number(log, "learning_rate", p->learning_rate);
    put_number(log, "seconds", round(p->seconds * 1e3) / 1e3);
    put(log, "}\n");
    if (!ends_epoch && sizeof log->lines - log->size >= LONGEST_LINE &&
        p->seconds - log->flushed_at < SECONDS_BETWEEN_WRITES)
        return ABELE_OK;
    log->flushed_at = p->seconds;
    return ab_log_flush(log, err);
}
