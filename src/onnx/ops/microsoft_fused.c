// The operators of the domain com.microsoft that join a bias, a product or an activation.
#include <string.h>

#include "onnx/lower/standard.h"
#include "onnx/ops/activation.h"

// ---- The Gelu family ----

static ab_value *with_bias(ab_graph *g, ab_value *x, ab_value *bias) {
    if (!bias) return x;
    ab_expect_rank(g, x, 1, AB_MAX_RANK, "X");
    ab_expect_vector(g, bias, x->type.dim[x->type.rank - 1], "bias");
    return ab_add(g, x, bias);
}

static ab_value *lower_gelu(ab_graph *g, ab_call *c) {
    ab_value *x = with_bias(g, c->in[0], c->in_count > 1 ? c->in[1] : NULL);
    return ab_gelu(g, x, (ab_gelu_form)c->variant);
}

static ab_value *lower_quick_gelu(ab_graph *g, ab_call *c) {
    return ab_swish(g, c->in[0], ab_float_attr(c, "alpha", 1.702F));
}

// The first half of the last axis, times the Gelu of the second.
static ab_value *lower_split_gelu(ab_graph *g, ab_call *c) {
    ab_value *x = with_bias(g, c->in[0], c->in[1]);
    int last = x->type.rank - 1;
    int64_t half = x->type.dim[last] / 2;
    AB_EXPECT(g, x->type.dim[last] % 2 == 0, "the last axis of %s has no two halves",
              ab_type_text(&x->type).text);
    ab_value *gate = ab_gelu(g, ab_slice_axis(g, x, last, half, half), AB_GELU_ERF);
    return ab_mul(g, ab_slice_axis(g, x, last, 0, half), gate);
}

static ab_value *lower_gemm_gelu(ab_graph *g, ab_call *c) {
    return ab_gelu(g, with_bias(g, ab_matmul(g, c->in[0], c->in[1]), c->in[2]), AB_GELU_TANH);
}

static ab_value *lower_bias_add(ab_graph *g, ab_call *c) {
    ab_expect_fits(g, c->in[2], &c->in[0]->type, "skip");
    return ab_add(g, with_bias(g, c->in[0], c->in[1]), c->in[2]);
}

// ---- Products ----

// With `batch_attr` the rows are the first axis, before those of the batch. A vector stays as it
// is.
static ab_value *factor(ab_graph *g, ab_call *c, int index, const char *attr,
                        const char *batch_attr) {
    ab_value *x = c->in[index];
    int rank = x->type.rank;
    if (ab_flag_attr(c, batch_attr, false)) {
        ab_expect_rank(g, x, 3, AB_MAX_RANK, c->node->inputs[index]);
        x = ab_move_axis(g, x, 0, rank - 2);
    }
    return ab_flag_attr(c, attr, false) && rank > 1 ? ab_transpose_matrices(g, x) : x;
}

static ab_value *lower_matmul(ab_graph *g, ab_call *c) {
    ab_value *a = factor(g, c, 0, "transA", "transBatchA");
    ab_value *b = factor(g, c, 1, "transB", "transBatchB");
    return ab_scale(g, ab_matmul(g, a, b), ab_float_attr(c, "alpha", 1));
}

// The standard operator that the attribute "activation" names, without its attributes.
static ab_standard activation_of(ab_call *c, ab_value *x) {
    const ab_onnx_attr *name = ab_find_attr(c, "activation", ABELE_ATTR_STRING);
    ab_choice_attr(c, "activation",
                   "Clip, Elu, HardSigmoid, HardSwish, LeakyRelu, Relu, Selu, Sigmoid, Softplus, "
                   "Softsign, Tanh, ThresholdedRelu");
    return (ab_standard){name ? name->s : "Identity", 10, .in = {x}};
}

static ab_value *lower_gemm(ab_graph *g, ab_call *c) {
    (void)g;
    static const char *const names[][2] = {
        {"activation_alpha", "alpha"}, {"activation_beta", "beta"}, {"activation_gamma", "gamma"}};
    ab_standard activation = activation_of(c, ab_lower_as(c, "Gemm", 13));
    for (size_t i = 0; i < AB_LEN(names); i++) {
        const ab_onnx_attr *given = ab_find_attr(c, names[i][0], ABELE_ATTR_FLOAT);
        if (given) activation.attrs[i] = ab_with_float(names[i][1], given->f);
    }
    return *ab_lower_standard(c, &activation);
}

// A fourth input is added before the activation.
static ab_value *lower_conv(ab_graph *g, ab_call *c) {
    ab_value *y = ab_lower_as(c, "Conv", 11);
    if (c->in[3]) {
        ab_expect_fits(g, c->in[3], &y->type, "Z");
        y = ab_add(g, y, c->in[3]);
    }
    ab_standard activation = activation_of(c, y);
    const ab_onnx_attr *numbers = ab_find_attr(c, "activation_params", ABELE_ATTR_FLOATS);
    size_t count = numbers ? numbers->count : 0;
    AB_EXPECT(g, count <= 2, "'activation_params' has %zu elements, but at most 2 are read", count);
    bool clips = strcmp(activation.op, "Clip") == 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = clips ? (i ? "max" : "min") : (i ? "beta" : "alpha");
        activation.attrs[i] = ab_with_float(name, numbers->floats[i]);
    }
    return *ab_lower_standard(c, &activation);
}

enum { REALS = AB_FLOATS | AB_ALIKE | AB_WIDENS };

const ab_operator ab_microsoft_fused_operators[] = {
    {"com.microsoft.BiasAdd", 0, 3, 3, 1, REALS, lower_bias_add, 0},
    {"com.microsoft.BiasGelu", 0, 2, 2, 1, REALS, lower_gelu, AB_GELU_ERF},
    {"com.microsoft.BiasSplitGelu", 0, 2, 2, 1, REALS, lower_split_gelu, 0},
    {"com.microsoft.FastGelu", 0, 1, 2, 1, REALS, lower_gelu, AB_GELU_TANH},
    {"com.microsoft.FusedConv", 0, 2, 4, 1, REALS, lower_conv, 0},
    {"com.microsoft.FusedGemm", 0, 2, 3, 1, REALS, lower_gemm, 0},
    {"com.microsoft.FusedMatMul", 0, 2, 2, 1, REALS, lower_matmul, 0},
    {"com.microsoft.Gelu", 0, 1, 1, 1, REALS, lower_gelu, AB_GELU_ERF},
    {"com.microsoft.GemmFastGelu", 0, 2, 3, 1, REALS, lower_gemm_gelu, 0},
    {"com.microsoft.QuickGelu", 0, 1, 1, 1, REALS, lower_quick_gelu, 0},
    {"com.microsoft.TransposeMatMul", 0, 2, 2, 1, REALS, lower_matmul, 0},
    {0},
};
