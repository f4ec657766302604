// Showing how training goes: a bar on a terminal, and plain lines anywhere else.
#ifndef AB_CLI_PROGRESS_H
#define AB_CLI_PROGRESS_H

#include "abele/abele.h"

typedef struct {
    bool on_terminal;
    double shown_at; // in seconds of training
    bool bar_visible;
} display;

display new_display(void);

void show_progress(display *d, const abele_progress *progress);

// Says whether training stopped early, and which epoch it kept.
void show_outcome(const abele_progress *last);

// Leaves the cursor on an empty line.
void clear_bar(display *d);

#endif
