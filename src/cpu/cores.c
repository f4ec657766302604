// How many cores the process may use, and how large their caches are.
#include <limits.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/cgroup.h"
#include "cpu/cpu.h"

static int64_t folder_quota(const char *folder) {
    long long limit[3] = {0}; // the quota and the period
    ab_read_numbers(folder, "cpu.max", limit);
    if (limit[0] == 0) {
        ab_read_numbers(folder, "cpu.cfs_quota_us", limit);
        ab_read_numbers(folder, "cpu.cfs_period_us", limit + 1);
    }
    if (limit[0] <= 0 || limit[1] <= 0) return 0;
    return ab_min64((limit[0] - 1) / limit[1] + 1, AB_MAX_THREADS);
}

static int tighter(int a, int b) { return a == 0 || (b != 0 && b < a) ? b : a; }

int ab_cgroup_cores(const char *membership, const char *root) {
    return (int)ab_cgroup_limit(membership, root, "cpu", folder_quota);
}

int ab_usable_cores(void) {
    int cores = (int)sysconf(_SC_NPROCESSORS_ONLN);
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
    cores = tighter(cores, ab_cgroup_cores("/proc/self/cgroup", "/sys/fs/cgroup"));
    return (int)ab_max64(1, ab_min64(cores, AB_MAX_THREADS));
}

int64_t ab_second_cache_bytes(void) {
    enum { LEAST = 256 << 10, USUAL = 1 << 20, MOST = 2 << 20 };
    static _Atomic int64_t known;
    if (known) return known;
    long long size[2] = {0}; // in KiB
    ab_read_numbers("/sys/devices/system/cpu/cpu0/cache/index2", "size", size);
    int64_t bytes = size[0] << 10;
#ifdef _SC_LEVEL2_CACHE_SIZE
    if (bytes <= 0) bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    known = bytes > 0 ? ab_max64(LEAST, ab_min64(bytes, MOST)) : USUAL;
    return known;
}

// Across AMD's chiplets, a store to a line that another core has read takes about 30 ns, and such
// stores do not overlap. One past the caches takes 5. A small weight gains more by staying in them.
bool ab_streaming_repays(size_t bytes) {
#if defined(__x86_64__)
    bool has_chiplets = __builtin_cpu_is("amd");
#else
    bool has_chiplets = false;
#endif
    return has_chiplets && bytes >= (size_t)512 << 10;
}
