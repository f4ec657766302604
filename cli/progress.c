#include "progress.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "text.h"

#define SECONDS_BETWEEN_BARS 0.1
#define SECONDS_BETWEEN_LINES 10.0
enum { BAR_WIDTH = 20 };

typedef struct {
    char text[96];
} phrase;

static phrase metrics_text(const char *prefix, const abele_metrics *metrics) {
    phrase out;
    if (isnan(metrics->accuracy))
        snprintf(out.text, sizeof out.text, "%sloss %.4g", prefix, metrics->loss);
    else
        snprintf(out.text, sizeof out.text, "%sloss %.4g  %saccuracy %.2f%%", prefix, metrics->loss,
                 prefix, 100 * metrics->accuracy);
    return out;
}

// A resumed run may validate before it has timed a step.
static phrase time_left(const abele_progress *p) {
    phrase out = {""};
    if (!isnan(p->seconds_left))
        snprintf(out.text, sizeof out.text, "  %s left", duration_text(ceil(p->seconds_left)).text);
    return out;
}

display new_display(void) {
    const char *kind = getenv("TERM");
    return (display){.on_terminal = isatty(STDOUT_FILENO) && !(kind && strcmp(kind, "dumb") == 0)};
}

static int terminal_width(void) {
    struct winsize size;
    return ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col ? size.ws_col : 80;
}

void clear_bar(display *d) {
    if (d->bar_visible) printf("\r\033[K");
    d->bar_visible = false;
}

// The bar takes the room that the figures leave. A line that wrapped could not be redrawn.
static void show_bar(display *d, const abele_progress *p) {
    char line[256];
    int width = terminal_width();
    int length = snprintf(line, sizeof line, "epoch %" PRId64 "/%" PRId64 "  %s%s", p->epoch,
                          p->epochs, metrics_text("", &p->training).text, time_left(p).text);
    int room = width - 4 - length < BAR_WIDTH ? width - 4 - length : BAR_WIDTH;
    printf("\r");
    if (room > 0) {
        int done = (int)(room * ((double)p->step / (double)p->steps));
        putchar('[');
        for (int i = 0; i < room; i++) putchar(i < done ? '#' : '.');
        printf("] ");
    }
    printf("%.*s\033[K", width - 1, line);
    d->bar_visible = true;
}

static void show_line(const abele_progress *p) {
    printf("epoch %" PRId64 "/%" PRId64 "  step %" PRId64 "/%" PRId64 "  %s", p->epoch, p->epochs,
           p->step, p->steps, metrics_text("", &p->training).text);
    if (p->event == ABELE_FIT_EPOCH && p->validation.count > 0)
        printf("  %s", metrics_text("validation ", &p->validation).text);
    printf("%s\n", time_left(p).text);
}

void show_progress(display *d, const abele_progress *progress) {
    double waited = progress->seconds - d->shown_at;
    if (progress->event == ABELE_FIT_EPOCH) {
        clear_bar(d);
        show_line(progress);
    } else if (d->on_terminal && (!d->bar_visible || waited >= SECONDS_BETWEEN_BARS)) {
        show_bar(d, progress);
    } else if (waited >= SECONDS_BETWEEN_LINES) {
        show_line(progress);
    } else {
        return;
    }
    d->shown_at = progress->seconds;
    fflush(stdout);
}

void show_outcome(const abele_progress *last) {
    if (last->stops_early) printf("stopped early, after epoch %" PRId64 "\n", last->epoch);
    if (last->best_epoch)
        printf("kept the best, epoch %" PRId64 ": %s\n", last->best_epoch,
               metrics_text("validation ", &last->best).text);
}
