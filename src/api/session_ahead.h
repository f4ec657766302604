// Letting the micro-batches of a pipeline overlap.
#ifndef AB_API_SESSION_AHEAD_H
#define AB_API_SESSION_AHEAD_H

#include "api/session.h"

// Gives the tensors of a micro-batch, counted from the next one. They need last only until the
// next call, and all have the shapes of the first.
typedef abele_status ab_supply_fn(void *context, int64_t ahead, ab_request *out, abele_error *err);

// Does the work of up to `count` micro-batches, but not beyond an update. The caller then makes
// them in order as in any session, which hands out their results or their failure. It does nothing
// outside a pipeline, or while some are left. Collective among the stages.
abele_status ab_run_ahead(abele_session *s, int64_t count, ab_supply_fn *supply, void *context,
                          abele_error *err);

// For a caller that stops early. If some are left, their batch is abandoned.
void ab_forget_ahead(abele_session *s);

#endif
