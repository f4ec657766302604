#include "onnx/treatment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/operator.h"

// A letter for each input, of which the last stands for the rest.
typedef struct {
    const char *op, *inputs;
} signature;

// Sorted by name. Operators of other domains go by their names too.
static const signature signatures[] = {
    {"Adagrad", "k"},
    {"Adam", "k"},
    {"Add", "a"},
    {"Attention", "wwwix"},
    {"BatchNormalization", "xnns"},
    {"Bernoulli", "k"},
    {"BiasAdd", "xbx"},
    {"BiasGelu", "xb"},
    {"BiasSplitGelu", "xb"},
    {"Call", "k"},
    {"Cast", "v"},
    {"CastLike", "v-"},
    {"CausalConvWithState", "xfwx"},
    {"CenterCropPad", "vk"},
    {"Clip", "xk"},
    {"Compress", "vk"},
    {"Concat", "j"},
    {"ConcatFromSequence", "v"},
    {"Conv", "xfw"},
    {"ConvInteger", "xfk"},
    {"ConvTranspose", "xfw"},
    {"DFT", "xk"},
    {"DeformConv", "xfxwx"},
    {"DepthToSpace", "v"},
    {"DequantizeLinear", "vk"},
    {"Detach", "k"},
    {"Div", "a"},
    {"Dropout", "vk"},
    {"DynamicQuantizeLinear", "v"},
    {"Einsum", "w"},
    {"EmbedLayerNormalization", "kktttnnk"},
    {"Expand", "vk"},
    {"EyeLike", "-"},
    {"FastGelu", "xb"},
    {"Flatten", "v"},
    {"FlexAttention", "w"},
    {"FusedConv", "xfwx"},
    {"FusedGemm", "wwb"},
    {"FusedMatMul", "w"},
    {"GRU", "xggwkh"},
    {"Gather", "tk"},
    {"GatherElements", "vk"},
    {"GatherND", "tk"},
    {"Gemm", "wwb"},
    {"GemmFastGelu", "wwb"},
    {"GroupNorm", "xn"},
    {"GroupNormalization", "xn"},
    {"GroupQueryAttention", "wwwxxkkkkkibk"},
    {"GroupedGather", "tk"},
    {"GroupedMatMul", "xwkb"},
    {"Identity", "v"},
    {"If", "k"},
    {"InstanceNormalization", "xn"},
    {"LSTM", "xggwkhhw"},
    {"LayerNormalization", "xn"},
    {"LinearAttention", "xxxhx"},
    {"Loop", "kkh"},
    {"MatMul", "w"},
    {"MatMulInteger", "wwk"},
    {"MaxRoiPool", "xk"},
    {"MelWeightMatrix", "k"},
    {"Momentum", "k"},
    {"Mul", "a"},
    {"MultiHeadAttention", "wwwbkix"},
    {"Multinomial", "k"},
    {"NegativeLogLikelihoodLoss", "xk"},
    {"NhwcConv", "xw"},
    {"NonMaxSuppression", "k"},
    {"Nop", "v"},
    {"OneHot", "k"},
    {"Optional", "v"},
    {"OptionalGetElement", "v"},
    {"PRelu", "xw"},
    {"Pad", "vk"},
    {"Pow", "xk"},
    {"PrintTensor", "v"},
    {"QLinearConv", "xkkfkkkkb"},
    {"QLinearMatMul", "wkkwk"},
    {"QuantizeLinear", "vk"},
    {"RMSNormalization", "xn"},
    {"RNN", "xggwkh"},
    {"RandomNormalLike", "-"},
    {"RandomUniformLike", "-"},
    {"Range", "k"},
    {"Reshape", "vk"},
    {"Resize", "vk"},
    {"ReverseSequence", "vk"},
    {"RoiAlign", "xk"},
    {"RotaryEmbedding", "xk"},
    {"STFT", "xk"},
    {"Scan", "h"},
    {"Scatter", "xkx"},
    {"ScatterElements", "xkx"},
    {"ScatterND", "xkx"},
    {"SequenceAt", "vk"},
    {"SequenceConstruct", "j"},
    {"SequenceErase", "vk"},
    {"SequenceInsert", "jjk"},
    {"Shape", "-"},
    {"SimplifiedLayerNormalization", "xn"},
    {"Size", "-"},
    {"SkipGroupNorm", "xnnxb"},
    {"SkipLayerNormalization", "xxnnb"},
    {"SkipSimplifiedLayerNormalization", "xxnb"},
    {"Slice", "vk"},
    {"SoftmaxCrossEntropyLoss", "xk"},
    {"SpaceToDepth", "v"},
    {"Split", "vk"},
    {"SplitToSequence", "vk"},
    {"Squeeze", "vk"},
    {"Sub", "a"},
    {"Sum", "a"},
    {"TensorRemap", "v"},
    {"TensorScatter", "xxk"},
    {"Tile", "vk"},
    {"TopK", "vk"},
    {"Transpose", "v"},
    {"TransposeMatMul", "w"},
    {"Unsqueeze", "vk"},
    {"Upsample", "vk"},
    {"Where", "kx"},
};

static int compare_op(const void *op, const void *row) {
    return strcmp(op, ((const signature *)row)->op);
}

static bool is_operator(const ab_site *site, const char *domain, const char *op) {
    return strcmp(site->node.op, op) == 0 && strcmp(site->node.domain, domain) == 0;
}

static const char *letters_of(const ab_site *site) {
    // These two mean something else than the standard's operators of their names.
    if (is_operator(site, "com.microsoft", "Attention")) return "xwbkxik";
    if (is_operator(site, "ai.graphcore", "LSTM")) return "xwwhk";
    const signature *found =
        bsearch(site->node.op, signatures, AB_LEN(signatures), sizeof *found, compare_op);
    return found ? found->inputs : "x";
}

ab_treatment ab_treatment_of(const ab_site *site, size_t input) {
    if (is_operator(site, "ai.graphcore", "MultiConv")) return (ab_treatment) "xfw"[input % 3];
    const char *letters = letters_of(site);
    size_t last = strlen(letters) - 1;
    ab_treatment treatment = (ab_treatment)letters[input < last ? input : last];
    // Picking one fixed row is indexing, not an embedding.
    const ab_symbol *rows = site->node.input_count > 1 ? site->in[1] : NULL;
    bool one_row = rows && rows->tensor && rows->tensor->type.rank == 0;
    return treatment == AB_TAKES_TABLE && one_row ? AB_VIEWS : treatment;
}

bool ab_is_foreign(const ab_site *site) {
    const ab_onnx_node *node = &site->node;
    char name[128];
    snprintf(name, sizeof name, "%s%s%s", node->domain, *node->domain ? "." : "", node->op);
    return !ab_built_in_operator(name);
}
