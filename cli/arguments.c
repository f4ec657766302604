#include "arguments.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "flags.h"
#include "text.h"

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

// For the first word of a list that is no choice.
static void suggest_choice(const char *text, const char *choices, abele_error *err) {
    char words[256], names[256], *rest = words, *word;
    snprintf(words, sizeof words, "%s", text);
    snprintf(names, sizeof names, "%s", choices);
    int known;
    do word = strsep(&rest, ",");
    while (word && parse_choice(word, choices, &known));
    abele_suggestion meant = {.word = word};
    for (rest = names; rest;) abele_suggest(&meant, strsep(&rest, "|"));
    abele_add_suggestion(err, &meant);
}

static abele_status set_value(const flag *f, const char *text, arguments *args, abele_error *err) {
    void *member = (char *)args + f->offset;
    const char *needed = NULL;
    switch (f->kind) {
    case HEADING: break;
    case SWITCH: *(bool *)member = true; break;
    case TEXT: *(const char **)member = text; break;
    case CHOICE: needed = parse_choice(text, f->value, member) ? NULL : f->value; break;
    case CHOICES: needed = parse_choices(text, f->value, member) ? NULL : f->value; break;
    case COUNT: needed = parse_count(text, member) ? NULL : "a whole number from 1"; break;
    case SEED: needed = parse_whole(text, member) ? NULL : "a whole number from 0"; break;
    case RATE: needed = parse_rate(text, member) ? NULL : "a finite number from 0"; break;
    case POSITIVE:
        needed =
            parse_rate(text, member) && *(double *)member > 0 ? NULL : "a finite number above 0";
        break;
    case SIZE:
        needed = abele_parse_bytes(text, member, NULL) ? "a size such as 6GiB or 500MB" : NULL;
        break;
    case FREEZE: args->edits[args->edit_count++] = (edit){abele_model_freeze, text}; break;
    case UNFREEZE: args->edits[args->edit_count++] = (edit){abele_model_train, text}; break;
    case UNTIE: args->edits[args->edit_count++] = (edit){abele_model_untie, text}; break;
    }
    if (!needed) return ABELE_OK;
    set_error(err, ABELE_INVALID, "%s takes %s, not '%s'", f->name, needed, text);
    if (f->kind == CHOICE || f->kind == CHOICES) suggest_choice(text, f->value, err);
    return ABELE_INVALID;
}

// ---- Words ----

typedef struct {
    char **next; // ends in NULL
    arguments *args;
    bool given[MOST_FLAGS];
} parser;

static abele_status parse_flag(parser *p, const char *word, abele_error *err) {
    command_id command = p->args->command;
    size_t length = strcspn(word, "=");
    char name[128];
    snprintf(name, sizeof name, "%.*s", (int)length, word);
    const flag *f = flags;
    while (f->name && !(takes(command, f) && strcmp(f->name, name) == 0)) f++;
    if (!f->name) {
        set_error(err, ABELE_INVALID, "unknown flag '%s'", name);
        size_t bare = strlen(err->message);
        suggest_flag(command, name, err);
        if (err->message[bare]) return ABELE_INVALID;
        return refuse(err, "%s; see 'abele %s%s--help'", err->message,
                      command ? command_texts[command].name : "", command ? " " : "");
    }
    p->given[f - flags] = true;

    const char *value = word[length] ? word + length + 1 : NULL;
    if (f->kind == SWITCH)
        return value ? refuse(err, "%s takes no value", f->name) : set_value(f, "", p->args, err);
    if (!value && *p->next && strncmp(*p->next, "--", 2) != 0) value = *p->next++;
    if (!value || !*value) return refuse(err, "%s needs a value: %s", f->name, f->value);
    return set_value(f, value, p->args, err);
}

static abele_status want_command(const char *problem, const char *word, abele_error *err) {
    set_error(err, ABELE_INVALID, "%s; the commands are", problem);
    abele_suggestion meant = {.word = word};
    for (command_id i = INSPECT; i < COMMAND_COUNT; i++) {
        const char *before = i == INSPECT ? "" : i + 1 < COMMAND_COUNT ? "," : " and";
        set_error(err, ABELE_INVALID, "%s%s %s", err->message, before, command_texts[i].name);
        abele_suggest(&meant, command_texts[i].name);
    }
    abele_add_suggestion(err, &meant);
    return meant.nearest ? ABELE_INVALID : refuse(err, "%s; see 'abele --help'", err->message);
}

static abele_status parse_command(const char *word, arguments *args, abele_error *err) {
    for (command_id i = INSPECT; i < COMMAND_COUNT; i++)
        if (strcmp(word, command_texts[i].name) == 0) args->command = i;
    if (args->command != NO_COMMAND) return ABELE_OK;
    char problem[256];
    snprintf(problem, sizeof problem, "unknown command '%.200s'", word);
    return want_command(problem, word, err);
}

static abele_status parse_word(parser *p, const char *word, abele_error *err) {
    arguments *args = p->args;
    if (strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 ||
        (args->command == NO_COMMAND && strcmp(word, "help") == 0))
        args->help = true;
    else if (strcmp(word, "--version") == 0)
        args->version = true;
    else if (word[0] == '-')
        return parse_flag(p, word, err);
    else if (args->command == NO_COMMAND)
        return parse_command(word, args, err);
    else if (args->model)
        return refuse(err, "'%s' is one argument too many: the model is '%s'; quote any pattern",
                      word, args->model);
    else
        args->model = word;
    return ABELE_OK;
}

// ---- The whole line ----

// What a flag that was given lacks to have an effect, or NULL.
static const char *lack_of(const flag *f, const arguments *a) {
    const abele_early_stopping *stopping = &a->early_stopping;
    abele_schedule_kind schedule = a->schedule.kind;
    switch (f->offset) {
    case AT(from):
    case AT(pool): return a->classes ? NULL : "--head CLASSES, as it applies to a new head";
    case AT(resume):
        return a->checkpoint || access(a->beside_output, F_OK) == 0 ? NULL : "--checkpoint FILE";
    case AT(checkpoint_steps): return a->checkpoint ? NULL : "--checkpoint FILE";
    case AT(momentum):
        return a->optimizer == ABELE_SGD || a->optimizer >= ABELE_ADAGRAD
                   ? NULL
                   : "--optimizer sgd, rmsprop, adagrad or adadelta";
    case AT(schedule.min_rate):
        return schedule == ABELE_SCHEDULE_COSINE || schedule == ABELE_SCHEDULE_LINEAR
                   ? NULL
                   : "--schedule cosine or linear";
    case AT(schedule.step_size):
    case AT(schedule.gamma): return schedule == ABELE_SCHEDULE_STEP ? NULL : "--schedule step";
    case AT(early_stopping.patience):
    case AT(early_stopping.keep_best): return a->validate ? NULL : "--validate FILE";
    case AT(early_stopping.min_delta): return stopping->patience ? NULL : "--patience N";
    case AT(monitor):
        return stopping->patience || stopping->keep_best ? NULL : "--patience N or --keep-best";
    default: return NULL;
    }
}

bool is_same_file(const char *a, const char *b) {
    struct stat first, second;
    if (!a || !b) return false;
    if (stat(a, &first) != 0 || stat(b, &second) != 0) return strcmp(a, b) == 0;
    return S_ISREG(first.st_mode) && first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// The output may take the place of a file of its own kind.
static bool output_clashes(const arguments *args) {
    const char *output = args->output;
    if (args->command == RUN)
        return is_same_file(output, args->model) || is_same_file(output, args->weights);
    return is_same_file(output, args->data) || is_same_file(output, args->validate);
}

// A checkpoint may be the source of the weights.
static abele_status check_files(const arguments *args, abele_error *err) {
    const struct {
        const char *flag, *path;
    } files[] = {
        {"--log", args->log}, {"--report", args->report}, {"--checkpoint", args->checkpoint},
        {NULL, args->model},  {NULL, args->data},         {NULL, args->validate},
        {NULL, args->output}};
    for (size_t i = 0; files[i].flag; i++) {
        bool clashes =
            files[i].path != args->checkpoint && is_same_file(files[i].path, args->weights);
        for (size_t k = i + 1; k < LEN(files); k++)
            clashes = clashes || is_same_file(files[i].path, files[k].path);
        if (clashes)
            return refuse(err, "%s needs a file of its own, not '%s'", files[i].flag,
                          files[i].path);
    }
    if (output_clashes(args))
        return refuse(err, "--output needs a file of its own, not '%s'", args->output);
    return ABELE_OK;
}

static abele_status check_complete(const parser *p, abele_error *err) {
    const arguments *args = p->args;
    if (args->command == NO_COMMAND) return want_command("a command is needed", NULL, err);
    const command_text *command = &command_texts[args->command];
    if (!args->model)
        return refuse(err, "a model is needed: abele %s %s", command->name, command->usage);
    for (const flag *f = flags; f->name; f++) {
        bool given = p->given[f - flags];
        if (f->required && takes(args->command, f) && !given)
            return refuse(err, "%s needs %s %s: %s", command->name, f->name, f->value, f->help);
        const char *lack = given ? lack_of(f, args) : NULL;
        if (lack) return refuse(err, "%s needs %s", f->name, lack);
    }
    return check_files(args, err);
}

abele_status parse_arguments(int argc, char **argv, arguments *out, abele_error *err) {
    *out = (arguments){.optimizer = ABELE_ADAM, .learning_rate = NAN, .weight_decay = NAN};
    out->edits = calloc((size_t)argc + 1, sizeof *out->edits);
    if (!out->edits) return no_memory(err);
    parser p = {.next = argv + (argc > 0), .args = out};
    while (*p.next && !(out->help && out->command) && !out->version)
        TRY(parse_word(&p, *p.next++, err));
    if (out->output)
        snprintf(out->beside_output, sizeof out->beside_output, "%s.ckpt", out->output);
    return out->help || out->version ? ABELE_OK : check_complete(&p, err);
}
