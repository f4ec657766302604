#include "ir/decide.h"

#include "base/limits.h"

static const void *elements_at_hand(ab_graph *g, ab_value *value) {
    ab_observer *observer = g->observer;
    if (!observer || g->depth > 0) return NULL;
    const ab_decision *settled =
        g->decision_count < observer->settled_count ? observer->settled[g->decision_count] : NULL;
    if (settled && settled->bytes == ab_bytes(&value->type))
        return settled->found ? settled->found : settled->data;
    return observer->observe(g, observer, value);
}

const void *ab_try_to_decide(ab_graph *g, ab_value *value, const char *what) {
    size_t bytes = ab_bytes(&value->type);
    if (bytes == 0) return AB_ALLOC(g, int64_t, 0);
    const void *data = ab_known(g, value);
    if (data) return data;
    if (value->too_costly)
        ab_raise(g, ABELE_UNSUPPORTED,
                 "%s follows from constants, but computing it would pass the limit on constant "
                 "folding",
                 what);
    data = elements_at_hand(g, value);
    if (!data) return NULL;
    ab_decision *decision = AB_ALLOC(g, ab_decision, 1);
    *decision = (ab_decision){ab_need(g, ab_arena_copy(&g->arena, data, bytes)), bytes, g->origin,
                              ab_need(g, ab_arena_string(&g->arena, what)), NULL};
    AB_PUSH(g, g->decisions, g->decision_count, decision);
    ab_emit(g, AB_OP_ASSUME, &value, 1, &(ab_attr){.data = decision});
    return value->seen = decision->data;
}

const void *ab_decide(ab_graph *g, ab_value *value, const char *what) {
    const void *data = ab_try_to_decide(g, value, what);
    if (data) return data;
    if (g->observer && g->observer->refusal)
        ab_raise(g, ABELE_UNSUPPORTED, "%s depends on the data, so %s", what, g->observer->refusal);
    ab_raise(g, ABELE_NEEDS_DATA, "%s depends on the data, and only shapes are given", what);
}

void ab_expect_unrollable(ab_graph *g, int64_t trips, int64_t nodes) {
    if (trips <= (AB_MAX_UNROLLED - (int64_t)g->value_count) / ab_max64(nodes, 1)) return;
    ab_raise(g, ABELE_UNSUPPORTED,
             "the loop must be unrolled, and would make a program of more than %" PRId64 " values",
             AB_MAX_UNROLLED);
}
