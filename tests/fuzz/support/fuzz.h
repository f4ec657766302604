// What fuzz targets share. A target defines LLVMFuzzerTestOneInput and ab_fuzz_seeds.
#ifndef AB_FUZZ_SUPPORT_FUZZ_H
#define AB_FUZZ_SUPPORT_FUZZ_H

#include "abele/abele.h"
#include "base/status.h"

// NOLINTNEXTLINE(readability-identifier-naming)
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

// libFuzzer's own mutations, for a target that has a mutator.
// NOLINTNEXTLINE(readability-identifier-naming)
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t capacity);

// Calls ab_fuzz_seed for each seed that the library itself can make. It runs, in place of fuzzing,
// when ABELE_FUZZ_SEEDS names a folder.
void ab_fuzz_seeds(void);
void ab_fuzz_seed(const void *bytes, size_t size);

// A seed of the byte `first` and then a file's bytes.
void ab_fuzz_seed_file(uint8_t first, const char *path);

// The path of `name` in a temporary folder that is removed at exit. It stays valid.
const char *ab_fuzz_path(const char *name);

// Writes the file of that name, and returns its path.
const char *ab_fuzz_write(const char *name, const void *bytes, size_t size);

// Reports a finding unless the condition holds.
#define AB_FUZZ_REQUIRE(condition, ...) ((condition) ? (void)0 : ab_fuzz_fail(__VA_ARGS__))
_Noreturn void ab_fuzz_fail(const char *format, ...) AB_PRINTF(1, 2);

// Requires UTF-8 without control characters.
void ab_fuzz_printable(const char *text);

// Whether a call succeeded. One that failed must have left its status and a printable message.
bool ab_fuzz_ok(abele_status status, const abele_error *err);

// For calls that cannot fail.
void ab_fuzz_must(abele_status status, const abele_error *err);

// Each reads all bytes, so that the sanitizer checks them. NULL is allowed.
void ab_fuzz_touch(const void *bytes, size_t size);
void ab_fuzz_touch_text(const char *text);
void ab_fuzz_touch_tensor(const abele_tensor *tensor);

#endif
