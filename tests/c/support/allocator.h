// Counts allocations and fails a chosen one. The linker sends the library's calls of the allocators
// through the functions here, for the programs that CMakeLists.txt names.
#ifndef AB_TEST_SUPPORT_ALLOCATOR_H
#define AB_TEST_SUPPORT_ALLOCATOR_H

#include <stdatomic.h>
#include <stdbool.h>
#include <sys/mman.h>

static atomic_long allocations, fail_at = -1;

static bool allowed(void) { return allocations++ != fail_at; }

// NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names
#define WRAP(type, name, failure, parameters, arguments)                                           \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters { return allowed() ? __real_##name arguments : (failure); }

WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, realloc, NULL, (void *old, size_t size), (old, size))
WRAP(int, posix_memalign, 12, (void **out, size_t alignment, size_t size), (out, alignment, size))
WRAP(void *, mmap64, MAP_FAILED,
     (void *at, size_t size, int access, int flags, int file, off_t offset),
     (at, size, access, flags, file, offset))
// NOLINTEND(bugprone-reserved-identifier)

#endif
