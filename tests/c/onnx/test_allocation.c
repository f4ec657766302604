// Each allocation of each operation fails in turn. That is an error, and changes nothing.
#include "abele/abele.h"
#include "onnx/checkpoint.h"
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

static abele_status to_halves(abele_model *model, abele_error *err) {
    return abele_model_convert(model, ABELE_FLOAT32, ABELE_FLOAT16, false, err);
}

static abele_status make_constant(abele_model *model, abele_error *err) {
    return abele_model_make_constants(model, (const char *[]){"matrix"}, 1, err);
}

static void fetch_zeros(void *context, size_t index, void *to) {
    memset(to, 0, ab_bytes(&((const ab_saved *)context)[index].type));
}

// Links a weight, saves it with a new tensor beside it, and loads that.
static abele_status checkpoint(abele_model *model, abele_error *err) {
    ab_saved saved[] = {{"matrix", {ABELE_FLOAT32, 2, {16, 64}}, NULL},
                        {"moment", {ABELE_FLOAT32, 1, {4}}, "matrix"}};
    abele_model *copy, *loaded = NULL;
    AB_TRY(ab_model_snapshot(model, false, &copy, err));
    abele_status status = abele_model_link(copy, &saved[0].name, 1, "data", err);
    if (status == ABELE_OK)
        status = ab_model_save_with(copy, saved, 2, fetch_zeros, saved, "linked", err);
    if (status == ABELE_OK) status = abele_model_load_linked("linked", &loaded, err);
    abele_model_free(loaded);
    abele_model_free(copy);
    return status;
}

static abele_status grow_branches(abele_builder *outer, abele_error *err) {
    static const bool yes = true;
    abele_builder *inner;
    AB_TRY(abele_builder_create_subgraph(outer, &inner, err));
    AB_TRY(
        abele_builder_add_initializer(outer, &(abele_tensor){"if", ABELE_BOOL, .data = &yes}, err));
    const char *names[] = {"matrix", "negated", "if", "chosen"};
    AB_TRY(abele_builder_add_node(inner, &(abele_node){"Neg", "", "", 1, 1, names, names + 1}, NULL,
                                  0, true, err));
    AB_TRY(abele_builder_add_output(inner, "negated", err));
    abele_attr branches[] = {
        {"then_branch", ABELE_ATTR_GRAPH, .graph = abele_builder_model(inner)},
        {"else_branch", ABELE_ATTR_GRAPH, .graph = abele_builder_model(inner)}};
    AB_TRY(abele_builder_add_node(outer, &(abele_node){"If", "", "", 1, 1, names + 2, names + 3},
                                  branches, 2, true, err));
    AB_TRY(
        abele_builder_set_attr(outer, "chosen", &(abele_attr){"__n", ABELE_ATTR_INT, .i = 1}, err));
    abele_port port;
    const char *doubt;
    AB_TRY(abele_builder_describe(outer, "chosen", &port, &doubt, err));
    if (!doubt && port.rank == 2 && port.shape[1] == 64) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "the shape is wrong: %s", doubt ? doubt : "");
}

static abele_status grow(abele_model *model, abele_error *err) {
    abele_builder *builder;
    AB_TRY(abele_builder_create(model, false, &builder, err));
    abele_status status = grow_branches(builder, err);
    abele_builder_free(builder);
    return status;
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

AB_FOLDER_TEST(test_each_allocation_may_fail, 4) {
    setenv("ABELE_EXTERNAL_DATA_ABOVE", "2000", 1);
    fail_in_turn(t, "build", build);
    fail_in_turn(t, "add_subgraph", add_subgraph);
    fail_in_turn(t, "add_call", add_call);
    fail_in_turn(t, "untie", untie);
    fail_in_turn(t, "freeze", freeze);
    fail_in_turn(t, "add_head", add_head);
    fail_in_turn(t, "save", save);
    fail_in_turn(t, "load", load);
    fail_in_turn(t, "to_halves", to_halves);
    fail_in_turn(t, "make_constant", make_constant);
    fail_in_turn(t, "grow", grow);
    setenv("ABELE_EXTERNAL_DATA_ABOVE", "", 1);
    fail_in_turn(t, "checkpoint", checkpoint);
}

AB_TEST_MAIN(test_each_allocation_may_fail)
