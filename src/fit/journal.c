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

static const char history_key[] = "epochs for the report";

// Each member is 64 bits wide, and is noted by them.
static const size_t members[] = {
    offsetof(abele_progress, epoch),           offsetof(abele_progress, step),
    offsetof(abele_progress, training.loss),   offsetof(abele_progress, training.accuracy),
    offsetof(abele_progress, validation.loss), offsetof(abele_progress, validation.accuracy),
    offsetof(abele_progress, learning_rate),   offsetof(abele_progress, seconds),
};

enum { DIGITS = 16, ROW = DIGITS * AB_LEN(members), MOST_ROWS = 1024 };

// When it is full, every other epoch is dropped.
static void remember(ab_journal *j, const abele_progress *p) {
    if (j->history_size == (size_t)MOST_ROWS * ROW) {
        j->history_size /= 2;
        for (size_t at = 0; at < j->history_size; at += ROW)
            memmove(j->history + at, j->history + 2 * at, ROW);
    }
    for (size_t i = 0; i < AB_LEN(members); i++, j->history_size += DIGITS) {
        uint64_t bits;
        memcpy(&bits, (const char *)p + members[i], sizeof bits);
        snprintf(j->history + j->history_size, DIGITS + 1, "%016" PRIx64, bits);
    }
}

static abele_status recall(ab_journal *j, const char *history, abele_error *err) {
    size_t size = strspn(history, "0123456789abcdef");
    if (history[size] || size % ROW)
        return ab_fail(err, ABELE_INVALID, "the checkpoint's %s are damaged", history_key);
    while (*history) {
        abele_progress p = {.event = ABELE_FIT_EPOCH};
        for (size_t i = 0; i < AB_LEN(members); i++, history += DIGITS) {
            char digits[DIGITS + 1] = "";
            memcpy(digits, history, DIGITS);
            uint64_t bits = strtoull(digits, NULL, 16);
            memcpy((char *)&p + members[i], &bits, sizeof bits);
        }
        p.epochs = p.epoch;
        p.steps = p.step;
        remember(j, &p);
        AB_TRY(ab_curves_add(j->curves, &p, err));
    }
    return ABELE_OK;
}

ab_note ab_journal_note(ab_journal *j) {
    abele_error cause;
    if (j->session) warn_if(j, ab_log_flush(&j->log, &cause), &cause);
    return (ab_note){history_key, j->history ? j->history : ""};
}

// ---- A run ----

abele_status ab_journal_check(const abele_session *session, const abele_fit_options *o,
                              abele_error *err) {
    const char *paths[] = {o->log, o->report, o->checkpoint};
    for (size_t i = 0; i < AB_LEN(paths); i++)
        for (size_t k = 0; k < i; k++)
            if (paths[i] && paths[k] && strcmp(paths[i], paths[k]) == 0)
                return ab_fail(err, ABELE_INVALID,
                               "the log, the report and the checkpoint each need a file of their "
                               "own, but two are '%s'",
                               paths[i]);
    bool reports = o->report && abele_job_rank(session->world) == 0;
    return reports ? abele_check_writable(o->report, err) : ABELE_OK;
}

abele_status ab_journal_open(abele_session *session, const abele_fit_options *o,
                             const ab_tensor_file *checkpoint, const ab_position *resumed,
                             ab_journal *out, abele_error *err) {
    *out = (ab_journal){0};
    if (abele_job_rank(session->world) != 0) return ABELE_OK;
    if (o->report) {
        out->curves = ab_curves_create();
        out->history = calloc((size_t)MOST_ROWS * ROW + 1, 1);
        if (!out->curves || !out->history) return ab_no_memory(err);
        const char *history = checkpoint ? ab_names_get(&checkpoint->notes, history_key) : NULL;
        if (history) AB_TRY(recall(out, history, err));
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
    warn_if(j, ab_curves_add(j->curves, p, &cause), &cause);
    if (p->event == ABELE_FIT_EPOCH) remember(j, p);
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
