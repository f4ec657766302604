// Writing a ModelProto to a file, and its tensors to a second one when they are too large for it.
#ifndef AB_ONNX_SAVE_H
#define AB_ONNX_SAVE_H

#include "onnx/external.h"

// Writes the `field->value` bytes of a deferred field to `to`.
typedef void ab_fill_fn(void *context, const ab_field *field, void *to);

typedef struct {
    const ab_message *root;
    ab_data_files files; // of its linked tensors
    ab_file unchanged;   // if it has any bytes, they stand for `root`
    ab_fill_fn *fill;    // may be NULL for a tree with no deferred fields
    void *context;
    const char *path;
} ab_saving;

abele_status ab_save_tree(const ab_saving *job, abele_error *err);

// Puts the bytes of a field, which may be deferred. A lack of memory is noted in the pool.
void ab_put_field(const ab_saving *job, ab_pb_pool *pool, const ab_field *field, ab_writer *writer);

// Files of linked tensors that are written, and not yet in place. Each holds a descriptor, so when
// there is no room for another they are committed early.
typedef struct {
    ab_writer *writers[128];
    size_t count;
} ab_linked_drafts;

// Writes the files of linked tensors that have deferred data, or that the model would not find from
// job->path. Then turns those tensors into references in job->root. Where the program has not named
// such a file, its tensors become the model's own instead.
abele_status ab_write_linked(ab_saving *job, ab_pb_pool *pool, ab_linked_drafts *drafts,
                             abele_error *err);
abele_status ab_commit_linked(ab_linked_drafts *drafts, abele_error *err);
void ab_abort_linked(ab_linked_drafts *drafts);

#endif
