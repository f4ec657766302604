// Ending a long call through the options' `interrupt`.
#include <fenv.h>

#include "api/network.h"
#include "test.h"

enum { LARGE = 1 << 15 };

static float numbers[LARGE];

static abele_status add(abele_model *model, const char *op, const char *const *inputs,
                        size_t input_count, const char *output, const abele_attr *attr,
                        abele_error *err) {
    abele_node node = {.op = op,
                       .inputs = inputs,
                       .input_count = input_count,
                       .outputs = &output,
                       .output_count = 1};
    return abele_model_add_node(model, &node, attr, attr != NULL, err);
}

// y is x times w, with cos applied as often as `trips` says.
static abele_status build(abele_model *model, abele_model *body, int64_t size, abele_error *err) {
    AB_TRY(abele_model_add_input(body, &(abele_port){.name = "i", .dtype = ABELE_INT64}, err));
    AB_TRY(abele_model_add_input(body, &(abele_port){.name = "on", .dtype = ABELE_BOOL}, err));
    abele_port vector = {.name = "v", .dtype = ABELE_FLOAT32, .rank = 1, .shape = {size}};
    AB_TRY(abele_model_add_input(body, &vector, err));
    AB_TRY(add(body, "Identity", (const char *[]){"on"}, 1, "still", NULL, err));
    AB_TRY(add(body, "Cos", (const char *[]){"v"}, 1, "next", NULL, err));
    AB_TRY(abele_model_add_output(body, "still", err));
    AB_TRY(abele_model_add_output(body, "next", err));

    vector.name = "x";
    AB_TRY(abele_model_add_input(model, &vector, err));
    AB_TRY(abele_model_add_input(model, &(abele_port){.name = "trips", .dtype = ABELE_INT64}, err));
    AB_TRY(abele_model_add_weight(model, &(abele_tensor){"w", ABELE_FLOAT32, 1, {size}, numbers},
                                  err));
    AB_TRY(add(model, "Mul", (const char *[]){"x", "w"}, 2, "first", NULL, err));
    AB_TRY(add(model, "Loop", (const char *[]){"trips", "", "first"}, 3, "y",
               &(abele_attr){"body", ABELE_ATTR_GRAPH, .graph = body}, err));
    return abele_model_add_output(model, "y", err);
}

typedef struct {
    abele_session *session;
    bool stops;
    int asked, rounding;
    abele_status reading, changing;
} asker;

// It stops at the second time of asking.
static bool interrupt(void *context) {
    asker *a = context;
    abele_tensor weight;
    a->rounding = fegetround();
    a->reading = abele_session_read(a->session, "w", &weight, NULL);
    a->changing = abele_session_set_learning_rate(a->session, 1, NULL);
    return a->stops && ++a->asked == 2;
}

static abele_session *looping_session(int64_t size, int threads, asker *a, abele_error *err) {
    for (int i = 0; i < LARGE; i++) numbers[i] = 0.5F + (float)i / LARGE;
    abele_options options = {.loss = ABELE_LOSS_TENSOR,
                             .optimizer = abele_optimizer_defaults(ABELE_ADAM),
                             .threads = threads,
                             .interrupt = a ? interrupt : NULL,
                             .interrupt_context = a};
    abele_model *model = NULL, *body = NULL;
    abele_session *session = NULL;
    if (abele_model_create(17, &model, err) == ABELE_OK &&
        abele_model_create(17, &body, err) == ABELE_OK && build(model, body, size, err) == ABELE_OK)
        abele_session_create(model, &options, &session, err);
    abele_model_free(body);
    abele_model_free(model);
    return session;
}

static abele_status call(abele_session *session, abele_mode mode, int64_t size, int64_t trips,
                         abele_error *err) {
    abele_tensor inputs[] = {{"x", ABELE_FLOAT32, 1, {size}, numbers},
                             {"trips", ABELE_INT64, 0, {0}, &trips}};
    return mode == ABELE_RUN ? abele_session_run(session, inputs, 2, err)
                             : abele_session_step(session, inputs, 2, NULL, NULL, err);
}

// A step meets the loop while it compiles, since the gradient needs the number of trips.
static void test_an_endless_loop_ends_and_leaves_no_trace(ab_test *t) {
    static const struct {
        abele_mode mode;
        int threads;
        int64_t size;
    } cases[] = {
        {ABELE_RUN, 1, 2}, {ABELE_RUN, 3, 2}, {ABELE_RUN, 3, LARGE}, {ABELE_STEP, 2, LARGE}};
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_error err = {0};
        int64_t size = cases[i].size;
        asker a = {.stops = true};
        a.session = looping_session(size, cases[i].threads, &a, &err);
        abele_session *calm = looping_session(size, cases[i].threads, NULL, &err);
        AB_REQUIRE(t, a.session && calm, "%s", err.message);
        uint64_t before = ab_network_fingerprint(calm);
        fesetround(FE_UPWARD);
        abele_status status = call(a.session, cases[i].mode, size, INT64_MAX, &err);
        fesetround(FE_TONEAREST);
        AB_CHECK(t, status == ABELE_INTERRUPTED && a.asked == 2, "case %zu: %s", i, err.message);
        AB_CHECK(t, a.reading == ABELE_OK && a.changing == ABELE_BUSY,
                 "case %zu: reading gave %d, and changing %d", i, a.reading, a.changing);
        AB_CHECK(t, cases[i].mode == ABELE_STEP || a.rounding == FE_UPWARD,
                 "case %zu: the callback ran in the kernels' mode", i);
        a.stops = false;
        AB_CHECK(t, call(a.session, ABELE_STEP, size, 3, &err) == ABELE_OK, "%s", err.message);
        AB_CHECK(t, call(calm, ABELE_STEP, size, 3, &err) == ABELE_OK, "%s", err.message);
        uint64_t after = ab_network_fingerprint(calm);
        AB_CHECK(t, after != before && ab_network_fingerprint(a.session) == after,
                 "case %zu: the interrupted call left a trace", i);
        abele_session_free(a.session);
        abele_session_free(calm);
    }
}

static void test_iterations_go_on_where_they_were_interrupted(ab_test *t) {
    abele_error err = {0};
    asker a = {.stops = true};
    abele_options options = {.threads = 2, .accumulation = 3};
    abele_session *calm = ab_network_session(options, &err);
    options.interrupt = interrupt;
    options.interrupt_context = &a;
    a.session = ab_network_session(options, &err);
    abele_tensor x = ab_network_images(2), y = ab_network_labels(2);
    abele_stream images = {.slice = x, .slices = {(void *)x.data, AB_MAX_BATCH / 2, 0}};
    abele_stream labels = {.slice = y, .slices = {(void *)y.data, AB_MAX_BATCH / 2, 0}};
    abele_iterations all = {
        .batches = INT32_MAX, .inputs = &images, .input_count = 1, .target = &labels};
    abele_iterations rest = all;
    AB_CHECK(t, abele_session_iterate(a.session, &all, &rest.from, &err) == ABELE_INTERRUPTED, "%s",
             err.message);
    a.stops = false;
    rest.batches = all.batches = rest.from / 3 + 2;
    AB_CHECK(t, abele_session_iterate(a.session, &rest, NULL, &err) == ABELE_OK, "%s", err.message);
    AB_CHECK(t, abele_session_iterate(calm, &all, NULL, &err) == ABELE_OK, "%s", err.message);
    AB_CHECK(t, ab_network_fingerprint(a.session) == ab_network_fingerprint(calm),
             "stopping at micro-batch %" PRId64 " changed the weights", rest.from);
    abele_session_free(a.session);
    abele_session_free(calm);
}

AB_TEST_MAIN(test_an_endless_loop_ends_and_leaves_no_trace,
             test_iterations_go_on_where_they_were_interrupted)
