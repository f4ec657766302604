// Loading a model, with external data, and all that can be asked of it without compiling.
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "onnx/graph.h"
#include "support/fuzz.h"
#include "support/protobuf.h"

enum { FILE_BYTES = 256, OUTSIDE = 0xa5 };

// NOLINTNEXTLINE(readability-identifier-naming)
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return ab_fuzz_mutate_fields(data, size, capacity, seed);
}

void ab_fuzz_seeds(void) {} // all are in seeds/onnx_seeds.py

// The model's folder is "in". Only the file "out", beside it, holds the byte OUTSIDE.
static void make_files(void) {
    static bool made;
    if (made) return;
    uint8_t bytes[FILE_BYTES];
    made = mkdir(ab_fuzz_path("in"), 0700) == 0 && mkdir(ab_fuzz_path("in/sub"), 0700) == 0 &&
           symlink("../out", ab_fuzz_path("in/link")) == 0 &&
           symlink("..", ab_fuzz_path("in/up")) == 0 && mkfifo(ab_fuzz_path("in/pipe"), 0600) == 0;
    AB_FUZZ_REQUIRE(made, "cannot make the model's folder");
    ab_fuzz_write("out", memset(bytes, OUTSIDE, sizeof bytes), sizeof bytes);
    ab_fuzz_write("in/data", memset(bytes, 1, sizeof bytes), sizeof bytes);
    ab_fuzz_write("in/sub/data", bytes, sizeof bytes);
}

static void touch_ports(const abele_model *model,
                        bool (*get)(const abele_model *, size_t, abele_port *)) {
    abele_port port;
    for (size_t i = 0; get(model, i, &port); i++) {
        ab_fuzz_touch_text(port.name);
        for (int k = 0; k < port.rank; k++) ab_fuzz_touch_text(port.dim_names[k]);
    }
}

static void touch_attr(const abele_attr *attr) {
    ab_fuzz_touch_text(attr->name);
    ab_fuzz_touch_text(attr->s);
    ab_fuzz_touch(attr->ints, attr->count * sizeof *attr->ints);
    ab_fuzz_touch(attr->floats, attr->count * sizeof *attr->floats);
    for (size_t i = 0; attr->strings && i < attr->count; i++) ab_fuzz_touch_text(attr->strings[i]);
}

static void inspect(const abele_model *model) {
    touch_ports(model, abele_model_input);
    touch_ports(model, abele_model_output);
    abele_node node;
    abele_attr attr;
    for (size_t i = 0; abele_model_node(model, i, &node); i++) {
        for (size_t k = 0; k < node.input_count; k++) ab_fuzz_touch_text(node.inputs[k]);
        for (size_t k = 0; abele_model_node_attr(model, i, k, &attr); k++) touch_attr(&attr);
    }
    abele_tensor tensor;
    for (size_t i = 0; abele_model_initializer(model, i, &tensor); i++)
        ab_fuzz_touch_tensor(&tensor);
    abele_stored stored;
    for (size_t i = 0; abele_model_stored(model, i, &stored); i++) {
        ab_fuzz_touch_tensor(&stored.tensor);
        ab_fuzz_touch_text(stored.reason);
    }
    const char *key, *value;
    for (size_t i = 0; abele_model_metadata(model, i, &key, &value); i++) ab_fuzz_touch_text(value);
    for (size_t i = 0; abele_model_warning(model, i); i++)
        ab_fuzz_printable(abele_model_warning(model, i));
}

static void check_nothing_leaks(const abele_model *model, const uint8_t *data, size_t size) {
    static const uint8_t outside[] = {OUTSIDE, OUTSIDE, OUTSIDE, OUTSIDE};
    if (memchr(data, OUTSIDE, size)) return;
    abele_stored stored;
    for (size_t i = 0; abele_model_stored(model, i, &stored); i++)
        if (stored.tensor.dtype == ABELE_FLOAT32 && stored.tensor.rank == 1 &&
            stored.tensor.shape[0])
            AB_FUZZ_REQUIRE(memcmp(stored.tensor.data, outside, sizeof outside) != 0,
                            "a file outside the model's folder was read");
}

// What Abele writes, it can read.
static void write_and_read(const abele_model *model) {
    abele_error err;
    size_t size;
    ab_fuzz_must(abele_model_serialize(model, NULL, 0, &size, &err), &err);
    void *bytes = malloc(size);
    ab_fuzz_must(abele_model_serialize(model, bytes, size, &size, &err), &err);
    abele_model *again;
    // Names can grow past a limit, but nothing can be wrong.
    abele_status status = abele_model_parse(bytes, size, &again, &err);
    if (status != ABELE_UNSUPPORTED) ab_fuzz_must(status, &err);
    abele_model_free(again);
    free(bytes);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    make_files();
    abele_error err;
    abele_model *model, *snapshot;
    bool has_files = size && memmem(data, size, "location", strlen("location"));
    abele_status status =
        has_files ? abele_model_load(ab_fuzz_write("in/model", data, size), &model, &err)
                  : abele_model_parse(data, size, &model, &err);
    if (!ab_fuzz_ok(status, &err)) return 0;
    inspect(model);
    if (has_files) check_nothing_leaks(model, data, size);
    ab_fuzz_ok(abele_model_check_operators(model, &err), &err);
    if (size % 2 && ab_fuzz_ok(ab_model_snapshot(model, true, &snapshot, &err), &err))
        abele_model_free(snapshot);
    if (size % 4 == 0) {
        ab_fuzz_ok(abele_model_untie(model, "*", &err), &err);
        write_and_read(model);
    }
    abele_model_free(model);
    return 0;
}
