// abele --help
#include <string.h>

#include "flags.h"
#include "text.h"

enum { HELP_COLUMN = 28, WIDTH = 100 };

static void print_commands(void) {
    printf("Abele trains ONNX models on the CPU.\n\n");
    for (const command_text *c = command_texts + 1; c < command_texts + COMMAND_COUNT; c++)
        printf("  abele %s %s\n      %s\n", c->name, c->usage, c->summary);
    printf("\n'abele COMMAND --help' lists a command's flags, and 'abele --version' the version.\n"
           "ABELE_NUM_THREADS sets the number of threads.\n");
}

static void print_flag(const flag *f) {
    int column = printf("  %s %s", f->name, f->value ? f->value : "");
    for (const char *rest = f->help; *rest; column = 0) {
        if (column >= HELP_COLUMN) column = printf("\n") - 1;
        size_t length = strlen(rest);
        if (length > WIDTH - HELP_COLUMN)
            for (length = WIDTH - HELP_COLUMN; rest[length] != ' ';) length--;
        printf("%*s%.*s\n", HELP_COLUMN - column, "", (int)length, rest);
        rest += length + (rest[length] == ' ');
    }
}

static void print_flags(command_id command) {
    const command_text *c = &command_texts[command];
    printf("usage: abele %s %s\n\n%s\n\n", c->name, c->usage, c->summary);
    const char *heading = NULL;
    for (const flag *f = flags; f->name; f++) {
        if (f->kind == HEADING) heading = f->name;
        if (!takes(command, f)) continue;
        if (heading) printf("\n%s:\n", heading);
        heading = NULL;
        print_flag(f);
    }
}

void print_help(command_id command) {
    if (command == NO_COMMAND)
        print_commands();
    else
        print_flags(command);
    printf("\nExample:\n  abele %s\n",
           command_texts[command == NO_COMMAND ? TRAIN : command].example);
}
