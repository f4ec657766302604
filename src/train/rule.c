#include "train/rule.h"

#include <string.h>

#include "ir/build.h"

static ab_factor factor(ab_graph *g, ab_value *wide) {
    return (ab_factor){ab_cast(g, wide, ABELE_FLOAT32), wide};
}

static ab_value *inverse(ab_graph *g, ab_value *x) { return ab_div(g, ab_number(g, x, 1), x); }

// The number of this update, from 1 on.
static ab_value *update_number(ab_graph *g, size_t steps) {
    ab_value *done = ab_state(g, &(ab_type){.dtype = ABELE_INT64}, steps);
    return ab_shift(g, ab_cast(g, done, ABELE_FLOAT64), 1);
}

static void set_sgd(ab_graph *g, const ab_group *group, size_t steps, ab_rule *rule) {
    const abele_optimizer *o = rule->settings;
    ab_value *rate = rule->rate.wide,
             *share = ab_one_minus(g, ab_setting(g, group, ABELE_DAMPENING));
    if (!ab_uses_setting(o, ABELE_MOMENTUM)) {
        if (ab_dampens_always(o)) rule->step_size = factor(g, ab_mul(g, rate, share));
        return;
    }
    if (ab_counts_steps(o)) { // PyTorch dampens neither the first gradient nor without momentum
        ab_value *whole = ab_binary(g, AB_OP_MAX, ab_equals(g, update_number(g, steps), 1),
                                    ab_equals(g, rule->momentum.wide, 0));
        share = ab_where(g, whole, ab_number(g, share, 1), share);
    }
    ab_value *scaling = ab_setting(g, group, ABELE_VELOCITY_SCALING);
    rule->velocity_scale = factor(g, scaling);
    rule->velocity_gain = factor(g, ab_mul(g, share, scaling));
    rule->step_size = factor(g, ab_div(g, rate, scaling));
}

static void set_adam(ab_graph *g, const ab_group *group, size_t steps, ab_rule *rule) {
    const abele_optimizer *o = rule->settings;
    ab_value *beta1 = ab_setting(g, group, ABELE_BETA1), *beta2 = ab_setting(g, group, ABELE_BETA2);
    ab_value *first = ab_number(g, beta1, 1), *second = first;
    if (ab_counts_steps(o)) {
        ab_value *t = update_number(g, steps);
        first = ab_one_minus(g, ab_binary(g, AB_OP_POW, beta1, t));
        second = ab_one_minus(g, ab_binary(g, AB_OP_POW, beta2, t));
    }
    rule->first_gain = factor(g, ab_one_minus(g, beta1));
    rule->keep = factor(g, beta2);
    rule->gain = factor(g, ab_one_minus(g, beta2));
    rule->first_correction = factor(g, inverse(g, first));
    rule->root_correction = factor(g, ab_inverse_deviation(g, second, 0));
    rule->max_weight_norm = factor(g, ab_setting(g, group, ABELE_MAX_WEIGHT_NORM));
    if (o->kind != ABELE_LAMB) rule->step_size = factor(g, ab_div(g, rule->rate.wide, first));
    ab_value *carried = ab_state(g, &(ab_type){.dtype = ABELE_FLOAT32}, AB_STATE_PREVIOUS_SCALE);
    rule->unscale_moments = factor(g, inverse(g, ab_cast(g, carried, ABELE_FLOAT64)));
}

static void set_adaptive(ab_graph *g, const ab_group *group, ab_rule *rule) {
    const abele_optimizer *o = rule->settings;
    ab_value *alpha = ab_setting(g, group, ABELE_ALPHA), *one = ab_number(g, alpha, 1);
    rule->keep = factor(g, o->kind == ABELE_ADAGRAD ? one : alpha);
    rule->gain = factor(g, o->kind == ABELE_ADAGRAD ? one : ab_one_minus(g, alpha));
}

ab_rule ab_make_rule(ab_graph *g, const ab_group *group, ab_value *scale, double count,
                     size_t steps) {
    const abele_optimizer *o = &group->settings;
    ab_rule rule = {.settings = o};
    double sign = o->variants & ABELE_MAXIMIZE ? -1 : 1;
    rule.scale = factor(g, scale);
    rule.unscale = factor(g, ab_div(g, ab_number(g, scale, sign / count), scale));
    rule.rate = factor(g, ab_setting(g, group, ABELE_LEARNING_RATE));
    rule.decay = factor(g, ab_setting(g, group, ABELE_WEIGHT_DECAY));
    rule.momentum = factor(g, ab_setting(g, group, ABELE_MOMENTUM));
    rule.eps = factor(g, ab_setting(g, group, ABELE_EPS));
    rule.shrink = factor(g, ab_number(g, scale, 1));
    bool rate_in_momentum = o->variants & ABELE_TENSORFLOW && ab_uses_setting(o, ABELE_MOMENTUM);
    rule.step_size = rate_in_momentum ? rule.shrink : rule.rate;
    // LAMB's decay is part of the direction, whose norm it needs.
    bool shrinks =
        o->kind == ABELE_ADAMW || (o->variants & ABELE_DECOUPLED_DECAY && o->kind != ABELE_LAMB);
    if (shrinks && ab_uses_setting(o, ABELE_WEIGHT_DECAY))
        rule.shrink = factor(g, ab_one_minus(g, ab_mul(g, rule.step_size.wide, rule.decay.wide)));
    if (o->kind == ABELE_SGD)
        set_sgd(g, group, steps, &rule);
    else if (ab_is_adam(o))
        set_adam(g, group, steps, &rule);
    else
        set_adaptive(g, group, &rule);
    return rule;
}

static const char *const setting_names[] = {
    "scaledLearningRate0",
    "weightDecayScaleFactor0",
    "scaledLearningRate1",
    "scaledWeightDecay1",
    "dampeningScaleFactor1",
    "scaledMomentum1",
    "learningRate",
    "weightDecay",
    "lossScaling",
    "maxWeightNorm",
    "adamBeta1",
    "adamBeta2",
    "adamEps",
};

// The number of names if it is none.
static size_t find_setting(const char *name, size_t length) {
    size_t i = 0;
    while (i < AB_LEN(setting_names) &&
           (strlen(setting_names[i]) != length || strncmp(setting_names[i], name, length) != 0))
        i++;
    return i;
}

bool ab_is_setting_name(const char *name, size_t length) {
    return find_setting(name, length) < AB_LEN(setting_names);
}

ab_value *ab_named_setting(ab_graph *g, const ab_group *group, ab_value *scale, const char *name,
                           size_t length) {
    ab_value *rate = ab_setting(g, group, ABELE_LEARNING_RATE);
    ab_value *decay = ab_setting(g, group, ABELE_WEIGHT_DECAY);
    ab_value *scaling = ab_setting(g, group, ABELE_VELOCITY_SCALING);
    ab_value *share = ab_one_minus(g, ab_setting(g, group, ABELE_DAMPENING));
    ab_value *damped = ab_mul(g, rate, share), *gain = ab_mul(g, share, scaling);
    ab_value *values[] = {
        ab_div(g, damped, scale),
        ab_one_minus(g, ab_mul(g, damped, decay)),
        ab_div(g, rate, scaling),
        ab_mul(g, gain, decay),
        ab_div(g, gain, scale),
        ab_setting(g, group, ABELE_MOMENTUM),
        rate,
        decay,
        scale,
        ab_setting(g, group, ABELE_MAX_WEIGHT_NORM),
        ab_setting(g, group, ABELE_BETA1),
        ab_setting(g, group, ABELE_BETA2),
        ab_setting(g, group, ABELE_EPS),
    };
    _Static_assert(AB_LEN(values) == AB_LEN(setting_names), "a value for each name");
    size_t index = find_setting(name, length);
    return index < AB_LEN(values) ? values[index] : NULL;
}
