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
    double seconds, user_seconds; // of the processor, with and without the kernel's
    double mebibytes;             // the peak of resident memory
} cost;

typedef struct {
    size_t kind;
    int nodes;
    const char *path;
    abele_error err;
    cost used;
} trial;

static cost cost_since(cost start) {
    struct timespec now;
    struct rusage usage;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    getrusage(RUSAGE_SELF, &usage);
    return (cost){
        (double)now.tv_sec + 1e-9 * (double)now.tv_nsec - start.seconds,
        (double)usage.ru_utime.tv_sec + 1e-6 * (double)usage.ru_utime.tv_usec - start.user_seconds,
        (double)usage.ru_maxrss / 1024 - start.mebibytes,
    };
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
    cost start = cost_since((cost){0});
    bool compiled =
        abele_model_load(t->path, &model, &t->err) == ABELE_OK &&
        abele_session_create(model, &options, &session, &t->err) == ABELE_OK &&
        abele_session_compile(session, ABELE_STEP, &x, 1, NULL, &plan, &t->err) == ABELE_OK;
    t->used = cost_since(start);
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
    const cost *less = &small->used, *more = &large->used;
    bool is_full = nodes == FULL_LENGTH;
    double slower = 0, larger = 0;
    // Of a shorter pair only the smaller model fits the caches.
    double slowest = is_full ? MOST_GROWTH : 2 * MOST_GROWTH;
    // Other work on the machine can slow one trial down, but a quadratic step slows them all.
    for (int i = 0; i < TRIES && (i == 0 || slower > slowest); i++) {
        AB_REQUIRE(t, measure(small) && measure(large), "%s: %s%s", ab_chain_name(kind),
                   small->err.message, large->err.message);
        // A virtual machine's host can make each page of a large run ten times as dear as those of
        // a small one, so the kernel's time is left out, where the clock ticks often enough to
        // tell.
        slower = is_full ? more->user_seconds / less->user_seconds : more->seconds / less->seconds;
        larger = more->mebibytes / less->mebibytes;
        printf("%-14s %6d nodes: %5.2f s (%4.1fx), %4.0f MiB (%4.1fx)\n", ab_chain_name(kind),
               nodes, is_full ? more->user_seconds : more->seconds, slower, more->mebibytes,
               larger);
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
