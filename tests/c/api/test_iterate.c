// The loop over micro-batches, state by name, and several models over one state.
#include <math.h>
#include <string.h>

#include "api/network.h"
#include "test.h"

#define OK(call) AB_CHECK(t, (call) == ABELE_OK, "%s", err.message)

static abele_error err;

static void test_the_loop_is_a_run_of_steps(ab_test *t) {
    enum { BATCHES = 2, ALL = BATCHES * 2 * 2, SIZE = 4 };
    abele_options options = {.accumulation = 2, .replicas = 2, .threads = 1};
    abele_session *looped = ab_network_session(options, &err);
    abele_session *stepped = ab_network_session(options, &err);
    AB_REQUIRE(t, looped && stepped, "%s", err.message);
    abele_tensor images = ab_network_images(SIZE), labels = ab_network_labels(SIZE), logits;
    abele_stream input = {images, ABELE_FROM_SLICES, {(void *)images.data, ALL, 0}, false};
    abele_stream target = {labels, ABELE_FROM_SLICES, {(void *)labels.data, ALL, 0}, false};
    double seen[ALL][SIZE * AB_CLASSES], times[2 * ALL];
    abele_anchor anchor = {{"logits", ABELE_FLOAT64, 1, {(int64_t)SIZE * AB_CLASSES}, NULL},
                           ABELE_RETURN_ALL,
                           0,
                           {seen, ALL, 0}};
    abele_iterations all = {BATCHES, &input, 1, &target, &anchor, 1, .times = times};
    int64_t reached;
    OK(abele_session_iterate(looped, &all, &reached, &err));
    AB_CHECK(t, reached == ALL && times[0] < times[2 * ALL - 1], "reached %d", (int)reached);
    for (int n = 0; n < ALL; n++) {
        OK(abele_session_step(stepped, &images, 1, &labels, NULL, &err));
        OK(abele_session_read(stepped, "logits", &logits, &err));
        AB_CHECK(t, ((const float *)logits.data)[7] == seen[n][7], "micro-batch %d", n);
        images.data = (const float *)images.data + (ptrdiff_t)SIZE * 3 * 16 * 16;
        labels.data = (const uint8_t *)labels.data + SIZE;
    }
    AB_CHECK(t, ab_network_fingerprint(looped) == ab_network_fingerprint(stepped),
             "weights differ");
    abele_session_free(looped);
    abele_session_free(stepped);
}

// Returns the weights after a call that is stopped by a bad label in micro-batch `bad`, and
// resumed.
static uint64_t resumed_after(ab_test *t, int bad) {
    enum { ALL = 6 };
    abele_session *s = ab_network_session((abele_options){.accumulation = 3, .threads = 1}, &err);
    uint8_t classes[ALL] = {1, 2, 3, 4, 5, 6};
    abele_tensor images = ab_network_images(1);
    abele_stream input = {images, ABELE_FROM_SLICES, {(void *)images.data, ALL, 0}, false};
    abele_stream target = {ab_network_labels(1), ABELE_FROM_SLICES, {classes, ALL, 0}, false};
    abele_iterations call = {.batches = 2, .inputs = &input, .input_count = 1, .target = &target};
    if (bad >= 0) {
        classes[bad] += 100;
        abele_status status = abele_session_iterate(s, &call, &call.from, &err);
        AB_CHECK(t, status == ABELE_INVALID && call.from == bad, "stopped at %d", (int)call.from);
        classes[bad] -= 100;
    }
    OK(abele_session_iterate(s, &call, NULL, &err));
    uint64_t weights = ab_network_fingerprint(s);
    abele_session_free(s);
    return weights;
}

static void test_a_call_resumes_where_it_failed(ab_test *t) {
    uint64_t wanted = resumed_after(t, -1);
    for (int bad = 0; bad < 6; bad++)
        AB_CHECK(t, resumed_after(t, bad) == wanted, "micro-batch %d changed the weights", bad);
}

static void test_bad_iterations(ab_test *t) {
    abele_session *s = ab_network_session((abele_options){.accumulation = 2, .threads = 1}, &err);
    float out[AB_CLASSES];
    abele_stream x = {.slice = ab_network_images(1), .source = ABELE_FROM_NORMAL};
    abele_stream y = {.slice = ab_network_labels(1), .source = ABELE_FROM_ZEROS};
    abele_tensor logits = {"logits", ABELE_FLOAT32, 1, {AB_CLASSES}, NULL}, few = logits,
                 odd = logits;
    few.shape[0] = 3;
    odd.name = "odd";
    const struct {
        abele_iterations call;
        const char *text;
    } cases[] = {
        {{.batches = 0}, "0 is no number of batches"},
        {{.batches = INT64_MAX}, "is no number of batches"},
        {{.batches = 1, .to = 3}, "0 to 3 are not among the call's 2"},
        {{.batches = 1, .from = 1}, "the session has made 0"},
        {{1, NULL, 1, .target = &y}, "is NULL"},
        {{1, &(abele_stream){.slice = x.slice}, 1, .target = &y}, "'x' has no slice 0"},
        {{1, &(abele_stream){x.slice, .source = ABELE_FROM_CALLBACK}, 1, .target = &y}, "callback"},
        {{1, &x, .input_count = 1}, "needs a target"},
        {{1, &x, 1, &y, &(abele_anchor){.slice = logits}, .anchor_count = 1}, "neither slices nor"},
        {{1, &x, 1, &y, &(abele_anchor){.slice = odd}, .anchor_count = 1}, "no tensor 'odd'"},
        {{3, &x, 1, &y, &(abele_anchor){logits, ABELE_RETURN_EVERY_N, 2, {out, 1, 0}},
          .anchor_count = 1},
         "does not divide 3"},
        {{1, &x, 1, &y, &(abele_anchor){few, ABELE_RETURN_ALL, 0, {out, 1, 0}}, .anchor_count = 1},
         "its slices have [3]"},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++)
        AB_CHECK(t,
                 abele_session_iterate(s, &cases[i].call, NULL, &err) == ABELE_INVALID &&
                     strstr(err.message, cases[i].text),
                 "case %zu: %s", i, err.message);
    abele_session_free(s);
}

static void test_state_by_name_resumes_training(ab_test *t) {
    abele_options options = {.replicas = 2, .threads = 1, .seed = 3};
    abele_session *first = ab_network_session(options, &err);
    options.seed = 4;
    abele_session *second = ab_network_session(options, &err);
    for (int i = 0; i < 4; i++) OK(ab_network_step(first, 3 + i, NULL, &err));
    static float copy[2028 * AB_CLASSES];
    abele_state state;
    for (size_t i = 0; abele_session_state(first, i, &state); i++) {
        size_t bytes = abele_dtype_size(state.tensor.dtype);
        for (int k = 0; k < state.tensor.rank; k++) bytes *= (size_t)state.tensor.shape[k];
        state.tensor.data = copy;
        for (int64_t r = 0; r < state.copies && state.kind != ABELE_ACCUMULATOR_STATE; r++) {
            OK(abele_session_get_state(first, state.tensor.name, r, copy, bytes, &err));
            OK(abele_session_set_state(second, &state.tensor,
                                       state.copies > 1 ? r : ABELE_EVERY_REPLICA, &err));
        }
    }
    float means[3][12];
    for (int i = 0; i < 4; i++) {
        OK(ab_network_step(first, 5, NULL, &err));
        OK(ab_network_step(second, 5, NULL, &err));
    }
    OK(abele_session_get_state(first, "mean", 0, means[0], sizeof *means, &err));
    OK(abele_session_get_state(first, "mean", 1, means[1], sizeof *means, &err));
    OK(abele_session_get_state(second, "mean", 1, means[2], sizeof *means, &err));
    AB_CHECK(t, means[0][0] != means[1][0] && means[1][0] == means[2][0], "the replicas' means");
    AB_CHECK(t, ab_network_fingerprint(first) == ab_network_fingerprint(second), "weights differ");
    AB_CHECK(t, abele_session_get_state(first, "mean", 2, copy, 48, &err) == ABELE_INVALID,
             "replica");
    AB_CHECK(t, abele_session_get_state(first, "mean", 0, copy, 44, &err) == ABELE_INVALID,
             "bytes");
    abele_tensor bias = {"bias", ABELE_FLOAT32, 1, {12}, copy};
    AB_CHECK(t, abele_session_set_state(first, &bias, 1, &err) == ABELE_INVALID, "it is shared");
    abele_session_free(first);
    abele_session_free(second);
}

// ---- Several models ----

// loss = shared + own, of two weights that start at 0.
static abele_model *sum_of(const char *own, int64_t size) {
    static const float zeros[2];
    abele_model *model;
    const char *inputs[] = {"shared", own}, *output = "loss";
    abele_model_create(17, &model, &err);
    for (int i = 0; i < 2; i++)
        abele_model_add_weight(model, &(abele_tensor){inputs[i], ABELE_FLOAT32, 1, {size}, zeros},
                               &err);
    abele_model_add_node(model, &(abele_node){"Add", "", NULL, 2, 1, inputs, &output}, NULL, 0,
                         &err);
    return model;
}

static double first_of(abele_session *s, const char *name) {
    abele_tensor x;
    if (abele_session_read(s, name, &x, &err) != ABELE_OK) return NAN;
    return x.dtype == ABELE_INT64 ? (double)*(const int64_t *)x.data : *(const float *)x.data;
}

static void test_models_share_state_by_name(ab_test *t) {
    abele_model *models[] = {sum_of("a", 2), sum_of("b", 2), sum_of("c", 1)};
    for (int64_t accumulation = 1; accumulation <= 2; accumulation++) {
        abele_options options = {ABELE_LOSS_TENSOR, "loss", abele_optimizer_defaults(ABELE_ADAM),
                                 .accumulation = accumulation, .dialect = ABELE_CAPTURED};
        options.optimizer.learning_rate = 1;
        abele_session *s;
        size_t index;
        AB_REQUIRE(t, !abele_session_create(models[0], &options, &s, &err), "%s", err.message);
        // With accumulation, the updates reach a, then a and b, then b, and then b and a.
        for (const char *turn = "00011110"; *turn; turn++) {
            if (*turn == '1' && isnan(first_of(s, "b")))
                OK(abele_session_add_model(s, models[1], "loss", &index, &err));
            OK(abele_session_select_model(s, (size_t)(*turn - '0'), &err));
            OK(abele_session_step(s, NULL, 0, NULL, NULL, &err));
        }
        // Under a constant gradient, each of Adam's steps is the learning rate.
        double updates = 8 / (double)accumulation, each = accumulation == 1 ? 4 : 3;
        AB_CHECK(t, fabs(first_of(s, "shared") + updates) < 1e-4, "%g", first_of(s, "shared"));
        AB_CHECK(t, first_of(s, "Step___a") == each && first_of(s, "Step___b") == each, "counts");
        double wanted[] = {0, 0, 0}; // b's value and moments
        for (int k = 1; k <= each; k++) {
            double g = accumulation == 2 && k != 2 ? 0.5 : 1;
            wanted[1] = 0.9 * wanted[1] + 0.1 * g;
            wanted[2] = 0.999 * wanted[2] + 0.001 * g * g;
            wanted[0] -= wanted[1] / (1 - pow(0.9, k)) / sqrt(wanted[2] / (1 - pow(0.999, k)));
        }
        AB_CHECK(t, fabs(first_of(s, "b") - wanted[0]) < 1e-4, "b is %g", first_of(s, "b"));

        AB_CHECK(t, abele_session_drop_model(s, 0, &err) == ABELE_INVALID, "it is selected");
        OK(abele_session_drop_model(s, 1, &err));
        AB_CHECK(t, abele_session_select_model(s, 1, &err) == ABELE_INVALID, "it is gone");
        OK(abele_session_add_model(s, models[2], "loss", &index, &err));
        OK(abele_session_select_model(s, index, &err));
        AB_CHECK(t,
                 index == 1 && abele_session_step(s, NULL, 0, NULL, NULL, &err) == ABELE_INVALID &&
                     strstr(err.message, "'shared' is float32[1] in this model"),
                 "%s", err.message);
        abele_session_free(s);
    }
    for (size_t i = 0; i < AB_LEN(models); i++) abele_model_free(models[i]);
}

AB_TEST_MAIN(test_the_loop_is_a_run_of_steps, test_a_call_resumes_where_it_failed,
             test_bad_iterations, test_state_by_name_resumes_training,
             test_models_share_state_by_name)
