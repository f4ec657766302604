// The end of an empty array is often NULL + 0. GCC allows that, as does C2y, but older versions of
// clang report it under pointer-overflow. Any other report of that check still ends the run.
#include <stdint.h>

// NOLINTBEGIN: the sanitizer and the linker choose these names
void __ubsan_handle_pointer_overflow_abort(void *place, uintptr_t base, uintptr_t result);

void __wrap___ubsan_handle_pointer_overflow(void *place, uintptr_t base, uintptr_t result) {
    if (base || result) __ubsan_handle_pointer_overflow_abort(place, base, result);
}
// NOLINTEND
