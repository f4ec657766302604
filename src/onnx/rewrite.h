// Making a changed copy of a model's main graph. The model itself stays as it is.
//
// Changes are stated on the view. A call of a local function stays a call unless a node of its body
// changes, and then the body takes its place.
#ifndef AB_ONNX_REWRITE_H
#define AB_ONNX_REWRITE_H

#include "onnx/model.h"

typedef struct {
    const abele_model *model;
    ab_store *store;
    ab_pb_pool *pool;   // the store's, for new messages
    ab_pb_pool scratch; // lasts as long as the rewrite
    bool drop_outputs;

    ab_message **bodies; // by site: NULL, or a graph of the nodes that replace it
    ab_message *added;   // a graph of the new initializers
    ab_names replaced;   // initializers by name
    ab_names dropped;
    ab_names sources; // the stored symbols that new initializers are copies of
} ab_rewrite;

// On success the caller ends it with ab_rewrite_end.
abele_status ab_rewrite_begin(ab_rewrite *rw, const abele_model *model, abele_error *err);
void ab_rewrite_end(ab_rewrite *rw);

// The functions that return nothing leave a lack of memory for the last two to report.

// Replaces a node of the main graph by the nodes of all such calls. NULL adds none.
void ab_rewrite_node(ab_rewrite *rw, const ab_site *site, const ab_message *node);

// Removes the initializer, the input and the value_info of this name.
void ab_rewrite_drop(ab_rewrite *rw, const char *name);

// Puts a TensorProto in place of the initializer of its name.
void ab_rewrite_replace(ab_rewrite *rw, const char *name, const ab_message *tensor);

// Adds an initializer with the bytes and the marks of a stored tensor.
void ab_rewrite_copy(ab_rewrite *rw, const ab_symbol *source, const char *name);

// The new ModelProto, which lasts as long as the rewrite.
abele_status ab_rewrite_tree(ab_rewrite *rw, const ab_message **out, abele_error *err);

// The new model. Its stored tensors keep their marks.
abele_status ab_rewrite_model(ab_rewrite *rw, abele_model **out, abele_error *err);

// Replaces a model by the tree that `edit` makes of `*root`, in the pool of a rewrite.
typedef abele_status ab_tree_edit_fn(ab_rewrite *rw, void *context, const ab_message **root,
                                     abele_error *err);
abele_status ab_edit_tree(abele_model *model, ab_tree_edit_fn *edit, void *context,
                          abele_error *err);

// Adds an import to a ModelProto that has none of this domain.
void ab_import_domain(ab_pb_pool *pool, ab_message *root, const char *domain, int64_t version);

#endif
