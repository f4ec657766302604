// The command line, parsed.
#ifndef AB_CLI_ARGUMENTS_H
#define AB_CLI_ARGUMENTS_H

#include <limits.h>

#include "abele/abele.h"

typedef enum {
    NO_COMMAND,
    INSPECT,
    RUN,
    TRAIN,
    EVAL,
    BENCH,
    PROFILE,
    CHECK,
    COMMAND_COUNT
} command_id;

// A --freeze, --train or --untie.
typedef struct {
    abele_status (*apply)(abele_model *model, const char *pattern, abele_error *err);
    const char *pattern;
} edit;

// What was not given is zero, unless a default is stated.
typedef struct {
    command_id command;
    bool help, version, json, training, profile, resume, reinitialize;
    const char *model, *data, *validate, *output, *target, *loss, *from;
    const char *weights, *checkpoint, *cache;
    const char *trace, *log, *report;
    int precision;                      // by its place among the choices
    int optimizer;                      // an abele_optimizer_kind; Adam by default
    int pool;                           // an abele_pool
    int monitor;                        // 1 for the accuracy
    double learning_rate, weight_decay; // NaN by default
    double momentum, clip_norm;
    abele_schedule schedule;
    abele_early_stopping early_stopping;
    int64_t epochs, batch_size, classes, checkpoint_steps;
    int64_t replicas, accumulation, stages;
    bool shard_optimizer;
    uint64_t seed;
    abele_memory_options memory;
    edit *edits; // in the order given
    size_t edit_count;
    char beside_output[PATH_MAX]; // the checkpoint of a run that names none, if it is stopped
} arguments;

static inline const char *checkpoint_path(const arguments *args) {
    return args->checkpoint ? args->checkpoint : args->beside_output;
}

// The caller frees out->edits, also after a failure.
abele_status parse_arguments(int argc, char **argv, arguments *out, abele_error *err);

// Either path may be NULL, or name a file that is yet to be made.
bool is_same_file(const char *a, const char *b);

void print_help(command_id command);

#endif
