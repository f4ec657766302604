// Building, compiling and running small IR programs in tests.
#ifndef AB_TEST_SUPPORT_PROGRAM_H
#define AB_TEST_SUPPORT_PROGRAM_H

#include "cpu/cpu.h"
#include "ir/build.h"
#include "runtime/program.h"

#define AB_TEST_MAX_TENSORS 64

#define AB_SHAPE(dtype, ...)                                                                       \
    ((ab_type){dtype, (int)AB_LEN(((int64_t[]){__VA_ARGS__})), {__VA_ARGS__}})

// A stream of seeded numbers.
typedef struct {
    uint64_t seed, drawn;
} ab_dice;

int64_t ab_roll(ab_dice *dice, int64_t low, int64_t high); // both included

typedef struct ab_trial ab_trial;

struct ab_trial {
    // ---- Set by the test ----
    void (*build)(ab_graph *g, ab_trial *trial);
    const void *context;
    ab_dice dice; // `build` and the inputs draw from it
    abele_dtype dtype;
    const ab_isa *isa; // NULL for the best
    int threads;       // 0 for 1
    unsigned disabled; // passes

    // ---- Results ----
    abele_error err;
    ab_graph graph;
    ab_program program;
    ab_device *device;
    ab_memory memory;
    ab_type input_types[AB_TEST_MAX_TENSORS], output_types[AB_TEST_MAX_TENSORS];
    void *inputs[AB_TEST_MAX_TENSORS], *states[AB_TEST_MAX_TENSORS];
    size_t input_count, output_count, state_count;
};

// Builds, compiles and runs. The trial is freed afterwards, whatever the status.
abele_status ab_trial_start(ab_trial *trial);
abele_status ab_trial_rerun(ab_trial *trial);
void ab_trial_free(ab_trial *trial);

// For `build`: an input or a state that is uniform in [low, high), with values that float32 holds.
ab_value *ab_trial_input(ab_trial *trial, ab_type type, double low, double high);
ab_value *ab_trial_state(ab_trial *trial, ab_type type, double low, double high);
void ab_trial_output(ab_trial *trial, ab_value *x);

// Appends the backward pass of `loss`, a floating-point tensor whose elements are summed.
// gradients[i] becomes the gradient with respect to wanted[i], or NULL if none reaches it.
void ab_differentiate(ab_graph *g, ab_value *loss, ab_value *const *wanted, size_t count,
                      ab_value **gradients);

// For `build`: adds the gradients of the sum of y times random weights as outputs.
void ab_trial_gradients(ab_trial *trial, ab_value *y, ab_value *const *wanted, size_t count);

double ab_trial_result(const ab_trial *trial, size_t output, int64_t index);

// The largest difference between the outputs of two trials, relative to the largest size in each
// output of `wanted` or to 1. NaN against a number is infinite.
double ab_trial_distance(const ab_trial *got, const ab_trial *wanted);

// How many nodes of the compiled program are of this primitive, not counting those in bodies.
int ab_trial_count(const ab_trial *trial, ab_op op);

// The machine's instruction sets, then AVX-512's tiles on generic vectors, then NULL. Under an
// emulator, ABELE_TEST_ISA names the one to test.
const ab_isa *ab_test_isa(size_t index);

// `sample` cases, or 10 times as many with ABELE_TEST_FULL. An emulator runs a quarter of them.
uint64_t ab_test_cases(uint64_t sample);

#endif
