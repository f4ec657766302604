#include "abele/storage.h"
#include "onnx/naming.h"
#include "onnx/sample.h"
#include "test.h"

static void test_patterns_match_whole_names(ab_test *t) {
    static const struct {
        const char *pattern, *name;
        bool matches;
    } cases[] = {
        {"*", "", true},
        {"", "a", false},
        {"fc", "fc.bias", false},
        {"fc*", "fc.bias", true},
        {"*.bias", "a.b.bias", true},
        {"*ab", "aab", true},
        {"a*b*c", "abcb", false},
        {"a?c", "a/c", true},
        {"a?c", "ac", false},
        {"?", "é", true},
        {"*??", "é", false},
        {"[a]", "a", false},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++)
        AB_CHECK(t, ab_pattern_matches(cases[i].pattern, cases[i].name) == cases[i].matches,
                 "'%s' and '%s'", cases[i].pattern, cases[i].name);
}

static void test_weights_are_ordered_for_their_kernels(ab_test *t) {
    static const struct {
        const char *node, *name;
        int order[4];
    } cases[] = {
        {"Relu y > a", "filter", {2, 3, 1, 0}},     {"Shape matrix > b", "matrix", {1, 0}},
        {"Transpose matrix > c", "matrix", {1, 0}}, {"MatMul flat c > d", "matrix", {1, 0}},
        {"MatMul y matrix > e", "matrix", {0, 1}},
    };
    abele_model *model;
    AB_REQUIRE(t, ab_sample_model(&model, NULL) == ABELE_OK, "no model");
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        AB_CHECK(t, ab_sample_node(model, cases[i].node, NULL, NULL) == ABELE_OK, "case %zu", i);
        const ab_onnx_stored *stored = ab_sample_stored(model, cases[i].name);
        size_t size = (size_t)stored->tensor->type.rank * sizeof(int);
        AB_CHECK(t, memcmp(stored->order, cases[i].order, size) == 0, "after %s", cases[i].node);
    }
    abele_model_free(model);
}

static void test_a_training_snapshot_has_its_own_statistics(ab_test *t) {
    abele_model *model, *copy;
    AB_REQUIRE(t,
               !ab_sample_model(&model, NULL) && !abele_model_freeze(model, "filter", NULL) &&
                   !ab_model_snapshot(model, true, &copy, NULL),
               "no model");
    AB_CHECK(t,
             ab_sample_stored(model, "matrix")->tensor->data ==
                 ab_sample_stored(copy, "matrix")->tensor->data,
             "a weight was copied");
    abele_model_free(model);
    static const struct {
        const char *name;
        abele_role role;
        bool trained;
        float first;
    } cases[] = {
        {"filter", ABELE_WEIGHT, false, 0},   {"ones", ABELE_WEIGHT, true, 1},
        {"zeros", ABELE_WEIGHT, true, 0},     {"bn.mean", ABELE_STATISTIC, true, 0},
        {"ones_1", ABELE_STATISTIC, true, 1},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        const ab_onnx_stored *stored = ab_sample_stored(copy, cases[i].name);
        AB_CHECK(t,
                 stored && stored->role == cases[i].role && stored->trained == cases[i].trained &&
                     *(const float *)stored->tensor->data == cases[i].first,
                 "%s", cases[i].name);
    }
    const ab_onnx_node *norm = &ab_model_symbol(copy, "norm")->maker->node;
    AB_CHECK(t, !strcmp(norm->inputs[3], "bn.mean") && !strcmp(norm->inputs[4], "ones_1"),
             "inputs");
    AB_CHECK(t, !ab_sample_stored(copy, "fc.bias"), "a weight was untied");
    abele_model_free(copy);
}

static void test_a_refused_node_changes_nothing(ab_test *t) {
    static const struct {
        const char *node;
        abele_attr attr;
        const char *message;
    } cases[] = {
        {"Relu lost > new", {0}, "no input, initializer or node gives 'lost'"},
        {"Relu new > new", {0}, "gives 'new'"},
        {"Split y > new flat", {0}, "already a tensor named 'flat'"},
        {"Split y > new new", {0}, "already a tensor named 'new'"},
        {"Twice y y > new", {0}, "the function takes 1"},
        {"Twice y > flat", {0}, "already a tensor named 'flat'"},
        {"Relu y", {0}, "needs an output"},
        {"Pad y > new", {.name = "mode", .type = ABELE_ATTR_STRING}, "'mode' has no value"},
        {"Pad y > new", {.name = "pads", .type = ABELE_ATTR_INTS, .count = 1}, "'pads' has no"},
    };
    abele_model *model;
    AB_REQUIRE(t, ab_sample_model(&model, NULL) == ABELE_OK, "no model");
    uint64_t before = ab_sample_hash(model);
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_error err = {0};
        ab_sample_node(model, cases[i].node, cases[i].attr.name ? &cases[i].attr : NULL, &err);
        AB_CHECK(t, err.status == ABELE_INVALID && strstr(err.message, cases[i].message), "%s: %s",
                 cases[i].node, err.message);
        AB_CHECK(t, ab_sample_hash(model) == before && !ab_model_has_tensor(model, "new"),
                 "%s changed the model", cases[i].node);
    }
    AB_CHECK(t, ab_sample_node(model, "Relu y > new", NULL, NULL) == ABELE_OK, "the name is lost");
    abele_model_free(model);
}

static void test_bad_tensors_are_refused(ab_test *t) {
    static const struct {
        abele_tensor tensor;
        const char *message;
    } cases[] = {
        {{NULL, ABELE_FLOAT32, 0, {0}, "abcd"}, "needs a name"},
        {{"x", ABELE_FLOAT32, 0, {0}, "abcd"}, "already a tensor named 'x'"},
        {{"w", ABELE_INT32, 0, {0}, "abcd"}, "'w' is int32, not a floating-point type"},
        {{"w", ABELE_FLOAT32, 1, {-2}, "abcd"}, "negative dimension"},
        {{"w", ABELE_FLOAT32, 1, {1}, NULL}, "'w' has no data"},
    };
    abele_model *model;
    AB_REQUIRE(t, ab_sample_model(&model, NULL) == ABELE_OK, "no model");
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        abele_error err = {0};
        abele_model_add_weight(model, &cases[i].tensor, &err);
        AB_CHECK(t, strstr(err.message, cases[i].message), "case %zu: %s", i, err.message);
    }
    abele_model_free(model);
}

// Work that is quadratic would not finish, and recursion along the chain would overflow the stack.
static void test_a_long_chain_is_built_and_untied(ab_test *t) {
    enum { LENGTH = 30000 };
    abele_model *model;
    AB_REQUIRE(t, ab_sample_model(&model, NULL) == ABELE_OK, "no model");
    size_t before = model->stored_count;
    abele_error err = {0};
    abele_status status = ab_sample_node(model, "Relu flat > t0", NULL, &err);
    for (int i = 0; i < LENGTH && status == ABELE_OK; i++) {
        char text[64];
        snprintf(text, sizeof text, "MatMul t%d matrix > t%d", i, i + 1);
        status = ab_sample_node(model, text, NULL, &err);
    }
    if (status == ABELE_OK) status = abele_model_untie(model, "matrix", &err);
    AB_CHECK(t, status == ABELE_OK && model->stored_count == before + LENGTH, "%s", err.message);
    abele_model_free(model);
}

static void test_a_borrowed_weight_is_not_copied(ab_test *t) {
    static const float values[] = {1, 2};
    abele_model *model;
    AB_REQUIRE(t, abele_model_create(17, &model, NULL) == ABELE_OK, "no model");
    abele_tensor weight = {"w", ABELE_FLOAT32, 1, {2}, values};
    abele_stored stored;
    AB_CHECK(t,
             abele_model_borrow_weight(model, &weight, NULL) == ABELE_OK &&
                 abele_model_stored(model, 0, &stored) && stored.trained &&
                 stored.tensor.data == values,
             "it is copied, or is no weight");
    abele_model_free(model);
}

AB_TEST_MAIN(test_a_borrowed_weight_is_not_copied, test_patterns_match_whole_names,
             test_weights_are_ordered_for_their_kernels,
             test_a_training_snapshot_has_its_own_statistics, test_a_refused_node_changes_nothing,
             test_bad_tensors_are_refused, test_a_long_chain_is_built_and_untied)
