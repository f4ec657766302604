// The page of a training run: its loss, accuracy and learning rate.
#ifndef AB_REPORT_CURVES_H
#define AB_REPORT_CURVES_H

#include "abele/fit.h"

// It does not grow with the steps: neighbours are averaged once there are a few hundred.
typedef struct ab_curves ab_curves;

// NULL when memory runs out.
ab_curves *ab_curves_create(void);
void ab_curves_free(ab_curves *curves);

// Takes note of an ABELE_FIT_STEP or ABELE_FIT_EPOCH, and of no other event.
abele_status ab_curves_add(ab_curves *curves, const abele_progress *progress, abele_error *err);

enum { AB_MOST_STEP_BYTES = 32768 };

// The record of the steps as bytes, from which other curves can go on. They take it after the
// epochs and before any step, and give false if it is damaged.
const void *ab_curves_steps(const ab_curves *curves, size_t *size);
bool ab_curves_take_steps(ab_curves *curves, const void *bytes, size_t size);

// Replaces `path` atomically with the page of the run so far. `kept_epoch` is the one whose
// weights the run ends with if they were chosen as the best, and otherwise 0.
abele_status ab_curves_save(const ab_curves *curves, const char *path, int64_t kept_epoch,
                            abele_error *err);

#endif
