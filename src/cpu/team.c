#include "cpu/team.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/arena.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/type.h"

// A wait spins, then yields, then sleeps. The first two last a few hundred microseconds together,
// which covers the gap between the steps of a training loop.
enum { SPINS = 1000, YIELDS = 500 };

// A yield to a busy process gives away a whole time slice, which at each barrier would be ruin.
// After one that takes this long, nobody yields for so many times as long.
#define SLOW_YIELD_SECONDS 5e-4
#define ABSTINENCE 50
#define LONGEST_ABSTINENCE_SECONDS 1.0

// What spins in place of the yields lasts this long.
#define LONG_SPIN_SECONDS 2e-4

// Threads arrive at a barrier in squads, whose last arrives for all. Each count is a cache line
// that they pass from hand to hand, so two short rounds are faster than one long one.
enum { SQUAD = 8 };

typedef struct {
    alignas(AB_ALIGNMENT) atomic_uint arrived; // of the squad with this number
    // The rest is of the thread with this number.
    alignas(AB_ALIGNMENT) ab_team *team;
    pthread_t thread;
    int index;
    bool spins;
    atomic_int core; // where it was last seen
} member;

struct ab_team {
    alignas(AB_ALIGNMENT) atomic_uint arrived;
    alignas(AB_ALIGNMENT) atomic_uint barriers_passed;
    alignas(AB_ALIGNMENT) atomic_uint jobs_posted;
    ab_job_fn *job; // NULL tells the threads to end
    void *context;
    alignas(AB_ALIGNMENT) atomic_int sleepers;
    alignas(AB_ALIGNMENT) _Atomic double yields_from;
    int size, started;
    bool fits_cores;
    unsigned forks;
    member members[];
};

static void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

static bool spin(const atomic_uint *counter, unsigned seen) {
    for (int i = 0; i < SPINS; i++) {
        if (*counter != seen) return true;
        relax();
    }
    return false;
}

static int note_core(member *self) {
    int core = sched_getcpu();
    if (core != self->core) self->core = core;
    return core;
}

// Beside a busy process, the system may put two threads on one core. Spinning then only keeps the
// awaited one from running.
static bool has_own_core(member *self) {
    const ab_team *team = self->team;
    if (!team->fits_cores) return false;
    int core = note_core(self);
    for (int i = 0; core >= 0 && i < team->size; i++)
        if (i != self->index && team->members[i].core == core) return false;
    return true;
}

static bool give_way(member *self, const atomic_uint *counter, unsigned seen) {
    ab_team *team = self->team;
    double start = ab_now(), before = start;
    for (int i = 0; i < YIELDS && *counter == seen && before >= team->yields_from; i++) {
        sched_yield();
        double now = ab_now(), pause = ABSTINENCE * (now - before);
        if (now - before > SLOW_YIELD_SECONDS)
            team->yields_from =
                now + (pause < LONGEST_ABSTINENCE_SECONDS ? pause : LONGEST_ABSTINENCE_SECONDS);
        before = now;
    }
    while (self->spins && *counter == seen && ab_now() - start < LONG_SPIN_SECONDS)
        spin(counter, seen);
    return *counter != seen;
}

static void wait_for_change(member *self, atomic_uint *counter, unsigned seen) {
    ab_team *team = self->team;
    if (self->spins && spin(counter, seen)) return;
    bool spins = has_own_core(self);
    if (spins != self->spins) self->spins = spins;
    if (give_way(self, counter, seen)) return;
    team->sleepers++;
    while (*counter == seen) syscall(SYS_futex, counter, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
    team->sleepers--;
    note_core(self);
}

// The atomics are sequentially consistent: a thread that is about to sleep either sees the new
// count, or is seen among the sleepers.
static void advance(ab_team *team, atomic_uint *counter) {
    ++*counter;
    if (team->sleepers > 0) syscall(SYS_futex, counter, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static bool arrives_last(atomic_uint *arrived, int64_t count) {
    if (count > 1 && ++*arrived < count) return false;
    if (count > 1) atomic_store_explicit(arrived, 0, memory_order_relaxed);
    return true;
}

void ab_team_barrier(ab_team *team, int thread) {
    unsigned passed = team->barriers_passed;
    int squad = thread / SQUAD, size = team->size;
    if (arrives_last(&team->members[squad].arrived, ab_min64(SQUAD, size - squad * SQUAD)) &&
        arrives_last(&team->arrived, ab_ceil_div(size, SQUAD)))
        advance(team, &team->barriers_passed);
    else
        wait_for_change(&team->members[thread], &team->barriers_passed, passed);
}

static void *serve(void *argument) {
    member *self = argument;
    ab_team *team = self->team;
    for (unsigned done = 0;; done++) {
        wait_for_change(self, &team->jobs_posted, done);
        if (!team->job) return NULL;
        note_core(self);
        team->job(team->context, self->index);
        ab_team_barrier(team, self->index);
    }
}

void ab_team_run(ab_team *team, ab_job_fn *job, void *context) {
    team->job = job;
    team->context = context;
    advance(team, &team->jobs_posted);
    note_core(&team->members[0]);
    job(context, 0);
    ab_team_barrier(team, 0);
}

static size_t team_bytes(int size) { return sizeof(ab_team) + (size_t)size * sizeof(member); }

abele_status ab_team_start(int size, int cores, ab_team **out, abele_error *err) {
    ab_team *team = ab_buffer_alloc(team_bytes(size));
    if (!team) return ab_no_memory(err);
    team->size = size;
    team->fits_cores = size <= cores;
    team->forks = ab_forks();
    for (int i = 0; i < size; i++)
        team->members[i] = (member){.team = team, .index = i, .core = -1};

    // Signals are the program's business, so they go to its own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (!failure && team->started < size - 1) {
        member *next = &team->members[team->started + 1];
        failure = pthread_create(&next->thread, NULL, serve, next);
        team->started += !failure;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        ab_team_stop(team);
        return ab_fail(err, ABELE_NO_MEMORY, "cannot start %d threads: %s", size,
                       strerror(failure));
    }
    *out = team;
    return ABELE_OK;
}

bool ab_team_is_orphaned(const ab_team *team) { return team->forks != ab_forks(); }

void ab_team_stop(ab_team *team) {
    if (!team) return;
    if (!ab_team_is_orphaned(team)) {
        team->job = NULL;
        advance(team, &team->jobs_posted);
        for (int i = 1; i <= team->started; i++) pthread_join(team->members[i].thread, NULL);
    }
    ab_buffer_free(team, team_bytes(team->size));
}
