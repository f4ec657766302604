// Tensors whose data lies in other files.
#ifndef AB_ONNX_EXTERNAL_H
#define AB_ONNX_EXTERNAL_H

#include "onnx/store.h"

// A file of linked tensors; see abele/storage.h.
typedef struct {
    const char *location; // as the model gives it
    const char *path;     // absolute, and without links
    ab_file bytes;        // as they were loaded
} ab_data_file;

// Models share this table, so it is replaced and never changed.
typedef struct {
    const ab_data_file *at;
    size_t count;
} ab_data_files;

// The offset of a tensor that is not in its file yet.
#define AB_AT_END UINT64_MAX

// Where the files of a model may lie: under the folder of `model_path`, of what that links to, or
// under `allowed`. Either may be NULL. Linked files may also lie under the working folder, or be
// among those of onnx/given_files.h.
typedef struct {
    const char *model_path, *allowed;
    bool linked;
} ab_data_rules;

// Turns each external tensor of a new tree into one with raw data, in a file that `store` holds.
// `inlined` tells whether any of them is not linked.
abele_status ab_external_load(ab_store *store, ab_message *root, const ab_data_rules *rules,
                              ab_data_files *files, bool *inlined, abele_error *err);

// A model above 2 GB has its tensors in NAME.abele-N.data. That file is the model's alone, so its
// tensors are never linked.
#define AB_DATA_INFIX ".abele-"

// Where the infix starts in the name of such a file. NULL for any other name.
const char *ab_own_data_infix(const char *location);

// One of "location", "offset" and "length" of an external TensorProto, or "".
const char *ab_external_entry(const ab_message *tensor, const char *key);

// A copy of a TensorProto that has a place in a file instead of its data.
const ab_message *ab_external_reference(ab_pb_pool *pool, const ab_message *tensor,
                                        const char *location, uint64_t offset, uint64_t length);

// NULL, with errno set, for a path that does not exist.
const char *ab_real_path(ab_pb_pool *pool, const char *path);
bool ab_leads_to(const char *path, const ab_data_file *file);

#endif
