// The training loop on arrays in memory, with the model out = x * w.
#include <math.h>

#include "abele/abele.h"
#include "test.h"

static const float x[] = {1, 2, 3, 4, 5}, y[] = {2, 4, 6, 8, 10};
static const abele_tensor arrays[] = {
    {NULL, ABELE_FLOAT32, 2, {5, 1}, x},
    {NULL, ABELE_FLOAT32, 2, {5, 1}, y},
};
static const abele_data data = {.arrays = arrays, .count = 2};

// NULL on failure. The weight starts at zero.
static abele_session *new_session(double rate, abele_error *err) {
    static const float zero = 0;
    static const char *const names[] = {"x", "w", "out"};
    abele_port input = {.name = "x", .dtype = ABELE_FLOAT32, .rank = 2, .shape = {-1, 1}};
    abele_tensor weight = {"w", ABELE_FLOAT32, 2, {1, 1}, &zero};
    abele_node node = {"MatMul", NULL, NULL, 2, 1, names, names + 2};
    abele_options options = {.loss = ABELE_LOSS_MSE,
                             .optimizer = abele_optimizer_defaults(ABELE_SGD)};
    options.optimizer.learning_rate = rate;
    abele_model *model = NULL;
    abele_session *session = NULL;
    if (!abele_model_create(17, &model, err) && !abele_model_add_input(model, &input, err) &&
        !abele_model_add_weight(model, &weight, err) &&
        !abele_model_add_node(model, &node, NULL, 0, err) &&
        !abele_model_add_output(model, "out", err))
        abele_session_create(model, &options, &session, err);
    abele_model_free(model);
    return session;
}

static void test_learns_scores_and_predicts(ab_test *t) {
    abele_error err;
    abele_session *session = new_session(0.02, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    abele_metrics metrics = {0};
    AB_CHECK(t, !abele_score(session, &data, NULL, 2, &metrics, &err), "%s", err.message);
    AB_CHECK(t, fabs(metrics.loss - 44) < 1e-5 && metrics.count == 5, "the loss is %g of %g terms",
             metrics.loss, metrics.count);

    AB_CHECK(t, !abele_fit(session, &data, NULL, NULL, &err), "%s", err.message);
    abele_fit_options options = {.epochs = 30, .batch_size = 2};
    AB_CHECK(t, !abele_fit(session, &data, &options, NULL, &err), "%s", err.message);
    abele_data outputs;
    AB_CHECK(t, !abele_predict(session, &data, 2, &outputs, &err), "%s", err.message);
    abele_session_free(session);
    AB_REQUIRE(t, outputs.count == 1 && outputs.arrays->shape[0] == 5, "wrong outputs");
    for (size_t i = 0; i < AB_LEN(y); i++) {
        float guess = ((const float *)outputs.arrays->data)[i];
        AB_CHECK(t, fabsf(guess - y[i]) < 1e-4F, "sample %zu gives %g", i, guess);
    }
    abele_data_free(&outputs);
}

typedef struct {
    char events[32]; // a letter for each
    size_t count, stop_at;
} recorder;

static bool record(const abele_progress *progress, void *context) {
    recorder *r = context;
    bool plan_fits = (progress->plan != NULL) == (progress->event == ABELE_FIT_START);
    r->events[r->count++] = (plan_fits ? "BsvE" : "????")[progress->event];
    return r->count < r->stop_at;
}

static void test_the_callback_stops_at_any_event(ab_test *t) {
    static const char all[] = "BssvvEssvvE";
    abele_error err;
    abele_session *session = new_session(0.01, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    for (size_t stop_at = 1; stop_at <= sizeof all; stop_at++) {
        recorder r = {.stop_at = stop_at};
        abele_fit_options options = {
            .epochs = 2, .batch_size = 3, .validation = &data, .callback = record, .context = &r};
        abele_progress last;
        AB_CHECK(t, !abele_fit(session, &data, &options, &last, &err), "%s", err.message);
        AB_CHECK(t, r.count <= stop_at && strncmp(r.events, all, stop_at) == 0,
                 "stopping at %zu gives %s", stop_at, r.events);
        int64_t steps = 0;
        for (size_t i = 0; i < r.count; i++) steps += r.events[i] == 's';
        AB_CHECK(t, last.step == steps && last.steps == 4, "step %" PRId64 " of %" PRId64,
                 last.step, last.steps);
    }
    abele_session_free(session);
}

static void test_divergence_names_the_step(ab_test *t) {
    abele_error err;
    abele_session *session = new_session(1e30, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    abele_progress last;
    abele_status status = abele_fit(session, &data, &(abele_fit_options){.epochs = 9}, &last, &err);
    AB_CHECK(t, status == ABELE_NOT_FINITE && strstr(err.message, "step 2 (epoch 2)"), "got '%s'",
             err.message);
    AB_CHECK(t, last.step == 1, "%" PRId64 " steps were done", last.step);
    abele_session_free(session);
}

static void test_refusals(ab_test *t) {
    static const struct {
        const char *cause;
        abele_tensor arrays[2];
        abele_fit_options options;
    } cases[] = {
        {"two arrays are named 'y'", {{.name = "y"}, {.name = "y"}}, {0}},
        {"'y' has no data", {{.name = "x"}, {"y", ABELE_FLOAT32, 1, {5}, NULL}}, {0}},
        {"axis of samples",
         {{"x", ABELE_FLOAT32, 0, {0}, x}, {"y", ABELE_FLOAT32, 0, {0}, y}},
         {0}},
        {"batch size -1",
         {{"x", ABELE_FLOAT32, 2, {5, 1}, x}, {"y", ABELE_FLOAT32, 2, {5, 1}, y}},
         {.batch_size = -1}},
        {"-1 epochs",
         {{"x", ABELE_FLOAT32, 2, {5, 1}, x}, {"y", ABELE_FLOAT32, 2, {5, 1}, y}},
         {.epochs = -1}},
    };
    abele_error err;
    abele_session *session = new_session(0.01, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_data bad = {.arrays = cases[i].arrays, .count = 2};
        abele_status status = abele_fit(session, &bad, &cases[i].options, NULL, &err);
        AB_CHECK(t, status == ABELE_INVALID && strstr(err.message, cases[i].cause), "%s: got '%s'",
                 cases[i].cause, err.message);
        AB_CHECK(t, abele_fit(session, &bad, &cases[i].options, NULL, NULL) == ABELE_INVALID,
                 "%s: another status with no error to fill in", cases[i].cause);
    }
    abele_session_free(session);
}

static void test_data_without_arrays(ab_test *t) {
    static const abele_loader loader = {0};
    static const struct {
        const char *cause;
        abele_data data;
    } cases[] = {{"arrays are NULL", {.count = 2}}, {"loader", {.loader = &loader}}};
    abele_error err;
    abele_session *session = new_session(0.01, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    for (size_t i = 0; i < 3 * AB_LEN(cases); i++) {
        const abele_data *bad = &cases[i / 3].data;
        abele_data outputs;
        abele_status status = i % 3 == 0   ? abele_fit(session, bad, NULL, NULL, &err)
                              : i % 3 == 1 ? abele_predict(session, bad, 0, &outputs, &err)
                                           : abele_data_save(bad, "/dev/null", &err);
        AB_CHECK(t, status == ABELE_INVALID && strstr(err.message, cases[i / 3].cause),
                 "case %zu: got '%s'", i, err.message);
    }
    abele_session_free(session);
}

// Gives the samples one at a time from one buffer, and fails at the index in `context`.
static abele_status load_sample(void *context, int64_t epoch, int64_t index, abele_data *batch,
                                abele_error *err) {
    static float pair[2];
    static const abele_tensor columns[] = {{NULL, ABELE_FLOAT32, 2, {1, 1}, pair},
                                           {NULL, ABELE_FLOAT32, 2, {1, 1}, pair + 1}};
    pair[0] = pair[1] = NAN;
    if (index == *(const int64_t *)context)
        return ab_fail(err, ABELE_IO, "no sample in epoch %" PRId64, epoch);
    if (index == AB_LEN(x)) return ABELE_OK;
    pair[0] = x[index];
    pair[1] = y[index];
    *batch = (abele_data){.arrays = columns, .count = 2};
    return ABELE_OK;
}

static void test_a_loader_under_a_schedule(ab_test *t) {
    abele_error err;
    abele_session *session = new_session(0.01, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    int64_t fails_at = -1;
    abele_data loaded = {.loader = &(abele_loader){load_sample, &fails_at, AB_LEN(x)}};
    abele_fit_options options = {.epochs = 2,
                                 .validation = &loaded,
                                 .schedule = {.kind = ABELE_SCHEDULE_LINEAR, .warmup = 2},
                                 .early_stopping.keep_best = true};
    abele_progress last;
    AB_CHECK(t, !abele_fit(session, &loaded, &options, &last, &err), "%s", err.message);
    double wanted = 0;
    for (int step = 0; step < 10; step++) {
        double rate = 0.01 * (step < 2 ? (step + 1) / 2.0 : (10 - step) / 8.0);
        wanted -= rate * 2 * (wanted * x[step % 5] - y[step % 5]) * x[step % 5];
    }
    abele_tensor weight = {.data = x};
    AB_CHECK(t, !abele_session_read(session, "w", &weight, &err), "%s", err.message);
    float got = *(const float *)weight.data;
    AB_CHECK(t, fabs(got - wanted) < 1e-5 && last.best_epoch == 2, "%g, not %g", got, wanted);

    fails_at = 3;
    abele_status status = abele_fit(session, &loaded, &options, &last, &err);
    AB_CHECK(t,
             status == ABELE_IO && last.step == 3 &&
                 strstr(err.message, "batch 4 of epoch 1: no sample in epoch 1"),
             "%s", err.message);

    abele_optimizer fixed = abele_session_options(session)->optimizer;
    fixed.variable = 0;
    abele_options without = {.loss = ABELE_LOSS_MSE, .optimizer = fixed};
    abele_session *other = NULL;
    AB_CHECK(t, !abele_session_create(abele_session_model(session), &without, &other, &err), "%s",
             err.message);
    status = abele_fit(other, &loaded, &options, NULL, &err);
    AB_CHECK(t, status == ABELE_INVALID && strstr(err.message, "compiled in"), "%s", err.message);
    abele_session_free(other);
    abele_session_free(session);
}

AB_TEST_MAIN(test_a_loader_under_a_schedule, test_learns_scores_and_predicts,
             test_the_callback_stops_at_any_event, test_divergence_names_the_step, test_refusals,
             test_data_without_arrays)
