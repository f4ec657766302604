// Cached and exported executables with a right checksum: reading, verifying, planning memory and
// choosing kernels. The first byte chooses the session. The rest is one program, which gets its
// head here, or with WHOLE all that follows the head of the file.
#include <stdlib.h>
#include <string.h>

#include "api/session_executable.h"
#include "base/random.h"
#include "onnx/wire.h"
#include "store/executable.h"
#include "support/fuzz.h"
#include "support/samples.h"

enum { WHOLE = 0x80, SEAL_BYTES = 4, PROGRAM_HEAD_BYTES = 16 };

// What a session exports for its step.
typedef struct {
    abele_session *session;
    ab_file file;
    ab_stored_program program;
    size_t head_bytes;
} original;

static const original *original_of(int sample) {
    static original originals[AB_SAMPLES];
    original *o = &originals[sample];
    if (o->session) return o;
    abele_error err;
    const char *path = ab_fuzz_path("original");
    const abele_tensor *arrays = ab_sample_data.arrays;
    o->session = ab_sample_session(sample);
    ab_fuzz_must(abele_session_watch(o->session, "h", &err), &err);
    ab_fuzz_must(abele_session_compile(o->session, ABELE_STEP, arrays, 1, arrays + 1, NULL, &err),
                 &err);
    ab_fuzz_must(abele_session_save_executable(o->session, path, &err), &err);
    ab_fuzz_must(ab_executable_open(path, &o->file, &err), &err);
    AB_FUZZ_REQUIRE(ab_next_stored(&o->file, &o->program), "sample %d exports nothing", sample);
    o->head_bytes = (size_t)(o->program.bytes - (const uint8_t *)o->file.data) - PROGRAM_HEAD_BYTES;
    return o;
}

// Returns whether the session would take the program.
static bool load(const uint8_t *data, size_t size) {
    const original *o = original_of((*data & ~WHOLE) % AB_SAMPLES);
    uint64_t numbers[] = {o->program.key, size - 1};
    size_t start = o->head_bytes + (*data & WHOLE ? 0 : sizeof numbers), end = start + size - 1;
    uint8_t *bytes = malloc(end + sizeof numbers);
    AB_FUZZ_REQUIRE(bytes, "out of memory");
    memcpy(bytes, o->file.data, o->head_bytes);
    memcpy(bytes + o->head_bytes, numbers, sizeof numbers);
    memcpy(bytes + start, data + 1, size - 1);
    uint32_t checksum = ab_checksum(0, bytes, end);
    memcpy(bytes + end, &checksum, SEAL_BYTES);
    const char *path = ab_fuzz_write("input", bytes, end + SEAL_BYTES);
    free(bytes);
    abele_error err;
    ab_fuzz_must(abele_session_load_executable(o->session, path, &err), &err);
    // A public call would go on to compile in place of a program that is refused.
    ab_compiled *c = ab_load_program(o->session, ABELE_STEP, false);
    bool taken = c != NULL;
    if (c) ab_free_program(c);
    return taken;
}

static void seed(int first, const uint8_t *bytes, size_t size) {
    uint8_t *input = malloc(size + 1);
    AB_FUZZ_REQUIRE(input, "out of memory");
    input[0] = (uint8_t)first;
    memcpy(input + 1, bytes, size);
    AB_FUZZ_REQUIRE(load(input, size + 1), "the seed %#x is refused", first);
    ab_fuzz_seed(input, size + 1);
    free(input);
}

void ab_fuzz_seeds(void) {
    for (int sample = 0; sample < AB_SAMPLES; sample++) {
        const ab_stored_program *p = &original_of(sample)->program;
        seed(sample, p->bytes, p->size);
        if (sample == AB_CONVOLVING)
            seed(sample | WHOLE, p->bytes - PROGRAM_HEAD_BYTES, p->size + PROGRAM_HEAD_BYTES);
    }
}

// Puts an extreme number in place of the one that ends at or after `at`.
static size_t replace_number(uint8_t *data, size_t size, size_t capacity, size_t at,
                             uint64_t bits) {
    uint8_t number[AB_MAX_VARINT_BYTES];
    uint64_t power = (uint64_t)1 << bits % 64, choices[] = {power, power - 1, -power, bits % 1024};
    size_t length = ab_pb_varint(choices[bits / 64 % AB_LEN(choices)], number), end = at;
    while (end + 1 < size && data[end] & 0x80) end++;
    end++;
    if (at + length + size - end > capacity) return size;
    memmove(data + at + length, data + end, size - end);
    memcpy(data + at, number, length);
    return at + length + size - end;
}

// Most changes of length make nonsense of all that follows, so it mostly changes one number.
// NOLINTNEXTLINE(readability-identifier-naming)
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned key) {
    uint64_t bits = ab_mix(key + 1ULL);
    if (size < 2 || bits % 8 == 0) return LLVMFuzzerMutate(data, size, capacity);
    // Most of the corpus is refused early, whatever is changed further on.
    const ab_stored_program *sound = &original_of((*data & ~WHOLE) % AB_SAMPLES)->program;
    if (ab_mix(bits) % 2 && !(*data & WHOLE) && sound->size < capacity) {
        memcpy(data + 1, sound->bytes, sound->size);
        size = 1 + sound->size;
    }
    size_t at = 1 + (bits >> 32) % (size - 1);
    if (bits % 8 < 4) return replace_number(data, size, capacity, at, bits >> 3);
    uint8_t *byte = data + at, any = (uint8_t)(bits >> 16);
    const int choices[] = {*byte + 1, *byte - 1, *byte + any % 16 - 8, any % 8, any % 128};
    *byte = (uint8_t)((*byte & 0x80) | (choices[(bits >> 3) % AB_LEN(choices)] & 0x7f));
    return size;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size) load(data, size);
    return 0;
}
