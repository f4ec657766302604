// Compiles and runs what loads: inference, and then a training step. The bytes are an ONNX model,
// and their hash chooses the data and the session's options.
#include <math.h>

#include "api/session.h"
#include "base/element.h"
#include "base/random.h"
#include "ir/work.h"
#include "support/fuzz.h"
#include "support/mutate.h"

enum { MOST_INPUTS = 16, MOST_ELEMENTS = 4096, MOST_LAUNCHES = 64, MOST_ARENA_BYTES = 16 << 20 };
#define MOST_STEPS 2e6

static uint64_t hash;

static size_t below(size_t limit) { return ab_mix(++hash) % limit; }

// ---- A device that compiles all, and runs only what is quick ----

static ab_device cpu;
static double steps;
static int launches;

static ab_kernel choose(const ab_device *device, ab_graph *g, const ab_node *n,
                        const ab_address *addresses) {
    steps += ab_node_steps(n);
    return cpu.choose(device, g, n, addresses);
}

static abele_status launch(ab_device *device, const ab_kernel *kernels, size_t count,
                           abele_error *err) {
    if (steps > MOST_STEPS || ++launches > MOST_LAUNCHES)
        return ab_fail(err, ABELE_UNSUPPORTED, "it would take too long");
    return cpu.launch(device, kernels, count, err);
}

static bool stop(void *context) {
    (void)context;
    return true;
}

// ---- Inputs ----

// Mostly valid as indices and lengths, and now and then not.
static void *make_data(ab_arena *arena, abele_dtype dtype, int64_t count) {
    static const double wild[] = {-1, -4, 5, 1e9, -1e19, 1e19, INFINITY, NAN};
    void *data = ab_arena_alloc(arena, (size_t)count, abele_dtype_size(dtype));
    bool is_tame = below(4);
    for (int64_t i = 0; data && i < count; i++) {
        double tame = ab_is_float(dtype) ? (double)below(16) / 16 : (double)below(3);
        ab_store_real(data, dtype, i, is_tame || below(4) ? tame : wild[below(AB_LEN(wild))]);
    }
    return data;
}

// A large input gets no data, and is only compiled for.
static size_t make_inputs(ab_arena *arena, const abele_model *model, abele_tensor *inputs) {
    int64_t batch = below(8) ? -1 : (int64_t)below(5);
    size_t count = 0;
    for (abele_port port; count < MOST_INPUTS && abele_model_input(model, count, &port); count++) {
        ab_type type = {
            port.dtype ? port.dtype : ABELE_FLOAT32, port.rank < 0 ? 0 : port.rank, {0}};
        for (int i = 0; i < type.rank; i++)
            type.dim[i] = i == 0 && batch >= 0 ? batch : port.shape[i] < 0 ? 2 : port.shape[i];
        bool is_small =
            ab_type_check(&type, NULL) == ABELE_OK && ab_elements(&type) <= MOST_ELEMENTS;
        const void *data = is_small ? make_data(arena, type.dtype, ab_elements(&type)) : NULL;
        inputs[count] = ab_tensor_view(port.name, &type, data);
    }
    return count;
}

// ---- Sessions ----

static abele_options choose_options(abele_mode mode) {
    static const char *const passes[] = {"all", "fold", "layout", "fuse", "simplify,cse"};
    abele_options o = {.threads = 1, .interrupt = stop};
    if (below(8) == 0) o.disabled_passes = passes[below(AB_LEN(passes))];
    if (below(16) == 0) o.precision = below(2) ? ABELE_FLOAT16 : ABELE_BFLOAT16;
    if (below(16) == 0) o.dialect = ABELE_POPART;
    if (mode == ABELE_RUN) return o;
    o.loss = ABELE_LOSS_TENSOR;
    o.optimizer = abele_optimizer_defaults(below(4) ? ABELE_SGD : ABELE_ADAM);
    if (below(8) == 0) o.memory.recomputation = ABELE_RECOMPUTE_SEGMENTS;
    if (below(8) == 0) o.memory.batch_slices = 2;
    return o;
}

static void read_outputs(abele_session *session, const abele_model *model) {
    abele_error err;
    abele_port port;
    abele_value value;
    for (size_t i = 0; abele_model_output(model, i, &port); i++)
        if (ab_fuzz_ok(abele_session_read_value(session, port.name, &value, &err), &err))
            for (size_t k = 0; k < value.count; k++) ab_fuzz_touch_tensor(&value.items[k]);
}

// Returns whether the model compiled.
static bool try_session(const abele_model *model, abele_mode mode, const abele_tensor *inputs,
                        size_t count) {
    abele_error err;
    abele_options options = choose_options(mode);
    abele_session *session;
    if (!ab_fuzz_ok(abele_session_create(model, &options, &session, &err), &err)) return false;
    cpu = *session->device;
    session->device->choose = choose;
    session->device->launch = launch;
    steps = 0;
    launches = 0;
    bool has_data = true;
    for (size_t i = 0; i < count; i++) {
        has_data &= inputs[i].data != NULL;
        if (mode == ABELE_STEP && ab_is_float(inputs[i].dtype))
            ab_fuzz_ok(abele_session_watch_gradient(session, inputs[i].name, &err), &err);
    }
    abele_plan plan;
    bool compiled =
        ab_fuzz_ok(abele_session_compile(session, mode, inputs, count, NULL, &plan, &err), &err);
    if (compiled && has_data && plan.activation_bytes + plan.scratch_bytes <= MOST_ARENA_BYTES &&
        ab_fuzz_ok(mode == ABELE_RUN ? abele_session_run(session, inputs, count, &err)
                                     : abele_session_step(session, inputs, count, NULL, NULL, &err),
                   &err))
        read_outputs(session, model);
    abele_session_free(session);
    return compiled;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    abele_error err;
    abele_model *model;
    if (!ab_fuzz_ok(abele_model_parse(data, size, &model, &err), &err)) return -1;
    hash = ab_hash_bytes(0, data, size);
    ab_arena arena = {0};
    abele_tensor inputs[MOST_INPUTS];
    size_t count = make_inputs(&arena, model, inputs);
    if (try_session(model, ABELE_RUN, inputs, count)) {
        if (below(2)) ab_fuzz_ok(abele_model_train(model, "*", &err), &err);
        try_session(model, ABELE_STEP, inputs, count);
    }
    if (below(16) == 0 && count < MOST_INPUTS)
        ab_fuzz_ok(abele_model_example_inputs(model, 2, inputs, &err), &err);
    ab_arena_free(&arena);
    abele_model_free(model);
    return 0;
}

// seeds/run.py writes them.
void ab_fuzz_seeds(void) {}

// NOLINTBEGIN
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t room);

ABELE_API size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t room, unsigned seed) {
    size_t changed = seed % 8 ? ab_fuzz_mutate_model(data, size, room, seed) : 0;
    return changed ? changed : LLVMFuzzerMutate(data, size, room);
}

ABELE_API size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size,
                                           const uint8_t *second, size_t second_size, uint8_t *out,
                                           size_t room, unsigned seed) {
    return ab_fuzz_cross_models(first, first_size, second, second_size, out, room, seed);
}

// A model may ask for any memory, and must then get an error.
ABELE_API const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=32:malloc_context_size=4";
}
// NOLINTEND
