// Growing and amending a model in place: what abele_model_add_* and the builders share. Each call
// leaves the model as it was when it fails.
#ifndef AB_ONNX_BUILD_H
#define AB_ONNX_BUILD_H

#include "onnx/model.h"

// The first IR version that has this version of the default operator set.
abele_status ab_ir_version_of(int opset, int *out, abele_error *err);

// An input that may have no type.
abele_status ab_add_loose_input(abele_model *model, const abele_port *input, abele_error *err);

enum {
    AB_ADD_WEIGHT = 1 << 0,   // and not a constant
    AB_ADD_LISTED = 1 << 1,   // see ab_tensor_list; an initializer is then an input too
    AB_ADD_BORROWED = 1 << 2, // the data is not copied
};

abele_status ab_add_initializer(abele_model *model, const abele_tensor *tensor, unsigned how,
                                abele_error *err);

// If `verbatim`, subgraphs keep their names and tensors are in lists.
abele_status ab_add_node(abele_model *model, const abele_node *node, const abele_attr *attrs,
                         size_t attr_count, bool verbatim, abele_error *err);

// A TensorProto.
abele_status ab_encode_tensor(ab_store *store, const abele_tensor *tensor, unsigned how,
                              ab_message **out, abele_error *err);

// An AttributeProto. A tensor or a graph is left for the caller to add.
abele_status ab_encode_attr(ab_pb_pool *pool, const abele_attr *attr, ab_message **out,
                            abele_error *err);

// See the functions of abele/builder.h.
abele_status ab_set_attr(abele_model *model, const char *output, const abele_attr *attr,
                         abele_error *err);
abele_status ab_set_import(abele_model *model, const char *domain, int version, int ir_version,
                           abele_error *err);
abele_status ab_set_graph_name(abele_model *model, const char *name, abele_error *err);
abele_status ab_set_metadata(abele_model *model, const char *key, const char *value,
                             abele_error *err);

#endif
