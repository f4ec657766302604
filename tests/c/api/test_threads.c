// Sessions among the threads of a program. `make test-threads` runs this under ThreadSanitizer.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "api/network.h"
#include "test.h"

enum { CALLERS = 3, STEPS = 3 };

typedef struct {
    const abele_model *model;
    abele_session *session;
    int threads;
    uint64_t weights;
    abele_error err;
} caller;

static void run_together(void *(*work)(void *), caller *callers) {
    pthread_t threads[CALLERS];
    for (int i = 0; i < CALLERS; i++) pthread_create(&threads[i], NULL, work, &callers[i]);
    for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
}

static void *train_own_session(void *argument) {
    caller *c = argument;
    abele_options options = {.loss = ABELE_LOSS_CROSS_ENTROPY,
                             .optimizer = abele_optimizer_defaults(ABELE_ADAM),
                             .threads = c->threads};
    abele_model_warning(c->model, 0);
    abele_session_create(c->model, &options, &c->session, &c->err);
    for (int i = 0; c->session && i < STEPS; i++)
        ab_network_step(c->session, i % 2 ? 9 : AB_MAX_BATCH, NULL, &c->err);
    c->weights = ab_network_fingerprint(c->session);
    abele_session_free(c->session);
    return NULL;
}

static void test_sessions_of_one_model_run_together(ab_test *t) {
    abele_error err = {0};
    abele_model *model = ab_network_model(&err);
    AB_REQUIRE(t, model, "%s", err.message);
    caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) callers[i] = (caller){.model = model, .threads = i + 1};
    run_together(train_own_session, callers);
    for (int i = 0; i < CALLERS; i++) {
        caller alone = {.model = model, .threads = i + 1};
        train_own_session(&alone);
        AB_CHECK(t, callers[i].err.status == ABELE_OK, "%s", callers[i].err.message);
        AB_CHECK(t, callers[i].weights == alone.weights, "company changed session %d", i);
    }
    abele_model_free(model);
}

static void *step_when_free(void *argument) {
    caller *c = argument;
    for (int i = 0; i < STEPS; i++)
        while (ab_network_step(c->session, 9, NULL, &c->err) == ABELE_BUSY) sched_yield();
    return NULL;
}

static void test_threads_that_try_again_take_turns(ab_test *t) {
    abele_session *shared = ab_network_session((abele_options){.threads = 2}, NULL);
    abele_session *alone = ab_network_session((abele_options){.threads = 2}, NULL);
    AB_REQUIRE(t, shared && alone, "no session");
    caller callers[CALLERS];
    for (int i = 0; i < CALLERS; i++) callers[i] = (caller){.session = shared};
    run_together(step_when_free, callers);
    for (int i = 0; i < CALLERS * STEPS; i++) ab_network_step(alone, 9, NULL, NULL);
    AB_CHECK(t, ab_network_fingerprint(shared) == ab_network_fingerprint(alone),
             "steps were lost or mixed");
    abele_session_free(shared);
    abele_session_free(alone);
}

typedef struct {
    ab_test *t;
    abele_session *s;
    int visits;
} intrusion;

#define REFUSED(call) AB_CHECK(t, (call) == ABELE_BUSY, "%s got in", #call)

// The hold comes before the arguments are looked at.
static void *intrude(void *argument) {
    intrusion *in = argument;
    ab_test *t = in->t;
    abele_session *s = in->s;
    abele_error err;
    abele_data outputs;
    abele_state state;
    REFUSED(abele_session_run(s, NULL, 0, &err));
    AB_CHECK(t, strstr(err.message, "another thread"), "%s", err.message);
    REFUSED(abele_session_step(s, NULL, 0, NULL, NULL, NULL));
    REFUSED(abele_session_evaluate(s, NULL, 0, NULL, NULL, NULL));
    REFUSED(abele_session_backward(s, NULL, 0, NULL, 0, NULL));
    REFUSED(abele_session_iterate(s, NULL, NULL, NULL));
    REFUSED(abele_session_compile(s, ABELE_RUN, NULL, 0, NULL, NULL, NULL));
    REFUSED(abele_session_reserve(s, NULL));
    REFUSED(abele_session_add_model(s, NULL, NULL, NULL, NULL));
    REFUSED(abele_session_select_model(s, 0, NULL));
    REFUSED(abele_session_drop_model(s, 0, NULL));
    REFUSED(abele_session_set_optimizer(s, 0, NULL, NULL));
    REFUSED(abele_session_set_learning_rate(s, 1, NULL));
    REFUSED(abele_session_describe(s, NULL, NULL, NULL));
    REFUSED(abele_session_program_text(s, NULL, NULL));
    REFUSED(abele_session_watch(s, NULL, NULL));
    REFUSED(abele_session_watch_gradient(s, NULL, NULL));
    REFUSED(abele_session_read(s, NULL, NULL, NULL));
    REFUSED(abele_session_read_value(s, NULL, NULL, NULL));
    REFUSED(abele_session_read_gradient(s, NULL, NULL, NULL));
    REFUSED(abele_session_write(s, NULL, NULL));
    REFUSED(abele_session_get_state(s, NULL, 0, NULL, 0, NULL));
    REFUSED(abele_session_save(s, NULL, NULL));
    REFUSED(abele_session_save_state(s, NULL, NULL, NULL, NULL));
    REFUSED(abele_session_save_weights(s, NULL, NULL));
    REFUSED(abele_session_load_weights(s, NULL, false, NULL));
    REFUSED(abele_session_save_checkpoint(s, NULL, NULL));
    REFUSED(abele_session_load_checkpoint(s, NULL, NULL));
    REFUSED(abele_session_save_executable(s, NULL, NULL));
    REFUSED(abele_session_load_executable(s, NULL, NULL));
    REFUSED(abele_session_set_profiling(s, true, NULL));
    REFUSED(abele_session_profile(s, NULL, NULL));
    REFUSED(abele_session_peaks(s, NULL, NULL));
    REFUSED(abele_session_outline(s, NULL, NULL, NULL));
    REFUSED(abele_session_broadcast(s, 0, NULL));
    REFUSED(abele_fit(s, NULL, NULL, NULL, NULL));
    REFUSED(abele_score(s, NULL, NULL, 0, NULL, NULL));
    REFUSED(abele_predict(s, NULL, 0, &outputs, NULL));
    AB_CHECK(t, !abele_session_state(s, 0, &state) && !abele_session_reads_input(s, "x"),
             "a question got in");
    abele_session_free(s);
    return NULL;
}

static bool invite(const abele_progress *progress, void *context) {
    (void)progress;
    intrusion *in = context;
    pthread_t other;
    pthread_create(&other, NULL, intrude, in);
    pthread_join(other, NULL);
    in->visits++;
    return abele_session_set_learning_rate(in->s, 0.01, NULL) == ABELE_OK;
}

static void test_every_call_refuses_a_second_thread(ab_test *t) {
    abele_error err = {0};
    intrusion in = {.t = t, .s = ab_network_session((abele_options){0}, &err)};
    abele_tensor arrays[] = {ab_network_images(4), ab_network_labels(4)};
    arrays[1].name = "y";
    abele_fit(in.s, &(abele_data){.arrays = arrays, .count = 2},
              &(abele_fit_options){.callback = invite, .context = &in}, NULL, &err);
    AB_CHECK(t, err.status == ABELE_OK && in.visits >= 3, "%d visits: %s", in.visits, err.message);
    abele_session_free(in.s);
}

AB_TEST_MAIN(test_sessions_of_one_model_run_together, test_threads_that_try_again_take_turns,
             test_every_call_refuses_a_second_thread)
