// Finding the samples that training would stumble on.
#ifndef AB_FIT_SCREEN_H
#define AB_FIT_SCREEN_H

#include "fit/batches.h"

// Fails, naming the sample, if the session would refuse a label or an index of the data set.
// What is valid is the session's to say, so this shows it the samples that hold each array's
// extreme values. It changes the current batch.
abele_status ab_screen(abele_session *session, ab_batches *batches, ab_arena *arena,
                       abele_error *err);

// Adds to the message where the current batch, which ab_batches_select made of `order` and `first`,
// holds a NaN or an infinity, if it does.
void ab_explain_not_finite(const ab_batches *batches, const int64_t *order, int64_t first,
                           abele_error *err);

#endif
