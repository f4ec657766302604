// Offloading through the C API: the advice that the kernel gets, names, and bad options.
#include <math.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "api/network.h"
#include "test.h"

enum { EVERYTHING = 2 * ABELE_OFFLOAD_ACTIVATIONS - 1 };

static size_t fetched, released;

// It takes the place of the C library's.
int madvise(void *addr, size_t len, int advice) {
    if (advice == MADV_WILLNEED) fetched += len;
    if (advice == MADV_DONTNEED) released += len;
    return (int)syscall(SYS_madvise, addr, len, advice);
}

// The weights after three steps. The counters are those of the last.
static uint64_t train(ab_test *t, abele_offload offload) {
    abele_error err = {0};
    abele_session *session =
        ab_network_session((abele_options){.threads = 2, .memory.offload = offload}, &err);
    for (int step = 0; session && step < 3; step++) {
        fetched = released = 0;
        ab_network_step(session, 8, NULL, &err);
    }
    AB_CHECK(t, session && err.status == ABELE_OK, "%s", err.message);
    uint64_t weights = session ? ab_network_fingerprint(session) : 0;
    abele_session_free(session);
    return weights;
}

static void test_each_kind_is_fetched_ahead_unless_on_demand(ab_test *t) {
    uint64_t plain = train(t, (abele_offload){0});
    AB_CHECK(t, fetched == 0 && released == 0, "a plain step fetched %zu bytes", fetched);
    static const unsigned kinds[] = {ABELE_OFFLOAD_WEIGHTS, ABELE_OFFLOAD_OPTIMIZER,
                                     ABELE_OFFLOAD_ACTIVATIONS, EVERYTHING};
    for (size_t i = 0; i < AB_LEN(kinds); i++)
        for (int waits = 0; waits < 2; waits++) {
            abele_offload offload = {.kinds = kinds[i],
                                     .on_demand = waits ? kinds[i] : EVERYTHING & ~kinds[i]};
            AB_CHECK(t, train(t, offload) == plain, "kinds %u change the weights", kinds[i]);
            AB_CHECK(t, released > 0 && (fetched == 0) == waits,
                     "kinds %u, on demand %d: %zu bytes fetched and %zu released", kinds[i], waits,
                     fetched, released);
        }
}

static void test_names_win_over_kinds(ab_test *t) {
    uint64_t plain = train(t, (abele_offload){0});
    abele_names matrix = {(const char *[]){"matrix"}, 1};
    AB_CHECK(t, train(t, (abele_offload){.tensors = matrix}) == plain && released > 0,
             "a named weight was not offloaded");
    abele_names both = {(const char *[]){"matrix", "filters"}, 2};
    abele_offload large = {.kinds = ABELE_OFFLOAD_WEIGHTS, .min_elements = {100}};
    AB_CHECK(t, train(t, large) == plain && released > 0, "no weight is large");
    large.resident = both;
    AB_CHECK(t, train(t, large) == plain && released == 0, "resident weights were offloaded");
}

static void test_bad_options(ab_test *t) {
    abele_names matrix = {(const char *[]){"matrix"}, 1};
    const struct {
        abele_memory_options memory;
        abele_status status;
        const char *message;
    } cases[] = {
        {{.offload.kinds = 16}, ABELE_INVALID, "16 is no set"},
        {{.offload.tensors = {NULL, 1}}, ABELE_INVALID, "is NULL"},
        {{.offload.resident = {(const char *[]){"nothing"}, 1}}, ABELE_INVALID, "'nothing'"},
        {{.offload = {.tensors = matrix, .resident = matrix}}, ABELE_INVALID, "more than one"},
        {{.offload = {.kinds = EVERYTHING, .folder = ""}}, ABELE_INVALID, "is empty"},
        {{.outline_threshold = NAN}, ABELE_INVALID, "NaN"},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_error err = {0};
        abele_session *s = ab_network_session((abele_options){.memory = cases[i].memory}, &err);
        AB_CHECK(t, !s && err.status == cases[i].status && strstr(err.message, cases[i].message),
                 "case %zu: '%s'", i, err.message);
        abele_session_free(s);
    }
}

AB_TEST_MAIN(test_each_kind_is_fetched_ahead_unless_on_demand, test_names_win_over_kinds,
             test_bad_options)
