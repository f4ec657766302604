// A session's state by name: all that training needs to resume with the same bits.
//
// Optimizer state has PopART's names, each a prefix and the weight's name:
//
//   Accl___    SGD's combined velocity
//   Accl1___   SGD's velocity; Adam's first moment; the sum or mean of squares of the others
//   Accl2___   Adam's second moment; RMSProp's mean; Adadelta's mean squared step
//   Accl3___   AMSGrad's largest second moment; the momentum of Adagrad, RMSProp and Adadelta
//   Step___    the number of updates, where the equations use it
//   Accum___   the gradients accumulated so far
//
// State starts from an initializer of its name, if the model has one. An initializer of any type
// that a node updates is state too, once a program is compiled.
//
// In a job, every rank must call abele_session_save_checkpoint, and rank 0 writes the file. Every
// rank must also make any call that reads optimizer state which is sharded.
#ifndef ABELE_STATE_H
#define ABELE_STATE_H

#include "abele/session.h"

#ifdef __cplusplus
extern "C" {
#endif

// A uint64 scalar that starts as the seed. Setting it to a value that it had repeats the draws.
#define ABELE_RANDOM_STATE "randomSeed___"

typedef enum {
    ABELE_MODEL_STATE, // weights and statistics
    ABELE_OPTIMIZER_STATE,
    ABELE_ACCUMULATOR_STATE, // it matters only between the micro-batches of one update
    ABELE_GENERATOR_STATE,
} abele_state_kind;

typedef struct {
    abele_tensor tensor; // without data
    abele_state_kind kind;
    const char *weight; // whose optimizer state it is, or NULL
    bool is_idle;       // no step that was compiled so far gives that weight a gradient
    int64_t copies;     // above 1 if each replica has its own
} abele_state;

// Returns false once `index` is past the end.
ABELE_API bool abele_session_state(const abele_session *session, size_t index, abele_state *out);

// In place of a replica's number.
enum { ABELE_EVERY_REPLICA = -1, ABELE_AS_CREATED = -2 };

// Copies a replica's state, or the value ABELE_AS_CREATED, to `to`, which holds `bytes`.
ABELE_API abele_status abele_session_get_state(abele_session *session, const char *name,
                                               int64_t replica, void *to, size_t bytes,
                                               abele_error *err);

// Sets the state that `value` names, for ABELE_EVERY_REPLICA or for one that has its own copy.
ABELE_API abele_status abele_session_set_state(abele_session *session, const abele_tensor *value,
                                               int64_t replica, abele_error *err);

// Gives all ranks of the session's job the state of rank `root`, but for what is sharded. Every
// rank calls it. Making the session and its first step do so too, from rank 0.
ABELE_API abele_status abele_session_broadcast(abele_session *session, int root, abele_error *err);

// Writes `model` unchanged but for the first replica's state of these names, which replaces or adds
// initializers. NULL stands for the session's model, and for all the state that a session on the
// file needs to go on with the same bits.
ABELE_API abele_status abele_session_save_state(abele_session *session, const abele_model *model,
                                                const abele_names *names, const char *path,
                                                abele_error *err);

// ---- Files of state alone, in the safetensors format ----
//
// They are written atomically and a slab at a time. A load that fails changes nothing.

// All state, with a version and a checksum: a session that loads it goes on with the same bits.
ABELE_API abele_status abele_session_save_checkpoint(abele_session *session, const char *path,
                                                     abele_error *err);

// The model, the loss and the kind of optimizer must be those of the session that saved it. The
// optimizer's numbers stay this session's own.
ABELE_API abele_status abele_session_load_checkpoint(abele_session *session, const char *path,
                                                     abele_error *err);

// The weights and statistics of the first replica, under their names.
ABELE_API abele_status abele_session_save_weights(abele_session *session, const char *path,
                                                  abele_error *err);

// Sets weights and statistics from any safetensors file, converting floating-point types. The
// file's other tensors are ignored. It must hold all of the session's or, if `partial`, at least
// one.
ABELE_API abele_status abele_session_load_weights(abele_session *session, const char *path,
                                                  bool partial, abele_error *err);

// ---- Executables: compiled programs, without state ----

// Writes the programs that the session keeps. It leaves out one that calls a custom operator, or
// depends on the values of its inputs.
ABELE_API abele_status abele_session_save_executable(abele_session *session, const char *path,
                                                     abele_error *err);

// From now on the session takes a program from this file where the model, the options, the shapes,
// the instruction set and the threads are the same, and compiles any other; see abele_plan's
// `from_cache`. It fails for a file that is damaged, or of another build. An executable is code:
// load only those that you trust.
ABELE_API abele_status abele_session_load_executable(abele_session *session, const char *path,
                                                     abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
