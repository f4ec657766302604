// The commands and their flags, as tables.
#ifndef AB_CLI_FLAGS_H
#define AB_CLI_FLAGS_H

#include "arguments.h"

typedef struct {
    const char *name, *usage, *summary, *example;
} command_text;

extern const command_text command_texts[COMMAND_COUNT];

typedef enum {
    HEADING, // no flag, but the title of those that follow
    SWITCH,
    TEXT,
    CHOICE,
    CHOICES,
    COUNT,
    SEED,
    RATE,
    POSITIVE,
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

enum { MOST_FLAGS = 128 };

// It ends in one with no name.
extern const flag flags[];

static inline bool takes(command_id command, const flag *f) { return f->commands & OF(command); }

// Adds to the message of an unknown flag the one that was likely meant, or the commands that have
// it.
void suggest_flag(command_id command, const char *word, abele_error *err);

#endif
