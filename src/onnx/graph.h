// A read-only view of an ONNX model's graph: what the lowering and the session work from.
// Everything in it belongs to the model, and stands until the model is edited or freed.
#ifndef AB_ONNX_GRAPH_H
#define AB_ONNX_GRAPH_H

#include "abele/model.h"
#include "base/type.h"

typedef struct ab_onnx_graph ab_onnx_graph;

typedef struct {
    const char *name;
    ab_type type;
    // Dense and row-major however the file holds it, and perhaps unaligned. NULL only when
    // Abele lacks the element type.
    const void *data;
} ab_onnx_tensor;

typedef struct {
    const char *name;
    int type; // AttributeProto.AttributeType, of which abele_attr_type has the first values
    float f;
    int64_t i;
    const char *s;
    const ab_onnx_tensor *tensor; // a sparse tensor too, made dense
    const ab_onnx_graph *graph;
    size_t count;
    const float *floats;
    const int64_t *ints;
    const char *const *strings;
} ab_onnx_attr;

typedef struct {
    const char *op, *domain, *name; // never NULL; the default domain is ""
    size_t input_count, output_count, attr_count;
    const char *const *inputs, *const *outputs;
    const ab_onnx_attr *attrs;
} ab_onnx_node;

struct ab_onnx_graph {
    const char *name;
    size_t node_count, input_count, output_count, tensor_count;
    const ab_onnx_node *nodes; // sorted: each follows the nodes that it reads
    const abele_port *inputs;  // without initializers
    const abele_port *outputs;
    const ab_onnx_tensor *tensors; // initializers, dense and sparse
    // Those of the ports. An output that a builder's subgraph takes from outside has NULL.
    struct ab_symbol **input_symbols, **output_symbols;
};

// A floating-point initializer or Constant output of the main graph, and how to treat it.
typedef struct {
    const char *name;
    const ab_onnx_tensor *tensor;
    abele_role role;
    bool trained;
    const char *reason;
    // The order of its axes in which kernels read it best, outermost first: a convolution's
    // [O, I, k...] as [k..., I, O], and a matrix that is multiplied transposed as its transpose.
    int order[AB_MAX_RANK];
} ab_onnx_stored;

const ab_onnx_graph *ab_model_graph(const abele_model *model);
const ab_onnx_stored *ab_model_stored(const abele_model *model, size_t *count);

// Overrides the order of one of those, until the model is edited.
void ab_model_set_order(abele_model *model, size_t index, const int *order);

// Whether an input, an initializer or a node's output of the main graph has this name.
bool ab_model_has_tensor(const abele_model *model, const char *name);

// A model that is edited and freed on its own, and shares the bytes of its tensors with `model`.
// When `for_training`, each batch norm of the copy has running statistics that nothing else reads,
// named directly by its inputs, even where the exporter merged them with other tensors.
abele_status ab_model_snapshot(const abele_model *model, bool for_training, abele_model **out,
                               abele_error *err);

// Writes the present value of stored tensor `index`, dense and row-major, to `to`.
typedef void ab_fetch_fn(void *context, size_t index, void *to);

// abele_model_save with new values for the weights and statistics, fetched one at a time, and
// with batch norm and dropout put into inference mode if `for_inference`.
abele_status ab_model_save_trained(const abele_model *model, ab_fetch_fn *fetch, void *context,
                                   bool for_inference, const char *path, abele_error *err);

#endif
