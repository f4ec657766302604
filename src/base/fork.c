#include "base/fork.h"

#include <stdatomic.h>
#include <time.h>

enum { FORKING = -1 };

static atomic_int lockers; // the locks that are held or awaited, or FORKING
static unsigned forks;
static pthread_t forker;

static void doze(void) { nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL); }

// A waiting fork holds no locker back, so locks may nest.
static void before_fork(void) {
    for (int none = 0; !atomic_compare_exchange_strong(&lockers, &none, FORKING); none = 0) doze();
}

static void in_parent(void) { lockers = 0; }

static void in_child(void) {
    lockers = 0;
    forks++;
    forker = pthread_self();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}

unsigned ab_forks(void) { return forks; }

bool ab_has_forked(void) { return forks > 0 && pthread_equal(forker, pthread_self()); }

void ab_lock(pthread_mutex_t *mutex) {
    for (;;) {
        int count = lockers;
        if (count == FORKING)
            doze();
        else if (atomic_compare_exchange_weak(&lockers, &count, count + 1))
            break;
    }
    pthread_mutex_lock(mutex);
}

void ab_unlock(pthread_mutex_t *mutex) {
    pthread_mutex_unlock(mutex);
    lockers--;
}
