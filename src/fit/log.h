// The metrics of a run as JSON lines. docs/training.md has the format.
#ifndef AB_FIT_LOG_H
#define AB_FIT_LOG_H

#include "fit/resume.h"

// Lines go out whole, and at least once a second. All zero is a closed log.
typedef struct {
    const char *path;
    int fd;
    double flushed_at; // in seconds of training
    size_t size;
    char lines[4096];
} ab_log;

// Empties the file or, for a run that has `resumed`, drops the lines of what it will do again.
// The standard output or error is only added to.
abele_status ab_log_open(ab_log *log, const char *path, const ab_position *resumed,
                         abele_error *err);

// For ABELE_FIT_STEP and ABELE_FIT_EPOCH. After a failure of either, the log is closed.
abele_status ab_log_add(ab_log *log, const abele_progress *progress, bool validates,
                        abele_error *err);
abele_status ab_log_flush(ab_log *log, abele_error *err);

// Drops what was not flushed.
void ab_log_close(ab_log *log);

#endif
