#include "store/executable.h"

#include <string.h>

#define MAGIC "abele executable "
#define FORMAT "1"

static const char head[] = MAGIC FORMAT " of " ABELE_VERSION " "
#include "source_hash.inc"
                                        "\n";

enum { HEAD_BYTES = sizeof head - 1, MAGIC_BYTES = sizeof MAGIC - 1, SEAL_BYTES = 4 };

static abele_status check(const char *path, const ab_file *file, abele_error *err) {
    if (file->size < MAGIC_BYTES || memcmp(file->data, MAGIC, MAGIC_BYTES) != 0)
        return ab_fail(err, ABELE_INVALID, "'%s' is no executable of Abele's", path);
    if (file->size < HEAD_BYTES + SEAL_BYTES || !ab_is_sealed(file))
        return ab_fail(err, ABELE_INVALID, "'%s' is damaged: its checksum does not match its data",
                       path);
    if (memcmp(file->data, head, HEAD_BYTES) == 0) return ABELE_OK;
    return ab_fail(err, ABELE_UNSUPPORTED, "'%s' was compiled by another version of Abele", path);
}

abele_status ab_executable_open(const char *path, ab_file *out, abele_error *err) {
    AB_TRY(ab_file_open(path, out, err));
    abele_status status = check(path, out, err);
    if (status != ABELE_OK) ab_file_close(out);
    return status;
}

bool ab_next_stored(const ab_file *file, ab_stored_program *program) {
    if (!file->data) return false;
    const uint8_t *start = file->data, *end = start + file->size - SEAL_BYTES;
    const uint8_t *at = program->bytes ? program->bytes + program->size : start + HEAD_BYTES;
    uint64_t numbers[2];
    if ((size_t)(end - at) < sizeof numbers) return false;
    memcpy(numbers, at, sizeof numbers);
    at += sizeof numbers;
    if (numbers[1] > (size_t)(end - at)) return false;
    *program = (ab_stored_program){numbers[0], at, numbers[1]};
    return true;
}

void ab_put_executable_head(ab_sink *sink) { ab_sink_put(sink, head, HEAD_BYTES); }

void ab_put_program_head(ab_sink *sink, uint64_t key, uint64_t size) {
    uint64_t numbers[] = {key, size};
    ab_sink_put(sink, numbers, sizeof numbers);
}
