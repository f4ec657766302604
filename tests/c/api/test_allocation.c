// A step allocates nothing, and a failed allocation is an error that leaves the session usable.
#include "api/network.h"
#include "support/allocator.h"
#include "test.h"

static const abele_offload offloaded = {.kinds = 2 * ABELE_OFFLOAD_ACTIVATIONS - 1};

static void check_steps(ab_test *t, abele_options options) {
    abele_error err = {0};
    abele_session *session = ab_network_session(options, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    long counts[3];
    for (int round = 0; round < 3; round++) {
        allocations = 0;
        abele_tensor images = ab_network_images(5);
        abele_metrics metrics;
        ab_network_step(session, AB_MAX_BATCH, &metrics, &err);
        ab_network_step(session, 7, &metrics, &err);
        abele_session_set_learning_rate(session, 0.01 * round, &err);
        abele_session_run(session, &images, 1, &err);
        counts[round] = allocations;
    }
    AB_CHECK(t, err.status == ABELE_OK, "%s", err.message);
    AB_CHECK(t, counts[0] > 0 && counts[1] == 0 && counts[2] == 0, "%ld, %ld and %ld allocations",
             counts[0], counts[1], counts[2]);
    abele_session_free(session);
}

static void test_a_step_allocates_nothing(ab_test *t) {
    check_steps(t, (abele_options){.threads = 3});
    check_steps(t, (abele_options){.threads = 3, .memory.offload = offloaded});
}

static void test_the_loop_allocates_nothing(ab_test *t) {
    abele_error err = {0};
    abele_clipping clipping = {.max_norm = 1};
    abele_options options = {.threads = 1,
                             .clippings = &clipping,
                             .clipping_count = 1,
                             .accumulation = 2,
                             .replicas = 2};
    abele_session *session = ab_network_session(options, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    float filters[12 * 27];
    abele_stream x = {.slice = ab_network_images(2), .source = ABELE_FROM_NORMAL};
    abele_stream y = {.slice = ab_network_labels(2), .source = ABELE_FROM_ZEROS};
    abele_anchor anchor = {.slice = {"filters", ABELE_FLOAT32, 1, {AB_LEN(filters)}, NULL},
                           .slices = {filters, 1, 0}};
    abele_iterations call = {2, &x, 1, &y, &anchor, .anchor_count = 1};
    for (int round = 0; round < 2; round++) {
        allocations = 0;
        AB_CHECK(t, abele_session_iterate(session, &call, NULL, &err) == ABELE_OK, "%s",
                 err.message);
        AB_CHECK(t, (allocations == 0) == (round > 0), "%ld allocations", (long)allocations);
    }
    abele_session_free(session);
}

static void test_running_out_of_memory_for_a_session(ab_test *t) {
    abele_weight_group group = {{(const char *[]){"matrix"}, 1},
                                abele_optimizer_defaults(ABELE_LAMB)};
    abele_options options = {.threads = 1,
                             .groups = &group,
                             .group_count = 1,
                             .replicas = 2,
                             .memory.offload = offloaded};
    abele_session *session = NULL;
    for (long failing = 0; !session && failing < 1000; failing++) {
        abele_error err = {0};
        allocations = 0;
        fail_at = failing;
        session = ab_network_session(options, &err);
        fail_at = -1;
        AB_CHECK(t, session || err.status == ABELE_NO_MEMORY, "%ld: '%s'", failing, err.message);
    }
    AB_CHECK(t, session, "no session was made");
    abele_session_free(session);
}

static void test_the_cache_of_programs_is_bounded(ab_test *t) {
    static const struct {
        int64_t batch;
        bool compiles;
    } calls[] = {{8, true},  {2, true},  {8, false}, {3, true},
                 {8, false}, {3, false}, {2, true},  {8, true}};
    abele_error err = {0};
    abele_session *session =
        ab_network_session((abele_options){.max_programs = 2, .threads = 1}, &err);
    AB_REQUIRE(t, session, "%s", err.message);
    for (size_t i = 0; i < AB_LEN(calls); i++) {
        allocations = 0;
        AB_CHECK(t,
                 ab_network_step(session, calls[i].batch, NULL, &err) == ABELE_OK &&
                     (allocations > 0) == calls[i].compiles,
                 "call %zu made %ld allocations %s", i, (long)allocations, err.message);
    }
    abele_session_free(session);
}

// Returns the weights after one step, taken again if an allocation in it fails.
static uint64_t step_with_failure(ab_test *t, abele_offload offload, long failing, bool *failed) {
    abele_error err = {0};
    abele_session *session =
        ab_network_session((abele_options){.threads = 2, .memory.offload = offload}, &err);
    allocations = 0;
    fail_at = failing;
    abele_status status = ab_network_step(session, 4, NULL, &err);
    *failed = failing >= 0 && allocations > failing;
    fail_at = -1;
    AB_CHECK(t, status == (*failed ? ABELE_NO_MEMORY : ABELE_OK), "allocation %ld: '%s'", failing,
             err.message);
    if (*failed)
        AB_CHECK(t, ab_network_step(session, 4, NULL, &err) == ABELE_OK, "%s", err.message);
    uint64_t weights = ab_network_fingerprint(session);
    abele_session_free(session);
    return weights;
}

static void test_running_out_of_memory(ab_test *t) {
    bool failed;
    uint64_t wanted = step_with_failure(t, (abele_offload){0}, -1, &failed);
    for (int offloads = 0; offloads < 2; offloads++) {
        long failing = 0;
        do {
            AB_CHECK(t,
                     step_with_failure(t, offloads ? offloaded : (abele_offload){0}, failing,
                                       &failed) == wanted,
                     "allocation %ld changed the weights", failing);
            failing += 1 + failing / 32;
        } while (failed);
    }
}

AB_TEST_MAIN(test_a_step_allocates_nothing, test_the_loop_allocates_nothing,
             test_running_out_of_memory_for_a_session, test_the_cache_of_programs_is_bounded,
             test_running_out_of_memory)
