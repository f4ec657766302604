#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "text.h"

static const struct {
    const char *name, *usage, *summary, *example;
} commands[] = {
    [INSPECT] = {"inspect", "MODEL [--json]",
                 "Show a model's inputs, outputs, operators, weights and planned memory.",
                 "inspect model.onnx --freeze '*' --head 4"},
    [RUN] = {"run", "MODEL --data in.npz --output out.npz", "Compute a model's outputs.",
             "run model.onnx --data images.npz --output logits.npz"},
    [TRAIN] = {"train", "MODEL --data train.npz --loss LOSS --output trained.onnx",
               "Train a model and save it.",
               "train model.onnx --data train.npz --validate test.npz --loss cross-entropy \\\n"
               "      --epochs 5 --output trained.onnx"},
    [BENCH] = {"bench", "MODEL [--train]", "Time inference or a training step on generated inputs.",
               "bench model.onnx --train --batch-size 64"},
    [PROFILE] = {"profile", "MODEL [--train] --output report.html",
                 "Write a page and a trace of where time and memory go, on generated inputs.",
                 "profile model.onnx --train --batch-size 64 --output report.html"},
    [CHECK] = {"check", "MODEL [--data in.npz]",
               "Compare gradients with finite differences, and optimised results with plain ones.",
               "check model.onnx --data train.npz --batch-size 2"},
};

typedef enum {
    SWITCH,
    TEXT,
    CHOICE,
    CHOICES,
    COUNT,
    SEED,
    RATE,
    SIZE,
    FREEZE,
    UNFREEZE,
    UNTIE
} value_kind;

typedef struct {
    const char *name;
    const char *value; // its placeholder; for a CHOICE, the names in the order of their numbers
    value_kind kind;
    size_t offset;
    unsigned commands; // those that take the flag
    bool required;
    const char *help;
} flag;

#define AT(member) offsetof(arguments, member)
#define OF(command) (1U << (command))
#define TIMERS (OF(BENCH) | OF(PROFILE))
#define EDITORS (OF(INSPECT) | OF(TRAIN) | TIMERS)
#define WORKERS (OF(RUN) | OF(TRAIN) | TIMERS)

static const flag flags[] = {
    {"--json", NULL, SWITCH, AT(json), OF(INSPECT), false, "print JSON"},
    {"--train", NULL, SWITCH, AT(training), TIMERS, false, "time a training step"},
    {"--profile", NULL, SWITCH, AT(profile), OF(BENCH), false,
     "list the kernels, with their time and share of this machine's peaks"},
    {"--train", NULL, SWITCH, AT(training), OF(CHECK), false,
     "batch norm and dropout as in a training step"},
    {"--data", "FILE", TEXT, AT(data), OF(CHECK), false,
     "a .npz file with the inputs (default: generated ones)"},
    {"--data", "FILE", TEXT, AT(data), OF(RUN) | OF(TRAIN), true,
     "a .npz file; arrays match inputs by name"},
    {"--validate", "FILE", TEXT, AT(validate), OF(TRAIN), false, "data to score after each epoch"},
    {"--target", "NAME", TEXT, AT(target), OF(TRAIN), false, "the array to learn (default: y)"},
    {"--loss", "LOSS", TEXT, AT(loss), OF(TRAIN), true,
     "cross-entropy, binary-cross-entropy, mse, l1, or a tensor's name"},
    {"--optimizer", "sgd|adam|adamw|adamax|lamb|adagrad|rmsprop|adadelta", CHOICE, AT(optimizer),
     EDITORS, false, "(default: adam)"},
    {"--lr", "X", RATE, AT(learning_rate), OF(TRAIN), false, "the learning rate (default: 0.001)"},
    {"--epochs", "N", COUNT, AT(epochs), OF(TRAIN), false, "passes over the data (default: 1)"},
    {"--batch-size", "N", COUNT, AT(batch_size), OF(INSPECT), false,
     "the batch to plan memory for (default: 1)"},
    {"--batch-size", "N", COUNT, AT(batch_size), OF(RUN), false,
     "samples in one call (default: all)"},
    {"--batch-size", "N", COUNT, AT(batch_size), OF(TRAIN), false,
     "(default: 32, or the model's fixed batch if that is above 1)"},
    {"--batch-size", "N", COUNT, AT(batch_size), TIMERS, false,
     "(default: 1, and 32 with --train)"},
    {"--batch-size", "N", COUNT, AT(batch_size), OF(CHECK), false,
     "the first samples of the data (default: all, or 2 generated ones)"},
    {"--seed", "N", SEED, AT(seed), OF(CHECK), false,
     "of generated inputs, directions and dropout (default: 0)"},
    {"--seed", "N", SEED, AT(seed), OF(TRAIN), false,
     "of shuffling, dropout and a new head (default: 0)"},
    {"--freeze", "PATTERN", FREEZE, 0, EDITORS | OF(CHECK), false,
     "keep the matching weights as they are; * and ? are wildcards"},
    {"--train", "PATTERN", UNFREEZE, 0, OF(INSPECT) | OF(TRAIN), false,
     "train the matching tensors; a later pattern overrides an earlier one"},
    {"--untie", "PATTERN", UNTIE, 0, EDITORS, false,
     "give each use of a shared weight its own copy"},
    {"--head", "CLASSES", COUNT, AT(classes), EDITORS, false, "put a new classifier on the model"},
    {"--from", "TENSOR", TEXT, AT(from), EDITORS, false,
     "the head's features (default: the first output)"},
    {"--pool", "mean|first", CHOICE, AT(pool), EDITORS, false,
     "how the head pools a sequence (default: mean)"},
    {"--replicas", "N", COUNT, AT(replicas), OF(TRAIN), false,
     "replicas in each process; a batch is divided among those of all ranks"},
    {"--accumulation", "N", COUNT, AT(accumulation), OF(TRAIN), false,
     "micro-batches into which a replica cuts its share of a batch"},
    {"--shard-optimizer", NULL, SWITCH, AT(shard_optimizer), OF(TRAIN), false,
     "under mpirun, divide the optimizer's state among the ranks"},
    {"--stages", "N", COUNT, AT(stages), OF(TRAIN), false,
     "under mpirun, cut the model into a pipeline over N ranks"},
    {"--weights", "FILE", TEXT, AT(weights), OF(RUN) | OF(TRAIN), false,
     "take the weights from a safetensors file or a checkpoint"},
    {"--checkpoint", "FILE", TEXT, AT(checkpoint), OF(TRAIN), false,
     "keep all state there after each epoch, and on Ctrl-C or SIGTERM"},
    {"--checkpoint-steps", "N", COUNT, AT(checkpoint_steps), OF(TRAIN), false,
     "also after every N steps"},
    {"--resume", NULL, SWITCH, AT(resume), OF(TRAIN), false,
     "go on from the checkpoint, until --epochs are done in all"},
    {"--memory", "SIZE", SIZE, AT(memory.budget), WORKERS, false,
     "the most to keep resident, such as 6GiB (default: the machine's memory)"},
    {"--recompute", "cheap|norms|segments|stages|all", CHOICE, AT(memory.recomputation),
     OF(TRAIN) | TIMERS, false, "activations to compute again, not store (default: cheap)"},
    {"--offload", "weights|optimizer|accumulators|activations", CHOICES, AT(memory.offload.kinds),
     WORKERS, false, "keep these in a file between their uses; several with commas"},
    {"--offload-folder", "FOLDER", TEXT, AT(memory.offload.folder), WORKERS, false,
     "where that file is (default: $ABELE_OFFLOAD_DIR, or the temporary folder)"},
    {"--batch-slices", "N", COUNT, AT(memory.batch_slices), WORKERS, false,
     "work on a batch in this many pieces (default: 1)"},
    {"--precision", "float32|float16|bfloat16", CHOICE, AT(precision), WORKERS | OF(INSPECT), false,
     "how a float32 model's weights, activations and optimizer state are stored"},
    {"--cache", "FOLDER", TEXT, AT(cache), WORKERS, false,
     "keep compiled programs there (default: $ABELE_CACHE_DIR)"},
    {"--trace", "FILE", TEXT, AT(trace), OF(PROFILE), false,
     "the trace for Perfetto (default: NAME.trace.json beside NAME.html)"},
    {"--output", "FILE", TEXT, AT(output), OF(PROFILE), true, "the page, in HTML"},
    {"--output", "FILE", TEXT, AT(output), OF(RUN), true,
     "where to write the result; untouched on failure"},
    {"--output", "FILE", TEXT, AT(output), OF(TRAIN), true,
     "the model, or its weights if FILE is .safetensors; untouched on failure"},
};

enum { HELP_COLUMN = 30 };

static bool takes(command_id command, const flag *f) { return f->commands & OF(command); }

void print_help(command_id command) {
    if (command == NO_COMMAND) {
        printf("Abele trains ONNX models on the CPU.\n\n");
        for (size_t i = INSPECT; i < LEN(commands); i++)
            printf("  abele %s %s\n      %s\n", commands[i].name, commands[i].usage,
                   commands[i].summary);
        printf("\n'abele COMMAND --help' lists a command's flags, and 'abele --version' the "
               "version.\nABELE_NUM_THREADS sets the number of threads.\n");
        return;
    }
    printf("usage: abele %s %s\n\n%s\n\n", commands[command].name, commands[command].usage,
           commands[command].summary);
    for (const flag *f = flags; f < flags + LEN(flags); f++) {
        if (!takes(command, f)) continue;
        int written = printf("  %s %s", f->name, f->value ? f->value : "");
        if (written >= HELP_COLUMN) printf("\n");
        printf("%*s%s\n", written < HELP_COLUMN ? HELP_COLUMN - written : HELP_COLUMN, "", f->help);
    }
    printf("\nExample:\n  abele %s\n", commands[command].example);
}

// ---- Values ----

static bool parse_whole(const char *text, uint64_t *out) {
    char *end;
    errno = 0;
    *out = strtoull(text, &end, 10);
    return isdigit((unsigned char)text[0]) && !*end && errno == 0;
}

static bool parse_count(const char *text, int64_t *out) {
    uint64_t value;
    if (!parse_whole(text, &value) || value < 1 || value > INT64_MAX) return false;
    *out = (int64_t)value;
    return true;
}

static bool parse_rate(const char *text, double *out) {
    char *end;
    *out = strtod(text, &end);
    return end != text && !*end && isfinite(*out) && *out >= 0;
}

static bool parse_choice(const char *text, const char *choices, int *out) {
    for (*out = 0; *choices; ++*out) {
        size_t length = strcspn(choices, "|");
        if (length == strlen(text) && strncmp(text, choices, length) == 0) return true;
        choices += length + (choices[length] == '|');
    }
    return false;
}

// Adds the bit of each choice in a list with commas.
static bool parse_choices(const char *text, const char *choices, unsigned *bits) {
    do {
        char word[32] = "";
        size_t length = strcspn(text, ",");
        int choice;
        if (length < sizeof word) memcpy(word, text, length);
        if (!parse_choice(word, choices, &choice)) return false;
        *bits |= 1U << choice;
        text += length;
    } while (*text++);
    return true;
}

static abele_status set_value(const flag *f, const char *text, arguments *args, abele_error *err) {
    void *member = (char *)args + f->offset;
    const char *needed = NULL;
    switch (f->kind) {
    case SWITCH: *(bool *)member = true; break;
    case TEXT: *(const char **)member = text; break;
    case CHOICE: needed = parse_choice(text, f->value, member) ? NULL : f->value; break;
    case CHOICES: needed = parse_choices(text, f->value, member) ? NULL : f->value; break;
    case COUNT: needed = parse_count(text, member) ? NULL : "a whole number from 1"; break;
    case SEED: needed = parse_whole(text, member) ? NULL : "a whole number from 0"; break;
    case RATE: needed = parse_rate(text, member) ? NULL : "a finite number from 0"; break;
    case SIZE:
        needed = abele_parse_bytes(text, member, NULL) ? "a size such as 6GiB or 500MB" : NULL;
        break;
    case FREEZE: args->edits[args->edit_count++] = (edit){abele_model_freeze, text}; break;
    case UNFREEZE: args->edits[args->edit_count++] = (edit){abele_model_train, text}; break;
    case UNTIE: args->edits[args->edit_count++] = (edit){abele_model_untie, text}; break;
    }
    return needed ? refuse(err, "%s takes %s, not '%s'", f->name, needed, text) : ABELE_OK;
}

// ---- Words ----

typedef struct {
    char **next; // ends in NULL
    arguments *args;
    bool given[LEN(flags)];
} parser;

static abele_status parse_flag(parser *p, const char *word, abele_error *err) {
    size_t length = strcspn(word, "=");
    const flag *f = flags;
    while (f < flags + LEN(flags) && !(takes(p->args->command, f) && strlen(f->name) == length &&
                                       strncmp(f->name, word, length) == 0))
        f++;
    if (f == flags + LEN(flags))
        return refuse(err, "unknown flag '%.*s'; see 'abele %s --help'", (int)length, word,
                      commands[p->args->command].name);
    p->given[f - flags] = true;

    const char *value = word[length] ? word + length + 1 : NULL;
    if (f->kind == SWITCH)
        return value ? refuse(err, "%s takes no value", f->name) : set_value(f, "", p->args, err);
    if (!value && *p->next && strncmp(*p->next, "--", 2) != 0) value = *p->next++;
    if (!value || !*value) return refuse(err, "%s needs a value: %s", f->name, f->value);
    return set_value(f, value, p->args, err);
}

static abele_status parse_command(const char *word, arguments *args, abele_error *err) {
    for (size_t i = INSPECT; i < LEN(commands); i++)
        if (strcmp(word, commands[i].name) == 0) args->command = (command_id)i;
    if (args->command != NO_COMMAND) return ABELE_OK;
    return refuse(err,
                  "unknown %s '%s'; the commands are inspect, run, train, bench, profile and check",
                  word[0] == '-' ? "flag" : "command", word);
}

static abele_status parse_word(parser *p, const char *word, abele_error *err) {
    arguments *args = p->args;
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0)
        args->help = true;
    else if (strcmp(word, "--version") == 0)
        args->version = true;
    else if (args->command == NO_COMMAND)
        return parse_command(word, args, err);
    else if (word[0] == '-')
        return parse_flag(p, word, err);
    else if (args->model)
        return refuse(err, "'%s' is one argument too many: the model is '%s'; quote any pattern",
                      word, args->model);
    else
        args->model = word;
    return ABELE_OK;
}

static abele_status check_complete(const parser *p, abele_error *err) {
    const arguments *args = p->args;
    if (args->command == NO_COMMAND)
        return refuse(err, "a command is needed: inspect, run, train, bench, profile or check; see "
                           "'abele --help'");
    const char *name = commands[args->command].name;
    if (!args->model)
        return refuse(err, "a model is needed: abele %s %s", name, commands[args->command].usage);
    for (size_t i = 0; i < LEN(flags); i++) {
        const flag *f = &flags[i];
        if (f->required && takes(args->command, f) && !p->given[i])
            return refuse(err, "%s needs %s %s: %s", name, f->name, f->value, f->help);
        bool shapes_head = f->offset == AT(from) || f->offset == AT(pool);
        if (shapes_head && p->given[i] && !args->classes)
            return refuse(err, "%s applies to a new head, so it needs --head CLASSES", f->name);
        bool of_checkpoint = f->offset == AT(checkpoint_steps) ||
                             (f->offset == AT(resume) && access(args->beside_output, F_OK) != 0);
        if (of_checkpoint && p->given[i] && !args->checkpoint)
            return refuse(err, "%s needs --checkpoint FILE", f->name);
    }
    const char *others[] = {args->model, args->data, args->validate, args->output};
    for (size_t i = 0; args->checkpoint && i < LEN(others); i++)
        if (others[i] && strcmp(others[i], args->checkpoint) == 0)
            return refuse(err, "--checkpoint needs a file of its own, not '%s'", others[i]);
    return ABELE_OK;
}

abele_status parse_arguments(int argc, char **argv, arguments *out, abele_error *err) {
    *out = (arguments){.optimizer = ABELE_ADAM, .learning_rate = NAN};
    out->edits = calloc((size_t)argc + 1, sizeof *out->edits);
    if (!out->edits) return no_memory(err);
    parser p = {.next = argv + (argc > 0), .args = out};
    while (*p.next && !out->help && !out->version) TRY(parse_word(&p, *p.next++, err));
    if (out->output)
        snprintf(out->beside_output, sizeof out->beside_output, "%s.ckpt", out->output);
    return out->help || out->version ? ABELE_OK : check_complete(&p, err);
}
