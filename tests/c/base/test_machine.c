// Sizes, the limits of control groups, and resident memory.
#include <sys/stat.h>

#include "abele/memory.h"
#include "base/arena.h"
#include "base/machine.h"
#include "support/folder.h"

static void test_sizes(ab_test *t) {
    static const struct {
        const char *text;
        size_t bytes; // 0 if it is refused
    } cases[] = {{"6GiB", (size_t)6 << 30},
                 {"1.5 g", (size_t)3 << 29},
                 {"500MB", 500000000},
                 {"4096", 4096},
                 {"12B", 12},
                 {".5KiB", 512},
                 {"", 0},
                 {"0", 0},
                 {"GiB", 0},
                 {"-1G", 0},
                 {"1.2.3M", 0},
                 {"1Gi", 0},
                 {"2X", 0},
                 {"99999999999T", 0}};
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        size_t bytes = 0;
        abele_status status = abele_parse_bytes(cases[i].text, &bytes, NULL);
        AB_CHECK(t, bytes == cases[i].bytes && (status == ABELE_OK) == (bytes > 0), "'%s': %zu",
                 cases[i].text, bytes);
    }
}

static void write_file(const char *path, const char *text) {
    FILE *file = fopen(path, "w");
    if (!file) return;
    fputs(text, file);
    fclose(file);
}

AB_FOLDER_TEST(test_control_groups, 1) {
    static const char *const folders[] = {"a", "a/b", "free", "memory"};
    static const char *const files[][2] = {{"a/memory.max", "6442450944\n"},
                                           {"a/b/memory.max", "8000000000\n"},
                                           {"free/memory.max", "max\n"},
                                           {"memory/memory.limit_in_bytes", "5000\n"}};
    static const struct {
        const char *membership;
        size_t bytes;
    } cases[] = {{"0::/a/b\n", (size_t)6 << 30},
                 {"0::/free\n", SIZE_MAX},
                 {"5:memory:/docker/f00\n4:cpu,cpuacct:/a\n", 5000},
                 {"junk\n", SIZE_MAX}};
    for (size_t i = 0; i < AB_LEN(folders); i++) mkdir(folders[i], 0700);
    for (size_t i = 0; i < AB_LEN(files); i++) write_file(files[i][0], files[i][1]);
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        write_file("membership", cases[i].membership);
        size_t bytes = ab_cgroup_memory("membership", ".");
        AB_CHECK(t, bytes == cases[i].bytes, "%s: %zu bytes", cases[i].membership, bytes);
    }
    for (size_t i = 0; i < AB_LEN(files); i++) unlink(files[i][0]);
    for (size_t i = AB_LEN(folders); i-- > 0;) rmdir(folders[i]);
}

static void test_resident_memory(ab_test *t) {
    size_t size = (size_t)40 << 20;
    char *data = ab_buffer_alloc(size);
    AB_REQUIRE(t, data, "no memory");
    memset(data, 1, size / 2);
    size_t part = ab_resident_part(data, size), all = ab_resident_memory();
    AB_CHECK(t, part >= size / 2 && part <= size && all >= size / 2 && all < ab_usable_memory(),
             "%zu bytes of the buffer and %zu of the process", part, all);
    ab_buffer_free(data, size);
}

AB_TEST_MAIN(test_sizes, test_control_groups, test_resident_memory)
