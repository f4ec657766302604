// How much memory there is, and how much of it the process holds.
#ifndef AB_BASE_MACHINE_H
#define AB_BASE_MACHINE_H

#include "base/status.h"

// The machine's, or its cgroup's if that is less. SIZE_MAX where neither is known.
size_t ab_usable_memory(void);

// The tightest limit of the cgroups that a file like /proc/self/cgroup lists, or SIZE_MAX.
size_t ab_cgroup_memory(const char *membership, const char *root);

// Of the whole process. 0 where it is not known.
size_t ab_resident_memory(void);

// How many of these bytes, which no file backs, are resident.
size_t ab_resident_part(const void *data, size_t size);

#endif
