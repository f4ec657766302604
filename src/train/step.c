#include "train/step.h"

#include <string.h>

#include "autodiff/autodiff.h"
#include "ir/build.h"
#include "train/floats.h"
#include "train/scaling.h"

static bool scales_itself(const abele_options *o) {
    return o->auto_scaling.tracking != ABELE_TRACK_NOTHING;
}

bool ab_accumulates_in_velocity(const abele_options *options, const abele_optimizer *o,
                                const abele_clipping *clipping) {
    // Nesterov's step, PyTorch's clipping and a skipped update all need the gradient itself.
    return o->variants & ABELE_COMBINED_VELOCITY && ab_uses_setting(o, ABELE_MOMENTUM) &&
           !(o->variants & ABELE_NESTEROV) && (!clipping || clipping->as_popart) &&
           !scales_itself(options) && !options->job && options->stages <= 1 &&
           !ab_weighs_terms(options);
}

void ab_replace_state(ab_graph *g, const ab_value *old, ab_value *value) {
    ab_assign(g, ab_cast(g, value, old->type.dtype), (size_t)old->node->attr->index);
}

// ---- Tensors by name ----

void ab_show(ab_graph *g, ab_step *step, const char *prefix, const ab_trained *weight,
             ab_value *value) {
    if (!step->wanted.count || !value) return;
    if (weight && weight->sharded_over && value->type.rank > 0) return;
    if (weight && value->type.rank > 0) value = ab_untranspose(g, value, weight->order);
    const char *name = ab_arena_printf(&g->arena, "%s%s", prefix, weight ? weight->name : "");
    ab_bind(g, &step->shown, ab_need(g, (void *)name), value);
}

static const char *after(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static abele_dtype named_type(const char *name) {
    if (!name) return ABELE_NO_TYPE;
    return strcmp(name, "FLOAT") == 0     ? ABELE_FLOAT32
           : strcmp(name, "FLOAT16") == 0 ? ABELE_FLOAT16
                                          : ABELE_NO_TYPE;
}

bool ab_is_update_name(const char *name, const char **weight) {
    static const char *const prefixes[] = {
        "FinalReducedGradient___", "UpdatedVar___",  "AcclIntoReduce___", "AcclIntoUpdate___",
        "AcclOutOfAcclUpdate___",  "AdamUpdater___", "LambR1Sq___",       "LambR2Sq___"};
    *weight = NULL;
    for (size_t i = 0; i < AB_LEN(prefixes) && !*weight; i++) *weight = after(name, prefixes[i]);
    if (*weight || strcmp(name, "finalLossScale") == 0 || named_type(after(name, "lossScaling_")))
        return true;
    size_t length = strcspn(name, "_");
    if (!ab_is_setting_name(name, length)) return false;
    *weight = after(name + length, "___specific___");
    return *weight || named_type(after(name + length, "___default___"));
}

// lossScaling_TYPE, SETTING___default___TYPE and SETTING___specific___WEIGHT
static void show_setting(ab_graph *g, ab_step *step, const char *name) {
    size_t length = strcspn(name, "_");
    const char *rest = name + length, *weight = after(rest, "___specific___");
    const ab_group *group = step->groups;
    abele_dtype dtype = named_type(after(name, "lossScaling_"));
    if (dtype == ABELE_NO_TYPE) dtype = named_type(after(rest, "___default___"));
    for (size_t i = 0; weight && i < step->weight_count; i++) {
        if (strcmp(step->weights[i].name, weight) != 0) continue;
        group = step->weights[i].group;
        dtype = ABELE_FLOAT32;
    }
    ab_value *value = dtype ? ab_named_setting(g, group, step->scale, name, length) : NULL;
    if (value) ab_show(g, step, name, NULL, ab_cast(g, value, dtype));
}

// ---- Accumulation ----

static int64_t accumulator_copies(const abele_options *o) {
    return o->replica_accumulators ? o->replicas : 1;
}

// What the gradient that reaches an update is the sum of.
static double summed_count(const abele_options *o, bool in_velocity) {
    if (o->reduction == ABELE_REDUCE_SUM || ab_weighs_terms(o)) return 1;
    bool averaged = o->reduction == ABELE_REDUCE_RUNNING_MEAN && !in_velocity;
    return (double)(averaged ? accumulator_copies(o) : ab_micro_batches(o)) *
           abele_job_size(o->job);
}

static void make_rules(ab_graph *g, ab_step *step) {
    const abele_options *o = step->options;
    step->scale = ab_setting(g, step->groups, ABELE_LOSS_SCALING);
    if (scales_itself(o)) step->scale = ab_mul(g, step->scale, ab_scale_factor(g));
    const ab_rule **shared = AB_ALLOC(g, const ab_rule *, 2 * (o->group_count + 1));
    for (ab_trained *w = step->weights; w < step->weights + step->weight_count; w++) {
        bool in_velocity = !w->accumulator;
        const ab_rule **common = &shared[2 * (w->group - step->groups) + in_velocity];
        bool in_step = w->steps == AB_STATE_STEPS;
        w->rule = in_step ? *common : NULL;
        if (w->rule) continue;
        ab_rule *rule = AB_ALLOC(g, ab_rule, 1);
        *rule = ab_make_rule(g, w->group, step->scale, summed_count(o, in_velocity), w->steps);
        w->rule = rule;
        if (in_step) *common = rule;
    }
}

// An accumulator is never cleared: the first gradient of an update replaces what it holds.
typedef struct {
    ab_value *is_later; // NULL if there is only one
    ab_value *share;    // of this gradient in a running mean, or NULL
} turn;

static turn find_turn(ab_graph *g, const ab_step *step, int64_t copies, bool running) {
    // A gradient that is watched must not lie in the accumulator, where the ranks sum it.
    if (ab_micro_batches(step->options) == 1 && !step->watched_count) return (turn){0};
    ab_value *position = ab_state(g, &(ab_type){.dtype = ABELE_INT64}, AB_STATE_POSITION);
    ab_value *held = ab_div(g, position, ab_int_scalar(g, ABELE_INT64, copies));
    ab_value *count = ab_shift(g, ab_cast(g, held, ABELE_FLOAT64), 1);
    return (turn){ab_binary(g, AB_OP_LT, ab_number(g, held, 0), held),
                  running ? ab_div(g, ab_number(g, count, 1), count) : NULL};
}

static void add_to(ab_graph *g, ab_value *accumulator, ab_value *x, turn now) {
    if (!now.is_later) {
        ab_replace_state(g, accumulator, ab_broadcast(g, x, &accumulator->type));
        return;
    }
    ab_value *held = ab_mask(g, now.is_later, ab_cast(g, accumulator, x->type.dtype));
    if (now.share) x = ab_mul(g, ab_sub(g, x, held), ab_cast(g, now.share, x->type.dtype));
    ab_replace_state(g, accumulator, ab_add(g, held, x));
}

// `terms` is NULL, or what the gradients weigh.
static void accumulate(ab_graph *g, ab_step *step, turn now, ab_value *terms) {
    // Another program of the session may reach a weight that this one does not.
    bool has_siblings =
        step->options->dialect != ABELE_POPART || g->decision_count > 0 || step->stages;
    for (const ab_trained *w = step->weights; w < step->weights + step->weight_count; w++) {
        g->origin = ab_need(g, ab_arena_printf(&g->arena, "the accumulation of '%s'", w->name));
        if (!w->gradient) {
            if (w->accumulator && has_siblings)
                add_to(g, w->accumulator, ab_widen(g, ab_number(g, w->value, 0)), now);
            continue;
        }
        // A mean is over one group's replicas, though the update divides by all.
        bool is_mean = step->options->reduction != ABELE_REDUCE_SUM;
        ab_value *gradient =
            ab_scale(g, ab_widen(g, w->gradient), is_mean ? (double)w->replica_groups : 1);
        if (terms) gradient = ab_mul(g, gradient, ab_cast(g, terms, gradient->type.dtype));
        if (w->accumulator) {
            add_to(g, w->accumulator, gradient, now);
        } else {
            ab_value *velocity = ab_cast(g, w->moments[0], gradient->type.dtype);
            velocity = ab_feed_velocity(g, w->rule, velocity, gradient);
            ab_show(g, step, "AcclIntoReduce___", w,
                    ab_cast(g, velocity, w->moments[0]->type.dtype));
            ab_replace_state(g, w->moments[0], velocity);
        }
    }
    g->origin = NULL;
}

static ab_value *large_shares(ab_graph *g) {
    return ab_state(g, &(ab_type){.dtype = ABELE_FLOAT32}, AB_STATE_LARGE_SHARES);
}

static ab_value *all_terms(ab_graph *g) {
    return ab_state(g, &(ab_type){.dtype = ABELE_FLOAT64}, AB_STATE_TERMS);
}

void ab_build_updates(ab_graph *g, ab_step *step) {
    const abele_options *o = step->options;
    make_rules(g, step);
    ab_value *one = ab_scalar(g, ABELE_FLOAT64, 1);
    ab_value *each = ab_div(g, one, ab_binary(g, AB_OP_MAX, all_terms(g), one));
    const ab_factor per_term = {ab_cast(g, each, ABELE_FLOAT32), each};
    ab_value **gradients = AB_ALLOC(g, ab_value *, step->weight_count);
    for (size_t i = 0; i < step->weight_count; i++) {
        const ab_trained *w = &step->weights[i];
        ab_value *sum = w->accumulator ? ab_widen(g, w->accumulator) : NULL;
        if (sum && accumulator_copies(o) > 1)
            sum = ab_reshape(g, ab_sum(g, sum, AB_AXIS(0)), &w->value->type);
        if (sum && ab_weighs_terms(o)) sum = ab_mul(g, sum, ab_factor_like(sum, per_term));
        gradients[i] = sum;
    }
    ab_value *share =
        scales_itself(o)
            ? ab_scale(g, large_shares(g), 1 / (double)(o->accumulation * ab_all_replicas(o)))
            : NULL;
    ab_apply_updates(g, step, gradients, true, share);
}

// ---- The step ----

// Starting the backward pass from the weight of the micro-batch saves a pass over each gradient.
// But it would show in those that are watched or that other stages get, and float16 would overflow.
static bool can_weigh_the_seed(const ab_graph *g, const ab_step *step) {
    bool can = !step->watched_count && step->options->stages <= 1;
    for (size_t i = 0; can && i < g->main.count; i++) {
        const ab_node *n = g->main.nodes[i];
        can = !ab_has(n, AB_CONTROLS);
        for (int k = 0; k < n->out_count; k++) can &= n->out[k].type.dtype != ABELE_FLOAT16;
    }
    return can;
}

// The loss has passed some watched values by. Theirs are the gradients of its literal form.
static void reach_skipped(ab_graph *g, const ab_loss *loss, ab_value *seed, ab_gradients watched) {
    ab_value **skipped = AB_ALLOC(g, ab_value *, watched.count);
    ab_value **gradients = AB_ALLOC(g, ab_value *, watched.count);
    for (size_t i = 0; i < watched.count; i++)
        if (!watched.gradients[i]) skipped[i] = watched.values[i];
    seed = ab_div(g, seed, ab_binary(g, AB_OP_MAX, loss->count, ab_number(g, seed, 1)));
    ab_backpropagate(g, (ab_tape){0}, (ab_gradients){&loss->literal_sum, &seed, 1},
                     (ab_gradients){skipped, gradients, watched.count});
    for (size_t i = 0; i < watched.count; i++)
        if (skipped[i]) watched.gradients[i] = gradients[i];
}

// Returns the gradients of the weights, and then of the watched values. All are multiplied by
// `weight`, which may be NULL.
static ab_value **differentiate(ab_graph *g, const ab_loss *loss, ab_step *step, ab_value *weight) {
    ab_value *sum = loss->sum;
    if (step->options->dialect == ABELE_STANDARD)
        ab_guard(g, ab_is_bounded(g, sum), sum, ABELE_NOT_FINITE, "the loss is");
    // The mean of no terms is NaN, but its gradients are zero.
    ab_value *mean = ab_div(g, sum, ab_binary(g, AB_OP_MAX, loss->count, ab_number(g, sum, 1)));
    ab_value *seed = ab_broadcast(g, ab_cast(g, step->scale, mean->type.dtype), &mean->type);
    if (weight) seed = ab_mul(g, seed, ab_cast(g, weight, seed->type.dtype));

    size_t count = step->weight_count + step->watched_count;
    size_t all = count + step->taken_in.count;
    ab_value **wanted = AB_ALLOC(g, ab_value *, all), **gradients = AB_ALLOC(g, ab_value *, all);
    for (size_t i = count; i < all; i++) wanted[i] = step->taken_in.values[i - count];
    step->taken_in.gradients = gradients + count;
    for (size_t i = 0; i < count; i++)
        wanted[i] =
            i < step->weight_count ? step->weights[i].read : step->watched[i - step->weight_count];
    step->backward_from = g->main.count;
    g->part = AB_BACKWARD;
    ab_backpropagate(g, (ab_tape){0},
                     step->passed_on.count ? step->passed_on : (ab_gradients){&mean, &seed, 1},
                     (ab_gradients){wanted, gradients, all});
    if (loss->literal_sum && !step->stages)
        reach_skipped(g, loss, seed,
                      (ab_gradients){wanted + step->weight_count, gradients + step->weight_count,
                                     step->watched_count});
    step->updates_from = g->main.count;
    g->part = AB_UPDATE;
    for (size_t i = 0; i < step->watched_count; i++)
        step->watched[i] = gradients[step->weight_count + i];
    for (size_t i = 0; i < step->weight_count; i++) step->weights[i].gradient = gradients[i];
    return gradients;
}

static void check_gradients(ab_graph *g, const ab_step *step) {
    for (const ab_trained *w = step->weights; w < step->weights + step->weight_count; w++)
        if (w->gradient)
            ab_guard_finite(g, w->gradient, NULL,
                            ab_arena_printf(&g->arena, "the gradient of '%s' holds", w->name));
}

void ab_build_step(ab_graph *g, const ab_loss *loss, ab_step *step) {
    const abele_options *o = step->options;
    make_rules(g, step);
    turn now = find_turn(g, step, accumulator_copies(o), o->reduction == ABELE_REDUCE_RUNNING_MEAN);
    for (size_t i = 0; i < step->wanted.count; i++) show_setting(g, step, step->wanted.names[i]);
    ab_show(g, step, "finalLossScale", NULL, ab_cast(g, step->scale, ABELE_FLOAT32));

    // Made ahead of the backward pass, it can be part of the kernels that make the gradients.
    ab_value *terms = ab_weighs_terms(o) ? ab_cast(g, step->terms, ABELE_FLOAT32) : NULL;

    bool in_seed = terms && can_weigh_the_seed(g, step);
    ab_value **gradients = differentiate(g, loss, step, in_seed ? terms : NULL);
    ab_value *share = scales_itself(o) ? ab_large_share(g, step) : NULL;
    if (o->check_floats && !share) check_gradients(g, step);
    if (!ab_updates_apart(o)) {
        ab_apply_updates(g, step, gradients, false, share);
        return;
    }
    accumulate(g, step, now, in_seed ? NULL : terms);
    if (share) add_to(g, large_shares(g), share, find_turn(g, step, 1, false));
    if (terms)
        add_to(g, all_terms(g), ab_cast(g, terms, ABELE_FLOAT64), find_turn(g, step, 1, false));
}
