#include "fit/journal.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "abele/job.h"

#define SECONDS_BETWEEN_REPORTS 10.0

static void warn_if(const ab_journal *j, abele_status status, const abele_error *cause) {
    char *warning = j->session->warning;
    if (status != ABELE_OK)
        snprintf(warning, sizeof j->session->warning, "%.*s", (int)sizeof j->session->warning - 1,
                 cause->message);
}

// ---- The history ----

static const char history_key[] = "curves for the report";

// Each member is 64 bits wide, and is noted by them.
static const size_t members[] = {
    offsetof(abele_progress, epoch),           offsetof(abele_progress, step),
    offsetof(abele_progress, training.loss),   offsetof(abele_progress, training.accuracy),
    offsetof(abele_progress, validation.loss), offsetof(abele_progress, validation.accuracy),
    offsetof(abele_progress, learning_rate),   offsetof(abele_progress, seconds),
};

// The history is a row for each epoch, a space, the seconds so far, and the record of the steps.
enum { WORD = 8, DIGITS = 2 * WORD, ROW = DIGITS * AB_LEN(members), MOST_ROWS = 1024 };
enum { HISTORY_BYTES = MOST_ROWS * ROW + 1 + DIGITS + 2 * AB_MOST_STEP_BYTES + 1 };
static const char hexadecimal[] = "0123456789abcdef";

static char *put_word(char *text, const void *word) {
    uint64_t bits;
    memcpy(&bits, word, WORD);
    snprintf(text, DIGITS + 1, "%016" PRIx64, bits);
    return text + DIGITS;
}

static const char *get_word(const char *text, void *word) {
    char digits[DIGITS + 1] = "";
    memcpy(digits, text, DIGITS);
    uint64_t bits = strtoull(digits, NULL, 16);
    memcpy(word, &bits, WORD);
    return text + DIGITS;
}

// When it is full, every other epoch is dropped.
static void remember(ab_journal *j, const abele_progress *p) {
    if (j->epochs_size == (size_t)MOST_ROWS * ROW) {
        j->epochs_size /= 2;
        for (size_t at = 0; at < j->epochs_size; at += ROW)
            memmove(j->history + at, j->history + 2 * at, ROW);
    }
    for (size_t i = 0; i < AB_LEN(members); i++, j->epochs_size += DIGITS)
        put_word(j->history + j->epochs_size, (const char *)p + members[i]);
}

static bool recall_steps(ab_journal *j, const char *text) {
    size_t digits = strspn(text, hexadecimal), size = 0;
    if (text[digits] || !digits || digits % DIGITS || digits > DIGITS + 2 * AB_MOST_STEP_BYTES)
        return false;
    text = get_word(text, &j->earlier_seconds);
    j->seconds = j->earlier_seconds;
    char *bytes = j->history + j->epochs_size; // free until the next epoch or checkpoint
    for (; *text; size += WORD) text = get_word(text, bytes + size);
    return ab_curves_take_steps(j->curves, bytes, size);
}

static abele_status recall(ab_journal *j, const char *history, abele_error *err) {
    size_t size = strspn(history, hexadecimal);
    bool has_rows = history[size] == ' ' && size % ROW == 0;
    while (has_rows && *history != ' ') {
        abele_progress p = {.event = ABELE_FIT_EPOCH};
        for (size_t i = 0; i < AB_LEN(members); i++)
            history = get_word(history, (char *)&p + members[i]);
        p.epochs = p.epoch;
        p.steps = p.step;
        remember(j, &p);
        AB_TRY(ab_curves_add(j->curves, &p, err));
    }
    if (has_rows && recall_steps(j, history + 1)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "the checkpoint's %s are damaged", history_key);
}

ab_note ab_journal_note(ab_journal *j) {
    abele_error cause;
    if (j->session) warn_if(j, ab_log_flush(&j->log, &cause), &cause);
    if (!j->history) return (ab_note){history_key, ""};
    size_t size;
    const char *steps = ab_curves_steps(j->curves, &size);
    j->history[j->epochs_size] = ' ';
    char *end = put_word(j->history + j->epochs_size + 1, &j->seconds);
    for (size_t at = 0; at < size; at += WORD) end = put_word(end, steps + at);
    return (ab_note){history_key, j->history};
}

// ---- A run ----

abele_status ab_journal_open(abele_session *session, const abele_fit_options *o,
                             const ab_tensor_file *checkpoint, const ab_position *resumed,
                             ab_journal *out, abele_error *err) {
    *out = (ab_journal){0};
    if (abele_job_rank(session->world) != 0) return ABELE_OK;
    if (o->report) {
        out->curves = ab_curves_create();
        out->history = malloc(HISTORY_BYTES);
        if (!out->curves || !out->history) return ab_no_memory(err);
        const char *history = checkpoint ? ab_names_get(&checkpoint->notes, history_key) : NULL;
        if (history && *history) AB_TRY(recall(out, history, err));
    }
    if (o->log) AB_TRY(ab_log_open(&out->log, o->log, resumed, err));
    out->session = session;
    out->options = o;
    return ABELE_OK;
}

static void save_report(ab_journal *j, const abele_progress *p) {
    abele_error cause;
    warn_if(j, ab_curves_save(j->curves, j->options->report, p->best_epoch, &cause), &cause);
    j->reported_at = p->seconds;
}

void ab_journal_add(ab_journal *j, const abele_progress *p) {
    if (!j->session || (p->event != ABELE_FIT_STEP && p->event != ABELE_FIT_EPOCH)) return;
    abele_error cause;
    warn_if(j, ab_log_add(&j->log, p, j->options->validation != NULL, &cause), &cause);
    if (!j->curves) return;
    abele_progress whole = *p;
    j->seconds = whole.seconds += j->earlier_seconds;
    warn_if(j, ab_curves_add(j->curves, &whole, &cause), &cause);
    if (p->event == ABELE_FIT_EPOCH) remember(j, &whole);
    if (p->seconds - j->reported_at >= SECONDS_BETWEEN_REPORTS) save_report(j, p);
}

void ab_journal_close(ab_journal *j, const abele_progress *last) {
    abele_error cause;
    if (j->session) warn_if(j, ab_log_flush(&j->log, &cause), &cause);
    if (j->session && j->curves) save_report(j, last);
    ab_log_close(&j->log);
    ab_curves_free(j->curves);
    free(j->history);
}
