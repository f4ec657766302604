// .npy and .npz files, up to the batches that a model is given.
#include <stdlib.h>
#include <string.h>

#include "fit/zip.h"
#include "store/checksum.h"
#include "support/fuzz.h"
#include "support/samples.h"

enum { MOST_SAMPLES = 64 };

void ab_fuzz_seeds(void) {
    abele_error err;
    ab_file file;
    ab_fuzz_must(abele_data_save(&ab_sample_data, ab_fuzz_path("own.npz"), &err), &err);
    ab_fuzz_must(ab_file_open(ab_fuzz_path("own.npz"), &file, &err), &err);
    ab_fuzz_seed(file.data, file.size);
    ab_file_close(&file);
}

// Gives each stored member of an archive the checksum of its data, wherever the old one stands.
static void mend_checksums(uint8_t *bytes, size_t size) {
    enum { NAME_SIZE_AT = 26, LOCAL_SIZE = 30 };
    ab_file file = {bytes, size, false};
    ab_arena arena = {0};
    ab_zip_member *members;
    size_t count;
    if (!ab_is_zip(&file) || ab_zip_list(&file, &arena, &members, &count, NULL) != ABELE_OK)
        count = 0;
    for (size_t i = 0; i < count; i++) {
        const ab_zip_member *m = &members[i];
        if (m->method != 0 || m->offset > size || size - m->offset < LOCAL_SIZE) continue;
        uint16_t sizes[2];
        memcpy(sizes, bytes + m->offset + NAME_SIZE_AT, sizeof sizes);
        size_t start = m->offset + LOCAL_SIZE + sizes[0] + sizes[1];
        if (start > size || m->size > size - start) continue;
        uint32_t crc = ab_checksum(0, bytes + start, m->size);
        for (size_t at = start + m->size; at + sizeof crc <= size; at++)
            if (memcmp(bytes + at, &m->crc, sizeof crc) == 0) memcpy(bytes + at, &crc, sizeof crc);
    }
    ab_arena_free(&arena);
}

static void use(const abele_data *set) {
    for (size_t i = 0; i < set->count; i++) {
        const abele_tensor *array = &set->arrays[i];
        if (array->rank > 0 && array->shape[0] > MOST_SAMPLES && array->shape[0] < 1 << 24) return;
    }
    abele_error err;
    abele_session *session = ab_sample_session(AB_PLAIN);
    abele_metrics metrics;
    abele_data outputs;
    if (set->count > 1)
        ab_fuzz_ok(abele_score(session, set, NULL, 2, &metrics, &err), &err);
    else if (ab_fuzz_ok(abele_predict(session, set, 2, &outputs, &err), &err))
        abele_data_free(&outputs);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    uint8_t *bytes = malloc(size + 1);
    AB_FUZZ_REQUIRE(bytes, "out of memory");
    mend_checksums(memcpy(bytes, data, size), size);
    const char *path = ab_fuzz_write("input", bytes, size);
    free(bytes);
    abele_error err;
    abele_data set;
    if (!ab_fuzz_ok(abele_data_load(path, &set, &err), &err)) return 0;
    for (size_t i = 0; i < set.count; i++) ab_fuzz_touch_tensor(&set.arrays[i]);
    use(&set);
    abele_data_free(&set);
    return 0;
}
