// A session's optimizers, weight groups, clipping, loss scaling and groups of replicas.
#include "api/session.h"

abele_status ab_adopt_names(abele_session *s, abele_names *list, ab_names *table, const void *value,
                            const char *what, abele_error *err) {
    const char **copies = AB_NEW(&s->arena, const char *, list->count);
    if (!copies) return ab_no_memory(err);
    for (size_t i = 0; i < list->count; i++) {
        if (!list->names || !list->names[i])
            return ab_fail(err, ABELE_INVALID, "a name of a %s is NULL", what);
        copies[i] = ab_arena_string(&s->arena, list->names[i]);
        if (!copies[i]) return ab_no_memory(err);
        if (!table) continue;
        if (ab_names_get(table, copies[i]))
            return ab_fail(err, ABELE_INVALID, "'%s' is in more than one %s", copies[i], what);
        if (!ab_names_put(table, &s->arena, copies[i], value)) return ab_no_memory(err);
    }
    list->names = copies;
    return ABELE_OK;
}

static abele_status adopt_groups(abele_session *s, abele_error *err) {
    abele_options *o = &s->options;
    AB_TRY(abele_optimizer_check(&o->optimizer, err));
    abele_weight_group *copies = AB_NEW(&s->arena, abele_weight_group, o->group_count);
    s->groups = copies ? AB_NEW(&s->arena, ab_group, o->group_count + 1) : NULL;
    if (!s->groups) return ab_no_memory(err);
    s->groups[0].settings = o->optimizer;
    for (size_t i = 0; i < o->group_count; i++) {
        copies[i] = o->groups[i];
        AB_TRY(abele_optimizer_check(&copies[i].optimizer, err));
        s->groups[i + 1].settings = copies[i].optimizer;
        AB_TRY(ab_adopt_names(s, &copies[i].weights, &s->group_of, &s->groups[i + 1],
                              "weight group", err));
    }
    o->groups = copies;
    return ABELE_OK;
}

static abele_status adopt_clippings(abele_session *s, abele_error *err) {
    abele_options *o = &s->options;
    abele_clipping *copies = AB_NEW(&s->arena, abele_clipping, o->clipping_count);
    if (!copies) return ab_no_memory(err);
    for (size_t i = 0; i < o->clipping_count; i++) {
        copies[i] = o->clippings[i];
        if (!(copies[i].max_norm >= 0))
            return ab_fail(err, ABELE_INVALID, "the norm to clip to must be at least 0, not %g",
                           copies[i].max_norm);
        if (copies[i].weights.count == 0 && o->clipping_count > 1)
            return ab_fail(err, ABELE_INVALID,
                           "a clipping of all weights must be the only one, but there are %zu",
                           o->clipping_count);
        AB_TRY(ab_adopt_names(s, &copies[i].weights, &s->clipping_of, &copies[i], "clipping group",
                              err));
    }
    o->clippings = copies;
    return ABELE_OK;
}

static abele_status adopt_auto_scaling(abele_session *s, abele_error *err) {
    abele_auto_scaling *a = &s->options.auto_scaling;
    if ((unsigned)a->tracking > ABELE_TRACK_NAMED)
        return ab_fail(err, ABELE_INVALID, "%d is no way of tracking gradients", (int)a->tracking);
    if (a->tracking != ABELE_TRACK_NAMED) a->tensors = (abele_names){0};
    if (a->tracking == ABELE_TRACK_NOTHING) return ABELE_OK;
    if (!(a->edge >= 0 && a->edge <= 1 && a->threshold >= 0 && a->threshold <= 1) || a->period < 1)
        return ab_fail(err, ABELE_INVALID,
                       "automatic loss scaling needs an edge and a threshold from 0 to 1 and a "
                       "period of at least 1, not %g, %g and %" PRId64,
                       a->edge, a->threshold, a->period);
    return ab_adopt_names(s, &a->tensors, NULL, NULL, "tracked tensor", err);
}

static abele_status adopt_grouped(abele_session *s, abele_error *err) {
    abele_options *o = &s->options;
    abele_grouped *copies = AB_NEW(&s->arena, abele_grouped, o->grouped_count);
    if (!copies) return ab_no_memory(err);
    for (size_t i = 0; i < o->grouped_count; i++) {
        const abele_grouped *given = o->grouped ? &o->grouped[i] : NULL;
        if (!given || !given->name || !given->group_of)
            return ab_fail(err, ABELE_INVALID, "a grouped tensor, its name or its groups are NULL");
        if (ab_names_get(&s->replica_groups, given->name))
            return ab_fail(err, ABELE_INVALID, "'%s' is grouped twice", given->name);
        copies[i] = (abele_grouped){ab_arena_string(&s->arena, given->name),
                                    ab_arena_copy(&s->arena, given->group_of,
                                                  (size_t)ab_all_replicas(o) * sizeof(int64_t))};
        if (!copies[i].name || !copies[i].group_of ||
            !ab_names_put(&s->replica_groups, &s->arena, copies[i].name, copies[i].group_of))
            return ab_no_memory(err);
    }
    o->grouped = copies;
    return ABELE_OK;
}

abele_status ab_adopt_training_options(abele_session *s, abele_error *err) {
    abele_options *o = &s->options;
    AB_TRY(adopt_grouped(s, err));
    if (!ab_trains(s)) {
        o->groups = NULL;
        o->clippings = NULL;
        o->group_count = o->clipping_count = 0;
        o->auto_scaling = (abele_auto_scaling){0};
        return ABELE_OK;
    }
    if ((unsigned)o->reduction > ABELE_REDUCE_BY_TERMS)
        return ab_fail(err, ABELE_INVALID, "%d is no reduction", (int)o->reduction);
    if ((o->group_count && !o->groups) || (o->clipping_count && !o->clippings))
        return ab_fail(err, ABELE_INVALID, "the array of weight groups or of clippings is NULL");
    AB_TRY(adopt_groups(s, err));
    AB_TRY(adopt_clippings(s, err));
    return adopt_auto_scaling(s, err);
}

abele_status abele_session_set_optimizer(abele_session *s, size_t group,
                                         const abele_optimizer *optimizer, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!ab_trains(s))
        return ab_fail(err, ABELE_INVALID, "a session without a loss has no optimizer");
    if (group > s->options.group_count)
        return ab_fail(err, ABELE_INVALID, "there is no optimizer %zu: the session has %zu groups",
                       group, s->options.group_count);
    bool same_programs;
    AB_TRY(ab_check_replacement(&s->groups[group].settings, optimizer, &same_programs, err));
    if (!same_programs) ab_drop_programs(s, NULL);
    s->groups[group].settings = *optimizer;
    if (group == 0)
        s->options.optimizer = s->groups[0].settings;
    else // the session's own copy
        ((abele_weight_group *)s->options.groups)[group - 1].optimizer = s->groups[group].settings;
    return ABELE_OK;
}

abele_status abele_session_set_learning_rate(abele_session *s, double rate, abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!ab_trains(s))
        return ab_fail(err, ABELE_INVALID, "a session without a loss has no learning rate");
    abele_optimizer changed = s->options.optimizer;
    changed.learning_rate = rate;
    return abele_session_set_optimizer(s, 0, &changed, err);
}
