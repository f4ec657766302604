#include "train/scaling.h"

#include "ir/build.h"
#include "train/floats.h"

#define LARGEST_FLOAT16 65504.0

// Gradients that are all zero would otherwise double the factor for ever.
#define FACTOR_LIMIT 0x1p60

static ab_value *scalar_state(ab_graph *g, abele_dtype dtype, size_t index) {
    return ab_state(g, &(ab_type){.dtype = dtype}, index);
}

ab_value *ab_scale_factor(ab_graph *g) {
    return ab_cast(g, scalar_state(g, ABELE_FLOAT32, AB_STATE_SCALE_FACTOR), ABELE_FLOAT64);
}

// Products are computed in float32, and may be summed over a batch before they are narrowed.
static bool comes_from_product(const ab_node *n) {
    while (n->op == AB_OP_CAST || n->op == AB_OP_SUM || ab_has(n, AB_VIEW)) n = n->in[0]->node;
    return n->op == AB_OP_MATMUL || n->op == AB_OP_CONV_DX || n->op == AB_OP_CONV_DW;
}

// The backward pass also computes factors that no loss scaling enters, and they do not count.
static ab_value **find_gradients(ab_graph *g, const ab_step *step, size_t *count) {
    bool products = step->options->auto_scaling.tracking == ABELE_TRACK_PRODUCTS;
    bool *scaled = AB_ALLOC(g, bool, g->value_count);
    scaled[step->scale->id] = true;
    for (size_t i = 0; i < step->passed_on.count; i++)
        scaled[step->passed_on.gradients[i]->id] = true;
    ab_value **found = NULL;
    for (size_t i = 0; i < step->updates_from; i++) {
        ab_node *n = g->main.nodes[i];
        bool any = false;
        for (int k = 0; k < n->in_count; k++) any |= scaled[n->in[k]->id];
        for (int k = 0; any && k < n->out_count; k++) {
            scaled[n->out[k].id] = true;
            if (i >= step->backward_from && !ab_has(n, AB_VIEW | AB_CONTROLS) &&
                (!products || (n->op == AB_OP_CAST && comes_from_product(n))))
                AB_PUSH(g, found, *count, &n->out[k]);
        }
    }
    return found;
}

static ab_value *const *find_tracked(ab_graph *g, const ab_step *step, size_t *count) {
    if (step->options->auto_scaling.tracking != ABELE_TRACK_NAMED)
        return find_gradients(g, step, count);
    *count = step->tracked_count;
    return step->watched + (step->watched_count - *count);
}

static bool is_half(const ab_value *x) { return x && x->type.dtype == ABELE_FLOAT16; }

double ab_tracked_elements(ab_graph *g, const ab_step *step) {
    size_t count = 0;
    ab_value *const *tracked = find_tracked(g, step, &count);
    double elements = 0;
    for (size_t i = 0; i < count; i++)
        if (is_half(tracked[i])) elements += (double)ab_elements(&tracked[i]->type);
    return elements;
}

ab_value *ab_large_share(ab_graph *g, const ab_step *step) {
    const abele_auto_scaling *settings = &step->options->auto_scaling;
    double elements = ab_tracked_elements(g, step);
    AB_EXPECT(g, elements > 0 || step->stages, AB_NOTHING_TO_TRACK);
    size_t count = 0;
    ab_value *const *tracked = find_tracked(g, step, &count);
    ab_value *edge = ab_scalar(g, ABELE_FLOAT32, LARGEST_FLOAT16 * settings->edge);
    ab_value *large = ab_number(g, edge, 0), *one = ab_number(g, edge, 1);
    for (size_t i = 0; i < count; i++) {
        if (!is_half(tracked[i])) continue;
        ab_value *size = ab_unary(g, AB_OP_ABS, ab_widen(g, tracked[i]));
        ab_value *is_small = ab_binary(g, AB_OP_LT, size, edge);
        large = ab_add(g, large, ab_total(g, ab_where(g, is_small, ab_number(g, one, 0), one)));
    }
    return ab_scale(g, large, elements > 0 ? 1 / elements : 0);
}

ab_value *ab_all_finite(ab_graph *g, ab_value *const *tensors, size_t count) {
    ab_value *all = ab_scalar(g, ABELE_BOOL, 1);
    for (size_t i = 0; i < count; i++)
        if (tensors[i])
            all = ab_binary(g, AB_OP_MIN, all,
                            ab_is_bounded(g, ab_total(g, ab_widen(g, tensors[i]))));
    return all;
}

void ab_adjust_scale(ab_graph *g, const abele_auto_scaling *settings, ab_value *large_share,
                     ab_value *sound) {
    ab_value *factor = scalar_state(g, ABELE_FLOAT32, AB_STATE_SCALE_FACTOR);
    ab_value *clock = scalar_state(g, ABELE_INT64, AB_STATE_SCALE_CLOCK);
    ab_value *half = ab_number(g, factor, 0.5);
    ab_value *too_many =
        ab_binary(g, AB_OP_LT, ab_number(g, large_share, settings->threshold), large_share);
    ab_value *change = ab_where(g, too_many, half, ab_number(g, factor, 2));
    ab_value *is_due = ab_equals(g, clock, 0);
    change = ab_where(g, sound, ab_where(g, is_due, change, ab_number(g, factor, 1)), half);
    ab_value *next = ab_mul(g, factor, change);
    next = ab_binary(g, AB_OP_MIN, next, ab_number(g, next, FACTOR_LIMIT));
    ab_replace_state(g, factor,
                     ab_binary(g, AB_OP_MAX, next, ab_number(g, next, 1 / FACTOR_LIMIT)));
    ab_value *period = ab_int_scalar(g, ABELE_INT64, settings->period);
    ab_replace_state(g, clock, ab_binary(g, AB_OP_REM, ab_shift(g, clock, 1), period));
    ab_assign(g, ab_not(g, sound), AB_STATE_SKIPPED);
}
