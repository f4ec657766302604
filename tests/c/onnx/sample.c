#include "onnx/sample.h"

#include <stdio.h>
#include <string.h>

#include "onnx/rewrite.h"
#include "onnx/wire.h"

abele_status ab_sample_node(abele_model *model, const char *text, const abele_attr *attr,
                            abele_error *err) {
    char copy[256], *rest;
    const char *names[16];
    snprintf(copy, sizeof copy, "%s", text);
    abele_node node = {.op = strtok_r(copy, " ", &rest), .inputs = names};
    for (const char *word; (word = strtok_r(NULL, " ", &rest));) {
        if (strcmp(word, ">") == 0)
            node.outputs = names + node.input_count;
        else if (node.outputs)
            names[node.input_count + node.output_count++] = word;
        else
            names[node.input_count++] = word;
    }
    if (node.op && strcmp(node.op, "Twice") == 0) node.domain = "local";
    return abele_model_add_node(model, &node, attr, attr ? 1 : 0, err);
}

// An empty model that has the function local.Twice, which copies its input twice.
static abele_status with_function(const abele_model *empty, abele_model **out, abele_error *err) {
    ab_store *store = ab_store_new(empty->store);
    if (!store) return ab_no_memory(err);
    ab_pb_pool *pool = &store->pool;
    ab_message *root = ab_pb_copy(pool, empty->root);
    ab_message *function = ab_pb_add_new(pool, root, AB_MODEL_FUNCTION, AB_PB_FUNCTION);
    ab_pb_add_text(pool, function, AB_FUNCTION_NAME, "Twice");
    ab_pb_add_text(pool, function, AB_FUNCTION_DOMAIN, "local");
    ab_pb_add_text(pool, function, AB_FUNCTION_INPUT, "a");
    ab_pb_add_text(pool, function, AB_FUNCTION_OUTPUT, "c");
    ab_pb_add_child(pool, function, AB_FUNCTION_NODE, ab_identity_new(pool, "a", "b"));
    ab_pb_add_child(pool, function, AB_FUNCTION_NODE, ab_identity_new(pool, "b", "c"));
    return ab_model_make(store, root, out, err);
}

static abele_status fill(abele_model *model, abele_error *err) {
    static float ramp[16 * 64], ones[16], zeros[16];
    for (size_t i = 0; i < AB_LEN(ramp); i++) ramp[i] = (float)i / 1024;
    for (size_t i = 0; i < AB_LEN(ones); i++) ones[i] = 1;
    const abele_tensor weights[] = {
        {"filter", ABELE_FLOAT32, 4, {16, 16, 1, 1}, ramp},
        {"matrix", ABELE_FLOAT32, 2, {16, 64}, ramp},
        {"ones", ABELE_FLOAT32, 1, {16}, ones},
        {"zeros", ABELE_FLOAT32, 1, {16}, zeros},
    };
    const struct {
        const char *text, *flag;
    } nodes[] = {
        {"Identity zeros > bn.mean", NULL},
        {"Identity zeros > fc.bias", NULL},
        {"Conv x filter > conv", NULL},
        {"Twice conv > same", NULL},
        {"BatchNormalization same ones zeros bn.mean ones > norm m v", "training_mode"},
        {"Flatten norm > flat", NULL},
        {"Gemm flat matrix fc.bias > y", "transB"},
    };
    abele_port x = {"x", ABELE_FLOAT32, 4, {-1, 16, 2, 2}, .dim_names = {"batch"}};
    AB_TRY(abele_model_add_input(model, &x, err));
    for (size_t i = 0; i < AB_LEN(weights); i++)
        AB_TRY(abele_model_add_weight(model, &weights[i], err));
    for (size_t i = 0; i < AB_LEN(nodes); i++) {
        abele_attr flag = {.name = nodes[i].flag, .type = ABELE_ATTR_INT, .i = 1};
        AB_TRY(ab_sample_node(model, nodes[i].text, flag.name ? &flag : NULL, err));
    }
    return ABELE_OK;
}

abele_status ab_sample_model(abele_model **out, abele_error *err) {
    abele_model *empty;
    *out = NULL;
    AB_TRY(abele_model_create(17, &empty, err));
    abele_status status = with_function(empty, out, err);
    abele_model_free(empty);
    return status == ABELE_OK ? fill(*out, err) : status;
}

static void put_in_hash(void *context, const void *bytes, size_t size) {
    uint64_t *hash = context;
    *hash = ab_hash_bytes(*hash, bytes, size);
}

uint64_t ab_sample_hash(const abele_model *model) {
    uint64_t hash = model->graph.node_count;
    ab_pb_encode(model->root, &(ab_pb_sink){.put = put_in_hash, .context = &hash});
    abele_stored stored;
    for (size_t i = 0; abele_model_stored(model, i, &stored); i++)
        put_in_hash(&hash, (int[]){(int)stored.role, stored.trained}, 2 * sizeof(int));
    return hash;
}

const ab_onnx_stored *ab_sample_stored(const abele_model *model, const char *name) {
    size_t count;
    const ab_onnx_stored *stored = ab_model_stored(model, &count);
    for (size_t i = 0; i < count; i++)
        if (strcmp(stored[i].name, name) == 0) return &stored[i];
    return NULL;
}
