// Models: load, inspect, build, edit and save ONNX graphs.
//
// Strings and data that a model hands out stay valid until it is edited or freed. Whatever the
// caller passes in is copied.
#ifndef ABELE_MODEL_H
#define ABELE_MODEL_H

#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct abele_model abele_model;

// ---- Files ----

ABELE_API abele_status abele_model_load(const char *path, abele_model **out, abele_error *err);

// As abele_model_load. External data, which must otherwise lie in the model's folder, may also
// lie under `data_folder`.
ABELE_API abele_status abele_model_load_allowing(const char *path, const char *data_folder,
                                                 abele_model **out, abele_error *err);

// Reads a serialized ModelProto that has no external data.
ABELE_API abele_status abele_model_parse(const void *bytes, size_t size, abele_model **out,
                                         abele_error *err);

// Replaces `path` atomically. A model that would pass protobuf's 2 GB limit gets a data file
// beside it.
ABELE_API abele_status abele_model_save(const abele_model *model, const char *path,
                                        abele_error *err);

ABELE_API void abele_model_free(abele_model *model);

// ---- Inspection ----

// An input or an output as the model declares it.
typedef struct {
    const char *name;
    abele_dtype dtype;                     // ABELE_NO_TYPE when it is not declared
    int rank;                              // -1 when it is not declared
    int64_t shape[ABELE_MAX_RANK];         // -1 for a dimension that is not fixed
    const char *dim_names[ABELE_MAX_RANK]; // the name of such a dimension, or NULL
    bool is_sequence, is_optional;         // the type and the shape are then those of the items
} abele_port;

typedef enum {
    ABELE_ATTR_FLOAT = 1,
    ABELE_ATTR_INT = 2,
    ABELE_ATTR_STRING = 3,
    ABELE_ATTR_TENSOR = 4,
    ABELE_ATTR_GRAPH = 5,
    ABELE_ATTR_FLOATS = 6,
    ABELE_ATTR_INTS = 7,
    ABELE_ATTR_STRINGS = 8,
} abele_attr_type;

// An attribute of a node. Only the members of its type are read.
//
// A `graph` reads a tensor of the outer model through an input of that name. Such inputs follow
// those that its node passes in: none for If, and as many as the node has for Loop and Scan.
typedef struct {
    const char *name;
    abele_attr_type type;
    float f;
    int64_t i;
    const char *s;
    const abele_tensor *tensor;
    const abele_model *graph;
    size_t count; // of floats, ints or strings
    const float *floats;
    const int64_t *ints;
    const char *const *strings;
} abele_attr;

typedef struct {
    const char *op;
    const char *domain; // "" or NULL for the default domain
    const char *name;   // may be NULL
    size_t input_count, output_count;
    const char *const *inputs, *const *outputs; // "" omits one
} abele_node;

typedef enum {
    ABELE_CONSTANT,  // part of the computation, such as an epsilon or a mask
    ABELE_WEIGHT,    // updated by the optimizer
    ABELE_STATISTIC, // a running mean or variance of a batch norm
} abele_role;

// A floating-point tensor stored in the model, with the role that its uses give it.
typedef struct {
    abele_tensor tensor; // its data may be unaligned
    abele_role role;
    bool trained;       // training updates it: it is no constant and is not frozen
    const char *reason; // why it has this role, for people
} abele_stored;

// The version of the default operator set.
ABELE_API int abele_model_opset(const abele_model *model);

// Each getter returns false once `index` is past the end. Inputs leave out initializers.
ABELE_API bool abele_model_input(const abele_model *model, size_t index, abele_port *out);
ABELE_API bool abele_model_output(const abele_model *model, size_t index, abele_port *out);
ABELE_API bool abele_model_node(const abele_model *model, size_t index, abele_node *out);
ABELE_API bool abele_model_stored(const abele_model *model, size_t index, abele_stored *out);

// An attribute of node number `node`. A tensor or a graph comes with its type alone.
ABELE_API bool abele_model_node_attr(const abele_model *model, size_t node, size_t index,
                                     abele_attr *out);

// The number of the node that makes a tensor. False if no node does.
ABELE_API bool abele_model_find_node(const abele_model *model, const char *output, size_t *index);

// What a person should know before training, such as a weight that the exporter merged with
// another. NULL once `index` is past the end.
ABELE_API const char *abele_model_warning(const abele_model *model, size_t index);

// Fails with one message that lists every operator of the model that Abele lacks.
ABELE_API abele_status abele_model_check_operators(const abele_model *model, abele_error *err);

// Gives each input a name, a type and a shape that the model accepts, and no data. A leading
// dimension that is free or 1 becomes `batch`; other free dimensions get the first of a few usual
// sizes, or of those of the weights, that works. `inputs` has room for one tensor for each input.
ABELE_API abele_status abele_model_example_inputs(const abele_model *model, int64_t batch,
                                                  abele_tensor *inputs, abele_error *err);

// The type and shape of any tensor of the graph, for inputs of the given shapes. Reads no data.
// With no inputs given, those of abele_model_example_inputs at batch 1 are used.
ABELE_API abele_status abele_model_infer(const abele_model *model, const abele_tensor *inputs,
                                         size_t input_count, const char *name, abele_tensor *out,
                                         abele_error *err);

// ---- Choosing what is trained ----
//
// A pattern is matched against whole names; `*` stands for any run of characters and `?` for one.
// A pattern that matches nothing is an error. Later calls override earlier ones.

// A batch norm whose statistics are frozen uses them in training as it does in inference.
ABELE_API abele_status abele_model_freeze(abele_model *model, const char *pattern,
                                          abele_error *err);

// Unfreezes tensors, and makes weights of those taken for constants.
ABELE_API abele_status abele_model_train(abele_model *model, const char *pattern, abele_error *err);

// Gives each use of a shared weight its own copy.
ABELE_API abele_status abele_model_untie(abele_model *model, const char *pattern, abele_error *err);

// ---- Building ----

// An empty model for the given version of the default operator set.
ABELE_API abele_status abele_model_create(int opset, abele_model **out, abele_error *err);

ABELE_API abele_status abele_model_add_input(abele_model *model, const abele_port *input,
                                             abele_error *err);

// An initializer that training updates.
ABELE_API abele_status abele_model_add_weight(abele_model *model, const abele_tensor *weight,
                                              abele_error *err);

// An initializer that training leaves alone.
ABELE_API abele_status abele_model_add_constant(abele_model *model, const abele_tensor *constant,
                                                abele_error *err);

// Appends any ONNX node. Its inputs must exist and its outputs must be new.
ABELE_API abele_status abele_model_add_node(abele_model *model, const abele_node *node,
                                            const abele_attr *attrs, size_t attr_count,
                                            abele_error *err);

// Makes a tensor an output, declared with the type and shape that Abele infers for it.
ABELE_API abele_status abele_model_add_output(abele_model *model, const char *name,
                                              abele_error *err);

// Makes a tensor the only output, and drops the nodes, weights and inputs that it does not need.
ABELE_API abele_status abele_model_cut(abele_model *model, const char *name, abele_error *err);

typedef enum {
    ABELE_POOL_MEAN,  // over positions; a sequence is weighted by the model's attention mask
    ABELE_POOL_FIRST, // the first position of a sequence
} abele_pool;

typedef struct {
    int64_t classes;
    const char *from; // the features; NULL for the first output, before any final softmax
    abele_pool pool;  // for features [batch, positions, width] or [batch, channels, height, width]
    uint64_t seed;
} abele_head;

// Puts a new linear classifier on a tensor and cuts the model at its output. The weights are
// "head.weight" and "head.bias" and the output is "logits"; a name in use gets a number added.
ABELE_API abele_status abele_model_add_head(abele_model *model, const abele_head *head,
                                            abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
