// The updates of all weights: clipping, the optimizers' equations, and the new state.
#include "ir/build.h"
#include "train/across.h"
#include "train/floats.h"
#include "train/precision.h"
#include "train/scaling.h"
#include "train/step.h"

static void enter(ab_graph *g, const ab_trained *w) {
    g->origin = ab_need(g, ab_arena_printf(&g->arena, "the update of '%s'", w->name));
}

static ab_update begin(ab_graph *g, ab_step *step, const ab_trained *w, ab_value *gradient) {
    enter(g, w);
    ab_update u = {.rule = w->rule, .sharded_over = w->sharded_over};
    u.weight = ab_widen(g, w->value);
    abele_dtype dtype = u.weight->type.dtype;
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++)
        if (w->moments[k]) u.moments[k] = ab_cast(g, w->moments[k], dtype);
    ab_show(g, step, "FinalReducedGradient___", w, gradient);
    if (gradient) gradient = ab_cast(g, gradient, dtype);
    ab_begin_update(g, &u, gradient, w->clipping && w->clipping->as_popart);
    return u;
}

// ---- Clipping ----

static ab_value *squared_norm(ab_graph *g, const ab_trained *w, const ab_update *u) {
    ab_value *squares = ab_cast(g, ab_sum_squares(g, u->pending), ABELE_FLOAT64);
    if (!w->clipping->as_popart || w->group->settings.kind != ABELE_SGD || u->has_direction)
        return squares;
    ab_value *scale = w->rule->scale.wide;
    return ab_mul(g, squares, ab_mul(g, scale, scale));
}

static ab_value *clipping_factor(ab_graph *g, const abele_clipping *clipping, ab_value *squares) {
    ab_value *norm = ab_unary(g, AB_OP_SQRT, squares);
    ab_value *limit = ab_number(g, norm, clipping->max_norm);
    if (!clipping->as_popart) norm = ab_shift(g, norm, 1e-6);
    return ab_where(g, ab_binary(g, AB_OP_LE, norm, limit), ab_number(g, norm, 1),
                    ab_div(g, limit, norm));
}

// ---- New state ----

// `sound` is NULL, or the bool scalar without which the state stays as it is.
static ab_value *put(ab_graph *g, ab_value *old, ab_value *value, ab_value *sound) {
    if (sound) value = ab_where(g, sound, value, ab_cast(g, old, value->type.dtype));
    value = ab_cast(g, value, old->type.dtype);
    ab_replace_state(g, old, value);
    return value;
}

// Rounding at random lets changes far below the spacing of 16 bits add up. It comes before the
// first assignment, so that the update stays one sweep.
static void round_all(ab_graph *g, const ab_trained *w, ab_update *u) {
    ab_value *noise = ab_rounding_noise(g, w->value);
    u->weight = ab_round_by(g, u->weight, noise, w->value->type.dtype);
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++)
        if (w->moments[k] && ab_is_half(w->moments[k]->type.dtype))
            u->moments[k] = ab_round_by(g, u->moments[k], noise, w->moments[k]->type.dtype);
}

static void finish(ab_graph *g, ab_step *step, const ab_trained *w, ab_update *u, ab_value *sound) {
    ab_finish_update(g, u);
    if (step->options->precision && ab_is_half(w->value->type.dtype)) round_all(g, w, u);
    ab_value *updated = put(g, w->value, u->weight, sound);
    if (step->options->check_floats) ab_guard_finite(g, updated, NULL, "the result holds");
    ab_show(g, step, "UpdatedVar___", w, updated);
    for (int k = 0; k < ABELE_MAX_MOMENTS; k++)
        if (w->moments[k]) u->moments[k] = put(g, w->moments[k], u->moments[k], sound);
    if (w->moments[0] && w->group->settings.variants & ABELE_COMBINED_VELOCITY) {
        ab_value *velocity = ab_cast(g, u->velocity, w->moments[0]->type.dtype);
        ab_show(g, step, "AcclIntoReduce___", w, velocity);
        ab_show(g, step, "AcclIntoUpdate___", w, velocity);
        ab_show(g, step, "AcclOutOfAcclUpdate___", w, u->moments[0]);
    }
    ab_show(g, step, "AdamUpdater___", w, u->direction);
    ab_show(g, step, "LambR1Sq___", w, u->weight_squares);
    ab_show(g, step, "LambR2Sq___", w, u->direction_squares);
}

static void note_scale(ab_graph *g, const ab_step *step, ab_value *sound) {
    bool carried = false;
    for (size_t i = 0; i <= step->options->group_count; i++)
        carried |= (step->groups[i].settings.variants & ABELE_SCALED_MOMENTS) != 0;
    if (carried)
        put(g, ab_state(g, &(ab_type){.dtype = ABELE_FLOAT32}, AB_STATE_PREVIOUS_SCALE),
            step->scale, sound);
}

// Whether `holds` does on all of the ranks, which may be NULL.
static ab_value *on_all_ranks(ab_graph *g, ab_value *holds, abele_job *ranks) {
    if (!ranks) return holds;
    ab_value *faults = ab_sum_over_ranks(g, ab_cast(g, ab_not(g, holds), ABELE_FLOAT64), ranks);
    return ab_equals(g, faults, 0);
}

void ab_apply_updates(ab_graph *g, ab_step *step, ab_value *const *gradients, bool from_velocity,
                      ab_value *large_share) {
    const abele_options *o = step->options;
    abele_job *ranks = NULL; // over which any weight is sharded
    for (size_t i = 0; i < step->weight_count && !ranks; i++) ranks = step->weights[i].sharded_over;
    ab_value *sound = large_share
                          ? on_all_ranks(g, ab_all_finite(g, gradients, step->weight_count), ranks)
                          : NULL;
    if (sound) sound = on_all_ranks(g, sound, step->stages);
    ab_update *waiting = AB_ALLOC(g, ab_update, step->weight_count);
    ab_value **squares = AB_ALLOC(g, ab_value *, o->clipping_count);
    for (size_t i = 0; i < step->weight_count; i++) {
        const ab_trained *w = &step->weights[i];
        if (!gradients[i] && !from_velocity) continue;
        ab_update u = begin(g, step, w, gradients[i]);
        if (!w->clipping) {
            finish(g, step, w, &u, sound);
            continue;
        }
        ab_value *own = squared_norm(g, w, &u), **sum = &squares[w->clipping - o->clippings];
        // Each rank counts its share of a weight that all of them hold whole.
        if (!w->sharded_over) own = ab_scale(g, own, 1.0 / abele_job_size(ranks));
        *sum = *sum ? ab_add(g, *sum, own) : own;
        waiting[i] = u;
    }
    ab_value **factors = squares;
    for (size_t i = 0; i < o->clipping_count; i++) {
        if (!squares[i] && !step->stages) continue;
        ab_value *sum =
            squares[i] ? ab_sum_over_ranks(g, squares[i], ranks) : ab_scalar(g, ABELE_FLOAT64, 0);
        factors[i] = clipping_factor(g, &o->clippings[i], ab_sum_over_ranks(g, sum, step->stages));
    }
    for (size_t i = 0; i < step->weight_count; i++) {
        const ab_trained *w = &step->weights[i];
        ab_update *u = &waiting[i];
        if (!u->pending) continue;
        enter(g, w);
        ab_value *factor = factors[w->clipping - o->clippings];
        u->pending = ab_mul(g, u->pending, ab_cast(g, factor, u->pending->type.dtype));
        finish(g, step, w, u, sound);
    }
    g->origin = NULL;
    // No rank writes its part until all are past their checks.
    if (o->check_floats)
        on_all_ranks(g, on_all_ranks(g, ab_scalar(g, ABELE_BOOL, 1), ranks), step->stages);
    note_scale(g, step, sound);
    if (large_share) ab_adjust_scale(g, &o->auto_scaling, large_share, sound);
}
