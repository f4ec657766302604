#include "onnx/roles.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/element.h"
#include "base/pages.h"
#include "onnx/naming.h"

typedef struct {
    abele_role role;
    const char *reason;
} verdict;

static verdict weight(const char *reason) { return (verdict){ABELE_WEIGHT, reason}; }
static verdict constant(const char *reason) { return (verdict){ABELE_CONSTANT, reason}; }

// ---- What the values tell ----

static double element(const ab_onnx_tensor *tensor, int64_t index) {
    return ab_load_real(tensor->data, tensor->type.dtype, index);
}

bool ab_is_uniform(const ab_onnx_tensor *tensor) {
    for (int64_t i = 1, count = ab_elements(&tensor->type); i < count; i++)
        if (element(tensor, i) != element(tensor, 0)) return false;
    return true;
}

// Whether at most one dimension is above 1.
static bool is_per_channel(const ab_type *type) {
    int long_axes = 0;
    for (int i = 0; i < type->rank; i++) long_axes += type->dim[i] > 1;
    return long_axes <= 1;
}

// A mask that is added holds 0 and minus "infinity"; one that multiplies is a matrix of 0 and 1.
static bool is_mask(const ab_onnx_tensor *tensor) {
    bool zeros = false, ones = false, blocks = false;
    for (int64_t i = 0, count = ab_elements(&tensor->type); i < count; i++) {
        double value = element(tensor, i);
        if (value != 0 && value != 1 && value > -1e4) return false;
        zeros = zeros || value == 0;
        ones = ones || value == 1;
        blocks = blocks || value < 0;
    }
    return blocks || (zeros && ones && !is_per_channel(&tensor->type));
}

// Sinusoidal position tables stay within [-1, 1], and begin with sin 0 and cos 0. A rotary table
// has only one of the two, and its next row begins with sin 1 or cos 1.
static bool is_sinusoid(const ab_onnx_tensor *tensor) {
    const ab_type *type = &tensor->type;
    if (is_per_channel(type)) return false;
    bool zeros = false, ones = false;
    for (int64_t i = 0, count = ab_elements(type); i < count; i++) {
        double value = element(tensor, i);
        bool first_row = i < type->dim[type->rank - 1];
        if (first_row ? value != 0 && value != 1 : fabs(value) > 1) return false;
        zeros = zeros || (first_row && value == 0);
        ones = ones || (first_row && value == 1);
    }
    double next = element(tensor, type->dim[type->rank - 1]);
    return (zeros && ones) || fabs(next - (ones ? cos(1) : sin(1))) < 0x1p-8;
}

// Folding a broadcast leaves one copy for each sample of the example batch.
static bool repeats_over_batch(const ab_onnx_tensor *tensor) {
    const ab_type *type = &tensor->type;
    int64_t samples = type->dim[0] > 1 ? type->dim[0] : type->dim[1]; // a recurrent state's second
    if (type->rank < 3 || samples < 2) return false;
    size_t size = ab_bytes(type), sample = size / (size_t)samples;
    return memcmp(tensor->data, (const char *)tensor->data + sample, size - sample) == 0;
}

// Grids, strides and positions step in halves at least, as no learnt values do.
static bool is_grid(const ab_onnx_tensor *tensor) {
    for (int64_t i = 0, count = ab_elements(&tensor->type); i < count; i++)
        if (fmod(element(tensor, i), 0.5) != 0) return false;
    return !ab_is_uniform(tensor);
}

// The zeros that an unrolled recurrence starts from, where they meet its weights.
static bool is_first_state(const ab_symbol *symbol) {
    const ab_site *user = symbol->facts.user;
    if (!user || !(ab_site_is(user, "Gemm") || ab_site_is(user, "MatMul"))) return false;
    return user->in[0] && user->in[0]->facts.root == symbol && user->node.output_count &&
           user->out[0] && user->out[0]->facts.flow == AB_FLOW_FIXED &&
           ab_is_uniform(symbol->tensor);
}

// ---- Verdicts ----

// What the model's other tensors tell.
typedef struct {
    bool lone;   // it has no layers
    bool traced; // TorchScript's exporter wrote its parameters as initializers, so it is not frozen
} context;

// A tensor with a name of the exporter's that scales or shifts features: a parameter that was
// folded with a view, or a part of the computation that was.
static verdict judge_generated(const ab_symbol *symbol) {
    const ab_onnx_tensor *tensor = symbol->tensor;
    ab_use use = symbol->facts.use;
    if (symbol->maker || use < AB_USE_SHIFT) return constant("a constant of the computation");
    if (is_grid(tensor)) return constant("a grid");
    if (use == AB_USE_SCALE)
        return is_per_channel(&tensor->type) ? weight("a scale") : constant("a fixed factor");
    if (ab_is_uniform(tensor)) return constant("a fixed offset");
    if (repeats_over_batch(tensor)) return constant("repeated for each sample by the exporter");
    return weight("an offset or a token");
}

// Uses that weights and constants both have.
static verdict judge_doubtful(const ab_symbol *symbol, ab_name_kind name, bool lone) {
    const ab_type *type = &symbol->tensor->type;
    ab_use use = symbol->facts.use;
    if (name == AB_NAME_PARAMETER) return weight("named as a parameter");
    if (use == AB_USE_OTHER) return constant("a constant of the computation");
    if (use == AB_USE_STATE) {
        bool learnt = name == AB_NAME_PLAIN && !symbol->maker && !ab_is_uniform(symbol->tensor);
        return learnt ? weight("a learnt initial state") : constant("an initial state");
    }
    if (lone && use >= AB_USE_INPUT_AFFINE && name == AB_NAME_PLAIN && !symbol->maker)
        return weight("a parameter of a model with no layers");
    if (use == AB_USE_INPUT_NORM || (use == AB_USE_INPUT_AFFINE && is_per_channel(type)))
        return constant("normalises an input");
    if (ab_elements(type) == 1) return constant("a scalar");
    if (use == AB_USE_AFFINE) return weight("the scale or bias of a norm");
    if (is_sinusoid(symbol->tensor)) return constant("a table of sines");
    if (name == AB_NAME_GENERATED) return judge_generated(symbol);
    return weight(use == AB_USE_INDIRECT ? "a parameter" : "a scale, an offset or a token");
}

static verdict judge_use(const ab_symbol *symbol, context model) {
    const ab_onnx_tensor *tensor = symbol->tensor;
    ab_name_kind name =
        symbol->facts.copied_to_parameter ? AB_NAME_PARAMETER : ab_classify_name(symbol->name);
    ab_use use = symbol->facts.use;
    if (use == AB_USE_NONE) return constant("not used");
    ab_name_kind recorded = ab_recorded_kind(symbol);
    bool is_learnt = recorded == AB_NAME_PARAMETER && !symbol->facts.to_statistic;
    if (use == AB_USE_SETTING && !is_learnt) return constant("a setting");
    if (ab_elements(&tensor->type) == 0) return constant("empty");
    if (recorded == AB_NAME_PARAMETER) return weight("exported as a parameter");
    // A buffer of ones or zeros may stand for the parameters that were merged with it.
    if (recorded == AB_NAME_BUFFER && !ab_is_uniform(tensor))
        return constant("exported as a buffer");
    if (name == AB_NAME_GENERATED && tensor->type.rank == 0) return constant("a scalar");
    if (model.traced && ab_is_traced_constant(symbol))
        return constant("a constant of the computation");
    if (use == AB_USE_OPERAND) {
        bool is_state = name == AB_NAME_GENERATED && is_first_state(symbol);
        return is_state ? constant("an initial state") : weight("an operand");
    }
    if (use == AB_USE_NORM) {
        bool filler = name == AB_NAME_GENERATED && ab_is_uniform(tensor);
        return filler ? constant("fills in for a scale or bias") : weight("a scale or bias");
    }
    if (name == AB_NAME_BUFFER) return constant("named as a constant");
    if (use == AB_USE_TABLE && tensor->type.rank >= 2) {
        bool fixed = name != AB_NAME_PARAMETER && is_sinusoid(tensor);
        return fixed ? constant("a table of sines") : weight("an embedding table");
    }
    if (is_mask(tensor)) return constant("a mask");
    if (use == AB_USE_BIAS) return weight("a bias");
    if (use == AB_USE_TABLE && name != AB_NAME_PARAMETER) return constant("a look-up table");
    return judge_doubtful(symbol, name, model.lone);
}

static verdict judge(const ab_symbol *symbol, context model) {
    if (symbol->marks.role == AB_AS_CONSTANT) return constant("added as a constant");
    verdict by_use = judge_use(symbol, model);
    if (by_use.role == ABELE_WEIGHT) return by_use;
    if (symbol->facts.to_statistic) return (verdict){ABELE_STATISTIC, "a running statistic"};
    return symbol->marks.role == AB_AS_WEIGHT ? weight("chosen as a weight") : by_use;
}

// A weight that has lost its name is shown with its module, which patterns match too.
static void explain(const ab_symbol *symbol, verdict v) {
    const ab_site *user = symbol->facts.user;
    ab_label module = {""};
    if (user && v.role == ABELE_WEIGHT && ab_classify_name(symbol->name) == AB_NAME_GENERATED)
        module = ab_module_of(user);
    if (user)
        snprintf(symbol->reason, AB_REASON_BYTES, "%s (%.32s%s%.110s)", v.reason, user->node.op,
                 module.text[0] ? " in " : "", module.text);
    else
        snprintf(symbol->reason, AB_REASON_BYTES, "%s", v.reason);
}

static void choose_order(ab_reading reading, int rank, int *order) {
    for (int i = 0; i < AB_MAX_RANK; i++) order[i] = i;
    if (reading == AB_READ_GATES && rank == 3) {
        order[1] = 2;
        order[2] = 1;
    }
    if (!(reading == AB_READ_FILTER && rank > 2) && !(reading == AB_READ_TRANSPOSED && rank == 2))
        return;
    for (int i = 0; i < rank - 2; i++) order[i] = i + 2;
    order[rank - 2] = 1;
    order[rank - 1] = 0;
}

void ab_choose_roles(const abele_model *model) {
    context whole = {.lone = true};
    for (size_t i = 0; i < model->stored_count; i++) {
        const ab_symbol *symbol = model->stored_symbols[i];
        whole.lone &= symbol->facts.use < AB_USE_NORM;
        whole.traced |= !symbol->maker && symbol->facts.user && ab_is_traced(symbol->facts.user);
    }
    for (size_t i = 0; i < model->stored_count; i++) {
        const ab_symbol *symbol = model->stored_symbols[i];
        ab_onnx_stored *stored = &model->stored[i];
        verdict v = judge(symbol, whole);
        ab_pages_release(symbol->tensor->data, ab_bytes(&symbol->tensor->type));
        stored->role = v.role;
        stored->trained = v.role != ABELE_CONSTANT && !symbol->marks.frozen;
        explain(symbol, v);
        choose_order(symbol->facts.reading, symbol->tensor->type.rank, stored->order);
    }
}
