// The inside of a model: its messages, the view of graph.h, and an index of who makes what.
#ifndef AB_ONNX_MODEL_H
#define AB_ONNX_MODEL_H

#include <pthread.h>

#include "onnx/external.h"
#include "onnx/inline.h"
#include "onnx/uses.h"

enum { AB_REASON_BYTES = 192, AB_WARNING_BYTES = 512, AB_MAX_WARNINGS = 4 };

// What the caller has said about a stored tensor.
typedef struct {
    enum { AB_BY_USE, AB_AS_WEIGHT, AB_AS_CONSTANT } role;
    bool frozen, untied;
} ab_site_marks;

// A named tensor of the main graph or of a subgraph.
struct ab_symbol {
    const char *name;
    size_t index;                 // in the model's symbols
    bool defined, nested;         // an edit that fails leaves its symbols undefined
    bool is_output;               // of its graph or of a subgraph
    abele_dtype input_dtype;      // of an input of the main graph
    const ab_site *maker;         // NULL for an input or an initializer
    const ab_symbol *original;    // what Identity nodes copy it from, or itself
    const ab_message *message;    // of an initializer
    const ab_message *info;       // its value_info in the main graph, or NULL
    const ab_onnx_tensor *tensor; // of an initializer or a Constant node
    ab_facts facts;

    // For the stored tensors of graph.h. Other symbols have no room for a reason.
    size_t stored_index;
    char *reason;
    ab_site_marks marks;
};

// A node of the main graph or of a subgraph, once functions are inlined.
struct ab_site {
    ab_onnx_node node;
    size_t index;    // in the model's sites
    size_t position; // among the nodes of its graph
    bool nested;
    const ab_message *message;
    const ab_message *origin; // the node of the file's main graph that it comes from
    ab_symbol **in, **out;    // NULL where one is omitted, or is of the outer model
    ab_symbol **captures;     // what its subgraphs read of the main graph, if it is not nested
    size_t capture_count;
};

// What is worked out when it is first asked for, which may be on several threads at once.
typedef struct {
    pthread_mutex_t lock;
    bool has_roles, has_warnings;
    size_t warning_count;
    char warnings[AB_MAX_WARNINGS][AB_WARNING_BYTES];
} ab_findings;

struct abele_model {
    ab_store *store;
    ab_message *root, *main; // the ModelProto and its graph, which no other model shares
    ab_file unchanged;       // the bytes that were loaded, for as long as saving may repeat them
    ab_data_files files;
    const abele_model *outer; // of a builder's subgraph: the model whose tensors it may read

    ab_arena arena; // of all that follows
    int opset;
    ab_functions functions;
    ab_onnx_graph graph;
    ab_names names;      // the symbols of the main graph
    ab_symbol **symbols; // each after those that it is computed from
    ab_site **sites;     // sorted; those of a subgraph come before the node that holds it
    ab_onnx_stored *stored;
    ab_symbol **stored_symbols;
    size_t symbol_count, site_count, stored_count;
    ab_findings *findings;
};

// A model of a tree whose tensors are decoded and whose nodes are sorted. It takes over the
// caller's hold on `store`, even when it fails, and reports a failure of the store's pool.
abele_status ab_model_make(ab_store *store, const ab_message *root, abele_model **out,
                           abele_error *err);

// Ends an edit that was made on a copy: frees `edited`, which may be NULL after a failure, having
// put its contents in `model` if `status` is ABELE_OK. Returns `status`.
abele_status ab_model_replace_if(abele_status status, abele_model *model, abele_model *edited);

static inline abele_status ab_check_given(bool given, const char *what, abele_error *err) {
    return given ? ABELE_OK : ab_fail(err, ABELE_INVALID, "%s is NULL", what);
}

// NULL when the main graph has no such tensor.
ab_symbol *ab_model_symbol(const abele_model *model, const char *name);
abele_status ab_model_find(const abele_model *model, const char *name, ab_symbol **out,
                           abele_error *err);

// Whether it or a model around it has such a tensor. `model` may be NULL.
bool ab_model_sees(const abele_model *model, const char *name);

// Brings the symbols' facts and the stored tensors' roles up to date. It takes no memory.
void ab_model_analyse(const abele_model *model);

// Makes the next ab_model_analyse start afresh.
void ab_model_forget(abele_model *model);

// Before IR version 4, each initializer is an input too.
static inline bool ab_model_lists_initializers(const abele_model *model) {
    return ab_pb_int(model->root, AB_MODEL_IR_VERSION) < 4;
}

// The attribute of this name, or NULL.
const ab_onnx_attr *ab_site_attr(const ab_site *site, const char *name);

// Whether it is this operator of the default domain.
bool ab_site_is(const ab_site *site, const char *op);

#endif
