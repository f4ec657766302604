#include "support/samples.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/names.h"
#include "store/checksum.h"
#include "support/fuzz.h"

static const float numbers[16] = {1, 0, 2, 1, 0, 3, 1, 2, 2, 1, 0, 0, 3, 1, 1, 2};
static const int64_t labels[4] = {0, 1, 2, 1};
static const abele_tensor arrays[] = {{"x", ABELE_FLOAT32, 2, {4, 4}, numbers},
                                      {"y", ABELE_INT64, 1, {4}, labels}};
const abele_data ab_sample_data = {.arrays = arrays, .count = AB_LEN(arrays)};

static abele_error error;
#define MUST(call) ab_fuzz_must(call, &error)

// ---- Models ----

static void add_node(abele_model *m, const char *op, const char *output, const char *const *inputs,
                     const abele_attr *attrs, size_t attr_count) {
    abele_node node = {.op = op, .output_count = 1, .inputs = inputs, .outputs = &output};
    while (inputs[node.input_count]) node.input_count++;
    MUST(abele_model_add_node(m, &node, attrs, attr_count, &error));
}

#define NAMES(...) ((const char *[]){__VA_ARGS__, NULL})
#define NODE(m, op, output, ...) add_node(m, op, output, NAMES(__VA_ARGS__), NULL, 0)
#define INTS(name, ...)                                                                            \
    (&(abele_attr){name, ABELE_ATTR_INTS, .ints = (const int64_t[]){__VA_ARGS__},                  \
                   .count = sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)})
#define WEIGHT(m, name, rank, ...)                                                                 \
    MUST(abele_model_add_weight(                                                                   \
        m, &(abele_tensor){name, ABELE_FLOAT32, rank, {__VA_ARGS__}, numbers}, &error))

static abele_model *model_of(const abele_port *inputs, size_t count) {
    abele_model *m;
    MUST(abele_model_create(17, &m, &error));
    for (size_t i = 0; i < count; i++) MUST(abele_model_add_input(m, &inputs[i], &error));
    return m;
}

static const abele_port features = {"x", ABELE_FLOAT32, 2, {-1, 4}, .dim_names = {"N"}};

// Each of these makes "h" of "x".
static void normalise(abele_model *m) {
    static const char *const names[] = {"scale", "bias", "mean", "variance"};
    for (size_t i = 0; i < AB_LEN(names); i++) WEIGHT(m, names[i], 1, 4);
    NODE(m, "BatchNormalization", "normal", "x", "scale", "bias", "mean", "variance");
    NODE(m, "Dropout", "h", "normal");
}

static void convolve(abele_model *m) {
    WEIGHT(m, "first", 4, 1, 1, 3, 3);
    WEIGHT(m, "second", 4, 4, 1, 1, 1);
    add_node(m, "Constant", "shape", NAMES(NULL), INTS("value_ints", -1, 1, 2, 2), 1);
    NODE(m, "Reshape", "image", "x", "shape");
    add_node(m, "Conv", "a", NAMES("image", "first"), INTS("pads", 1, 1, 1, 1), 1);
    NODE(m, "Conv", "b", "a", "second");
    add_node(m, "MaxPool", "c", NAMES("b"), INTS("kernel_shape", 2, 1), 1);
    add_node(m, "AveragePool", "d", NAMES("c"), INTS("kernel_shape", 1, 2), 1);
    NODE(m, "Flatten", "h", "d");
}

static void attend(abele_model *m) {
    WEIGHT(m, "table", 2, 4, 2);
    WEIGHT(m, "scale", 1, 2);
    add_node(m, "Cast", "tokens", NAMES("x"), &(abele_attr){"to", ABELE_ATTR_INT, .i = 7}, 1);
    NODE(m, "Gather", "rows", "table", "tokens");
    NODE(m, "LayerNormalization", "q", "rows", "scale");
    add_node(m, "Transpose", "k", NAMES("rows"), INTS("perm", 0, 2, 1), 1);
    NODE(m, "MatMul", "scores", "q", "k");
    NODE(m, "Softmax", "shares", "scores");
    NODE(m, "MatMul", "mixed", "shares", "rows");
    abele_attr mean[] = {*INTS("axes", 2), {"keepdims", ABELE_ATTR_INT, .i = 0}};
    add_node(m, "ReduceMean", "h", NAMES("mixed"), mean, AB_LEN(mean));
}

static abele_model *body_of(const abele_port *inputs, size_t count, const char *op) {
    abele_model *body = model_of(inputs, count);
    NODE(body, op, op, inputs[count - 1].name);
    if (count > 1) MUST(abele_model_add_output(body, inputs[1].name, &error));
    MUST(abele_model_add_output(body, op, &error));
    return body;
}

static void branch(abele_model *m) {
    const abele_port scaled = {"scaled", ABELE_FLOAT32, 2, .shape = {4, 4}};
    const abele_port carried[] = {{"trip", .dtype = ABELE_INT64},
                                  {"goes", .dtype = ABELE_BOOL},
                                  {"value", ABELE_FLOAT32, 2, .shape = {4, 4}}};
    abele_model *bodies[] = {body_of(&scaled, 1, "Sin"), body_of(&scaled, 1, "Cos"),
                             body_of(carried, 3, "Tanh")};
    const abele_attr graphs[] = {{"then_branch", ABELE_ATTR_GRAPH, .graph = bodies[0]},
                                 {"else_branch", ABELE_ATTR_GRAPH, .graph = bodies[1]},
                                 {"body", ABELE_ATTR_GRAPH, .graph = bodies[2]}};
    WEIGHT(m, "scale", 1, 4);
    NODE(m, "Mul", "scaled", "x", "scale");
    NODE(m, "ReduceMax", "most", "x");
    NODE(m, "ReduceMean", "mean", "x");
    NODE(m, "Less", "flag", "mean", "most");
    add_node(m, "If", "chosen", NAMES("flag"), graphs, 2);
    add_node(m, "Constant", "trips", NAMES(NULL),
             &(abele_attr){"value_int", ABELE_ATTR_INT, .i = 100}, 1);
    add_node(m, "Loop", "h", NAMES("trips", "", "chosen"), &graphs[2], 1);
    for (size_t i = 0; i < AB_LEN(bodies); i++) abele_model_free(bodies[i]);
}

// ---- Sessions ----

abele_session *ab_sample_session(int sample) {
    static void (*const layers[AB_SAMPLES])(abele_model *) = {normalise, normalise, normalise,
                                                              convolve,  attend,    branch};
    static abele_session *volatile sessions[AB_SAMPLES];
    if (sessions[sample]) return sessions[sample];
    abele_model *m = model_of(&features, 1);
    layers[sample](m);
    WEIGHT(m, "matrix", 2, 4, 3);
    NODE(m, "MatMul", "logits", "h", "matrix");
    MUST(abele_model_add_output(m, "logits", &error));
    abele_options options = {.loss = ABELE_LOSS_CROSS_ENTROPY, .threads = 1};
    options.optimizer = abele_optimizer_defaults(sample <= AB_HALF ? ABELE_ADAM : ABELE_SGD);
    if (sample == AB_REPLICATED) options.accumulation = options.replicas = 2;
    if (sample == AB_HALF) options.precision = ABELE_BFLOAT16;
    abele_session *session;
    MUST(abele_session_create(m, &options, &session, &error));
    abele_model_free(m);
    return sessions[sample] = session;
}

abele_status ab_sample_step(abele_session *session, abele_error *err) {
    return abele_session_step(session, &arrays[0], 1, &arrays[1], NULL, err);
}

uint64_t ab_state_hash(abele_session *session) {
    uint64_t hash = 0;
    abele_state state;
    for (size_t i = 0; abele_session_state(session, i, &state); i++) {
        char bytes[sizeof numbers];
        size_t size = abele_dtype_size(state.tensor.dtype);
        for (int k = 0; k < state.tensor.rank; k++) size *= (size_t)state.tensor.shape[k];
        MUST(abele_session_get_state(session, state.tensor.name, 0, bytes, size, &error));
        hash = ab_hash_bytes(hash, bytes, size);
    }
    return hash;
}

// ---- Files of tensors ----

const char *ab_write_tensor_file(const uint8_t *data, size_t size, bool sealed) {
    uint64_t length = strnlen((const char *)data, size);
    size_t rest = size - length - (length < size), total = sizeof length + length + rest;
    uint8_t *bytes = malloc(total);
    AB_FUZZ_REQUIRE(bytes, "out of memory");
    memcpy(bytes, &length, sizeof length);
    memcpy(bytes + sizeof length, data, length);
    memcpy(bytes + total - rest, data + size - rest, rest);
    uint32_t checksum = ab_checksum(0, bytes, total - sizeof checksum);
    if (sealed) memcpy(bytes + total - sizeof checksum, &checksum, sizeof checksum);
    const char *path = ab_fuzz_write("tensors", bytes, total);
    free(bytes);
    return path;
}

void ab_seed_tensor_file(uint8_t first, const char *path) {
    ab_file file;
    MUST(ab_file_open(path, &file, &error));
    uint64_t length;
    memcpy(&length, file.data, sizeof length);
    const char *header = (const char *)file.data + sizeof length;
    size_t rest = file.size - sizeof length - length;
    uint8_t *bytes = calloc(file.size, 1);
    AB_FUZZ_REQUIRE(bytes, "out of memory");
    bytes[0] = first;
    memcpy(bytes + 1, header, length);
    memcpy(bytes + 2 + length, header + length, rest);
    ab_fuzz_seed(bytes, 2 + length + rest);
    free(bytes);
    ab_file_close(&file);
}
