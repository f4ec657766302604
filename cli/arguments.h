// The command line: its commands, their flags and their help.
#ifndef AB_CLI_ARGUMENTS_H
#define AB_CLI_ARGUMENTS_H

#include <limits.h>

#include "abele/abele.h"

typedef enum { NO_COMMAND, INSPECT, RUN, TRAIN, BENCH, PROFILE, CHECK } command_id;

// A --freeze, --train or --untie.
typedef struct {
    abele_status (*apply)(abele_model *model, const char *pattern, abele_error *err);
    const char *pattern;
} edit;

// What was not given is zero, unless a default is stated.
typedef struct {
    command_id command;
    bool help, version, json, training, profile, resume;
    const char *model, *data, *validate, *output, *target, *loss, *from;
    const char *weights, *checkpoint, *cache;
    const char *trace;
    int precision;        // by its place among the choices
    int optimizer;        // an abele_optimizer_kind; Adam by default
    int pool;             // an abele_pool
    double learning_rate; // NaN by default
    int64_t epochs, batch_size, classes, checkpoint_steps;
    int64_t replicas, accumulation, stages;
    bool shard_optimizer;
    uint64_t seed;
    abele_memory_options memory;
    edit *edits; // in the order given
    size_t edit_count;
    char
        beside_output[PATH_MAX]; // where a run that names no checkpoint leaves one if it is stopped
} arguments;

static inline const char *checkpoint_path(const arguments *args) {
    return args->checkpoint ? args->checkpoint : args->beside_output;
}

// The caller frees out->edits, also after a failure.
abele_status parse_arguments(int argc, char **argv, arguments *out, abele_error *err);

void print_help(command_id command);

#endif
