#include "cpu/team.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

#include "base/arena.h"
#include "base/fork.h"
#include "base/type.h"

// A wait spins, then yields, then sleeps. The first two last a few hundred microseconds together,
// which covers the gap between the steps of a training loop.
enum { SPINS = 1000, YIELDS = 500 };

// Threads arrive at a barrier in squads, whose last arrives for all. Each count is a cache line
// that they pass from hand to hand, so two short rounds are faster than one long one.
enum { SQUAD = 8 };

typedef struct {
    alignas(AB_ALIGNMENT) atomic_uint arrived; // of the squad with this number
    ab_team *team;
    pthread_t thread;
    int index;
} member;

struct ab_team {
    alignas(AB_ALIGNMENT) atomic_uint arrived;
    alignas(AB_ALIGNMENT) atomic_uint barriers_passed;
    alignas(AB_ALIGNMENT) atomic_uint jobs_posted;
    ab_job_fn *job; // NULL tells the threads to end
    void *context;
    alignas(AB_ALIGNMENT) atomic_int sleepers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    int size, started, spins;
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

static void wait_for_change(ab_team *team, const atomic_uint *counter, unsigned seen) {
    for (int i = 0; i < team->spins + YIELDS; i++) {
        if (*counter != seen) return;
        if (i < team->spins)
            relax();
        else
            sched_yield();
    }
    pthread_mutex_lock(&team->lock);
    team->sleepers++;
    while (*counter == seen) pthread_cond_wait(&team->wake, &team->lock);
    team->sleepers--;
    pthread_mutex_unlock(&team->lock);
}

// The atomics are sequentially consistent: a thread that is about to sleep either sees the new
// count, or is seen among the sleepers.
static void advance(ab_team *team, atomic_uint *counter) {
    ++*counter;
    if (team->sleepers == 0) return;
    pthread_mutex_lock(&team->lock);
    pthread_cond_broadcast(&team->wake);
    pthread_mutex_unlock(&team->lock);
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
        wait_for_change(team, &team->barriers_passed, passed);
}

static void *serve(void *argument) {
    const member *self = argument;
    ab_team *team = self->team;
    for (unsigned done = 0;; done++) {
        wait_for_change(team, &team->jobs_posted, done);
        if (!team->job) return NULL;
        team->job(team->context, self->index);
        ab_team_barrier(team, self->index);
    }
}

void ab_team_run(ab_team *team, ab_job_fn *job, void *context) {
    team->job = job;
    team->context = context;
    advance(team, &team->jobs_posted);
    job(context, 0);
    ab_team_barrier(team, 0);
}

static size_t team_bytes(int size) { return sizeof(ab_team) + (size_t)size * sizeof(member); }

abele_status ab_team_start(int size, int cores, ab_team **out, abele_error *err) {
    ab_team *team = ab_buffer_alloc(team_bytes(size));
    if (!team) return ab_no_memory(err);
    team->size = size;
    team->spins = size <= cores ? SPINS : 0;
    team->forks = ab_forks();
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->wake, NULL);

    // Signals are the program's business, so they go to its own threads.
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = 0;
    while (!failure && team->started < size - 1) {
        member *next = &team->members[team->started];
        *next = (member){.team = team, .index = team->started + 1};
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
        for (int i = 0; i < team->started; i++) pthread_join(team->members[i].thread, NULL);
        pthread_cond_destroy(&team->wake);
        pthread_mutex_destroy(&team->lock);
    }
    ab_buffer_free(team, team_bytes(team->size));
}
