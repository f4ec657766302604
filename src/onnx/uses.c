#include "onnx/uses.h"

#include <string.h>

#include "onnx/naming.h"
#include "onnx/passing.h"
#include "onnx/treatment.h"

static ab_symbol *input(const ab_site *site, size_t index) {
    return index < site->node.input_count ? site->in[index] : NULL;
}

ab_share ab_share_of(const ab_site *site, size_t input) {
    if (ab_site_is(site, "Identity") && input == 0 && site->node.output_count == 1 && site->out[0])
        return AB_SHARE_COPY;
    if (ab_site_is(site, "Slice")) return AB_SHARE_SLICE;
    ab_treatment how = ab_treatment_of(site, input);
    return how == AB_TAKES_SHAPE       ? AB_SHARE_NONE
           : how == AB_TAKES_STATISTIC ? AB_SHARE_STATISTIC
                                       : AB_SHARE_WHOLE;
}

// The facts of an input, of what a subgraph is passed as it, or of a fixed tensor in place of one
// that is omitted.
static const ab_facts *input_facts(const ab_site *site, size_t index) {
    static const ab_facts none;
    const ab_symbol *symbol = input(site, index);
    while (symbol && symbol->facts.passed) symbol = symbol->facts.passed;
    return symbol ? &symbol->facts : &none;
}

static bool is_add(const ab_site *site) {
    return ab_site_is(site, "Add") || ab_site_is(site, "Sum");
}

// ---- Forwards: how each tensor is made ----

static ab_flow flow_of(const ab_site *site) {
    for (size_t i = 0; i < site->node.attr_count; i++)
        if (site->node.attrs[i].graph) return AB_FLOW_FEATURES;
    ab_flow flow = AB_FLOW_FIXED;
    bool weighted = false;
    for (size_t i = 0; i < site->node.input_count; i++) {
        ab_treatment how = ab_treatment_of(site, i);
        if (how != AB_TAKES_SHAPE && input_facts(site, i)->flow > flow)
            flow = input_facts(site, i)->flow;
        weighted = weighted || ab_multiplies(how) || how == AB_TAKES_TABLE;
    }
    return weighted && flow == AB_FLOW_INDEXED ? AB_FLOW_FEATURES : flow;
}

static ab_stage arithmetic_stage(const ab_site *site) {
    const ab_facts *a = input_facts(site, 0), *b = input_facts(site, 1);
    bool scales = ab_site_is(site, "Mul") || ab_site_is(site, "Div");
    if (a->flow != AB_FLOW_FIXED && b->flow != AB_FLOW_FIXED) {
        bool by_deviation = a->stage == AB_STAGE_DEVIATION || b->stage == AB_STAGE_DEVIATION;
        return scales && by_deviation ? AB_STAGE_NORMALISED : AB_STAGE_OTHER;
    }
    ab_stage stage = a->flow == AB_FLOW_FIXED ? b->stage : a->stage;
    if (stage == AB_STAGE_INPUT || stage == AB_STAGE_DEVIATION) return stage;
    return scales && stage == AB_STAGE_NORMALISED ? stage : AB_STAGE_OTHER;
}

static ab_stage stage_of(const ab_site *site) {
    ab_treatment first = ab_treatment_of(site, 0), second = ab_treatment_of(site, 1);
    if (ab_site_is(site, "MatMulInteger") || ab_site_is(site, "ConvInteger") ||
        ab_site_is(site, "DynamicQuantizeLinear"))
        return AB_STAGE_QUANTIZED;
    if (first == AB_VIEWS || ab_site_is(site, "Reciprocal")) return input_facts(site, 0)->stage;
    if (first == AB_COMBINES) return arithmetic_stage(site);
    if (ab_site_is(site, "Sqrt")) return AB_STAGE_DEVIATION;
    // A group norm is exported as an instance norm that is scaled and shifted afterwards.
    if (ab_site_is(site, "InstanceNormalization")) return AB_STAGE_NORMALISED;
    if (!ab_multiplies(second) || input(site, 2) || ab_site_is(site, "PRelu"))
        return AB_STAGE_OTHER;
    bool weighted =
        input_facts(site, 0)->flow == AB_FLOW_FIXED || input_facts(site, 1)->flow == AB_FLOW_FIXED;
    return weighted ? AB_STAGE_PRODUCT : AB_STAGE_OTHER;
}

static void start(ab_symbol *symbol) {
    ab_facts *facts = &symbol->facts;
    *facts = (ab_facts){.root = symbol};
    if (symbol->is_output) facts->use = AB_USE_OTHER;
    if (symbol->maker || symbol->tensor) return;
    abele_dtype dtype = symbol->input_dtype;
    bool indices = dtype == ABELE_INT32 || dtype == ABELE_INT64 || dtype == ABELE_BOOL;
    facts->flow = indices ? AB_FLOW_INDEXED : AB_FLOW_FEATURES;
    if (!indices && !symbol->nested) facts->stage = AB_STAGE_INPUT;
}

static void pass_forwards(const ab_site *site) {
    ab_flow flow = flow_of(site);
    ab_stage stage = flow == AB_FLOW_FEATURES ? stage_of(site) : AB_STAGE_OTHER;
    for (size_t i = 0; i < site->node.output_count; i++) {
        if (!site->out[i]) continue;
        site->out[i]->facts.flow = flow;
        site->out[i]->facts.stage = stage;
    }
    for (size_t i = 0; i < site->node.input_count; i++) {
        if (!site->in[i]) continue;
        site->in[i]->facts.reads++;
        ab_symbol *root = site->in[i]->facts.root;
        ab_share share = ab_share_of(site, i);
        if (share == AB_SHARE_COPY && site->out[0]) {
            site->out[0]->facts.root = root;
            root->facts.copied_to_parameter |=
                ab_classify_name(site->out[0]->name) == AB_NAME_PARAMETER;
        }
        root->facts.sliced = root->facts.sliced || share == AB_SHARE_SLICE;
        root->facts.whole_uses += share == AB_SHARE_WHOLE;
        root->facts.statistic_uses += share == AB_SHARE_STATISTIC;
    }
}

// ---- Backwards: how each tensor is used ----

static void merge(ab_facts *into, const ab_facts *from) {
    if (from->use > into->use) {
        into->use = from->use;
        into->user = from->user;
    }
    if (from->reading != AB_READ_ANY && from->reading != into->reading)
        into->reading = into->reading == AB_READ_ANY ? from->reading : AB_READ_ROWS;
    into->to_softmax = into->to_softmax || from->to_softmax;
    into->to_statistic = into->to_statistic || from->to_statistic;
    into->to_sine = into->to_sine || from->to_sine;
}

static ab_use arithmetic_use(const ab_site *site, size_t index, const ab_facts *result) {
    const ab_facts *other = input_facts(site, index == 0 ? 1 : 0);
    bool adds = is_add(site), affine = adds || ab_site_is(site, "Mul");
    if (!adds && other->stage == AB_STAGE_QUANTIZED) return AB_USE_SETTING;
    if (other->stage == AB_STAGE_INPUT) return affine ? AB_USE_INPUT_AFFINE : AB_USE_INPUT_NORM;
    if (adds && other->stage == AB_STAGE_PRODUCT) return AB_USE_BIAS;
    if (affine && other->stage == AB_STAGE_NORMALISED) return AB_USE_AFFINE;
    if (!affine || result->to_softmax || result->to_sine || result->flow != AB_FLOW_FEATURES)
        return AB_USE_INDIRECT;
    return adds ? AB_USE_SHIFT : AB_USE_SCALE;
}

static ab_use own_use(const ab_site *site, size_t index, const ab_facts *result) {
    switch (ab_treatment_of(site, index)) {
    case AB_TAKES_SHAPE:
    case AB_TAKES_STATISTIC:
    case AB_TAKES_SETTING: return AB_USE_SETTING;
    case AB_JOINS: return result->flow == AB_FLOW_FEATURES ? AB_USE_SHIFT : AB_USE_OTHER;
    case AB_COMBINES: return arithmetic_use(site, index, result);
    case AB_TAKES_NORM: return AB_USE_NORM;
    case AB_TAKES_BIAS: return AB_USE_BIAS;
    case AB_TAKES_TABLE: return result->use == AB_USE_SETTING ? AB_USE_SETTING : AB_USE_TABLE;
    case AB_TAKES_STATE: return AB_USE_STATE;
    case AB_TAKES_SCORES: return AB_USE_INDIRECT;
    case AB_TAKES_FILTER:
    case AB_TAKES_GATES:
    case AB_TAKES_WEIGHT: {
        // Rotary embeddings multiply positions by frequencies.
        bool positions = input_facts(site, index == 0 ? 1 : 0)->flow != AB_FLOW_FEATURES;
        return positions && result->to_sine ? AB_USE_OTHER : AB_USE_OPERAND;
    }
    default: return ab_is_foreign(site) ? AB_USE_INDIRECT : AB_USE_OTHER;
    }
}

static bool keeps_places(const ab_site *site) {
    return ab_site_is(site, "Identity") || ab_site_is(site, "Cast") ||
           ab_site_is(site, "CastLike") || ab_site_is(site, "QuantizeLinear") ||
           ab_site_is(site, "DequantizeLinear");
}

static ab_reading reading_of(const ab_site *site, size_t index, const ab_facts *result) {
    ab_treatment how = ab_treatment_of(site, index);
    if (how == AB_TAKES_FILTER) return AB_READ_FILTER;
    if (how == AB_TAKES_GATES) return AB_READ_GATES;
    if (how == AB_TAKES_SHAPE || how == AB_TAKES_SETTING) return AB_READ_ANY;
    if (how == AB_VIEWS && (result->reading == AB_READ_ANY || keeps_places(site)))
        return result->reading;
    if (ab_site_is(site, "Transpose") && result->reading == AB_READ_ROWS) {
        const ab_onnx_attr *perm = ab_site_attr(site, "perm");
        if (!perm || (perm->ints && perm->count == 2 && perm->ints[0] == 1))
            return AB_READ_TRANSPOSED;
    }
    const ab_onnx_attr *transposed = index == 1 ? ab_site_attr(site, "transB") : NULL;
    return transposed && transposed->i ? AB_READ_TRANSPOSED : AB_READ_ROWS;
}

// What one node tells about one of its inputs, given the facts of its outputs.
static ab_facts judge(const ab_site *site, size_t index, const ab_facts *result) {
    ab_treatment how = ab_treatment_of(site, index);
    bool fixed = result->flow == AB_FLOW_FIXED;
    ab_facts facts = *result;
    if (fixed && (how == AB_TAKES_DATA || how == AB_COMBINES)) {
        if (facts.use > AB_USE_INDIRECT) facts.use = AB_USE_INDIRECT;
    } else if (how != AB_VIEWS && !(fixed && how == AB_JOINS)) {
        facts.use = own_use(site, index, result);
        facts.user = site;
    }
    facts.reading = reading_of(site, index, result);
    bool passes = how == AB_VIEWS || how == AB_JOINS || is_add(site) || ab_site_is(site, "Where");
    bool renames = ab_site_is(site, "Identity") || strcmp(site->node.op, "Detach") == 0;
    facts.to_statistic = how == AB_TAKES_STATISTIC || (renames && result->to_statistic);
    facts.to_softmax = ab_site_is(site, "Softmax") || (passes && result->to_softmax);
    facts.to_sine =
        ab_site_is(site, "Sin") || ab_site_is(site, "Cos") || (passes && result->to_sine);
    return facts;
}

static void merge_result(ab_symbol *inner, const ab_symbol *outer) {
    ab_facts facts = outer->facts;
    facts.to_statistic = false;
    merge(&inner->facts, &facts);
}

static void pass_backwards(const ab_site *site) {
    ab_facts result = {0};
    for (size_t i = 0; i < site->node.output_count; i++) {
        if (!site->out[i]) continue;
        merge(&result, &site->out[i]->facts);
        result.flow = site->out[i]->facts.flow;
    }
    for (size_t i = 0; i < site->node.input_count; i++) {
        if (!site->in[i]) continue;
        ab_facts facts = judge(site, i, &result);
        for (ab_symbol *symbol = site->in[i]; symbol; symbol = symbol->facts.passed)
            merge(&symbol->facts, &facts);
    }
    ab_visit_results(site, merge_result);
}

void ab_find_uses(const abele_model *model) {
    for (size_t i = 0; i < model->symbol_count; i++) start(model->symbols[i]);
    for (size_t i = 0; i < model->site_count; i++) ab_find_passed(model, model->sites[i]);
    for (size_t i = 0; i < model->site_count; i++) pass_forwards(model->sites[i]);
    for (size_t i = model->site_count; i-- > 0;) pass_backwards(model->sites[i]);
}
