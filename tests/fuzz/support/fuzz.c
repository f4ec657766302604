#include "support/fuzz.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "base/names.h"
#include "base/text.h"

void ab_fuzz_fail(const char *format, ...) {
    va_list args;
    va_start(args, format);
    vfprintf(stderr, format, args);
    va_end(args);
    fputc('\n', stderr);
    abort();
}

void ab_fuzz_printable(const char *text) {
    for (const char *c = text; *c; c++)
        AB_FUZZ_REQUIRE((unsigned char)*c >= ' ', "a message has the byte %d", *c);
    AB_FUZZ_REQUIRE(ab_is_utf8(text), "a message is not UTF-8");
}

bool ab_fuzz_ok(abele_status status, const abele_error *err) {
    if (status == ABELE_OK) return true;
    AB_FUZZ_REQUIRE(err->status == status && *err->message, "status %d has no message", status);
    ab_fuzz_printable(err->message);
    return false;
}

void ab_fuzz_must(abele_status status, const abele_error *err) {
    AB_FUZZ_REQUIRE(status == ABELE_OK, "a call failed: %s", err->message);
}

void ab_fuzz_touch(const void *bytes, size_t size) {
    char piece[4096];
    void *(*volatile copy)(void *, const void *, size_t) = memcpy;
    for (size_t at = 0; bytes && at < size; at += sizeof piece)
        copy(piece, (const char *)bytes + at, size - at < sizeof piece ? size - at : sizeof piece);
}

void ab_fuzz_touch_text(const char *text) {
    if (text) ab_fuzz_touch(text, strlen(text) + 1);
}

void ab_fuzz_touch_tensor(const abele_tensor *tensor) {
    size_t size = abele_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) size *= (size_t)tensor->shape[i];
    ab_fuzz_touch_text(tensor->name);
    ab_fuzz_touch(tensor->data, size);
}

// ---- Files ----

static ab_arena arena;
static ab_names paths;
static char *folder;

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

static void remove_folder(void) { nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS); }

const char *ab_fuzz_path(const char *name) {
    if (!folder) {
        const char *parent = getenv("TMPDIR");
        folder = ab_arena_printf(&arena, "%s/abele-fuzz-XXXXXX", parent ? parent : "/tmp");
        AB_FUZZ_REQUIRE(folder && mkdtemp(folder), "cannot make a temporary folder");
        atexit(remove_folder);
    }
    const char *path = ab_names_get(&paths, name);
    if (path) return path;
    path = ab_arena_printf(&arena, "%s/%s", folder, name);
    AB_FUZZ_REQUIRE(path && ab_names_put(&paths, &arena, path + strlen(folder) + 1, path),
                    "out of memory");
    return path;
}

// Emptying a file first would make some file systems flush it.
static void write_file(const char *path, const void *bytes, size_t size) {
    int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    AB_FUZZ_REQUIRE(fd >= 0 && write(fd, bytes, size) == (ssize_t)size &&
                        ftruncate(fd, (off_t)size) == 0 && close(fd) == 0,
                    "cannot write '%s'", path);
}

const char *ab_fuzz_write(const char *name, const void *bytes, size_t size) {
    const char *path = ab_fuzz_path(name);
    write_file(path, bytes, size);
    return path;
}

// ---- Seeds ----

static const char *seed_folder;

void ab_fuzz_seed(const void *bytes, size_t size) {
    static int count;
    write_file(ab_arena_printf(&arena, "%s/own-%d", seed_folder, count++), bytes, size);
}

void ab_fuzz_seed_file(uint8_t first, const char *path) {
    abele_error err;
    ab_file file;
    ab_fuzz_must(ab_file_open(path, &file, &err), &err);
    uint8_t *bytes = AB_NEW(&arena, uint8_t, file.size + 1);
    AB_FUZZ_REQUIRE(bytes, "out of memory");
    bytes[0] = first;
    memcpy(bytes + 1, file.data, file.size);
    ab_fuzz_seed(bytes, file.size + 1);
    ab_file_close(&file);
}

// ---- Hooks of libFuzzer and the sanitizers ----

// NOLINTBEGIN
int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    unsetenv("ABELE_CACHE_DIR");
    seed_folder = getenv("ABELE_FUZZ_SEEDS");
    if (!seed_folder) return 0;
    ab_fuzz_seeds();
    exit(0);
}

// The library reports an allocation that fails. libFuzzer's -malloc_limit_mb still finds it. A
// target may have options of its own.
ABELE_API __attribute__((weak)) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1";
}
// NOLINTEND
