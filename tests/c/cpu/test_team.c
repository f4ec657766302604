// The team of threads: its barriers, and its manners towards the rest of the machine.
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "cpu/team.h"
#include "test.h"

enum { MOST = 19, ROUNDS = 40 };

static void pause_for(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = 1000 * microseconds}, NULL);
}

typedef struct {
    ab_team *team;
    int size, job;
    int written[MOST]; // not atomic, so only the barriers order it
    atomic_int stale;
} relay;

// Now and then a thread is late enough that the others fall asleep.
static void write_and_read(void *context, int thread) {
    relay *r = context;
    for (int round = 1; round <= ROUNDS; round++) {
        int stamp = r->job * ROUNDS + round;
        if (round == 7 && thread == r->job % r->size) pause_for(2000);
        r->written[thread] = stamp;
        ab_team_barrier(r->team, thread);
        for (int other = 0; other < r->size; other++)
            if (r->written[other] != stamp) r->stale++;
        ab_team_barrier(r->team, thread);
    }
}

static void test_a_barrier_orders_all_threads(ab_test *t) {
    static const struct {
        int size, cores;
    } cases[] = {{2, 2}, {2, 1}, {3, 64}, {8, 2}, {9, 2}, {MOST, 2}, {MOST, 64}};
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        relay r = {.size = cases[i].size};
        abele_error err;
        AB_REQUIRE(t, ab_team_start(r.size, cases[i].cores, &r.team, &err) == ABELE_OK, "%s",
                   err.message);
        for (r.job = 0; r.job < 4; r.job++) {
            ab_team_run(r.team, write_and_read, &r);
            if (r.job % 2) pause_for(2000);
        }
        ab_team_stop(r.team);
        AB_CHECK(t, r.stale == 0, "%d stale reads among %d threads", r.stale, r.size);
    }
}

typedef struct {
    sigset_t masks[3];
    clockid_t clocks[3];
} census;

static void take_census(void *context, int thread) {
    census *c = context;
    pthread_sigmask(SIG_BLOCK, NULL, &c->masks[thread]);
    pthread_getcpuclockid(pthread_self(), &c->clocks[thread]);
}

static void test_only_the_caller_takes_signals(ab_test *t) {
    static const int signals[] = {SIGINT, SIGTERM, SIGHUP, SIGALRM, SIGCHLD, SIGUSR1, SIGUSR2};
    sigset_t own, before;
    sigemptyset(&own);
    sigaddset(&own, SIGUSR2);
    pthread_sigmask(SIG_SETMASK, &own, &before);
    ab_team *team;
    census c;
    AB_REQUIRE(t, ab_team_start(3, 3, &team, NULL) == ABELE_OK, "no team");
    ab_team_run(team, take_census, &c);
    ab_team_stop(team);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    for (size_t i = 0; i < AB_LEN(signals); i++)
        for (int thread = 0; thread < 3; thread++)
            AB_CHECK(t,
                     sigismember(&c.masks[thread], signals[i]) ==
                         (thread > 0 || signals[i] == SIGUSR2),
                     "the mask of thread %d is wrong for signal %d", thread, signals[i]);
}

static double seconds_on(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void test_idle_threads_sleep(ab_test *t) {
    for (int cores = 1; cores <= 3; cores += 2) {
        ab_team *team;
        census c;
        AB_REQUIRE(t, ab_team_start(3, cores, &team, NULL) == ABELE_OK, "no team");
        ab_team_run(team, take_census, &c);
        double before = seconds_on(c.clocks[1]) + seconds_on(c.clocks[2]);
        pause_for(400000);
        double used = seconds_on(c.clocks[1]) + seconds_on(c.clocks[2]) - before;
        AB_CHECK(t, used < 0.02, "in 0.4 idle seconds, the threads computed for %g", used);
        ab_team_stop(team);
    }
}

AB_TEST_MAIN(test_a_barrier_orders_all_threads, test_only_the_caller_takes_signals,
             test_idle_threads_sleep)
