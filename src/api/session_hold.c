#include "api/session_hold.h"

#include "api/session.h"
#include "base/fork.h"

abele_status ab_take_hold(const abele_session *s, bool changes, ab_holder **taken,
                          abele_error *err) {
    ab_holder *holder = (ab_holder *)&s->holder;
    uintptr_t self = (uintptr_t)pthread_self(), found = 0;
    if (atomic_compare_exchange_strong(&holder->thread, &found, self)) {
        atomic_store_explicit(&holder->forks, ab_forks(), memory_order_relaxed);
        *taken = holder;
        if (s->device) ab_put_off_interrupts(s->device);
        return ABELE_OK;
    }
    // A child's new thread may have the identity of one that stayed behind.
    if (holder->forks != ab_forks() && !(found == self && ab_has_forked()))
        return ab_fail(err, ABELE_BUSY,
                       "another thread was using the session when the process forked, so the "
                       "child has it halfway through a call");
    if (found != self) return ab_fail(err, ABELE_BUSY, "another thread is using the session");
    if (changes && s->device && s->device->is_running)
        return ab_fail(err, ABELE_BUSY,
                       "the session is in the middle of a run, and can only be read or saved");
    return ABELE_OK;
}
