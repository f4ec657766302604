// Every primitive's gradient against central differences in float64.
#include <math.h>

#include "autodiff/autodiff.h"
#include "autodiff/rules.h"
#include "ir/attention.h"
#include "ir/control.h"
#include "support/program.h"
#include "test.h"

#define F64(...) AB_SHAPE(ABELE_FLOAT64, __VA_ARGS__)

typedef struct gradient_case gradient_case;

// Returns the result to differentiate. It makes the inputs with `input`.
typedef ab_value *case_fn(ab_graph *g, ab_trial *t, ab_op op);

struct gradient_case {
    ab_op op; // the primitive that the case must hold
    case_fn *make;
};

static ab_value *input(ab_trial *t, ab_type type) { return ab_trial_input(t, type, -2, 2); }
static ab_value *positive(ab_trial *t, ab_type type) { return ab_trial_input(t, type, 0.5, 3); }

static ab_value *unary(ab_graph *g, ab_trial *t, ab_op op) {
    return ab_unary(g, op, input(t, F64(3, 5)));
}
static ab_value *of_positive(ab_graph *g, ab_trial *t, ab_op op) {
    return ab_unary(g, op, positive(t, F64(3, 5)));
}

static ab_value *tanh_form(ab_graph *g, ab_trial *t, ab_op op) {
    return AB_EMIT(g, op, &(ab_attr){.index = AB_GELU_TANH}, input(t, F64(3, 5)));
}

static ab_value *binary(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *x = positive(t, F64(2, 1, 4));
    return ab_binary(g, op, x, positive(t, F64(3, 1)));
}

static ab_value *with_itself(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *x = positive(t, F64(6));
    return ab_binary(g, op, x, x);
}

// The steps of the differences are exact in float32, so that a cast to it loses nothing of them.
static ab_value *cast(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    return ab_cast(g, ab_cast(g, ab_trial_input(t, F64(7), 1.1, 1.9), ABELE_FLOAT32),
                   ABELE_FLOAT64);
}

static ab_value *where(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *condition = ab_trial_input(t, AB_SHAPE(ABELE_BOOL, 4, 3), 0, 2),
             *x = input(t, F64(3));
    return AB_EMIT(g, op, NULL, condition, x, input(t, F64(4, 1)));
}

static ab_value *rearrange(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *x = input(t, F64(2, 3, 4));
    const int64_t start[] = {1, 2, 0}, step[] = {-1, -1, 2};
    switch (op) {
    case AB_OP_RESHAPE: return ab_reshape(g, x, &F64(4, 6));
    case AB_OP_TRANSPOSE: return ab_transpose(g, x, (const int[]){1, 2, 0});
    case AB_OP_BROADCAST: return ab_broadcast(g, ab_unsqueeze(g, x, 1), &F64(2, 2, 5, 3, 4));
    case AB_OP_SLICE: return ab_slice(g, x, &F64(2, 2, 2), start, step);
    case AB_OP_UNSLICE: return ab_unslice(g, x, &F64(3, 3, 8), start, step);
    case AB_OP_CONCAT: return ab_concat(g, (ab_value *[]){x, input(t, F64(2, 1, 4)), x}, 3, 1);
    case AB_OP_CUMSUM: return ab_cumsum(g, x, 1);
    default: return ab_reduce(g, op, x, AB_AXIS(0) | AB_AXIS(2));
    }
}

static ab_value *product_with_zeros(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *x = input(t, F64(3, 3));
    double *data = t->inputs[0];
    data[1] = data[3] = data[4] = 0;
    return ab_reduce(g, op, x, AB_AXIS(1));
}

static ab_value *indexed(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *indices = ab_trial_input(t, AB_SHAPE(ABELE_INT64, 2, 3), -4, 4);
    if (op == AB_OP_GATHER) return ab_gather(g, input(t, F64(2, 4, 3)), indices, 1);
    ab_value *updates = input(t, F64(2, 2, 3, 3));
    return AB_EMIT(g, op, (&(ab_attr){.type = F64(2, 4, 3), .index = 1}), updates,
                   ab_check_index(g, indices, 4));
}

static ab_value *scattered(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *indices = ab_trial_input(t, AB_SHAPE(ABELE_INT64, 2, 3), -4, 4);
    ab_value *x = input(t, F64(2, 4, 3)), *updates = input(t, F64(2, 2, 3, 3));
    if (op == AB_OP_SCATTER_MUL) ((double *)t->inputs[2])[4] = 0;
    return ab_scatter(g, x, indices, updates, 1,
                      op == AB_OP_SCATTER_MAX   ? AB_SCATTER_MIN
                      : op == AB_OP_SCATTER_MUL ? AB_SCATTER_MUL
                                                : AB_SCATTER_SET);
}

static ab_value *branch(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    ab_value *condition = ab_trial_input(t, AB_SHAPE(ABELE_BOOL, 1), 0, 2);
    ab_value *in[] = {input(t, F64(3)), input(t, F64(3))};
    const ab_body *bodies[2];
    for (int i = 0; i < 2; i++) {
        ab_draft draft = ab_begin_body(g);
        ab_value **x = ab_parameters_like(g, &draft, in, 2);
        ab_value *y = i ? ab_mul(g, x[0], x[1]) : ab_unary(g, AB_OP_SIN, x[1]);
        bodies[i] = ab_end_body(g, &draft, &y, 1);
    }
    ab_value *first = *ab_if(g, condition, bodies[0], bodies[1], in, 2);
    return ab_add(g, first, *ab_if(g, condition, bodies[1], bodies[0], in, 2));
}

// A recurrent cell. The result reads the last state, the stack of outputs and the history.
static ab_value *cell(ab_graph *g, ab_trial *t, bool reverse) {
    ab_value *in[] = {input(t, F64(1, 3)), input(t, F64(4, 1, 3)), input(t, F64(3, 3))};
    ab_draft draft = ab_begin_body(g);
    ab_value **x = ab_parameters_like(g, &draft, (ab_value *[]){in[0], in[0], in[2]}, 3);
    ab_value *h = ab_unary(g, AB_OP_TANH, ab_add(g, ab_matmul(g, x[0], x[2]), x[1]));
    ab_loop whole = {ab_end_body(g, &draft, (ab_value *[]){h, ab_mul(g, h, x[1])}, 2), in, 3, 1, 1};
    ab_value **y = ab_scan(g, &whole, 4, reverse);
    return ab_add(g, ab_mul(g, y[0], y[1]), y[2]);
}

static ab_value *loop(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    return cell(g, t, false);
}

static ab_value *loop_backwards(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    return cell(g, t, true);
}

static ab_value *shared_matmul(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *a = input(t, F64(2, 3, 4));
    return AB_EMIT(g, op, NULL, a, input(t, F64(4, 5)));
}

static ab_value *batched_matmul(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    ab_value *a = input(t, F64(2, 1, 3, 4));
    return ab_matmul(g, ab_matmul(g, a, input(t, F64(3, 4, 2))), input(t, F64(2)));
}

static ab_value *windowed(ab_graph *g, ab_trial *t, ab_op op) {
    ab_attr attr = {.window = {{3, 2}, {2, 1}, {1, 2}, {1, 0}, {2, 1}, 2}};
    ab_type x = F64(2, 4, 5, 4), w = F64(3, 2, 2, 6), y = F64(2, 6, 3, 3);
    if (op == AB_OP_SUM_POOL_DX) y.dim[1] = 4;
    attr.type = op == AB_OP_CONV_DW ? w : x;
    ab_value *in[2] = {input(t, op == AB_OP_CONV_DX || op == AB_OP_SUM_POOL_DX ? y : x)};
    if (ab_ops[op].inputs == 2) in[1] = input(t, op == AB_OP_CONV_DW ? y : w);
    return ab_emit(g, op, in, ab_ops[op].inputs, &attr)->out;
}

static ab_value *softmax(ab_graph *g, ab_trial *t, ab_op op) {
    return ab_softmax(g, op, input(t, F64(2, 5, 3)), 1);
}

static ab_value *cross_entropy(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    ab_value *labels = ab_trial_input(t, AB_SHAPE(ABELE_INT32, 3, 4), 0, 5);
    return ab_cross_entropy(g, input(t, F64(3, 4, 5)), labels, 2);
}

static ab_value *norm_with(ab_graph *g, ab_trial *t, ab_axes axes, ab_type scale_type,
                           ab_type bias_type) {
    ab_value *x = input(t, F64(3, 4, 5)), *scale = input(t, scale_type);
    ab_normalized n = ab_norm(g, x, scale, input(t, bias_type), axes, 1e-3, false);
    return ab_add(g, n.y, ab_mul(g, n.mean, n.variance));
}

static ab_value *batch_norm(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    return norm_with(g, t, AB_AXIS(0) | AB_AXIS(2), F64(4, 1), F64(4, 1));
}

static ab_value *layer_norm(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    return norm_with(g, t, AB_AXIS(2), F64(5), F64(5));
}

static ab_value *instance_norm(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    return norm_with(g, t, AB_AXIS(2), F64(4, 1), F64(5));
}

static ab_value *variance_alone(ab_graph *g, ab_trial *t, ab_op op) {
    (void)op;
    return ab_norm(g, input(t, F64(3, 4)), NULL, NULL, AB_AXIS(1), 0, false).variance;
}

// The gradient of a layer is what is differentiated.
static ab_value *twice(ab_graph *g, ab_trial *t, ab_op op) {
    case_fn *layer = op == AB_OP_MAX_POOL_DX ? windowed
                     : op == AB_OP_NORM      ? layer_norm
                     : op == AB_OP_SOFTMAX   ? softmax
                                             : cross_entropy;
    ab_value *y = layer(g, t, op == AB_OP_MAX_POOL_DX ? AB_OP_MAX_POOL : op), *x = NULL, *dx;
    for (size_t i = 0; !x; i++)
        if (g->main.nodes[i]->out->type.dtype == ABELE_FLOAT64) x = g->main.nodes[i]->out;
    ab_differentiate(g, ab_mul(g, y, y), &x, 1, &dx);
    return dx;
}

// The first query sees no key.
static ab_value *attention(ab_graph *g, ab_trial *t, ab_op op) {
    ab_value *in[4] = {input(t, F64(1, 4, 4, 2))}, *dx[4];
    in[1] = input(t, F64(1, 2, 4, 2));
    in[2] = input(t, F64(1, 2, 4, 3));
    ab_scoring how = {.scale = 0.7, .causal = true, .past = -1, .zeroed = AB_ZERO_BLIND_ROWS};
    how.bias = in[3] = input(t, F64(4, 1, 4));
    how.gate = ab_trial_input(t, AB_SHAPE(ABELE_BOOL, 4, 4), 0, 2);
    how.kept = ab_trial_input(t, AB_SHAPE(ABELE_BOOL, 4, 4, 4), 0, 2);
    ab_value *y = ab_attention(g, in[0], in[1], in[2], &how);
    if (op == AB_OP_ATTENTION) return y;
    ab_differentiate(g, ab_mul(g, y, y), in, 4, dx);
    for (int i = 0; i < 4; i++) dx[i] = ab_flatten(g, dx[i], 0);
    return ab_concat(g, dx, 4, 1);
}

static const gradient_case cases[] = {
    {AB_OP_COPY, unary},
    {AB_OP_CAST, cast},
    {AB_OP_NEG, unary},
    {AB_OP_ABS, unary},
    {AB_OP_SIGN, unary},
    {AB_OP_FLOOR, unary},
    {AB_OP_ROUND, unary},
    {AB_OP_SQRT, of_positive},
    {AB_OP_EXP, unary},
    {AB_OP_EXPM1, unary},
    {AB_OP_LOG, of_positive},
    {AB_OP_LOG1P, of_positive},
    {AB_OP_TANH, unary},
    {AB_OP_SIGMOID, unary},
    {AB_OP_ERF, unary},
    {AB_OP_SIN, unary},
    {AB_OP_COS, unary},
    {AB_OP_RELU, unary},
    {AB_OP_GELU, unary},
    {AB_OP_GELU, tanh_form},
    {AB_OP_GELU_SLOPE, unary},
    {AB_OP_GELU_SLOPE, tanh_form},
    {AB_OP_ADD, binary},
    {AB_OP_SUB, binary},
    {AB_OP_MUL, binary},
    {AB_OP_MUL, with_itself},
    {AB_OP_DIV, binary},
    {AB_OP_REM, binary},
    {AB_OP_POW, binary},
    {AB_OP_ATAN2, binary},
    {AB_OP_SURROGATE, with_itself},
    {AB_OP_MAX, binary},
    {AB_OP_MAX, with_itself},
    {AB_OP_MIN, binary},
    {AB_OP_WHERE, where},
    {AB_OP_RESHAPE, rearrange},
    {AB_OP_TRANSPOSE, rearrange},
    {AB_OP_BROADCAST, rearrange},
    {AB_OP_SLICE, rearrange},
    {AB_OP_UNSLICE, rearrange},
    {AB_OP_CONCAT, rearrange},
    {AB_OP_GATHER, indexed},
    {AB_OP_SCATTER_ADD, indexed},
    {AB_OP_SCATTER_MAX, scattered},
    {AB_OP_SCATTER_MUL, scattered},
    {AB_OP_GATHER, scattered},
    {AB_OP_SUM, rearrange},
    {AB_OP_LARGEST, rearrange},
    {AB_OP_PRODUCT, rearrange},
    {AB_OP_PRODUCT, product_with_zeros},
    {AB_OP_CUMSUM, rearrange},
    {AB_OP_MATMUL, shared_matmul},
    {AB_OP_MATMUL, batched_matmul},
    {AB_OP_CONV, windowed},
    {AB_OP_CONV_DX, windowed},
    {AB_OP_CONV_DW, windowed},
    {AB_OP_SUM_POOL, windowed},
    {AB_OP_SUM_POOL_DX, windowed},
    {AB_OP_MAX_POOL, windowed},
    {AB_OP_SOFTMAX, softmax},
    {AB_OP_LOG_SOFTMAX, softmax},
    {AB_OP_CROSS_ENTROPY, cross_entropy},
    {AB_OP_NORM, batch_norm},
    {AB_OP_NORM, layer_norm},
    {AB_OP_NORM, instance_norm},
    {AB_OP_NORM, variance_alone},
    {AB_OP_MAX_POOL_DX, twice},
    {AB_OP_SOFTMAX, twice},
    {AB_OP_CROSS_ENTROPY, twice},
    {AB_OP_NORM, twice},
    {AB_OP_ATTENTION, attention},
    {AB_OP_ATTENTION_GRADIENTS, attention},
    {AB_OP_IF, branch},
    {AB_OP_SCAN, loop},
    {AB_OP_SCAN, loop_backwards},
};

// Output 0 is a weighted sum of the result. Output 1 + i is its gradient with respect to input i,
// for all inputs but the last, which holds the weights.
static void build(ab_graph *g, ab_trial *t) {
    const gradient_case *c = t->context;
    ab_value *y = c->make(g, t, c->op), *inputs[AB_TEST_MAX_TENSORS],
             *gradients[AB_TEST_MAX_TENSORS];
    bool present = false;
    for (size_t i = 0; i < g->main.count; i++) {
        ab_node *n = g->main.nodes[i];
        present |= n->op == c->op;
        if (n->op == AB_OP_INPUT) inputs[n->attr->index] = n->out;
    }
    AB_EXPECT(g, present, "the case does not hold its primitive");
    size_t count = t->input_count;
    ab_value *loss = ab_sum(g, ab_mul(g, y, input(t, y->type)), AB_AXES(0, y->type.rank));
    ab_trial_output(t, loss);
    ab_differentiate(g, loss, inputs, count, gradients);
    for (size_t i = 0; i < count; i++)
        ab_trial_output(t, gradients[i] ? gradients[i] : ab_full(g, &inputs[i]->type, 0));
}

static double loss_at(ab_trial *trial, double *element, double value) {
    *element = value;
    return ab_trial_rerun(trial) == ABELE_OK ? ab_trial_result(trial, 0, 0) : NAN;
}

static void check_input(ab_test *t, ab_trial *trial, size_t k, const char *name) {
    const double step = 0x1p-20;
    for (int64_t i = 0; i < ab_elements(&trial->input_types[k]); i++) {
        double *element = (double *)trial->inputs[k] + i, x = *element;
        double slope =
            (loss_at(trial, element, x + step) - loss_at(trial, element, x - step)) / (2 * step);
        loss_at(trial, element, x);
        double got = ab_trial_result(trial, 1 + k, i);
        AB_REQUIRE(t, fabs(got - slope) <= 1e-6 * (1 + fabs(slope)),
                   "%s, input %zu, element %" PRId64 ": %.12g, but the slope is %.12g", name, k, i,
                   got, slope);
    }
}

static void test_finite_differences(ab_test *t) {
    for (size_t i = 0; i < 3 * AB_LEN(cases); i++) {
        const gradient_case *c = &cases[i % AB_LEN(cases)];
        ab_trial trial = {.build = build,
                          .context = c,
                          .dice.seed = i,
                          .disabled = i < AB_LEN(cases) ? AB_PASS_ALL : 0};
        abele_status status = ab_trial_start(&trial);
        AB_CHECK(t, status == ABELE_OK, "%s: %s", ab_ops[c->op].name, trial.err.message);
        for (size_t k = 0; status == ABELE_OK && k + 1 < trial.input_count; k++)
            if (trial.input_types[k].dtype == ABELE_FLOAT64)
                check_input(t, &trial, k, ab_ops[c->op].name);
        ab_trial_free(&trial);
    }
}

static void test_every_primitive_is_covered(ab_test *t) {
    // The gradients of these need a session, and are tested through one.
    static const ab_op elsewhere[] = {AB_OP_WHILE, AB_OP_CUSTOM, AB_OP_OWN_GRADIENT};
    static const ab_op without_gradient[] = {
        AB_OP_CONST,      AB_OP_INPUT,       AB_OP_STATE,       AB_OP_OUTPUT,  AB_OP_ASSIGN,
        AB_OP_GUARD,      AB_OP_ASSUME,      AB_OP_AND,         AB_OP_OR,      AB_OP_XOR,
        AB_OP_SHIFT_LEFT, AB_OP_SHIFT_RIGHT, AB_OP_DETACH,      AB_OP_EQ,      AB_OP_LT,
        AB_OP_LE,         AB_OP_RANDOM,      AB_OP_CHECK_INDEX, AB_OP_BITCAST, AB_OP_ARGSORT,
        AB_OP_ARGMAX,     AB_OP_DITHER,      AB_OP_FUSED};
    for (ab_op op = 0; op < AB_OP_COUNT; op++) {
        bool tested = false, exempt = false;
        for (size_t i = 0; i < AB_LEN(cases); i++) tested |= cases[i].op == op;
        for (size_t i = 0; i < AB_LEN(without_gradient); i++) exempt |= without_gradient[i] == op;
        for (size_t i = 0; i < AB_LEN(elsewhere); i++) tested |= elsewhere[i] == op;
        AB_CHECK(t, tested != exempt && tested == (ab_gradient_rules[op] || ab_joint_rules[op]),
                 "%s needs a rule and a case, or neither", ab_ops[op].name);
    }
}

static void build_detached(ab_graph *g, ab_trial *t) {
    ab_value *wanted[] = {input(t, F64(3)), input(t, F64(3))}, *gradients[2];
    ab_differentiate(g, ab_mul(g, wanted[0], ab_unary(g, AB_OP_DETACH, wanted[1])), wanted, 2,
                     gradients);
    AB_EXPECT(g, gradients[0] && !gradients[1],
              "a gradient passes detach, or misses the other factor");
}

static void test_detach_stops_gradients(ab_test *t) {
    ab_trial trial = {.build = build_detached};
    AB_CHECK(t, ab_trial_start(&trial) == ABELE_OK, "%s", trial.err.message);
    ab_trial_free(&trial);
}

AB_TEST_MAIN(test_finite_differences, test_every_primitive_is_covered, test_detach_stops_gradients)
