#include "train/update.h"

#include "ir/build.h"
#include "train/across.h"

static ab_value *times(ab_graph *g, ab_value *x, ab_factor f) {
    return ab_mul(g, x, ab_factor_like(x, f));
}

static ab_value *plus(ab_graph *g, ab_value *x, ab_factor f) {
    return ab_add(g, x, ab_factor_like(x, f));
}

static ab_value *root(ab_graph *g, ab_value *x) { return ab_unary(g, AB_OP_SQRT, x); }
static bool has(const ab_update *u, unsigned variant) {
    return u->rule->settings->variants & variant;
}

// The new shape keeps the squares out of the epilogue that makes x, which would have to store them.
ab_value *ab_sum_squares(ab_graph *g, ab_value *x) {
    x = ab_reshape(g, x, &(ab_type){.rank = 1, .dim = {ab_elements(&x->type)}});
    return ab_total(g, ab_mul(g, x, x));
}

static ab_value *with_decay(ab_graph *g, const ab_update *u, ab_value *x) {
    if (!ab_uses_setting(u->rule->settings, ABELE_WEIGHT_DECAY)) return x;
    return ab_add(g, times(g, u->weight, u->rule->decay), x);
}

static ab_value *mean_square(ab_graph *g, const ab_rule *rule, ab_value *mean, ab_value *x) {
    ab_value *square = ab_mul(g, times(g, x, rule->gain), x);
    return ab_add(g, times(g, mean, rule->keep), square);
}

// ---- SGD ----

ab_value *ab_feed_velocity(ab_graph *g, const ab_rule *rule, ab_value *velocity,
                           ab_value *gradient) {
    return ab_add(g, velocity, times(g, times(g, gradient, rule->unscale), rule->velocity_gain));
}

static ab_value *sgd_direction(ab_graph *g, ab_update *u, ab_value *gradient) {
    const ab_rule *rule = u->rule;
    ab_value *decayed = with_decay(g, u, gradient), *v = u->moments[0];
    if (!v) return decayed;
    bool combined = has(u, ABELE_COMBINED_VELOCITY);
    ab_value *kept = combined ? v : times(g, v, rule->momentum);
    v = ab_add(g, kept, times(g, combined ? gradient : decayed, rule->velocity_gain));
    u->velocity = u->moments[0] = v;
    if (!has(u, ABELE_NESTEROV)) return v;
    return ab_add(g, times(g, v, rule->momentum), times(g, decayed, rule->velocity_scale));
}

static void prepare_velocity(ab_graph *g, ab_update *u) {
    const ab_rule *rule = u->rule;
    u->moments[0] = times(g, u->moments[0], rule->momentum);
    if (!ab_uses_setting(rule->settings, ABELE_WEIGHT_DECAY)) return;
    ab_value *decay = times(g, times(g, u->weight, rule->decay), rule->velocity_gain);
    u->moments[0] = ab_add(g, u->moments[0], decay);
}

// ---- Adam ----

static void scale_moments(ab_graph *g, ab_update *u, ab_factor f) {
    for (int k = 0; k < ABELE_MAX_MOMENTS && u->moments[k] && has(u, ABELE_SCALED_MOMENTS); k++) {
        bool is_square = k > 0 && u->rule->settings->kind != ABELE_ADAMAX;
        u->moments[k] = times(g, is_square ? times(g, u->moments[k], f) : u->moments[k], f);
    }
}

static ab_value *adamax_divisor(ab_graph *g, ab_update *u, ab_value *gradient) {
    const ab_rule *rule = u->rule;
    bool eps_after = has(u, ABELE_EPS_AFTER_MAX);
    ab_value *size = ab_unary(g, AB_OP_ABS, gradient);
    if (!eps_after) size = plus(g, size, rule->eps);
    u->moments[1] = ab_binary(g, AB_OP_MAX, times(g, u->moments[1], rule->keep), size);
    return eps_after ? plus(g, u->moments[1], rule->eps) : u->moments[1];
}

static ab_value *adam_divisor(ab_graph *g, ab_update *u, ab_value *gradient) {
    ab_value *v = u->moments[1] = mean_square(g, u->rule, u->moments[1], gradient);
    if (u->moments[2]) v = u->moments[2] = ab_binary(g, AB_OP_MAX, u->moments[2], v);
    return plus(g, times(g, root(g, v), u->rule->root_correction), u->rule->eps);
}

static ab_value *trust_ratio(ab_graph *g, ab_update *u) {
    u->weight_squares = ab_sum_over_ranks(g, ab_sum_squares(g, u->weight), u->sharded_over);
    u->direction_squares = ab_sum_over_ranks(g, ab_sum_squares(g, u->direction), u->sharded_over);
    ab_value *cap = ab_factor_like(u->weight, u->rule->max_weight_norm);
    ab_value *above = ab_binary(g, AB_OP_MIN, root(g, u->weight_squares), cap);
    ab_value *below = root(g, u->direction_squares), *least = ab_binary(g, AB_OP_MIN, above, below);
    return ab_where(g, ab_equals(g, least, 0), ab_number(g, least, 1), ab_div(g, above, below));
}

static ab_value *adam_direction(ab_graph *g, ab_update *u, ab_value *gradient) {
    const ab_rule *rule = u->rule;
    abele_optimizer_kind kind = rule->settings->kind;
    scale_moments(g, u, rule->unscale_moments);
    ab_value *m = u->moments[0];
    u->moments[0] = m = ab_add(g, times(g, ab_sub(g, gradient, m), rule->first_gain), m);
    ab_value *x =
        ab_div(g, m, (kind == ABELE_ADAMAX ? adamax_divisor : adam_divisor)(g, u, gradient));
    scale_moments(g, u, rule->scale);
    u->direction = times(g, x, rule->first_correction);
    if (kind == ABELE_ADAMW || has(u, ABELE_DECOUPLED_DECAY))
        u->direction = with_decay(g, u, u->direction);
    // But for LAMB, the correction is in the step size and the decay is in the shrinking.
    return kind == ABELE_LAMB ? ab_mul(g, u->direction, trust_ratio(g, u)) : x;
}

// ---- Adagrad, RMSProp and Adadelta ----

static ab_value *adaptive_step(ab_graph *g, ab_update *u, ab_value *gradient) {
    const ab_rule *rule = u->rule;
    ab_value *square = u->moments[0] = mean_square(g, rule, u->moments[0], gradient);
    if (rule->settings->kind == ABELE_ADADELTA) {
        ab_value *ratio = ab_div(g, root(g, plus(g, u->moments[1], rule->eps)),
                                 root(g, plus(g, square, rule->eps)));
        ab_value *x = ab_mul(g, ratio, gradient);
        u->moments[1] = mean_square(g, rule, u->moments[1], x);
        return x;
    }
    if (has(u, ABELE_CENTERED)) {
        ab_value *mean = u->moments[1];
        u->moments[1] = mean = ab_add(g, times(g, ab_sub(g, gradient, mean), rule->gain), mean);
        square = ab_sub(g, square, ab_mul(g, mean, mean));
    }
    return ab_div(g, gradient,
                  has(u, ABELE_TENSORFLOW) ? root(g, plus(g, square, rule->eps))
                                           : plus(g, root(g, square), rule->eps));
}

static ab_value *adaptive_direction(ab_graph *g, ab_update *u, ab_value *gradient) {
    ab_value *x = adaptive_step(g, u, gradient);
    if (!u->moments[2]) return x;
    if (has(u, ABELE_TENSORFLOW)) x = times(g, x, u->rule->rate);
    return u->moments[2] = ab_add(g, times(g, u->moments[2], u->rule->momentum), x);
}

// ---- The two halves ----

static ab_value *direction_of(ab_graph *g, ab_update *u, ab_value *gradient) {
    const abele_optimizer *o = u->rule->settings;
    if (o->kind == ABELE_SGD) return sgd_direction(g, u, gradient);
    if (o->kind != ABELE_ADAMW && !has(u, ABELE_DECOUPLED_DECAY))
        gradient = with_decay(g, u, gradient);
    return (ab_is_adam(o) ? adam_direction : adaptive_direction)(g, u, gradient);
}

void ab_begin_update(ab_graph *g, ab_update *u, ab_value *gradient, bool velocity_first) {
    bool has_velocity = u->rule->settings->kind == ABELE_SGD && u->moments[0];
    u->has_direction = !gradient || (velocity_first && has_velocity);
    if (!gradient) {
        u->pending = u->velocity = u->moments[0];
        return;
    }
    gradient = times(g, gradient, u->rule->unscale);
    u->pending = u->has_direction ? sgd_direction(g, u, gradient) : gradient;
}

void ab_finish_update(ab_graph *g, ab_update *u) {
    ab_value *direction = u->has_direction ? u->pending : direction_of(g, u, u->pending);
    ab_value *kept = times(g, u->weight, u->rule->shrink);
    u->weight = ab_sub(g, kept, times(g, direction, u->rule->step_size));
    if (u->moments[0] && has(u, ABELE_COMBINED_VELOCITY)) prepare_velocity(g, u);
}
