// Loading, differentiating and compiling cost in proportion to a model's length, on a small stack.
// ABELE_TEST_CHAIN names one kind, to run it alone at full size.
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "abele/abele.h"
#include "chains.h"
#include "support/folder.h"
#include "test.h"

enum { STACK_BYTES = 512 << 10, MOST_GROWTH = 15, FULL_LENGTH = 100000, TRIES = 3 };

typedef struct {
    size_t kind;
    int nodes;
    const char *path;
    abele_error err;
    double seconds, mebibytes; // of the processor, and added to the peak of resident memory
} trial;

static double seconds_used(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static double peak_mebibytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return (double)usage.ru_maxrss / 1024;
}

static void *write_model(void *context) {
    trial *t = context;
    return ab_write_chain(t->kind, t->nodes, t->path) ? t : NULL;
}

static void *compile_step(void *context) {
    trial *t = context;
    abele_options options = {.loss = ABELE_LOSS_TENSOR, .threads = 1};
    options.optimizer = abele_optimizer_defaults(ABELE_SGD);
    abele_tensor x = {"x", ABELE_FLOAT32, 2, {2, 4}, NULL};
    abele_model *model = NULL;
    abele_session *session = NULL;
    abele_plan plan;
    double seconds = seconds_used(), mebibytes = peak_mebibytes();
    bool compiled =
        abele_model_load(t->path, &model, &t->err) == ABELE_OK &&
        abele_session_create(model, &options, &session, &t->err) == ABELE_OK &&
        abele_session_compile(session, ABELE_STEP, &x, 1, NULL, &plan, &t->err) == ABELE_OK;
    t->seconds = seconds_used() - seconds;
    t->mebibytes = peak_mebibytes() - mebibytes;
    abele_session_free(session);
    abele_model_free(model);
    return compiled && plan.weight_bytes > 0 && plan.unreached_count == 0 ? t : NULL;
}

// In a process of its own, so that each trial starts from the same heap.
static bool run_apart(void *(*work)(void *), trial *t) {
    pid_t child = fork();
    if (child == 0) {
        pthread_attr_t attr;
        pthread_t thread;
        void *done = NULL;
        if (!pthread_attr_init(&attr) && !pthread_attr_setstacksize(&attr, STACK_BYTES) &&
            !pthread_create(&thread, &attr, work, t))
            pthread_join(thread, &done);
        _exit(!done);
    }
    int status;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

static bool measure(trial *t) { return run_apart(write_model, t) && run_apart(compile_step, t); }

static void check_kind(ab_test *t, trial *pair, size_t kind, int nodes, const char *path) {
    trial *small = &pair[0], *large = &pair[1];
    *small = (trial){kind, nodes / 10, .path = path};
    *large = (trial){kind, nodes, .path = path};
    double slower = 0, larger = 0;
    // Of a shorter pair only the smaller model fits the caches.
    double slowest = nodes == FULL_LENGTH ? MOST_GROWTH : 2 * MOST_GROWTH;
    // Other work on the machine can slow one trial down, but a quadratic step slows them all.
    for (int i = 0; i < TRIES && (i == 0 || slower > slowest); i++) {
        AB_REQUIRE(t, measure(small) && measure(large), "%s: %s%s", ab_chain_name(kind),
                   small->err.message, large->err.message);
        slower = large->seconds / small->seconds;
        larger = large->mebibytes / small->mebibytes;
        printf("%-14s %6d nodes: %5.2f s (%4.1fx), %4.0f MiB (%4.1fx)\n", ab_chain_name(kind),
               nodes, large->seconds, slower, large->mebibytes, larger);
    }
    AB_CHECK(t, slower <= slowest && larger <= MOST_GROWTH, "%s grows too fast",
             ab_chain_name(kind));
}

static int length_of(size_t kind) {
#ifdef __SANITIZE_ADDRESS__
    (void)kind;
    return 2000;
#else
    return kind == 0 || getenv("ABELE_TEST_FULL") || getenv("ABELE_TEST_CHAIN") ? FULL_LENGTH
                                                                                : FULL_LENGTH / 10;
#endif
}

AB_FOLDER_TEST(test_cost_is_linear, 1) {
    trial *pair =
        mmap(NULL, 2 * sizeof *pair, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    AB_REQUIRE(t, pair != MAP_FAILED, "no memory");
    const char *only = getenv("ABELE_TEST_CHAIN");
    for (size_t kind = 0; ab_chain_name(kind); kind++)
        if (!only || strcmp(only, ab_chain_name(kind)) == 0)
            check_kind(t, pair, kind, length_of(kind), "chain.onnx");
    munmap(pair, 2 * sizeof *pair);
}

AB_TEST_MAIN(test_cost_is_linear)
