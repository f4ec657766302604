#include "faults/world.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/names.h"
#include "base/random.h"
#include "base/type.h"

// ---- Models ----

static const float *numbers(void) {
    static float data[AB_SAMPLES * AB_WIDTH];
    for (size_t i = data[0] == 0 ? 0 : AB_LEN(data); i < AB_LEN(data); i++)
        data[i] = (float)(0.5 * ab_random_unit(1, i) + 0.01);
    return data;
}

static abele_status add_node(abele_model *model, const char *op, const char *output,
                             const char *const *inputs, const abele_attr *attrs, size_t attr_count,
                             abele_error *err) {
    abele_node node = {.op = op, .output_count = 1, .inputs = inputs, .outputs = &output};
    while (inputs[node.input_count]) node.input_count++;
    return abele_model_add_node(model, &node, attrs, attr_count, err);
}

#define NODE_WITH(attrs, count, op, output, ...)                                                   \
    AB_TRY(add_node(model, op, output, (const char *[]){__VA_ARGS__, NULL}, attrs, count, err))
#define NODE(...) NODE_WITH(NULL, 0, __VA_ARGS__)

static abele_status begin(abele_model **out, abele_error *err) {
    AB_TRY(abele_model_create(17, out, err));
    abele_port x = {"x", ABELE_FLOAT32, 4, {-1, 4, 4, 4}, .dim_names = {"batch"}};
    AB_TRY(abele_model_add_input(*out, &x, err));
    return abele_model_add_weight(
        *out, &(abele_tensor){"matrix", ABELE_FLOAT32, 2, {AB_WIDTH, AB_CLASSES}, numbers()}, err);
}

abele_status ab_make_network(ab_world *w, abele_error *err) {
    AB_TRY(begin(&w->model, err));
    abele_model *model = w->model;
    const abele_tensor stored[] = {
        {"filters", ABELE_FLOAT32, 4, {4, 4, 1, 1}, numbers()},
        {"scale", ABELE_FLOAT32, 1, {4}, numbers() + 1},
        {"bias", ABELE_FLOAT32, 1, {4}, numbers() + 2},
        {"mean", ABELE_FLOAT32, 1, {4}, numbers() + 3},
        {"variance", ABELE_FLOAT32, 1, {4}, numbers() + 4},
    };
    for (size_t i = 0; i < AB_LEN(stored); i++)
        AB_TRY(abele_model_add_weight(model, &stored[i], err));
    NODE("Conv", "features", "x", "filters");
    NODE("BatchNormalization", "normal", "features", "scale", "bias", "mean", "variance");
    NODE("Flatten", "flat", "normal");
    NODE("Dropout", "thinned", "flat");
    NODE("MatMul", "logits", "thinned", "matrix");
    return abele_model_add_output(model, "logits", err);
}

static abele_status fill_body(abele_model *model, bool is_loop, abele_error *err) {
    const abele_port inputs[] = {
        {.name = "trip", .dtype = ABELE_INT64},
        {.name = "going", .dtype = ABELE_BOOL},
        {"sums", ABELE_FLOAT32, 2, {-1, AB_CLASSES}, .dim_names = {"batch"}},
    };
    for (size_t i = is_loop ? 0 : 2; i < AB_LEN(inputs); i++)
        AB_TRY(abele_model_add_input(model, &inputs[i], err));
    NODE("Tanh", "bent", "sums");
    if (is_loop) AB_TRY(abele_model_add_output(model, "going", err));
    return abele_model_add_output(model, "bent", err);
}

static abele_status fill_control_flow(abele_model *model, abele_model *arm, abele_model *body,
                                      abele_error *err) {
    AB_TRY(fill_body(arm, false, err));
    AB_TRY(fill_body(body, true, err));
    const abele_attr arms[] = {{"then_branch", ABELE_ATTR_GRAPH, .graph = arm},
                               {"else_branch", ABELE_ATTR_GRAPH, .graph = arm}};
    const abele_attr loop = {"body", ABELE_ATTR_GRAPH, .graph = body};
    const abele_attr flat = {"keepdims", ABELE_ATTR_INT, .i = 0};
    const abele_attr to_bool = {"to", ABELE_ATTR_INT, .i = ABELE_BOOL};
    const abele_attr to_count = {"to", ABELE_ATTR_INT, .i = ABELE_INT64};
    NODE("Flatten", "flat", "x");
    NODE("MatMul", "sums", "flat", "matrix");
    NODE_WITH(&flat, 1, "ReduceMax", "largest", "x");
    NODE_WITH(&to_bool, 1, "Cast", "any", "largest");
    NODE_WITH(arms, 2, "If", "chosen", "any");
    NODE_WITH(&to_count, 1, "Cast", "one", "any");
    AB_TRY(abele_model_add_constant(
        model, &(abele_tensor){"two", ABELE_INT64, .data = &(int64_t){2}}, err));
    NODE("Add", "trips", "one", "two");
    NODE_WITH(&loop, 1, "Loop", "logits", "trips", "any", "chosen");
    return abele_model_add_output(model, "logits", err);
}

abele_status ab_make_control_flow(ab_world *w, abele_error *err) {
    abele_model *arm = NULL, *body = NULL;
    abele_status status = begin(&w->model, err);
    if (status == ABELE_OK) status = abele_model_create(17, &arm, err);
    if (status == ABELE_OK) status = abele_model_create(17, &body, err);
    if (status == ABELE_OK) status = fill_control_flow(w->model, arm, body, err);
    abele_model_free(arm);
    abele_model_free(body);
    return status;
}

// ---- Sessions ----

abele_status ab_make_session(ab_world *w, abele_error *err) {
    abele_options options = w->options;
    options.loss = ABELE_LOSS_CROSS_ENTROPY;
    options.optimizer = abele_optimizer_defaults(ABELE_ADAM);
    if (!options.threads) options.threads = 1;
    return abele_session_create(w->model, &options, &w->session, err);
}

abele_tensor ab_images(int64_t count) {
    return (abele_tensor){"x", ABELE_FLOAT32, 4, {count, 4, 4, 4}, numbers()};
}

abele_tensor ab_labels(int64_t count) {
    static const uint8_t labels[AB_SAMPLES] = {3, 1, 4, 1, 0, 2};
    return (abele_tensor){"y", ABELE_UINT8, 1, {count}, labels};
}

abele_status ab_step(ab_world *w, abele_error *err) {
    abele_tensor images = ab_images(2), labels = ab_labels(2);
    return abele_session_step(w->session, &images, 1, &labels, NULL, err);
}

uint64_t ab_hash_tensor(const abele_tensor *tensor) {
    // Of a large one, the end is enough to show that it is all there.
    enum { MOST = 1 << 12 };
    ab_type type;
    if (ab_tensor_type(tensor, &type, NULL) != ABELE_OK || !tensor->data) return 1;
    size_t bytes = ab_bytes(&type), skipped = bytes > MOST ? bytes - MOST : 0;
    return ab_hash_bytes(bytes, (const char *)tensor->data + skipped, bytes - skipped);
}

uint64_t ab_hash_objects(const ab_world *w) {
    uint64_t hash = 0;
    abele_stored stored;
    for (size_t i = 0; w->model && abele_model_stored(w->model, i, &stored); i++) {
        hash = ab_mix(hash ^ ab_hash_tensor(&stored.tensor));
        abele_tensor now = {0};
        if (w->session) abele_session_read(w->session, stored.tensor.name, &now, NULL);
        hash = ab_mix(hash ^ ab_hash_tensor(&now));
    }
    for (size_t i = 0; i < w->data.count; i++)
        hash = ab_mix(hash ^ ab_hash_tensor(&w->data.arrays[i]));
    return hash;
}

void ab_close_world(ab_world *w) {
    abele_session_free(w->session);
    abele_model_free(w->model);
    abele_data_free(&w->data);
    *w = (ab_world){.options = w->options};
}

// ---- The folder. nftw passes no context. ----

static uint64_t total;
static const char *wanted_suffix;

static int add_hash(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)place;
    uint64_t hash = ab_hash_bytes((uint64_t)kind, path, strlen(path));
    ab_file file;
    if (kind == FTW_F && info->st_size < 1 << 20 && ab_file_open(path, &file, NULL) == ABELE_OK) {
        hash = ab_hash_bytes(hash, file.data, file.size);
        ab_file_close(&file);
    }
    total += hash;
    return 0;
}

static int add_match(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)place;
    size_t length = strlen(path), suffix = strlen(wanted_suffix);
    total += kind != FTW_DP && length >= suffix && !strcmp(path + length - suffix, wanted_suffix);
    return 0;
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind;
    return place->level > 0 ? remove(path) : 0;
}

static uint64_t walk(int (*visit)(const char *, const struct stat *, int, struct FTW *)) {
    total = 0;
    nftw(".", visit, 4, FTW_PHYS | FTW_DEPTH);
    return total;
}

uint64_t ab_hash_folder(void) { return walk(add_hash); }
void ab_empty_folder(void) { walk(remove_entry); }

int ab_count_files(const char *suffix) {
    wanted_suffix = suffix;
    return (int)walk(add_match);
}
