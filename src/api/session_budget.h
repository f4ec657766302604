// Keeping a session within its memory budget.
#ifndef AB_API_SESSION_BUDGET_H
#define AB_API_SESSION_BUDGET_H

#include "api/session.h"

// Compiles the fastest program for s->feeds that fits the budget. `missed` is as for
// ab_find_program. The caller frees *out with ab_free_program.
abele_status ab_build_within_budget(abele_session *s, abele_mode mode, const ab_compiled *missed,
                                    ab_compiled **out, abele_error *err);

// Resident bytes at a program's peak.
typedef struct {
    size_t state, arena, other; // the last are scratch, constants and copies of inputs
    size_t foreign;             // what the process holds beside those, with a margin
} ab_footprint;

static inline size_t ab_own_bytes(ab_footprint f) { return f.state + f.arena + f.other; }
static inline size_t ab_all_bytes(ab_footprint f) { return ab_own_bytes(f) + f.foreign; }

ab_footprint ab_footprint_of(const abele_session *s, const ab_compiled *c);

bool ab_fits_budget(const abele_session *s, ab_footprint needs);

// About what the process will hold beside the session's state and arenas while it compiles.
size_t ab_bytes_to_compile(const abele_session *s);

// Fails with the bytes that a program needs, and its largest tensors.
abele_status ab_refuse_program(const abele_session *s, const ab_compiled *c, ab_footprint needs,
                               abele_error *err);

#endif
