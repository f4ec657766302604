// What a run leaves for people: its log and its report. Only rank 0 writes them.
#ifndef AB_FIT_JOURNAL_H
#define AB_FIT_JOURNAL_H

#include "fit/log.h"
#include "report/curves.h"

// All zero records nothing.
typedef struct {
    abele_session *session; // a failure to write becomes its warning
    const abele_fit_options *options;
    ab_log log;
    ab_curves *curves;
    double reported_at; // in seconds of training

    // The curves so far as text, with which a checkpoint lets a resumed run draw them too.
    char *history;
    size_t epochs_size;              // the first part of it
    double seconds, earlier_seconds; // of training: in all, and before this call
} ab_journal;

// `checkpoint` and `resumed` are NULL for a new run. The caller closes *out, also after a failure.
abele_status ab_journal_open(abele_session *session, const abele_fit_options *options,
                             const ab_tensor_file *checkpoint, const ab_position *resumed,
                             ab_journal *out, abele_error *err);

void ab_journal_add(ab_journal *j, const abele_progress *progress);

// Brings the log up to date, and returns the journal's part of a checkpoint.
ab_note ab_journal_note(ab_journal *j);

void ab_journal_close(ab_journal *j, const abele_progress *last);

#endif
