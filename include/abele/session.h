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

#include "abele/memory.h"
#include "abele/model.h"
#include "abele/optimizer.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct abele_session abele_session;
typedef struct abele_job abele_job;

// The losses are PyTorch's, with mean reduction. A final Softmax, LogSoftmax or Sigmoid of the
// model is taken into account: the cross-entropies that undo it start from its operand, so its
// result then has no gradient.
typedef enum {
    ABELE_LOSS_NONE,                 // the session is for inference
    ABELE_LOSS_CROSS_ENTROPY,        // the target holds labels (-100 is ignored) or probabilities
    ABELE_LOSS_BINARY_CROSS_ENTROPY, // the target holds values from 0 to 1
    ABELE_LOSS_MSE,
    ABELE_LOSS_L1,
    ABELE_LOSS_TENSOR, // the mean of a tensor of the model; there is no target
} abele_loss;

typedef enum {
    ABELE_STANDARD, // operators are as ONNX has them
    // In the others, a loss tensor is summed and need not be finite, only watched tensors are
    // computed, writing an initializer makes it state, and lists of weights may name any.
    ABELE_POPART,   // operators are as PopART has them, and a loss has one element
    ABELE_CAPTURED, // each batch norm and dropout says itself whether it trains, even in a step
} abele_dialect;

// An initializer whose first axis holds a value for each group of replicas. The model reads it
// without that axis, and each value is trained on its own group's gradients.
typedef struct {
    const char *name;
    const int64_t *group_of; // for each replica
} abele_grouped;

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
    // Optimisations to leave out, such as "cse,fuse", or "all". For finding faults. They are listed
    // in docs/architecture.md, and in the error for a name that is none.
    const char *disabled_passes;

    const abele_weight_group *groups; // other weights take `optimizer`
    size_t group_count;
    const abele_clipping *clippings; // no weight may be in two
    size_t clipping_count;
    abele_auto_scaling auto_scaling;

    // An update takes `accumulation` micro-batches on each of `replicas`; 0 is 1. Each step, or
    // each run of a session without a loss, is one micro-batch, and replicas take turns. They share
    // the weights, and have their own statistics and random numbers.
    int64_t accumulation, replicas;
    abele_reduction reduction;
    bool replica_accumulators; // one for each replica, for callers that read them
    const abele_grouped *grouped;
    size_t grouped_count;

    abele_dialect dialect;
    bool strided_groups;      // PopART's group norm puts channel c into group c mod groups
    bool stochastic_rounding; // to half precision, outside the bodies of loops and branches
    bool check_floats;        // a NaN or an overflow ends the run with ABELE_NOT_FINITE

    abele_memory_options memory;
    // ABELE_FLOAT16 or ABELE_BFLOAT16 stores a float32 model's weights, activations and optimizer
    // state in that type. Inputs, outputs and saved models stay float32. ABELE_NO_TYPE: as it is.
    abele_dtype precision;
    // A folder in which compiled programs are kept for other sessions and processes; may be NULL.
    const char *cache_folder;

    // The processes that train together, or NULL. Each runs `replicas` replicas.
    abele_job *job;
    // Above 0, each rank keeps and updates only its part of the optimizer state of weights with at
    // least this many elements.
    int64_t shard_from;
    int stages; // how many ranks share one replica of the model as a pipeline; 0 is 1

    // NULL, or asked ten times a second during a long call, on the calling thread: between
    // micro-batches and between the trips of a loop. It may read or save the session. True ends the
    // call with ABELE_INTERRUPTED, and the micro-batch that was under way has changed nothing.
    bool (*interrupt)(void *context);
    void *interrupt_context;
} abele_options;

// The session takes a snapshot: the model may be edited or freed afterwards. `options` may be NULL.
ABELE_API abele_status abele_session_create(const abele_model *model, const abele_options *options,
                                            abele_session **out, abele_error *err);

ABELE_API void abele_session_free(abele_session *session);

// A session can hold several models over one state: stored tensors of one name are one tensor, and
// new names bring new state. A weight that a step does not reach keeps its value and its optimizer
// state. Each model has its own watched names. The first model has the index 0, and is selected.
ABELE_API abele_status abele_session_add_model(abele_session *session, const abele_model *model,
                                               const char *loss_tensor, size_t *index,
                                               abele_error *err);
ABELE_API abele_status abele_session_select_model(abele_session *session, size_t index,
                                                  abele_error *err);

// Frees a model that is not selected, with its programs. Its state stays, and its index is reused.
ABELE_API abele_status abele_session_drop_model(abele_session *session, size_t index,
                                                abele_error *err);

// The snapshot of the selected model, for inspection. Its weights are those that the session began
// with.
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

// Replaces the options' optimizer if `group` is 0, or else that of weight group `group` - 1. State
// is kept, so only numbers may differ. A change to one that is not variable costs a compile.
ABELE_API abele_status abele_session_set_optimizer(abele_session *session, size_t group,
                                                   const abele_optimizer *optimizer,
                                                   abele_error *err);

// abele_session_set_optimizer for the learning rate of the options' optimizer.
ABELE_API abele_status abele_session_set_learning_rate(abele_session *session, double rate,
                                                       abele_error *err);

// ---- Compiling ahead ----

typedef enum { ABELE_RUN, ABELE_EVALUATE, ABELE_STEP, ABELE_BACKWARD } abele_mode;

// Its pointers are valid until the session's next call.
typedef struct {
    size_t weight_bytes;     // weights and statistics
    size_t optimizer_bytes;  // moments, velocities and accumulators
    size_t constant_bytes;   // constants of the program
    size_t activation_bytes; // the arena: activations, gradients and outputs
    size_t scratch_bytes;    // the kernels' packing buffers
    size_t kernel_count;
    bool draws;                   // it uses random numbers
    size_t unreached_count;       // with ABELE_STEP,
    const char *const *unreached; // the trained weights that no gradient reaches
    bool from_cache;              // the program was loaded, not compiled

    size_t live_bytes;      // the most of the arena that is in use at once
    size_t offloaded_bytes; // of all the above, those that a file keeps out of memory at the peak
    abele_recomputation recomputation; // as the options and the budget have set it,
    int64_t batch_slices;              // and likewise

    size_t program_bytes;       // the kernels' plans
    size_t shared_kernel_count; // the kernels that use the plan of an earlier one
} abele_plan;

// Compiles the program for inputs of these shapes and types, and reports its memory plan. The
// memory itself is taken by the first call that runs it. `plan` may be NULL. The inputs' data is
// read only if a shape depends on it; where it is NULL, that gives ABELE_NEEDS_DATA.
ABELE_API abele_status abele_session_compile(abele_session *session, abele_mode mode,
                                             const abele_tensor *inputs, size_t input_count,
                                             const abele_tensor *target, abele_plan *plan,
                                             abele_error *err);

// Takes the memory of the program that was last compiled, which its first run would otherwise do.
ABELE_API abele_status abele_session_reserve(abele_session *session, abele_error *err);

// The type of a name that abele_session_watch takes, in the program that was last compiled or run.
ABELE_API abele_status abele_session_describe(abele_session *session, const char *name,
                                              abele_tensor *out, abele_error *err);

// Whether that program reads the input of this name.
ABELE_API bool abele_session_reads_input(const abele_session *session, const char *name);

// The text form of the program that was last compiled or run. Valid until the session's next call.
ABELE_API abele_status abele_session_program_text(abele_session *session, const char **text,
                                                  abele_error *err);

// ---- Tensors ----

// Programs keep only what is asked for. These make later calls keep any tensor of the graph, or
// later steps and backward passes the gradient with respect to it. The first also takes PopART's
// names: "Gradient___" and a tensor's name, state (see state.h), and what an update computes.
ABELE_API abele_status abele_session_watch(abele_session *session, const char *name,
                                           abele_error *err);
ABELE_API abele_status abele_session_watch_gradient(abele_session *session, const char *name,
                                                    abele_error *err);

// A stored tensor or state as it is now, or an output or watched tensor of the last run, evaluation
// or step. The data is valid until the next call on the session that is not a read.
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

// Sets the weight, statistic or other state that `value` names, for all replicas.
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
