// Each allocation of each operation fails in turn. That is an error, and changes nothing.
#include "onnx/sample.h"
#include "support/allocator.h"
#include "support/folder.h"

static abele_status build(abele_model *model, abele_error *err) {
    abele_status status = ab_sample_model(&model, err);
    abele_model_free(model);
    return status;
}

static abele_status load(abele_model *model, abele_error *err) {
    abele_status status = abele_model_load("model", &model, err);
    abele_model_free(model);
    return status;
}

static abele_status add_subgraph(abele_model *model, abele_error *err) {
    abele_model *branch;
    AB_TRY(abele_model_create(17, &branch, err));
    abele_attr value = {.name = "value_float", .type = ABELE_ATTR_FLOAT};
    abele_attr attr = {.name = "then_branch", .type = ABELE_ATTR_GRAPH, .graph = branch};
    abele_status status = ab_sample_node(branch, "Constant > c", &value, err);
    if (status == ABELE_OK) status = ab_sample_node(model, "If y > z", &attr, err);
    abele_model_free(branch);
    return status;
}

static abele_status add_call(abele_model *model, abele_error *err) {
    return ab_sample_node(model, "Twice y > z", NULL, err);
}

static abele_status untie(abele_model *model, abele_error *err) {
    return abele_model_untie(model, "*", err);
}

static abele_status freeze(abele_model *model, abele_error *err) {
    return abele_model_freeze(model, "bn.*", err);
}

static abele_status add_head(abele_model *model, abele_error *err) {
    return abele_model_add_head(model, &(abele_head){.classes = 2, .from = "x"}, err);
}

static void fetch(void *context, size_t index, void *to) {
    const ab_onnx_tensor *tensor = ((const abele_model *)context)->stored[index].tensor;
    memcpy(to, tensor->data, ab_bytes(&tensor->type));
}

static abele_status save(abele_model *model, abele_error *err) {
    return ab_model_save_trained(model, fetch, model, true, "model", err);
}

typedef abele_status operation(abele_model *model, abele_error *err);

static void fail_in_turn(ab_test *t, const char *name, operation *run) {
    bool reached = true;
    for (long turn = 0; reached && !t->failures; turn++) {
        abele_model *model;
        AB_REQUIRE(t, ab_sample_model(&model, NULL) == ABELE_OK, "no model");
        uint64_t before = ab_sample_hash(model);
        abele_error err = {0};
        allocations = 0;
        fail_at = turn;
        abele_status status = run(model, &err);
        reached = allocations > turn;
        fail_at = -1;
        if (status != ABELE_OK)
            AB_CHECK(t,
                     reached && status == ABELE_NO_MEMORY && ab_sample_hash(model) == before &&
                         run(model, &err) == ABELE_OK,
                     "%s, allocation %ld: %s", name, turn, err.message);
        abele_model_free(model);
    }
}

AB_FOLDER_TEST(test_each_allocation_may_fail, 2) {
    setenv("ABELE_EXTERNAL_DATA_ABOVE", "2000", 1);
    fail_in_turn(t, "build", build);
    fail_in_turn(t, "add_subgraph", add_subgraph);
    fail_in_turn(t, "add_call", add_call);
    fail_in_turn(t, "untie", untie);
    fail_in_turn(t, "freeze", freeze);
    fail_in_turn(t, "add_head", add_head);
    fail_in_turn(t, "save", save);
    fail_in_turn(t, "load", load);
}

AB_TEST_MAIN(test_each_allocation_may_fail)
