#include "train/step.h"

#include <math.h>

#include "autodiff/autodiff.h"
#include "ir/build.h"

static void update_weights(ab_graph *g, const ab_update_rule *rule, const ab_step *step) {
    for (const ab_trained *weight = step->weights; weight < step->weights + step->weight_count;
         weight++) {
        if (!weight->gradient) continue;
        ab_value *moments[AB_MAX_MOMENTS] = {weight->moments[0], weight->moments[1]};
        ab_value *updated = ab_update(g, rule, weight->value, weight->gradient, moments);
        ab_assign(g, updated, (size_t)weight->value->node->attr->index);
        for (int k = 0; k < ab_moment_count(rule->settings); k++)
            ab_assign(g, moments[k], (size_t)weight->moments[k]->node->attr->index);
    }
}

void ab_build_step(ab_graph *g, const ab_loss *loss, ab_step *step) {
    ab_update_rule rule = ab_begin_updates(g, step->optimizer, step->rate, step->steps_done);
    ab_value *sum = loss->sum, *size = ab_unary(g, AB_OP_ABS, sum);
    ab_guard(g, ab_binary(g, AB_OP_LT, size, ab_number(g, sum, INFINITY)), sum, ABELE_NOT_FINITE,
             "the loss is");
    // The mean of no terms is NaN, but its gradients are zero.
    ab_value *mean = ab_div(g, sum, ab_binary(g, AB_OP_MAX, loss->count, ab_number(g, sum, 1)));

    size_t count = step->weight_count + step->watched_count;
    ab_value **wanted = AB_ALLOC(g, ab_value *, count),
             **gradients = AB_ALLOC(g, ab_value *, count);
    for (size_t i = 0; i < count; i++)
        wanted[i] =
            i < step->weight_count ? step->weights[i].value : step->watched[i - step->weight_count];
    ab_differentiate(g, mean, wanted, count, gradients);
    for (size_t i = 0; i < step->watched_count; i++)
        step->watched[i] = gradients[step->weight_count + i];
    for (size_t i = 0; i < step->weight_count; i++) step->weights[i].gradient = gradients[i];
    update_weights(g, &rule, step);
}
