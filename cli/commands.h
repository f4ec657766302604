// The commands, and what they share.
#ifndef AB_CLI_COMMANDS_H
#define AB_CLI_COMMANDS_H

#include "arguments.h"
#include "text.h"

typedef abele_status command_fn(const arguments *args, const abele_model *model, abele_error *err);
command_fn inspect_command, run_command, train_command, eval_command, bench_command,
    profile_command, check_command;

// Loads the model and applies the flags that change it. The caller frees *out, also after a
// failure.
abele_status open_model(const arguments *args, abele_model **out, abele_error *err);

// The options of a session that only runs the model.
abele_options inference_options(const arguments *args);

// The options of a session that trains as the flags say. With no --loss, the loss is the mean of
// the outputs.
abele_options training_options(const arguments *args);

// abele_session_create, which explains a --loss that it does not know.
abele_status create_trainer(const abele_model *model, const abele_options *options,
                            abele_session **out, abele_error *err);

typedef struct {
    size_t tensors;
    int64_t values;
} weight_count;

weight_count count_trained(const abele_model *model);

int64_t element_count(const abele_tensor *tensor);
size_t planned_bytes(const abele_plan *plan);

// Inputs that the model accepts, with no data.
typedef struct {
    abele_tensor *tensors;
    size_t count;
    int64_t batch;
} example_inputs;

// For --batch-size or, without it, for `usual_batch` where the model allows that. The caller frees
// out->tensors, also after a failure.
abele_status make_examples(const arguments *args, const abele_model *model, int64_t usual_batch,
                           example_inputs *out, abele_error *err);

#endif
