// Keeping a session to one thread at a time.
#ifndef AB_API_SESSION_HOLD_H
#define AB_API_SESSION_HOLD_H

#include <stdatomic.h>

#include "abele/session.h"
#include "base/status.h"

typedef struct {
    atomic_uintptr_t thread; // or 0
    atomic_uint forks;       // ab_forks() when it took hold
} ab_holder;

// Takes hold of the session, unless this thread has it. *taken becomes what
// ab_let_go must release. Within a run, only a call that `changes` nothing is let in.
abele_status ab_take_hold(const abele_session *s, bool changes, ab_holder **taken,
                          abele_error *err);

static inline void ab_let_go(ab_holder *const *taken) {
    if (*taken) atomic_store_explicit(&(*taken)->thread, 0, memory_order_release);
}

// Marks an `ab_holder *` that is let go at the end of its block.
#define AB_SCOPED_HOLD __attribute__((cleanup(ab_let_go)))

#define AB_ENTER_SESSION(s, changes, err)                                                          \
    if (!(s)) return ab_fail(err, ABELE_INVALID, "the session is NULL");                           \
    AB_SCOPED_HOLD ab_holder *session_hold = NULL;                                                 \
    AB_TRY(ab_take_hold(s, changes, &session_hold, err))

// Each public function begins with one of these, and then has the session until it returns.
#define AB_NEED_SESSION(s, err) AB_ENTER_SESSION(s, true, err)
#define AB_READ_SESSION(s, err) AB_ENTER_SESSION(s, false, err)

#endif
