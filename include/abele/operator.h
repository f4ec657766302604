// Custom operators: nodes that the calling program computes itself.
#ifndef ABELE_OPERATOR_H
#define ABELE_OPERATOR_H

#include "abele/model.h"

#ifdef __cplusplus
extern "C" {
#endif

// A dense, row-major array to write.
typedef struct {
    abele_dtype dtype;
    int rank;
    int64_t shape[ABELE_MAX_RANK];
    void *data;
} abele_buffer;

// One node, as a callback sees it. It is valid until the callback returns.
typedef struct {
    void *context; // the operator's
    size_t attr_count, input_count, output_count;
    const abele_attr *attrs;
    const abele_tensor *inputs;
    abele_buffer *outputs;

    // For the gradient only. Those of the inputs start as zeros.
    const abele_tensor *output_gradients;
    abele_buffer *input_gradients;
} abele_call;

// Returns ABELE_OK, or another status with a message in err->message.
typedef abele_status abele_callback(const abele_call *call, abele_error *err);

// The callbacks run on the thread that called the session. A kernel may run more or less than once
// for a node, so its outputs must depend on its inputs alone.
typedef struct {
    const char *domain, *name;
    abele_callback *shape;    // sets the outputs' types and shapes; all data is NULL
    abele_callback *kernel;   // writes the outputs
    abele_callback *gradient; // writes the inputs' gradients. If NULL, training through it fails.
    void *context;
} abele_operator;

// Makes the operator known to all models of the process, for good. A later one of the same domain
// and name replaces it in programs that are compiled afterwards. Built-in operators cannot be
// replaced. The names are copied.
ABELE_API abele_status abele_register_operator(const abele_operator *op, abele_error *err);

// An operator that models may use.
typedef struct {
    const char *name;   // "Add", or outside the default domain "com.microsoft.Gelu"
    const char *family; // "custom" for a registered one
    int first_opset;
    int min_inputs, max_inputs, max_outputs; // -1 for no limit
} abele_operator_info;

// Lists the built-in operators and then the registered ones. False once `index` is past the end.
ABELE_API bool abele_list_operator(size_t index, abele_operator_info *out);

#ifdef __cplusplus
}
#endif

#endif
