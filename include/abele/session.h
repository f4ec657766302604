// Sessions: compile a model, run it, train it and read the results.
//
// Inputs are matched by name, or by position where the name is NULL. Data of another element type
// is converted; a value that the input's type cannot hold is an error. Each new set of input
// shapes compiles another program over the same weights. A model whose inputs have a fixed batch
// of 1 takes any batch size. In a session with a loss, so does one with a larger fixed batch,
// unless it works across samples.
//
// A sequence is given as its items, each under the input's name, and an empty one as one tensor of
// ABELE_NO_TYPE. An optional input may be left out.
#ifndef ABELE_SESSION_H
#define ABELE_SESSION_H

#include "abele/model.h"
#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct abele_session abele_session;

// The losses are PyTorch's, with mean reduction. A final Softmax, LogSoftmax or Sigmoid of the
// model is taken into account.
typedef enum {
    ABELE_LOSS_NONE,                 // the session is for inference
    ABELE_LOSS_CROSS_ENTROPY,        // the target holds labels (-100 is ignored) or probabilities
    ABELE_LOSS_BINARY_CROSS_ENTROPY, // the target holds values from 0 to 1
    ABELE_LOSS_MSE,
    ABELE_LOSS_L1,
    ABELE_LOSS_TENSOR, // the mean of a tensor of the model; there is no target
} abele_loss;

typedef enum { ABELE_SGD, ABELE_ADAM, ABELE_ADAMW } abele_optimizer_kind;

// The members mean what they do in torch.optim.
typedef struct {
    abele_optimizer_kind kind;
    double learning_rate, weight_decay;
    double momentum, dampening; // SGD
    bool nesterov;              // SGD
    double beta1, beta2, eps;   // Adam and AdamW
} abele_optimizer;

// PyTorch's defaults for the optimizer.
ABELE_API abele_optimizer abele_optimizer_defaults(abele_optimizer_kind kind);

// All zero is an inference session with the defaults.
typedef struct {
    abele_loss loss;
    // The tensor that the loss is taken of. NULL stands for the first floating-point output or,
    // with ABELE_LOSS_TENSOR, for all of them.
    const char *loss_tensor;
    abele_optimizer optimizer; // read when there is a loss; start from abele_optimizer_defaults
    uint64_t seed;             // of dropout
    int threads;               // 0: ABELE_NUM_THREADS, or the cores that the process may use
    int max_programs;          // how many compiled programs are kept; 0: 16
    // Optimisations to leave out, separated by commas: "fold", "simplify", "cse", "layout",
    // "fuse", "epilogue", "schedule", "reuse", or "all". For finding faults.
    const char *disabled_passes;
} abele_options;

// The session takes a snapshot: the model may be edited or freed afterwards. `options` may be NULL.
ABELE_API abele_status abele_session_create(const abele_model *model, const abele_options *options,
                                            abele_session **out, abele_error *err);

ABELE_API void abele_session_free(abele_session *session);

// The session's snapshot, for inspection. Its weights are those that the session began with.
ABELE_API const abele_model *abele_session_model(const abele_session *session);

// The options in force, with the thread count resolved.
ABELE_API const abele_options *abele_session_options(const abele_session *session);

// The instruction set that the kernels use: "avx512", "avx2", "neon" or "plain".
ABELE_API const char *abele_session_isa(const abele_session *session);

// What a person should know about the calls so far, or NULL: that a shape which depends on the data
// makes the session compile again and again.
ABELE_API const char *abele_session_warning(const abele_session *session);

// ---- Running ----

typedef struct {
    double loss;     // NaN when every label of the batch is ignored
    double accuracy; // from 0 to 1 for the two cross-entropies, otherwise NaN
    double count;    // how many terms the loss is the mean of
} abele_metrics;

// Computes the outputs. In a training session, batch norm and dropout are in inference mode.
ABELE_API abele_status abele_session_run(abele_session *session, const abele_tensor *inputs,
                                         size_t input_count, abele_error *err);

// As abele_session_run, and computes the loss. `target` is NULL with ABELE_LOSS_TENSOR.
ABELE_API abele_status abele_session_evaluate(abele_session *session, const abele_tensor *inputs,
                                              size_t input_count, const abele_tensor *target,
                                              abele_metrics *metrics, abele_error *err);

// One training step: forward, backward and update. A step that fails changes nothing. Once its
// program is compiled, a step allocates no memory. `metrics` may be NULL.
ABELE_API abele_status abele_session_step(abele_session *session, const abele_tensor *inputs,
                                          size_t input_count, const abele_tensor *target,
                                          abele_metrics *metrics, abele_error *err);

// Computes the outputs as abele_session_run does, and the watched gradients. It needs no loss, and
// changes nothing: its random numbers are those of the next run. Each of `upstream` names a tensor
// and holds the gradient that arrives there. With none, ones arrive at all floating-point outputs.
ABELE_API abele_status abele_session_backward(abele_session *session, const abele_tensor *inputs,
                                              size_t input_count, const abele_tensor *upstream,
                                              size_t upstream_count, abele_error *err);

// Takes effect at the next step, with no compile.
ABELE_API abele_status abele_session_set_learning_rate(abele_session *session, double rate,
                                                       abele_error *err);

// ---- Compiling ahead ----

typedef enum { ABELE_RUN, ABELE_EVALUATE, ABELE_STEP, ABELE_BACKWARD } abele_mode;

// Its pointers are valid until the session's next call.
typedef struct {
    size_t weight_bytes;     // weights and statistics
    size_t optimizer_bytes;  // moments and velocities
    size_t constant_bytes;   // constants of the program
    size_t activation_bytes; // the arena: activations, gradients and outputs
    size_t scratch_bytes;    // the kernels' packing buffers
    size_t kernel_count;
    size_t unreached_count;       // with ABELE_STEP,
    const char *const *unreached; // the trained weights that no gradient reaches
} abele_plan;

// Compiles the program for inputs of these shapes and types, and reports its memory plan. The
// memory itself is taken by the first call that runs it. `plan` may be NULL. The inputs' data is
// read only if a shape depends on it; where it is NULL, that gives ABELE_NEEDS_DATA.
ABELE_API abele_status abele_session_compile(abele_session *session, abele_mode mode,
                                             const abele_tensor *inputs, size_t input_count,
                                             const abele_tensor *target, abele_plan *plan,
                                             abele_error *err);

// The text form of the program that was last compiled or run. Valid until the session's next call.
ABELE_API abele_status abele_session_program_text(abele_session *session, const char **text,
                                                  abele_error *err);

// ---- Tensors ----

// Programs keep only what is asked for. These make later calls keep any tensor of the graph, or
// later steps and backward passes the gradient with respect to it.
ABELE_API abele_status abele_session_watch(abele_session *session, const char *name,
                                           abele_error *err);
ABELE_API abele_status abele_session_watch_gradient(abele_session *session, const char *name,
                                                    abele_error *err);

// A stored tensor as it is now, or an output or watched tensor of the last run, evaluation or step.
// The data is valid until the next call on the session that is not a read.
ABELE_API abele_status abele_session_read(abele_session *session, const char *name,
                                          abele_tensor *out, abele_error *err);

typedef enum { ABELE_TENSOR, ABELE_SEQUENCE, ABELE_NOTHING } abele_kind;

// A tensor is one item. An optional is what it holds, or ABELE_NOTHING.
typedef struct {
    abele_kind kind;
    size_t count;
    const abele_tensor *items;
} abele_value;

// As abele_session_read, for a name that may stand for a sequence or an optional.
ABELE_API abele_status abele_session_read_value(abele_session *session, const char *name,
                                                abele_value *out, abele_error *err);

// A watched gradient of the last step or backward pass, valid as long.
ABELE_API abele_status abele_session_read_gradient(abele_session *session, const char *name,
                                                   abele_tensor *out, abele_error *err);

// Sets the weight or statistic that `value` names.
ABELE_API abele_status abele_session_write(abele_session *session, const abele_tensor *value,
                                           abele_error *err);

// Writes the model with the session's weights, as abele_model_save does. A training session saves
// batch norm and dropout in inference mode.
ABELE_API abele_status abele_session_save(abele_session *session, const char *path,
                                          abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
