// The number of threads follows affinity, control groups and the environment.
#include <sched.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cpu/cpu.h"
#include "test.h"

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    if (!file) return;
    fputs(text, file);
    fclose(file);
}

static void test_control_groups(ab_test *t) {
    static const char *const folders[] = {"a", "a/b", "free", "cpu,cpuacct"};
    static const char *const files[][2] = {{"a/cpu.max", "250000 100000\n"},
                                           {"a/b/cpu.max", "800000 100000\n"},
                                           {"free/cpu.max", "max 100000\n"},
                                           {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
                                           {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
                                           {"membership", ""}};
    static const struct {
        const char *membership;
        int cores;
    } cases[] = {{"0::/a/b\n", 3},
                 {"0::/free\n", 0},
                 {"5:memory:/a\n4:cpu,cpuacct:/docker/f00\n", 1},
                 {"junk\n", 0}};
    char root[] = "cgroup-XXXXXX";
    AB_REQUIRE(t, mkdtemp(root) && chdir(root) == 0, "cannot make a folder");
    for (size_t i = 0; i < AB_LEN(folders); i++) mkdir(folders[i], 0700);
    for (size_t i = 0; i < AB_LEN(files); i++) write_file(files[i][0], files[i][1]);
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        write_file("membership", cases[i].membership);
        int cores = ab_cgroup_cores("membership", ".");
        AB_CHECK(t, cores == cases[i].cores, "%s: %d cores", cases[i].membership, cores);
    }
    for (size_t i = 0; i < AB_LEN(files); i++) unlink(files[i][0]);
    for (size_t i = AB_LEN(folders); i-- > 0;) rmdir(folders[i]);
    AB_CHECK(t, chdir("..") == 0 && rmdir(root) == 0, "cannot remove the folder");
}

static void test_affinity(ab_test *t) {
    cpu_set_t before, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    AB_REQUIRE(t,
               sched_getaffinity(0, sizeof before, &before) == 0 &&
                   sched_setaffinity(0, sizeof one, &one) == 0,
               "cannot set the affinity");
    AB_CHECK(t, ab_usable_cores() == 1, "%d cores", ab_usable_cores());
    sched_setaffinity(0, sizeof before, &before);
}

static void test_environment(ab_test *t) {
    static const struct {
        const char *name, *value;
        int threads; // 0 for an error
    } cases[] = {{"ABELE_NUM_THREADS", "5", 5},
                 {"ABELE_NUM_THREADS", "0", 0},
                 {"ABELE_NUM_THREADS", "2x", 0},
                 {"ABELE_ISA", "mmx", 0}};
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        ab_device *device = NULL;
        abele_error err = {0};
        setenv(cases[i].name, cases[i].value, 1);
        ab_cpu_open(0, &device, &err);
        unsetenv(cases[i].name);
        AB_CHECK(t,
                 cases[i].threads ? device && device->threads == cases[i].threads
                                  : !device && strstr(err.message, cases[i].value),
                 "%s=%s: '%s'", cases[i].name, cases[i].value, err.message);
        if (device) device->close(device);
    }
}

AB_TEST_MAIN(test_control_groups, test_affinity, test_environment)
