// A temporary working folder for tests that write files.
#ifndef AB_TEST_SUPPORT_FOLDER_H
#define AB_TEST_SUPPORT_FOLDER_H

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "test.h"

// Runs `test` in a new folder and then removes that. Returns how many files the test left.
static inline int ab_in_new_folder(ab_test *t, ab_test_fn *test) {
    char path[] = "/tmp/abele-test-XXXXXX";
    if (!mkdtemp(path) || chdir(path) != 0) return -1;
    test(t);
    int count = 0;
    DIR *folder = opendir(".");
    if (!folder) return -1;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            count += remove(entry->d_name) == 0;
    closedir(folder);
    return chdir("/") == 0 && rmdir(path) == 0 ? count : -1;
}

// Defines a test that runs in a new folder and must leave this many files, so no temporary ones.
#define AB_FOLDER_TEST(name, files)                                                                \
    static void name##_in_folder(ab_test *t);                                                      \
    static void name(ab_test *t) {                                                                 \
        int left = ab_in_new_folder(t, name##_in_folder);                                          \
        AB_CHECK(t, left == (files), #name " left %d files", left);                                \
    }                                                                                              \
    static void name##_in_folder(ab_test *t)

#endif
