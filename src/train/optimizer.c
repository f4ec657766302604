#include "train/optimizer.h"

#include <math.h>
#include <string.h>

#include "ir/build.h"

typedef enum { FINITE, POSITIVE, BELOW_ONE, ANY } range;

static const struct {
    const char *name;
    size_t offset;
    range range;
} numbers[ABELE_SETTING_COUNT] = {
    {"the learning rate", offsetof(abele_optimizer, learning_rate), FINITE},
    {"weight decay", offsetof(abele_optimizer, weight_decay), FINITE},
    {"momentum", offsetof(abele_optimizer, momentum), FINITE},
    {"dampening", offsetof(abele_optimizer, dampening), FINITE},
    {"velocity scaling", offsetof(abele_optimizer, velocity_scaling), POSITIVE},
    {"beta1", offsetof(abele_optimizer, beta1), BELOW_ONE},
    {"beta2", offsetof(abele_optimizer, beta2), BELOW_ONE},
    {"alpha", offsetof(abele_optimizer, alpha), FINITE},
    {"eps", offsetof(abele_optimizer, eps), FINITE},
    {"the largest weight norm", offsetof(abele_optimizer, max_weight_norm), ANY},
    {"loss scaling", offsetof(abele_optimizer, loss_scaling), POSITIVE},
};

enum {
    DECAY = ABELE_DECOUPLED_DECAY,
    MOMENTS = DECAY | ABELE_NO_BIAS_CORRECTION | ABELE_SCALED_MOMENTS,
};

static const struct {
    const char *name;
    unsigned variants; // beside those that suit all
    double learning_rate, weight_decay, alpha, eps;
} kinds[] = {
    [ABELE_SGD] = {"SGD", ABELE_NESTEROV | ABELE_DAMPEN_ALWAYS | ABELE_COMBINED_VELOCITY, 1e-3, 0,
                   0, 1e-8},
    [ABELE_ADAM] = {"Adam", MOMENTS | ABELE_AMSGRAD, 1e-3, 0, 0, 1e-8},
    [ABELE_ADAMW] = {"AdamW", MOMENTS | ABELE_AMSGRAD, 1e-3, 1e-2, 0, 1e-8},
    [ABELE_ADAMAX] = {"AdaMax", MOMENTS | ABELE_EPS_AFTER_MAX, 2e-3, 0, 0, 1e-8},
    [ABELE_LAMB] = {"LAMB", MOMENTS | ABELE_AMSGRAD, 1e-3, 1e-2, 0, 1e-8},
    [ABELE_ADAGRAD] = {"Adagrad", DECAY, 1e-2, 0, 0, 1e-10},
    [ABELE_RMSPROP] = {"RMSProp", DECAY | ABELE_CENTERED | ABELE_TENSORFLOW, 1e-2, 0, 0.99, 1e-8},
    [ABELE_ADADELTA] = {"Adadelta", DECAY, 1, 0, 0.9, 1e-6},
};

abele_optimizer abele_optimizer_defaults(abele_optimizer_kind kind) {
    size_t row = (size_t)kind < AB_LEN(kinds) ? kind : ABELE_SGD;
    return (abele_optimizer){.kind = kind,
                             .learning_rate = kinds[row].learning_rate,
                             .weight_decay = kinds[row].weight_decay,
                             .velocity_scaling = 1,
                             .beta1 = 0.9,
                             .beta2 = 0.999,
                             .alpha = kinds[row].alpha,
                             .eps = kinds[row].eps,
                             .max_weight_norm = INFINITY,
                             .loss_scaling = 1,
                             .variants = kind == ABELE_LAMB ? ABELE_DECOUPLED_DECAY : 0,
                             .variable = 1U << ABELE_LEARNING_RATE};
}

// ---- Numbers ----

double *ab_setting_place(abele_optimizer *o, abele_setting setting) {
    return (double *)((char *)o + numbers[setting].offset);
}

double ab_setting_value(const abele_optimizer *o, abele_setting setting) {
    return *(const double *)((const char *)o + numbers[setting].offset);
}

static bool is_variable(const abele_optimizer *o, abele_setting setting) {
    return o->variable >> setting & 1;
}

ab_value *ab_setting(ab_graph *g, const ab_group *group, abele_setting setting) {
    if (is_variable(&group->settings, setting))
        return ab_state(g, &(ab_type){.dtype = ABELE_FLOAT64}, group->first_state + setting);
    return ab_scalar(g, ABELE_FLOAT64, ab_setting_value(&group->settings, setting));
}

bool ab_uses_setting(const abele_optimizer *o, abele_setting setting) {
    return is_variable(o, setting) || ab_setting_value(o, setting) != 0;
}

// ---- State ----

const char *ab_moment_prefix(const abele_optimizer *o, int k) {
    static const char *const prefixes[ABELE_MAX_MOMENTS] = {"Accl1___", "Accl2___", "Accl3___"};
    bool has_momentum = ab_uses_setting(o, ABELE_MOMENTUM), kept;
    if (o->kind == ABELE_SGD)
        kept = k == 0 && has_momentum;
    else if (ab_is_adam(o))
        kept = k < 2 || o->variants & ABELE_AMSGRAD;
    else if (k == 1)
        kept = o->kind == ABELE_ADADELTA || o->variants & ABELE_CENTERED;
    else
        kept = k == 0 || has_momentum;
    return !kept ? NULL : o->variants & ABELE_COMBINED_VELOCITY ? "Accl___" : prefixes[k];
}

void ab_moment_start(const abele_optimizer *o, int k, double *base, double *slope) {
    *base = k == 0 && o->variants & ABELE_TENSORFLOW;
    *slope = o->variants & ABELE_COMBINED_VELOCITY
                 ? (1 - o->dampening) * o->velocity_scaling * o->weight_decay
                 : 0;
}

abele_dtype ab_state_dtype(const abele_optimizer *o, abele_dtype asked, abele_dtype weight) {
    if (asked != ABELE_NO_TYPE) return asked;
    return ab_is_half(weight) && !(o->variants & ABELE_NARROW_STATE) ? ABELE_FLOAT32 : weight;
}

bool ab_counts_steps(const abele_optimizer *o) {
    if (ab_is_adam(o)) return !(o->variants & ABELE_NO_BIAS_CORRECTION);
    return o->kind == ABELE_SGD && !ab_dampens_always(o) && ab_uses_setting(o, ABELE_MOMENTUM) &&
           ab_uses_setting(o, ABELE_DAMPENING);
}

// ---- Checks ----

static abele_status check_number(const abele_optimizer *o, abele_setting setting,
                                 abele_error *err) {
    static const char *const demands[] = {"at least 0 and finite", "above 0 and finite",
                                          "at least 0 and below 1", "at least 0"};
    double value = ab_setting_value(o, setting);
    range r = numbers[setting].range;
    if (r == BELOW_ONE && o->variants & ABELE_NO_BIAS_CORRECTION) r = FINITE;
    bool above = r == POSITIVE ? value > 0 : value >= 0;
    if (above && (r == ANY || value < (r == BELOW_ONE ? 1 : INFINITY))) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "%s must be %s, not %g", numbers[setting].name, demands[r],
                   value);
}

static abele_status check_state_type(abele_dtype dtype, abele_error *err) {
    if (dtype == ABELE_NO_TYPE || ab_is_float(dtype)) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "optimizer state must be floating-point, not %s",
                   abele_dtype_name(dtype));
}

abele_status abele_optimizer_check(const abele_optimizer *o, abele_error *err) {
    if (!o) return ab_fail(err, ABELE_INVALID, "the optimizer is NULL");
    if ((size_t)o->kind >= AB_LEN(kinds))
        return ab_fail(err, ABELE_INVALID, "%d is no kind of optimizer", (int)o->kind);
    for (abele_setting i = 0; i < ABELE_SETTING_COUNT; i++) AB_TRY(check_number(o, i, err));
    AB_TRY(check_state_type(o->accumulator_type, err));
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++) AB_TRY(check_state_type(o->moment_types[k], err));
    unsigned foreign =
        o->variants & ~(kinds[o->kind].variants | ABELE_MAXIMIZE | ABELE_NARROW_STATE);
    if (foreign)
        return ab_fail(err, ABELE_INVALID, "%s does not have the variants 0x%x",
                       kinds[o->kind].name, foreign);
    if (o->variants & ABELE_NESTEROV && (!ab_uses_setting(o, ABELE_MOMENTUM) || o->dampening != 0))
        return ab_fail(err, ABELE_INVALID,
                       "Nesterov momentum needs a momentum and no dampening, not %g and %g",
                       o->momentum, o->dampening);
    return ABELE_OK;
}

abele_status ab_check_replacement(const abele_optimizer *old, const abele_optimizer *o,
                                  bool *same_programs, abele_error *err) {
    AB_TRY(abele_optimizer_check(o, err));
    if (o->kind != old->kind)
        return ab_fail(err, ABELE_INVALID, "the session's optimizer is %s, and cannot become %s",
                       kinds[old->kind].name, kinds[o->kind].name);
    if (o->variants != old->variants || o->accumulator_type != old->accumulator_type ||
        memcmp(o->moment_types, old->moment_types, sizeof o->moment_types) != 0)
        return ab_fail(err, ABELE_INVALID,
                       "the optimizer's variants and types of state cannot change in a session");
    bool same_state = ab_counts_steps(o) == ab_counts_steps(old);
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++)
        same_state &= !ab_moment_prefix(o, k) == !ab_moment_prefix(old, k);
    if (!same_state)
        return ab_fail(err, ABELE_INVALID,
                       "momentum %g and dampening %g need other state than %g and %g; make them "
                       "variable when the session is created",
                       o->momentum, o->dampening, old->momentum, old->dampening);
    *same_programs = o->variable == old->variable;
    for (abele_setting i = 0; i < ABELE_SETTING_COUNT; i++)
        *same_programs &= is_variable(o, i) || ab_setting_value(o, i) == ab_setting_value(old, i);
    return ABELE_OK;
}
