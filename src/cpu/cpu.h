// The CPU as a device.
#ifndef AB_CPU_CPU_H
#define AB_CPU_CPU_H

#include "cpu/isa.h"
#include "runtime/device.h"

#define AB_MAX_THREADS 1024

// `threads` may be 0 for ABELE_NUM_THREADS or else the usable cores. ABELE_ISA may name the
// instruction set. Threads start with the first launch that needs them.
abele_status ab_cpu_open(int threads, ab_device **out, abele_error *err);

abele_status ab_cpu_open_with(const ab_isa *isa, int threads, ab_device **out, abele_error *err);

// The device's `evaluate`, for graphs that are never run.
ab_evaluate_fn ab_cpu_evaluate;

// The cores that this process may use, by its affinity and its control groups' quotas.
int ab_usable_cores(void);

// The size of one core's second-level cache, or a guess where the system does not tell.
int64_t ab_second_cache_bytes(void);

// Whether a weight of this size, which other threads read, is best written past the caches.
bool ab_streaming_repays(size_t bytes);

// The tightest CPU quota, in cores rounded up, on the control groups that the file `membership`
// lists in the form of /proc/self/cgroup, and on their parents under `root`. 0 if there is none.
int ab_cgroup_cores(const char *membership, const char *root);

#endif
