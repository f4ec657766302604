#include "base/machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/cgroup.h"

static size_t page_size(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static int64_t folder_limit(const char *folder) {
    long long limit[2] = {0};
    ab_read_numbers(folder, "memory.max", limit);
    if (limit[0] == 0) ab_read_numbers(folder, "memory.limit_in_bytes", limit);
    return limit[0];
}

size_t ab_cgroup_memory(const char *membership, const char *root) {
    int64_t limit = ab_cgroup_limit(membership, root, "memory", folder_limit);
    return limit ? (size_t)limit : SIZE_MAX;
}

size_t ab_usable_memory(void) {
    long pages = sysconf(_SC_PHYS_PAGES);
    size_t own = pages > 0 ? (size_t)pages * page_size() : SIZE_MAX;
    size_t limit = ab_cgroup_memory("/proc/self/cgroup", "/sys/fs/cgroup");
    return limit < own ? limit : own;
}

size_t ab_resident_memory(void) {
    long long pages[2] = {0}; // mapped, and resident
    ab_read_numbers("/proc/self", "statm", pages);
    return (size_t)pages[1] * page_size();
}

size_t ab_resident_part(const void *data, size_t size) {
    if (!data) return 0;
    unsigned char present[4096];
    size_t page = page_size(), before = (uintptr_t)data % page, resident = 0;
    char *first = (char *)data - before;
    for (size_t at = 0, end = before + size; at < end; at += sizeof present * page) {
        size_t length = end - at < sizeof present * page ? end - at : sizeof present * page;
        if (mincore(first + at, length, (void *)present) != 0) continue;
        for (size_t i = 0; i * page < length; i++) resident += (present[i] & 1) * page;
    }
    return resident < size ? resident : size;
}
