// Checking a model's gradients, and the optimisations of its program.
#ifndef ABELE_CHECK_H
#define ABELE_CHECK_H

#include "abele/fit.h"
#include "abele/model.h"

#ifdef __cplusplus
extern "C" {
#endif

// All zero is the defaults.
typedef struct {
    uint64_t seed; // of generated inputs, of the directions that are tried, and of dropout
    // How many samples to take from the data, or to generate. 0: the model's fixed batch if that is
    // above 1, or else all of the data, or 2 generated ones where the batch is free.
    int64_t batch_size;
    bool training; // batch norm and dropout are as in a training step, not as the model has them
    int threads;   // as in abele_options, like the next two
    bool (*interrupt)(void *context);
    void *interrupt_context;
} abele_check_options;

typedef struct {
    bool agrees;
    char node[256];     // the first node that disagrees, or else the first uncertain one, or ""
    char message[1024]; // what was found there, with the values

    bool finite;      // all floating-point outputs are; elements that are not cannot be checked
    size_t gradients; // the weights and inputs that a gradient reaches
    size_t nodes;     // the nodes that it passes through. Of those,
    size_t ruled;     // these pass it straight through or stop it, and were held to that rule,
    size_t uncertain; // and for these, finite differences were too coarse to tell
} abele_check_report;

// Compares the gradients by the trained weights and the floating-point inputs with finite
// differences in float64, and the optimised program with the unoptimised one. A disagreement is no
// error: it is in the report. Kinks, ties and what rounding can explain are no disagreements.
//
// Arrays match inputs as in abele/fit.h or, if the model takes a sequence or an optional, as in
// abele/session.h. With `data` NULL, inputs are generated. `options` may be NULL.
ABELE_API abele_status abele_check(const abele_model *model, const abele_data *data,
                                   const abele_check_options *options, abele_check_report *report,
                                   abele_error *err);

#ifdef __cplusplus
}
#endif

#endif
