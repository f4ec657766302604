// How many cores the process may use, and how large their caches are.
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cpu/cpu.h"

// Reads up to two numbers from a file. What is missing or no number, such as "max", stays 0.
static void read_numbers(const char *folder, const char *name, long long *numbers) {
    char path[PATH_MAX + 32], line[64] = "", *end = line;
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fgets(line, sizeof line, file)) {
        numbers[0] = strtoll(line, &end, 10);
        numbers[1] = strtoll(end, NULL, 10);
    }
    fclose(file);
}

static int folder_quota(const char *folder) {
    long long limit[3] = {0}; // the quota and the period
    read_numbers(folder, "cpu.max", limit);
    if (limit[0] == 0) {
        read_numbers(folder, "cpu.cfs_quota_us", limit);
        read_numbers(folder, "cpu.cfs_period_us", limit + 1);
    }
    if (limit[0] <= 0 || limit[1] <= 0) return 0;
    return (int)ab_min64((limit[0] - 1) / limit[1] + 1, AB_MAX_THREADS);
}

static int tighter(int a, int b) { return a == 0 || (b != 0 && b < a) ? b : a; }

int ab_cgroup_cores(const char *membership, const char *root) {
    FILE *file = fopen(membership, "re");
    if (!file) return 0;
    int cores = 0;
    char line[PATH_MAX / 2], folder[PATH_MAX];
    // A line is "id:controllers:path". Version 2 lists no controllers, and has no folder for them.
    while (fgets(line, sizeof line, file)) {
        line[strcspn(line, "\n")] = '\0';
        char *controllers = strchr(line, ':'),
             *path = controllers ? strchr(++controllers, ':') : NULL;
        if (!path) continue;
        *path++ = '\0';
        if (*controllers && !strstr(controllers, "cpu")) continue;
        // A container sees its own group at the root, so every parent is tried.
        for (char *end = path + strlen(path); end; end = strrchr(path, '/')) {
            *end = '\0';
            snprintf(folder, sizeof folder, "%s/%s%s", root, controllers, path);
            cores = tighter(cores, folder_quota(folder));
        }
    }
    fclose(file);
    return cores;
}

int ab_usable_cores(void) {
    int cores = (int)sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
    cores = tighter(cores, ab_cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup"));
#endif
    return (int)ab_max64(1, ab_min64(cores, AB_MAX_THREADS));
}

int64_t ab_second_cache_bytes(void) {
    enum { LEAST = 256 << 10, USUAL = 1 << 20, MOST = 2 << 20 };
    static _Atomic int64_t known;
    if (known) return known;
    long long size[2] = {0}; // in KiB
    read_numbers("/sys/devices/system/cpu/cpu0/cache/index2", "size", size);
    int64_t bytes = size[0] << 10;
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (bytes <= 0) bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return known = bytes > 0 ? ab_max64(LEAST, ab_min64(bytes, MOST)) : USUAL;
}
