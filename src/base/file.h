// Reading whole files in place, and replacing files atomically. Every error names the path.
#ifndef AB_BASE_FILE_H
#define AB_BASE_FILE_H

#include "base/status.h"

// The read-only bytes of a file. All zero is a closed file.
typedef struct {
    const void *data;
    size_t size;
    bool mapped;
} ab_file;

// Smaller files are copied: that costs little, and another program may then overwrite them.
#define AB_MAPPED_FILE_BYTES ((size_t)16 << 20)

// Maps a large file, and reads a small one or a pipe. A folder or an empty file is an error.
abele_status ab_file_open(const char *path, ab_file *out, abele_error *err);
void ab_file_close(ab_file *file);

// A buffered file that takes the place of its target only once it is whole and on disk.
//
// A symbolic link stays, and the file that it leads to is replaced, keeping its permissions.
// A device or a pipe is written to directly.
typedef struct ab_writer ab_writer;

abele_status ab_writer_open(const char *path, ab_writer **out, abele_error *err);

// After a failure later calls do nothing, and ab_writer_commit reports it.
void ab_writer_put(ab_writer *writer, const void *bytes, size_t size);

// How many bytes have been put.
uint64_t ab_writer_position(const ab_writer *writer);

// Gets the bytes onto the disk and replaces nothing yet. Files that change together are all
// finished before the first is committed, so that a full disk leaves all the old ones.
abele_status ab_writer_finish(ab_writer *writer, abele_error *err);

// Each frees the writer. Aborting, which accepts NULL, and a commit that fails leave the old file.
abele_status ab_writer_commit(ab_writer *writer, abele_error *err);
void ab_writer_abort(ab_writer *writer);

// Commits under another name in the folder of the file that it was to replace.
abele_status ab_writer_commit_as(ab_writer *writer, const char *target, abele_error *err);

// Fails if ab_writer_open would, and changes nothing.
abele_status ab_check_writable(const char *path, abele_error *err);

// What follows the last '/' of a path. What comes before is its folder, "" for the working one.
const char *ab_path_name(const char *path);

// These two write up to PATH_MAX bytes to `to`, and return 0 or an errno value. The first gives the
// path of `name` in the folder of `path`, which may be `to`. The second, unlike realpath, also
// follows a link to a file that does not exist yet.
int ab_path_beside(const char *path, const char *name, char *to);
int ab_follow_links(const char *path, char *to);

// "cannot <verb> '<path>'" for an errno value, or ABELE_OK for 0.
abele_status ab_file_error(int code, const char *verb, const char *path, abele_error *err);

#endif
