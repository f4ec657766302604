#include "onnx/distribution.h"

#include <math.h>
#include <string.h>

#include "base/element.h"
#include "onnx/treatment.h"

static ab_distribution always(double value) { return (ab_distribution){.centre = value}; }
static ab_distribution normal(double deviation) { return (ab_distribution){0, deviation, true}; }

static ab_distribution for_fan_in(int64_t fan_in) {
    return (ab_distribution){.spread = fan_in > 0 ? 1 / sqrt((double)fan_in) : 0};
}

// ---- Following views ----

// What an input of a node is a view of.
typedef struct {
    const ab_symbol *symbol;
    bool is_transposed;
} origin;

static origin origin_of(const ab_site *site, size_t input) {
    origin o = {input < site->node.input_count ? site->in[input] : NULL, false};
    while (o.symbol) {
        const ab_site *maker = o.symbol->maker;
        if (o.symbol->facts.passed) {
            o.symbol = o.symbol->facts.passed;
        } else if (maker && maker->node.input_count && maker->in[0] &&
                   (ab_treatment_of(maker, 0) == AB_VIEWS || ab_site_is(maker, "Concat"))) {
            o.is_transposed ^= ab_site_is(maker, "Transpose");
            o.symbol = maker->in[0];
        } else {
            break;
        }
    }
    return o;
}

// The input of `site` that is a view of the symbol or else, as where it was joined to another
// tensor, the first that takes a stored one.
static size_t input_of(const ab_site *site, const ab_symbol *symbol) {
    size_t count = site->node.input_count;
    for (size_t i = 0; i < count; i++)
        if (origin_of(site, i).symbol == symbol) return i;
    for (size_t i = 0; i < count; i++)
        if (site->in[i] && site->in[i]->facts.flow == AB_FLOW_FIXED) return i;
    return 0;
}

static int64_t int_attr(const ab_site *site, const char *name) {
    const ab_onnx_attr *attr = ab_site_attr(site, name);
    return attr ? attr->i : 0;
}

// ---- Layers ----

// How many inputs each output of a layer sums, as that input of its node tells. 0 if it does not.
static int64_t fan_in_at(const ab_site *site, size_t input) {
    origin o = origin_of(site, input);
    ab_treatment how = ab_treatment_of(site, input);
    if (!o.symbol || !o.symbol->tensor || !ab_multiplies(how)) return 0;
    const ab_type *type = &o.symbol->tensor->type;
    if (how == AB_TAKES_GATES && int_attr(site, "hidden_size"))
        return int_attr(site, "hidden_size");
    if (type->rank < 2) return strstr(site->node.op, "MatMul") ? ab_elements(type) : 0;
    if (how == AB_TAKES_FILTER) return ab_dim_product(type, 1, type->rank);
    bool is_transposed = o.is_transposed != (int_attr(site, input ? "transB" : "transA") != 0);
    bool sums_last_axis = how == AB_TAKES_GATES || is_transposed == (input > 0);
    return type->dim[type->rank - (sums_last_axis ? 1 : 2)];
}

static int64_t fan_in_of(const ab_site *site) {
    int64_t fan_in = 0;
    for (size_t i = 0; site && !fan_in && i < site->node.input_count; i++)
        fan_in = fan_in_at(site, i);
    return fan_in;
}

static ab_distribution of_operand(const ab_site *user, size_t input) {
    if (ab_site_is(user, "PRelu")) return always(0.25);
    bool is_recurrent = ab_treatment_of(user, 1) == AB_TAKES_GATES;
    int64_t own = is_recurrent ? 0 : fan_in_at(user, input);
    return for_fan_in(own ? own : fan_in_of(user));
}

static ab_distribution of_bias(const ab_site *user, size_t input) {
    if (ab_treatment_of(user, input) != AB_COMBINES) return for_fan_in(fan_in_of(user));
    const ab_symbol *product = origin_of(user, input == 0 ? 1 : 0).symbol;
    return for_fan_in(product ? fan_in_of(product->maker) : 0);
}

// Of a node's inputs with one treatment, the scale comes before the bias and the mean before the
// variance.
static bool is_first_of_its_kind(const ab_site *user, size_t input) {
    return input == 0 || ab_treatment_of(user, input - 1) != ab_treatment_of(user, input);
}

static bool is_a_vector(const ab_type *type) {
    for (int i = 0; i < type->rank; i++)
        if (type->dim[i] == ab_elements(type)) return true;
    return type->rank == 0;
}

// For a part that no rule knows, such as a temperature, which any fixed choice might break.
static ab_distribution like_itself(const ab_onnx_tensor *tensor) {
    double mean = 0, squares = 0;
    int64_t count = ab_elements(&tensor->type);
    for (int64_t i = 0; i < count; i++) {
        double value = ab_load_real(tensor->data, tensor->type.dtype, i), gap = value - mean;
        mean += gap / (double)(i + 1);
        squares += gap * (value - mean);
    }
    if (!isfinite(squares)) return normal(0.02);
    return (ab_distribution){mean, count ? sqrt(squares / (double)count) : 0, true};
}

ab_distribution ab_first_distribution(const abele_model *model, size_t index) {
    ab_model_analyse(model);
    const ab_symbol *symbol = model->stored_symbols[index];
    const ab_site *user = symbol->facts.user;
    if (!user) return like_itself(symbol->tensor);
    size_t input = input_of(user, symbol);
    if (ab_treatment_of(user, input) == AB_TAKES_STATISTIC)
        return always(is_first_of_its_kind(user, input) ? 0 : 1);
    switch (symbol->facts.use) {
    case AB_USE_OPERAND: {
        ab_distribution d = of_operand(user, input);
        return d.centre != 0 || d.spread != 0 ? d : like_itself(symbol->tensor);
    }
    case AB_USE_TABLE: return normal(1);
    case AB_USE_BIAS: return of_bias(user, input);
    case AB_USE_NORM: return always(is_first_of_its_kind(user, input) ? 1 : 0);
    case AB_USE_STATE: return always(0);
    case AB_USE_AFFINE:
    case AB_USE_SCALE:
    case AB_USE_SHIFT:
    case AB_USE_INPUT_AFFINE:
        if (ab_site_is(user, "Mul") || ab_site_is(user, "Div")) return always(1);
        if (symbol->facts.use == AB_USE_AFFINE) return always(0);
        bool is_offset = is_a_vector(&symbol->tensor->type) && !ab_site_is(user, "Concat");
        return is_offset ? always(0) : normal(0.02);
    default: return like_itself(symbol->tensor);
    }
}
