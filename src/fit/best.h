// Early stopping: judging epochs, and keeping the weights of the best.
#ifndef AB_FIT_BEST_H
#define AB_FIT_BEST_H

#include "base/swap.h"
#include "fit/resume.h"

static inline bool ab_keeps_best(const abele_early_stopping *e) {
    return e->keep_best || e->patience;
}

abele_status ab_check_early_stopping(const abele_fit_options *options, abele_loss loss,
                                     abele_error *err);

// Takes note of the validation of an epoch. True if it is the best so far.
bool ab_judge_epoch(const abele_early_stopping *e, ab_standing now, ab_position *position);

bool ab_is_out_of_patience(const abele_early_stopping *e, const ab_position *position);

// A second copy of the weights and statistics that training changes, laid out as the first. A large
// one lies in a temporary file, if there is room for that. All zero is none.
typedef struct {
    ab_arena arena;
    ab_copy *copies; // under their names in a checkpoint
    size_t count;
    char *data;
    size_t bytes;
    ab_swap file;
} ab_best;

// For a session whose step is compiled. The caller frees *out, also after a failure.
abele_status ab_best_create(abele_session *s, ab_best *out, abele_error *err);
void ab_best_free(ab_best *best);

// These two talk to no other rank.
void ab_best_keep(ab_best *best, const abele_session *s);
void ab_best_restore(const ab_best *best, abele_session *s);

abele_status ab_best_read(ab_best *best, abele_session *s, const ab_tensor_file *checkpoint,
                          abele_error *err);

#endif
