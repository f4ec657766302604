// The safetensors format, and loading weights from it. The first byte chooses the session, and
// whether the rest is the file itself or is in the form of ab_write_tensor_file.
#include <string.h>

#include "store/safetensors.h"
#include "support/fuzz.h"
#include "support/samples.h"

enum { AS_IT_IS = 1, OF_HALVES = 2 };

static abele_session *session_of(int flags) {
    return ab_sample_session(flags & OF_HALVES ? AB_HALF : AB_CONVOLVING);
}

void ab_fuzz_seeds(void) {
    static const char odd[] =
        "\2{\"__metadata__\":null, \"bi\\u0061s\": "
        "{\"shape\":[4],\"dtype\":\"F16\",\"data_offsets\":"
        "[0,8]},\"\\ud83d\\ude00\\n\\udcff\":{\"dtype\":\"F8_E5M2\",\"shape\":[],\"data_offsets\":"
        "[8,10]}}\0abcdefghi";
    ab_fuzz_seed(odd, sizeof odd);
    const char *path = ab_fuzz_path("seed");
    abele_error err;
    for (int flags = 0; flags <= OF_HALVES; flags += OF_HALVES) {
        ab_fuzz_must(abele_session_save_weights(session_of(flags), path, &err), &err);
        ab_seed_tensor_file((uint8_t)flags, path);
        ab_fuzz_seed_file((uint8_t)(flags | AS_IT_IS), path);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size == 0) return 0;
    const char *path = *data & AS_IT_IS ? ab_fuzz_write("tensors", data + 1, size - 1)
                                        : ab_write_tensor_file(data + 1, size - 1, false);
    abele_error err;
    ab_tensor_file f;
    if (ab_fuzz_ok(ab_tensor_file_open(path, &f, &err), &err)) {
        for (size_t i = 0; i < f.count; i++) ab_fuzz_touch_tensor(&f.tensors[i]);
        abele_session *session = session_of(*data);
        uint64_t before = ab_state_hash(session);
        if (!ab_fuzz_ok(abele_session_load_weights(session, path, true, &err), &err))
            AB_FUZZ_REQUIRE(ab_state_hash(session) == before, "a load that failed changed state");
    }
    ab_tensor_file_close(&f);
    return 0;
}
