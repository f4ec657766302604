// What a session promises about repeatability and failure.
#include <math.h>

#include "api/network.h"
#include "test.h"

// The weights after a few steps, with inference between them if `interrupted`.
static uint64_t train(ab_test *t, uint64_t seed, int threads, bool interrupted) {
    abele_error err = {0};
    abele_session *session =
        ab_network_session((abele_options){.seed = seed, .threads = threads}, &err);
    abele_tensor images = ab_network_images(3);
    for (int i = 0; i < 6; i++) {
        ab_network_step(session, i % 3 ? AB_MAX_BATCH : 9, NULL, &err);
        if (interrupted) abele_session_run(session, &images, 1, &err);
    }
    AB_CHECK(t, err.status == ABELE_OK, "%s", err.message);
    uint64_t weights = ab_network_fingerprint(session);
    abele_session_free(session);
    return weights;
}

static void test_the_same_seed_gives_the_same_bits(ab_test *t) {
    static const int threads[] = {1, 2, 3, 7};
    for (size_t i = 0; i < AB_LEN(threads); i++) {
        uint64_t first = train(t, 5, threads[i], false);
        AB_CHECK(t, train(t, 5, threads[i], false) == first, "two runs on %d threads differ",
                 threads[i]);
        AB_CHECK(t, train(t, 5, threads[i], true) == first,
                 "inference changes training on %d threads", threads[i]);
        AB_CHECK(t, train(t, 6, threads[i], false) != first, "the seed does nothing on %d threads",
                 threads[i]);
    }
}

static void test_a_failed_step_changes_nothing(ab_test *t) {
    static const float huge[3 * 16 * 16] = {INFINITY};
    static const int64_t too_large = AB_CLASSES;
    static const float fraction = 0.5F;
    const abele_tensor images = ab_network_images(1), labels = ab_network_labels(1);
    const struct {
        abele_tensor images, labels;
        abele_status status;
        const char *message;
    } cases[] = {
        {{"x", ABELE_FLOAT32, 4, {1, 3, 16, 16}, huge},
         labels,
         ABELE_NOT_FINITE,
         "the loss is NaN"},
        {images,
         {NULL, ABELE_INT64, 1, {1}, &too_large},
         ABELE_INVALID,
         "from 0 to 9, but one is 10"},
        {images, {NULL, ABELE_FLOAT32, 1, {1}, &fraction}, ABELE_INVALID, "element 0 is 0.5"},
        {images, ab_network_labels(2), ABELE_INVALID, "the target has the shape [2]"},
        {{"x", ABELE_FLOAT32, 4, {1, 3, 16, 15}, huge},
         labels,
         ABELE_INVALID,
         "[1, 3, 16, 15], but the model takes [batch, 3, 16, 16]"},
        {{"y", ABELE_FLOAT32, 4, {1, 3, 16, 16}, huge},
         labels,
         ABELE_INVALID,
         "no input 'y'; its inputs are 'x'"},
        {{"x", ABELE_FLOAT32, 4, {1, 3, 16, 16}, NULL},
         labels,
         ABELE_INVALID,
         "input 'x': its data is NULL"},
    };
    abele_error err = {0};
    abele_session *session = ab_network_session((abele_options){.seed = 5, .threads = 2}, &err);
    for (int step = 0; step < 6; step++) {
        for (size_t i = 0; i < AB_LEN(cases); i++) {
            abele_status status =
                abele_session_step(session, &cases[i].images, 1, &cases[i].labels, NULL, &err);
            AB_CHECK(t, status == cases[i].status && strstr(err.message, cases[i].message),
                     "case %zu: '%s'", i, err.message);
        }
        ab_network_step(session, step % 3 ? AB_MAX_BATCH : 9, NULL, &err);
    }
    AB_CHECK(t, ab_network_fingerprint(session) == train(t, 5, 2, false),
             "the failures left a trace");
    abele_session_free(session);
}

AB_TEST_MAIN(test_the_same_seed_gives_the_same_bits, test_a_failed_step_changes_nothing)
