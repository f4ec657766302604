#include "train/optimizer.h"

#include <math.h>

#include "ir/build.h"

abele_optimizer abele_optimizer_defaults(abele_optimizer_kind kind) {
    return (abele_optimizer){.kind = kind,
                             .learning_rate = 1e-3,
                             .weight_decay = kind == ABELE_ADAMW ? 1e-2 : 0,
                             .beta1 = 0.9,
                             .beta2 = 0.999,
                             .eps = 1e-8};
}

abele_status ab_check_optimizer(const abele_optimizer *o, abele_error *err) {
    if (o->kind != ABELE_SGD && o->kind != ABELE_ADAM && o->kind != ABELE_ADAMW)
        return ab_fail(err, ABELE_INVALID, "%d is no kind of optimizer", (int)o->kind);
    const struct {
        const char *name;
        double value, below;
    } settings[] = {
        {"the learning rate", o->learning_rate, INFINITY},
        {"weight decay", o->weight_decay, INFINITY},
        {"momentum", o->momentum, INFINITY},
        {"dampening", o->dampening, INFINITY},
        {"eps", o->eps, INFINITY},
        {"beta1", o->beta1, 1},
        {"beta2", o->beta2, 1},
    };
    for (size_t i = 0; i < AB_LEN(settings); i++)
        if (!(settings[i].value >= 0 && settings[i].value < settings[i].below))
            return ab_fail(err, ABELE_INVALID, "%s must be at least 0 and %s, not %g",
                           settings[i].name, settings[i].below == 1 ? "below 1" : "finite",
                           settings[i].value);
    if (o->kind == ABELE_SGD && o->nesterov && (o->momentum == 0 || o->dampening != 0))
        return ab_fail(err, ABELE_INVALID,
                       "Nesterov momentum needs a momentum and no dampening, not %g and %g",
                       o->momentum, o->dampening);
    return ABELE_OK;
}

int ab_moment_count(const abele_optimizer *o) {
    return o->kind == ABELE_SGD ? o->momentum != 0 : 2;
}

// 1 - beta^t
static ab_value *debiased(ab_graph *g, double beta, ab_value *t) {
    return ab_sub(g, ab_number(g, t, 1), ab_binary(g, AB_OP_POW, ab_number(g, t, beta), t));
}

static ab_factor factor(ab_graph *g, ab_value *wide) {
    return (ab_factor){ab_cast(g, wide, ABELE_FLOAT32), wide};
}

ab_update_rule ab_begin_updates(ab_graph *g, const abele_optimizer *o, ab_value *rate,
                                ab_value *steps_done) {
    ab_value *one = ab_number(g, rate, 1);
    ab_value *t = ab_add(g, ab_cast(g, steps_done, ABELE_FLOAT64), one);
    ab_value *step_size = rate, *correction = one, *shrink = one;
    if (o->kind != ABELE_SGD) {
        step_size = ab_div(g, rate, debiased(g, o->beta1, t));
        correction = ab_inverse_deviation(g, debiased(g, o->beta2, t), 0);
    } else if (o->dampening != 0) { // the first velocity is the whole gradient
        correction =
            ab_where(g, ab_binary(g, AB_OP_EQ, t, one), one, ab_number(g, t, 1 - o->dampening));
    }
    if (o->kind == ABELE_ADAMW && o->weight_decay != 0)
        shrink = ab_sub(g, one, ab_scale(g, rate, o->weight_decay));
    ab_update_rule rule = {.settings = o};
    rule.step_size = factor(g, step_size);
    rule.correction = factor(g, correction);
    rule.shrink = factor(g, shrink);
    return rule;
}

static ab_value *times(ab_graph *g, ab_value *x, ab_factor f) {
    return ab_mul(g, x, x->type.dtype == ABELE_FLOAT64 ? f.wide : f.narrow);
}

static ab_value *sgd_direction(ab_graph *g, const ab_update_rule *rule, ab_value *gradient,
                               ab_value **velocity) {
    const abele_optimizer *o = rule->settings;
    if (o->momentum == 0) return gradient;
    *velocity =
        ab_add(g, ab_scale(g, *velocity, o->momentum), times(g, gradient, rule->correction));
    return o->nesterov ? ab_add(g, ab_scale(g, *velocity, o->momentum), gradient) : *velocity;
}

static ab_value *adam_direction(ab_graph *g, const ab_update_rule *rule, ab_value *gradient,
                                ab_value **moments) {
    const abele_optimizer *o = rule->settings;
    ab_value *m = moments[0], *v = moments[1];
    moments[0] = m = ab_add(g, ab_scale(g, ab_sub(g, gradient, m), 1 - o->beta1), m);
    ab_value *square = ab_mul(g, ab_scale(g, gradient, 1 - o->beta2), gradient);
    moments[1] = v = ab_add(g, ab_scale(g, v, o->beta2), square);
    ab_value *size = times(g, ab_unary(g, AB_OP_SQRT, v), rule->correction);
    return ab_div(g, m, ab_shift(g, size, o->eps));
}

ab_value *ab_update(ab_graph *g, const ab_update_rule *rule, ab_value *weight, ab_value *gradient,
                    ab_value **moments) {
    const abele_optimizer *o = rule->settings;
    ab_value *w = ab_widen(g, weight);
    gradient = ab_widen(g, gradient);
    if (o->kind != ABELE_ADAMW && o->weight_decay != 0)
        gradient = ab_add(g, ab_scale(g, w, o->weight_decay), gradient);
    ab_value *direction =
        (o->kind == ABELE_SGD ? sgd_direction : adam_direction)(g, rule, gradient, moments);
    w = ab_sub(g, times(g, w, rule->shrink), times(g, direction, rule->step_size));
    return ab_cast(g, w, weight->type.dtype);
}
