// The harness of the C tests: each file is a program that lists its tests with AB_TEST_MAIN.
#ifndef AB_TEST_H
#define AB_TEST_H

#include <stdio.h>
#include <string.h>

#include "base/status.h"

typedef struct {
    int failures;
} ab_test;

typedef void ab_test_fn(ab_test *t);

static inline AB_PRINTF(4, 5) void ab_test_fail(ab_test *t, const char *file, int line,
                                                const char *format, ...) {
    va_list args;
    va_start(args, format);
    printf("%s:%d: ", file, line);
    vprintf(format, args);
    printf("\n");
    va_end(args);
    t->failures++;
}

// Records a failure and goes on.
#define AB_CHECK(t, condition, ...)                                                                \
    do {                                                                                           \
        if (!(condition)) ab_test_fail(t, __FILE__, __LINE__, __VA_ARGS__);                        \
    } while (0)

// Records a failure and leaves the test.
#define AB_REQUIRE(t, condition, ...)                                                              \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            ab_test_fail(t, __FILE__, __LINE__, __VA_ARGS__);                                      \
            return;                                                                                \
        }                                                                                          \
    } while (0)

static inline int ab_test_run(ab_test_fn *const *tests, size_t count) {
    size_t failed = 0;
    for (size_t i = 0; i < count; i++) {
        ab_test t = {0};
        tests[i](&t);
        failed += t.failures > 0;
    }
    printf("%zu of %zu tests failed\n", failed, count);
    return failed > 0;
}

#define AB_TEST_MAIN(...)                                                                          \
    int main(void) {                                                                               \
        static ab_test_fn *const tests[] = {__VA_ARGS__};                                          \
        return ab_test_run(tests, AB_LEN(tests));                                                  \
    }

#endif
