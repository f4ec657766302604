#include "api/network.h"

#include "base/names.h"
#include "base/random.h"
#include "base/type.h"

enum { PIXELS = 3 * 16 * 16, LARGEST = AB_MAX_BATCH * PIXELS };

static const float *numbers(void) {
    static float data[LARGEST];
    for (int i = data[LARGEST - 1] == 0 ? 0 : LARGEST; i < LARGEST; i++)
        data[i] = (float)(0.2 * ab_random_unit(1, (uint64_t)i) + 0.001);
    return data;
}

static abele_status add_node(abele_model *model, const char *op, const char *output,
                             const char *const *inputs, const abele_attr *attr, abele_error *err) {
    abele_node node = {.op = op, .output_count = 1, .inputs = inputs, .outputs = &output};
    while (inputs[node.input_count]) node.input_count++;
    return abele_model_add_node(model, &node, attr, attr != NULL, err);
}

#define NODE(op, output, attr, ...)                                                                \
    AB_TRY(add_node(model, op, output, (const char *[]){__VA_ARGS__, NULL}, attr, err))

static abele_status build(abele_model *model, abele_error *err) {
    const abele_tensor stored[] = {
        {"filters", ABELE_FLOAT32, 4, {12, 3, 3, 3}, numbers()},
        {"scale", ABELE_FLOAT32, 1, {12}, numbers() + 1},
        {"bias", ABELE_FLOAT32, 1, {12}, numbers() + 2},
        {"mean", ABELE_FLOAT32, 1, {12}, numbers() + 3},
        {"variance", ABELE_FLOAT32, 1, {12}, numbers() + 4},
        {"matrix", ABELE_FLOAT32, 2, {2028, AB_CLASSES}, numbers() + 5},
    };
    const abele_attr window = {"kernel_shape", ABELE_ATTR_INTS, .count = 2,
                               .ints = (const int64_t[]){2, 2}};
    AB_TRY(abele_model_add_input(
        model, &(abele_port){"x", ABELE_FLOAT32, 4, {-1, 3, 16, 16}, .dim_names = {"batch"}}, err));
    for (size_t i = 0; i < AB_LEN(stored); i++)
        AB_TRY(abele_model_add_weight(model, &stored[i], err));
    NODE("Conv", "features", NULL, "x", "filters");
    NODE("BatchNormalization", "normal", NULL, "features", "scale", "bias", "mean", "variance");
    NODE("Tanh", "active", NULL, "normal");
    NODE("MaxPool", "pooled", &window, "active");
    NODE("Flatten", "flat", NULL, "pooled");
    NODE("Dropout", "thinned", NULL, "flat");
    NODE("MatMul", "logits", NULL, "thinned", "matrix");
    return abele_model_add_output(model, "logits", err);
}

abele_model *ab_network_model(abele_error *err) {
    abele_model *model = NULL;
    if (abele_model_create(17, &model, err) == ABELE_OK && build(model, err) == ABELE_OK)
        return model;
    abele_model_free(model);
    return NULL;
}

abele_session *ab_network_session(abele_options options, abele_error *err) {
    abele_model *model = ab_network_model(err);
    abele_session *session = NULL;
    options.loss = ABELE_LOSS_CROSS_ENTROPY;
    options.optimizer = abele_optimizer_defaults(ABELE_ADAM);
    if (model) abele_session_create(model, &options, &session, err);
    abele_model_free(model);
    return session;
}

abele_tensor ab_network_images(int64_t size) {
    return (abele_tensor){"x", ABELE_FLOAT32, 4, {size, 3, 16, 16}, numbers()};
}

abele_tensor ab_network_labels(int64_t size) {
    static const uint8_t labels[AB_MAX_BATCH] = {3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9};
    return (abele_tensor){NULL, ABELE_UINT8, 1, {size}, labels};
}

abele_status ab_network_step(abele_session *session, int64_t size, abele_metrics *metrics,
                             abele_error *err) {
    abele_tensor images = ab_network_images(size), labels = ab_network_labels(size);
    return abele_session_step(session, &images, 1, &labels, metrics, err);
}

uint64_t ab_network_fingerprint(abele_session *session) {
    uint64_t hash = 0;
    abele_stored stored;
    abele_tensor now;
    ab_type type;
    for (size_t i = 0; abele_model_stored(abele_session_model(session), i, &stored); i++)
        if (abele_session_read(session, stored.tensor.name, &now, NULL) == ABELE_OK &&
            ab_tensor_type(&now, &type, NULL) == ABELE_OK)
            hash = ab_hash_bytes(hash, now.data, ab_bytes(&type));
    return hash;
}
