// A check finds a kernel that is wrong, and names its node. The faults come from a device that
// spoils what some kernels write.
#include "base/element.h"
#include "base/random.h"
#include "check/check.h"
#include "cpu/cpu.h"
#include "test.h"

enum { WIDTH = 8, LAYERS = 5 };

typedef struct {
    ab_op op;
    abele_dtype dtype;
    const char *origin;
} fault;

static fault planted;
static ab_device sound;

typedef struct {
    ab_kernel kernel;
    ab_address result;
    abele_dtype dtype;
} spoiled_plan;

static void run_spoiled(const void *plan, ab_worker *worker) {
    const spoiled_plan *p = plan;
    p->kernel.run(p->kernel.plan, worker);
    ab_store_real(ab_at(p->result), p->dtype, 0,
                  1.01 * ab_load_real(ab_at(p->result), p->dtype, 0));
}

static bool is_planted(const ab_node *n) {
    return n->origin && strstr(n->origin, planted.origin) && n->out_count &&
           n->out->type.dtype == planted.dtype;
}

// A fused fault lies in a kernel that merges the node with others, as only optimising does.
static ab_kernel choose_spoiled(const ab_device *device, ab_graph *g, const ab_node *n,
                                const ab_address *addresses) {
    ab_kernel kernel = sound.choose(device, g, n, addresses);
    bool spoils = planted.op != AB_OP_FUSED && n->op == planted.op && is_planted(n);
    for (size_t i = 1; planted.op == AB_OP_FUSED && n->body && i < n->body->count; i++)
        spoils |= is_planted(n->body->nodes[i]);
    if (!spoils) return kernel;
    spoiled_plan *p = AB_ALLOC(g, spoiled_plan, 1);
    *p = (spoiled_plan){kernel, ab_value_address(addresses, n->out), n->out->type.dtype};
    kernel.run = run_spoiled;
    kernel.plan = p;
    return kernel;
}

static abele_status add_node(abele_model *model, const char *op, const char *first,
                             const char *second, const char *output, abele_error *err) {
    abele_node node = {op,     NULL, output, second ? 2 : 1, 1, (const char *[]){first, second},
                       &output};
    return abele_model_add_node(model, &node, NULL, 0, err);
}

// Layers of a MatMul, "product0", and a Tanh, "active0".
static abele_status build(abele_model *model, abele_error *err) {
    float weights[WIDTH * WIDTH];
    for (size_t i = 0; i < AB_LEN(weights); i++) weights[i] = (float)ab_random_unit(1, i) - 0.5F;
    AB_TRY(abele_model_add_weight(
        model, &(abele_tensor){"w", ABELE_FLOAT32, 2, {WIDTH, WIDTH}, weights}, err));
    AB_TRY(abele_model_add_input(
        model, &(abele_port){.name = "x", .dtype = ABELE_FLOAT32, .rank = 2, .shape = {2, WIDTH}},
        err));
    char active[32] = "x", product[32];
    for (int i = 0; i < LAYERS; i++) {
        snprintf(product, sizeof product, "product%d", i);
        AB_TRY(add_node(model, "MatMul", active, "w", product, err));
        snprintf(active, sizeof active, "active%d", i);
        AB_TRY(add_node(model, "Tanh", product, NULL, active, err));
    }
    return abele_model_add_output(model, active, err);
}

static abele_status check_spoiled(const abele_model *model, abele_check_report *report,
                                  abele_error *err) {
    ab_subject s = {.model = model};
    AB_TRY(ab_cpu_open(1, &s.device, err));
    sound = *s.device;
    s.device->choose = choose_spoiled;
    *report = (abele_check_report){.agrees = true};
    abele_status status = ab_gather_sources(&s, NULL, AB_DRAW_WIDELY, err);
    if (status == ABELE_OK) status = ab_check_gradients(&s, report, err);
    if (status == ABELE_OK && report->agrees) status = ab_check_programs(&s, report, err);
    ab_arena_free(&s.arena);
    s.device->close(s.device);
    return status;
}

static void test_planted_faults(ab_test *t) {
    static const struct {
        fault fault;
        const char *node, *message;
    } cases[] = {
        {{AB_OP_FUSED, ABELE_FLOAT32, "nowhere"}, "", ""},
        {{AB_OP_FUSED, ABELE_FLOAT32, "active0"}, "node 'active0' (Tanh)", "when optimised"},
        {{AB_OP_FUSED, ABELE_FLOAT32, "active2"}, "node 'active2' (Tanh)", "when optimised"},
        {{AB_OP_FUSED, ABELE_FLOAT32, "active4"}, "node 'active4' (Tanh)", "when optimised"},
        {{AB_OP_MATMUL, ABELE_FLOAT32, "product3"}, "node 'product3' (MatMul)", ", but "},
        {{AB_OP_SUB, ABELE_FLOAT64, "active1"}, "node 'active1' (Tanh)", "finite differences"},
    };
    abele_model *model = NULL;
    abele_error err = {0};
    AB_CHECK(t, abele_model_create(17, &model, &err) == ABELE_OK && build(model, &err) == ABELE_OK,
             "%s", err.message);
    for (size_t i = 0; i < AB_LEN(cases) && err.status == ABELE_OK; i++) {
        abele_check_report report = {0};
        planted = cases[i].fault;
        AB_CHECK(t, check_spoiled(model, &report, &err) == ABELE_OK, "%s", err.message);
        AB_CHECK(t,
                 report.agrees == !*cases[i].node && strcmp(report.node, cases[i].node) == 0 &&
                     strstr(report.message, cases[i].message),
                 "case %zu: '%s': %s", i, report.node, report.message);
    }
    abele_model_free(model);
}

static void test_bad_arguments(ab_test *t) {
    abele_model *model = NULL;
    abele_check_report report;
    AB_REQUIRE(t, abele_model_create(17, &model, NULL) == ABELE_OK, "no model");
    AB_CHECK(t, abele_check(NULL, NULL, NULL, &report, NULL) == ABELE_INVALID, "no model");
    AB_CHECK(t, abele_check(model, NULL, NULL, NULL, NULL) == ABELE_INVALID, "no report");
    AB_CHECK(t, abele_check(model, &(abele_data){.count = 1}, NULL, &report, NULL) == ABELE_INVALID,
             "no arrays");
    abele_check_options options = {.batch_size = -1};
    AB_CHECK(t, abele_check(model, NULL, &options, &report, NULL) == ABELE_INVALID, "the batch");
    AB_CHECK(t, abele_check(model, NULL, NULL, &report, NULL) == ABELE_OK && report.gradients == 0,
             "an empty model");
    abele_model_free(model);
}

AB_TEST_MAIN(test_planted_faults, test_bad_arguments)
