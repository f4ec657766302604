// The safetensors format.
#include "store/safetensors.h"
#include "support/fuzz.h"

void ab_fuzz_seeds(void) {}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    abele_error err;
    ab_tensor_file f;
    if (ab_fuzz_ok(ab_tensor_file_open(ab_fuzz_write("input", data, size), &f, &err), &err))
        for (size_t i = 0; i < f.count; i++) ab_fuzz_touch_tensor(&f.tensors[i]);
    ab_tensor_file_close(&f);
    return 0;
}
