// The limits that Linux's control groups set, in versions 1 and 2.
#ifndef AB_BASE_CGROUP_H
#define AB_BASE_CGROUP_H

#include "base/status.h"

// Reads up to two numbers from a file. What is missing or no number, such as "max", is 0.
void ab_read_numbers(const char *folder, const char *name, long long *numbers);

// The least of the positive numbers that `limit_of` gives for the folders of a controller, or 0.
// `membership` is a file like /proc/self/cgroup, and `root` a folder like /sys/fs/cgroup.
int64_t ab_cgroup_limit(const char *membership, const char *root, const char *controller,
                        int64_t (*limit_of)(const char *folder));

#endif
