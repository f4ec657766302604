// Optimizers, and the settings of a training step that concern several weights.
#ifndef ABELE_OPTIMIZER_H
#define ABELE_OPTIMIZER_H

#include "abele/types.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    ABELE_SGD,
    ABELE_ADAM,
    ABELE_ADAMW,
    ABELE_ADAMAX,
    ABELE_LAMB,
    ABELE_ADAGRAD,
    ABELE_RMSPROP,
    ABELE_ADADELTA,
} abele_optimizer_kind;

// The numbers of an optimizer, in the order of its members.
typedef enum {
    ABELE_LEARNING_RATE,
    ABELE_WEIGHT_DECAY,
    ABELE_MOMENTUM,
    ABELE_DAMPENING,
    ABELE_VELOCITY_SCALING,
    ABELE_BETA1,
    ABELE_BETA2,
    ABELE_ALPHA,
    ABELE_EPS,
    ABELE_MAX_WEIGHT_NORM,
    ABELE_LOSS_SCALING,
    ABELE_SETTING_COUNT,
} abele_setting;

// Variants of the equations. With none, they are those of torch.optim.
enum {
    ABELE_MAXIMIZE = 1 << 0,
    ABELE_DECOUPLED_DECAY = 1 << 1, // as AdamW always has it, and LAMB by default; not for SGD

    ABELE_NESTEROV = 1 << 2,      // SGD
    ABELE_DAMPEN_ALWAYS = 1 << 3, // SGD: in the first step too, and without momentum
    // SGD: the velocity is stored with the next step's momentum and decay applied, so that
    // gradients can accumulate in it. It implies ABELE_DAMPEN_ALWAYS.
    ABELE_COMBINED_VELOCITY = 1 << 4,

    ABELE_AMSGRAD = 1 << 5,            // Adam, AdamW and LAMB
    ABELE_NO_BIAS_CORRECTION = 1 << 6, // those, and AdaMax
    ABELE_SCALED_MOMENTS = 1 << 7,     // likewise: moments are stored times the loss scaling
    ABELE_EPS_AFTER_MAX = 1 << 8,      // AdaMax: eps is added to the divisor, and is not stored

    ABELE_CENTERED = 1 << 9, // RMSProp
    // RMSProp as in TensorFlow: the mean square starts at 1, eps is under the root, and the
    // learning rate is inside the momentum.
    ABELE_TENSORFLOW = 1 << 10,

    ABELE_NARROW_STATE = 1 << 11, // state of no given type is half-precision where its weight is
};

#define ABELE_MAX_MOMENTS 3

// The members mean what they do in torch.optim. Each kind reads those that apply to it.
typedef struct {
    abele_optimizer_kind kind;
    double learning_rate, weight_decay;
    double momentum;         // SGD, Adagrad, RMSProp and Adadelta
    double dampening;        // SGD
    double velocity_scaling; // SGD: the velocity is stored times this
    double beta1, beta2;
    double alpha; // RMSProp, and Adadelta's rho
    double eps;
    double max_weight_norm; // LAMB: the cap on a weight's norm; 0 turns the trust ratio off
    // The backward pass starts from this, and the update divides by it. In a weight group it is not
    // read.
    double loss_scaling;
    unsigned variants;
    // The bit 1 << setting marks a number that can change with no compile. Others are compiled in.
    unsigned variable;
    // How state is stored. ABELE_NO_TYPE is the weight's type, or float32 for half precision.
    abele_dtype accumulator_type, moment_types[ABELE_MAX_MOMENTS];
} abele_optimizer;

// PyTorch's defaults for the optimizer, with a variable learning rate.
ABELE_API abele_optimizer abele_optimizer_defaults(abele_optimizer_kind kind);

// Fails for settings that a session would refuse.
ABELE_API abele_status abele_optimizer_check(const abele_optimizer *optimizer, abele_error *err);

typedef struct {
    const char *const *names;
    size_t count;
} abele_names;

// Weights with an optimizer of their own.
typedef struct {
    abele_names weights;
    abele_optimizer optimizer;
} abele_weight_group;

// Limits the joint L2 norm of some weights' gradients, as PyTorch's clip_grad_norm_ does.
typedef struct {
    abele_names weights; // with none, all of them
    double max_norm;
    // PopART's rule: no 1e-6 is added to the norm, and SGD clips its velocity or, if it has none,
    // the gradient with the loss scaling still in it.
    bool as_popart;
} abele_clipping;

// How the gradients of accumulated micro-batches and of replicas are combined.
typedef enum {
    ABELE_REDUCE_MEAN,
    ABELE_REDUCE_RUNNING_MEAN, // the same mean, which a narrow accumulator holds without overflow
    ABELE_REDUCE_SUM,
    // Each micro-batch weighs as many terms as its loss is the mean of or, if the loss is a tensor,
    // as its samples. In the standard dialect, ABELE_REDUCE_MEAN over several replicas is this.
    ABELE_REDUCE_BY_TERMS,
} abele_reduction;

typedef enum {
    ABELE_TRACK_NOTHING, // the loss scaling stays as it is set
    ABELE_TRACK_ALL,
    ABELE_TRACK_PRODUCTS, // the gradients that matmuls and convolutions make
    ABELE_TRACK_NAMED,
} abele_tracking;

// Automatic loss scaling. In every `period`-th update, from the first on, the scale halves if more
// than the share `threshold` of the tracked float16 gradients' elements reach `edge` times the
// largest float16, and otherwise doubles. An update whose gradients overflow is skipped, and halves
// the scale.
typedef struct {
    abele_tracking tracking;
    abele_names tensors; // with ABELE_TRACK_NAMED, those whose gradients count
    double edge, threshold;
    int64_t period;
} abele_auto_scaling;

#ifdef __cplusplus
}
#endif

#endif
