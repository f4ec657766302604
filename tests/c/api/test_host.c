// What a session leaves alone in its process, and what it lives through.
#include <fenv.h>
#include <float.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "api/network.h"
#include "base/fork.h"
#include "test.h"

static bool step(abele_session *session) {
    return ab_network_step(session, AB_MAX_BATCH, NULL, NULL) == ABELE_OK;
}

// The weights after a new session's life, or 0.
static uint64_t live(void) {
    abele_session *session = ab_network_session((abele_options){.threads = 2}, NULL);
    bool has_begun = step(session);
    uint64_t weights = has_begun && step(session) ? ab_network_fingerprint(session) : 0;
    abele_session_free(session);
    return weights;
}

static void test_the_float_mode_is_left_alone_and_has_no_say(ab_test *t) {
    static const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    uint64_t usual = live();
    for (size_t i = 0; i < AB_LEN(modes); i++) {
        fesetround(modes[i]);
        feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW); // most Arm cores have no traps
        int traps = fegetexcept();
        uint64_t weights = live();
        volatile float tiny = FLT_MIN, one = 1;
        volatile float quarter = tiny / 4, above = one + tiny;
        bool kept = fegetround() == modes[i] && fegetexcept() == traps;
        fesetenv(FE_DFL_ENV);
        AB_CHECK(t, kept && quarter > 0 && (above > 1) == (modes[i] == FE_UPWARD),
                 "mode %zu has changed", i);
        AB_CHECK(t, usual && weights == usual, "mode %zu changes the weights", i);
    }
}

static void test_a_profile_springs_no_trap(ab_test *t) {
    abele_session *session =
        ab_network_session((abele_options){.threads = 1, .memory.budget = (size_t)500 << 20}, NULL);
    abele_error err = {0};
    feenableexcept(FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW);
    bool saved =
        !abele_session_set_profiling(session, true, &err) && step(session) &&
        !abele_session_save_profile(session, &(abele_profile_files){.page = "/dev/null"}, &err);
    fesetenv(FE_DFL_ENV);
    AB_CHECK(t, saved, "%s", err.message);
    abele_session_free(session);
}

static void test_signal_handlers_are_left_alone(ab_test *t) {
    struct sigaction before[SIGSYS + 1], after;
    for (int i = 1; i <= SIGSYS; i++) sigaction(i, NULL, &before[i]);
    abele_session *session = ab_network_session((abele_options){.threads = 2}, NULL);
    AB_CHECK(t, step(session), "no step");
    for (int i = 1; i <= SIGSYS; i++) {
        sigaction(i, NULL, &after);
        AB_CHECK(t, after.sa_handler == before[i].sa_handler, "signal %d has another handler", i);
    }
    abele_session_free(session);
}

static bool holds_in_child(bool (*check)(void *), void *context) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(!check(context));
    }
    int status = -1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

typedef struct {
    abele_session *idle, *busy;
    uint64_t next_weights;
    atomic_bool is_inside, may_leave;
} family;

static bool steps_alike(void *context) {
    const family *f = context;
    bool alike = step(f->idle) && ab_network_fingerprint(f->idle) == f->next_weights;
    abele_session_free(f->idle);
    return alike;
}

static bool steps_alike_in_two_generations(void *context) {
    return holds_in_child(steps_alike, context) && steps_alike(context);
}

static void *try_busy(void *context) {
    const family *f = context;
    abele_error err;
    bool refused = ab_network_step(f->busy, 1, NULL, &err) == ABELE_BUSY;
    return refused && strstr(err.message, "forked") ? context : NULL;
}

// The new thread is likely to get the identity of the one that stayed behind.
static bool refuses_busy(void *context) {
    pthread_t thread;
    void *refused = NULL;
    if (pthread_create(&thread, NULL, try_busy, context) == 0) pthread_join(thread, &refused);
    bool both = refused && try_busy(context);
    abele_session_free(((family *)context)->busy);
    return both;
}

static bool steps_busy(void *context) { return step(((family *)context)->busy); }

static bool linger(const abele_progress *progress, void *context) {
    family *f = context;
    (void)progress;
    bool goes_on_in_own_child = holds_in_child(steps_busy, f);
    f->is_inside = true;
    while (!f->may_leave) step(f->busy);
    f->is_inside = goes_on_in_own_child;
    return false;
}

static void *keep_busy(void *context) {
    family *f = context;
    abele_tensor arrays[] = {ab_network_images(4), ab_network_labels(4)};
    arrays[1].name = "y";
    abele_fit(f->busy, &(abele_data){.arrays = arrays, .count = 2},
              &(abele_fit_options){.callback = linger, .context = f}, NULL, NULL);
    return NULL;
}

static void test_a_fork_beside_a_running_thread(ab_test *t) {
    family f = {.idle = ab_network_session((abele_options){.threads = 2}, NULL),
                .busy = ab_network_session((abele_options){.threads = 2}, NULL),
                .next_weights = live()};
    AB_REQUIRE(t, step(f.idle) && step(f.busy), "no step");
    pthread_t thread;
    pthread_create(&thread, NULL, keep_busy, &f);
    while (!f.is_inside) usleep(1000);
    AB_CHECK(t, holds_in_child(steps_alike_in_two_generations, &f), "the idle session differs");
    AB_CHECK(t, holds_in_child(refuses_busy, &f), "the busy session was not refused");
    f.may_leave = true;
    pthread_join(thread, NULL);
    AB_CHECK(t, f.is_inside, "a callback that forks loses its session");
    AB_CHECK(t, steps_alike(&f), "the parent's session differs");
    abele_session_free(f.busy);
}

static pthread_mutex_t outer = PTHREAD_MUTEX_INITIALIZER, inner = PTHREAD_MUTEX_INITIALIZER;

static void *hold_locks(void *is_held) {
    ab_lock(&outer);
    *(atomic_bool *)is_held = true;
    usleep(50000);
    ab_lock(&inner);
    ab_unlock(&inner);
    ab_unlock(&outer);
    return NULL;
}

static bool is_free(void *mutex) { return pthread_mutex_trylock(mutex) == 0; }

static void test_a_fork_waits_for_locks(ab_test *t) {
    atomic_bool is_held = false;
    pthread_t thread;
    pthread_create(&thread, NULL, hold_locks, (void *)&is_held);
    while (!is_held) usleep(100);
    AB_CHECK(t, holds_in_child(is_free, &outer), "the child found the lock taken");
    pthread_join(thread, NULL);
}

AB_TEST_MAIN(test_the_float_mode_is_left_alone_and_has_no_say, test_a_profile_springs_no_trap,
             test_signal_handlers_are_left_alone, test_a_fork_beside_a_running_thread,
             test_a_fork_waits_for_locks)
