// A new linear classifier, built with the public API on a copy that then takes the model's place.
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/element.h"
#include "base/random.h"
#include "onnx/model.h"

// From these versions on, arithmetic broadcasts unasked, Max broadcasts, and an operator takes its
// axes as an input.
enum {
    BROADCAST_OPSET = 7,
    MAX_BROADCAST_OPSET = 8,
    AXES_INPUT_OPSET = 13,
    MEAN_AXES_INPUT_OPSET = 18
};

// It keeps its first error and ignores later calls.
typedef struct {
    abele_model *model;
    ab_arena arena;
    abele_status status;
    abele_error *err;
} builder;

static const char *fresh_name(builder *b, const char *base) {
    const char *name = base;
    for (int i = 1; name && ab_model_has_tensor(b->model, name); i++)
        name = ab_arena_printf(&b->arena, "%s_%d", base, i);
    if (!name && b->status == ABELE_OK) b->status = ab_no_memory(b->err);
    return name ? name : "";
}

// Adds a node with up to three inputs, and returns its output. `attrs` is NULL, or a pair whose
// second may be zeros.
static const char *add_node(builder *b, const char *op, const char *const inputs[3],
                            const abele_attr *attrs, const char *name) {
    const char *output = fresh_name(b, name);
    abele_node node = {.op = op, .inputs = inputs, .outputs = &output, .output_count = 1};
    while (node.input_count < 3 && inputs[node.input_count]) node.input_count++;
    size_t count = !attrs ? 0 : attrs[1].name ? 2 : 1;
    if (b->status == ABELE_OK)
        b->status = abele_model_add_node(b->model, &node, attrs, count, b->err);
    return output;
}

#define INPUTS(...) ((const char *const[3]){__VA_ARGS__})
#define INT_ATTR(key, value)                                                                       \
    ((abele_attr[2]){{.name = (key), .type = ABELE_ATTR_INT, .i = (value)}})

// A constant of one element and rank 0 or 1.
static const char *add_number(builder *b, abele_dtype dtype, int rank, double value,
                              const char *name) {
    char data[sizeof(double)];
    ab_store_real(data, dtype, 0, value);
    abele_tensor tensor = {fresh_name(b, name), dtype, rank, {1}, data};
    if (b->status == ABELE_OK) b->status = abele_model_add_constant(b->model, &tensor, b->err);
    return tensor.name;
}

static const char *add_on_axis(builder *b, const char *op, const char *input, int64_t axis,
                               const char *name) {
    int since = strcmp(op, "ReduceMean") == 0 ? MEAN_AXES_INPUT_OPSET : AXES_INPUT_OPSET;
    if (abele_model_opset(b->model) >= since) {
        const char *axes = add_number(b, ABELE_INT64, 1, (double)axis, "head.axes");
        return add_node(b, op, INPUTS(input, axes), NULL, name);
    }
    abele_attr axes[2] = {{.name = "axes", .type = ABELE_ATTR_INTS, .count = 1, .ints = &axis}};
    return add_node(b, op, INPUTS(input), axes, name);
}

// Uniform within 1 / sqrt(width), as torch.nn.Linear draws both its weight and its bias.
static const char *add_drawn(builder *b, const ab_type *type, int64_t width, uint64_t key,
                             const char *name) {
    if (b->status == ABELE_OK) b->status = ab_type_check(type, b->err);
    if (b->status != ABELE_OK) return "";
    void *data = AB_NEW(&b->arena, char, ab_bytes(type));
    if (!data) b->status = ab_no_memory(b->err);
    for (int64_t i = 0, count = data ? ab_elements(type) : 0; i < count; i++)
        ab_store_real(data, type->dtype, i,
                      (2 * ab_random_unit(key, (uint64_t)i) - 1) / sqrt((double)width));
    abele_tensor tensor = ab_tensor_view(fresh_name(b, name), type, data);
    if (b->status == ABELE_OK) b->status = abele_model_add_weight(b->model, &tensor, b->err);
    return tensor.name;
}

// ---- Finding the features ----

static bool is_one_of(const ab_site *site, const char *const *ops, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (ab_site_is(site, ops[i])) return true;
    return false;
}

// What the first input of a symbol's maker is, or NULL.
static const ab_symbol *source_of(const ab_symbol *symbol) {
    return symbol->maker && symbol->maker->node.input_count ? symbol->maker->in[0] : NULL;
}

static const char *before_softmax(const ab_symbol *output) {
    static const char *const ops[] = {"Softmax", "LogSoftmax"};
    const ab_symbol *symbol = output;
    while (ab_site_is(symbol->maker, "Identity") && source_of(symbol)) symbol = source_of(symbol);
    bool softmax = is_one_of(symbol->maker, ops, AB_LEN(ops)) && source_of(symbol);
    return softmax ? source_of(symbol)->name : output->name;
}

// Features of rank 3 are [batch, channels, length] if the last layer that lays them out says so.
static bool has_channels_first(const ab_symbol *symbol) {
    static const char *const channels[] = {
        "Conv",   "ConvTranspose", "MaxPool",           "AveragePool",
        "LpPool", "GlobalMaxPool", "GlobalAveragePool", "BatchNormalization"};
    static const char *const positions[] = {"MatMul", "Transpose",          "Gather",
                                            "Einsum", "LayerNormalization", "Reshape"};
    for (; symbol; symbol = source_of(symbol)) {
        if (is_one_of(symbol->maker, channels, AB_LEN(channels))) return true;
        // A group norm is exported between two Reshapes, and leaves the layout as it was.
        const ab_symbol *source = source_of(symbol);
        if (source && ab_site_is(source->maker, "InstanceNormalization")) return true;
        if (is_one_of(symbol->maker, positions, AB_LEN(positions))) return false;
    }
    return false;
}

// The input that marks with 1 the positions that count, or NULL.
static const char *find_mask(const abele_model *model, int64_t positions) {
    abele_port input;
    for (size_t i = 0; abele_model_input(model, i, &input); i++) {
        const char *name = input.name;
        bool named = strcasestr(name, "attention_mask") || strcasestr(name, "attn_mask") ||
                     strcasestr(name, "input_mask") || strcasecmp(name, "mask") == 0;
        if (named && input.rank == 2 && (input.shape[1] < 0 || input.shape[1] == positions))
            return name;
    }
    return NULL;
}

// The type of the features, whatever the rest of the model is or needs.
static abele_status infer_features(const abele_model *model, const char *name, abele_tensor *out,
                                   abele_error *err) {
    abele_model *part;
    AB_TRY(ab_model_snapshot(model, false, &part, err));
    abele_status status = abele_model_cut(part, name, err);
    if (status == ABELE_OK) status = abele_model_infer(part, NULL, 0, name, out, err);
    abele_model_free(part);
    return status;
}

// ---- Pooling ----

// Mul or Div, with a second operand whose last axes have size 1.
static const char *add_broadcasting(builder *b, const char *op, const char *const inputs[3],
                                    const char *name) {
    bool must_ask = abele_model_opset(b->model) < BROADCAST_OPSET;
    return add_node(b, op, inputs, must_ask ? INT_ATTR("broadcast", 1) : NULL, name);
}

static const char *at_least(builder *b, const char *x, abele_dtype dtype, double least) {
    if (abele_model_opset(b->model) < MAX_BROADCAST_OPSET) {
        abele_attr bound[2] = {{.name = "min", .type = ABELE_ATTR_FLOAT, .f = (float)least}};
        return add_node(b, "Clip", INPUTS(x), bound, "head.divisor");
    }
    const char *epsilon = add_number(b, dtype, 0, least, "head.epsilon");
    return add_node(b, "Max", INPUTS(x, epsilon), NULL, "head.divisor");
}

static const char *masked_mean(builder *b, const abele_tensor *features, const char *mask) {
    const char *cast =
        add_node(b, "Cast", INPUTS(mask), INT_ATTR("to", features->dtype), "head.mask");
    const char *weights = add_on_axis(b, "Unsqueeze", cast, 2, "head.weights");
    const char *kept = add_broadcasting(b, "Mul", INPUTS(features->name, weights), "head.masked");
    const char *sum = add_on_axis(b, "ReduceSum", kept, 1, "head.sum");
    const char *count = add_on_axis(b, "ReduceSum", weights, 1, "head.count");
    // A sample that is all padding gets zeros.
    double least = features->dtype == ABELE_FLOAT16 ? 1e-4 : 1e-9;
    const char *divisor = at_least(b, count, features->dtype, least);
    return add_broadcasting(b, "Div", INPUTS(sum, divisor), "head.mean");
}

// Returns features of shape [batch, width].
static const char *pool(builder *b, const abele_tensor *features, bool channels_first,
                        abele_pool kind) {
    if (features->rank == 2) return features->name;
    if (kind == ABELE_POOL_FIRST) {
        const char *first = add_number(b, ABELE_INT64, 0, 0, "head.position");
        return add_node(b, "Gather", INPUTS(features->name, first),
                        INT_ATTR("axis", channels_first ? 2 : 1), "head.pooled");
    }
    const char *mask = find_mask(b->model, features->shape[1]), *mean;
    if (channels_first)
        mean = add_node(b, "GlobalAveragePool", INPUTS(features->name), NULL, "head.mean");
    else if (mask)
        mean = masked_mean(b, features, mask);
    else
        mean = add_on_axis(b, "ReduceMean", features->name, 1, "head.mean");
    return add_node(b, "Flatten", INPUTS(mean), NULL, "head.pooled");
}

static abele_status check_features(const abele_tensor *features, abele_pool kind,
                                   abele_error *err) {
    ab_type type;
    AB_TRY(ab_tensor_type(features, &type, err));
    if (type.rank < 2 || !ab_is_float(type.dtype) || ab_elements(&type) == 0)
        return ab_fail(err, ABELE_INVALID,
                       "a head needs floating-point features of shape [batch, ...], but '%s' is %s",
                       features->name, ab_type_text(&type).text);
    if (kind == ABELE_POOL_FIRST && type.rank > 3)
        return ab_fail(err, ABELE_INVALID,
                       "only a sequence has a first position, and '%s' is %s; pool by the mean",
                       features->name, ab_type_text(&type).text);
    return ABELE_OK;
}

static abele_status build(builder *b, const abele_head *head, const ab_symbol *from) {
    abele_tensor features;
    AB_TRY(infer_features(b->model, from->name, &features, b->err));
    features.name = from->name;
    AB_TRY(check_features(&features, head->pool, b->err));
    bool channels_first = features.rank > 3 || (features.rank == 3 && has_channels_first(from));
    int64_t width = features.shape[channels_first ? 1 : features.rank - 1];
    const char *pooled = pool(b, &features, channels_first, head->pool);
    ab_type matrix = {features.dtype, 2, {head->classes, width}};
    ab_type vector = {features.dtype, 1, {head->classes}};
    const char *weight = add_drawn(b, &matrix, width, ab_random_bits(head->seed, 0), "head.weight");
    const char *bias = add_drawn(b, &vector, width, ab_random_bits(head->seed, 1), "head.bias");
    abele_attr *attrs = INT_ATTR("transB", 1);
    if (abele_model_opset(b->model) < BROADCAST_OPSET) attrs[1] = *INT_ATTR("broadcast", 1);
    const char *logits = add_node(b, "Gemm", INPUTS(pooled, weight, bias), attrs, "logits");
    AB_TRY(b->status);
    return abele_model_cut(b->model, logits, b->err);
}

abele_status abele_model_add_head(abele_model *model, const abele_head *head, abele_error *err) {
    AB_TRY(ab_check_given(model && head, "the model or the head", err));
    if (head->classes < 1)
        return ab_fail(err, ABELE_INVALID, "a head needs at least 1 class, not %" PRId64,
                       head->classes);
    if (head->pool != ABELE_POOL_MEAN && head->pool != ABELE_POOL_FIRST)
        return ab_fail(err, ABELE_INVALID, "%d is no kind of pooling", (int)head->pool);
    abele_port output;
    if (!head->from && !abele_model_output(model, 0, &output))
        return ab_fail(err, ABELE_INVALID, "the model has no output to put a head on");
    const char *name =
        head->from ? head->from : before_softmax(ab_model_symbol(model, output.name));
    ab_symbol *from;
    AB_TRY(ab_model_find(model, name, &from, err));
    builder b = {.err = err};
    AB_TRY(ab_model_snapshot(model, false, &b.model, err));
    abele_status status = build(&b, head, from);
    ab_arena_free(&b.arena);
    return ab_model_replace_if(status, model, b.model);
}
