#include "fit/schedule.h"

#include <math.h>

#include "base/status.h"

static bool falls_steadily(const abele_schedule *s) {
    return s->kind == ABELE_SCHEDULE_COSINE || s->kind == ABELE_SCHEDULE_LINEAR;
}

static abele_status check_number(const char *name, double value, abele_error *err) {
    if (isfinite(value) && value >= 0) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "%s must be finite and at least 0, not %g", name, value);
}

static abele_status check_optimizers(const abele_options *o, abele_error *err) {
    for (size_t i = 0; i <= o->group_count; i++) {
        const abele_optimizer *optimizer = i ? &o->groups[i - 1].optimizer : &o->optimizer;
        if (!(optimizer->variable & 1U << ABELE_LEARNING_RATE))
            return ab_fail(err, ABELE_INVALID,
                           "a schedule needs a learning rate that is variable, and that of "
                           "optimizer %zu is compiled in",
                           i);
    }
    return ABELE_OK;
}

abele_status ab_check_schedule(const abele_schedule *s, const abele_session *session,
                               abele_error *err) {
    const abele_options *o = abele_session_options(session);
    if ((unsigned)s->kind > ABELE_SCHEDULE_STEP)
        return ab_fail(err, ABELE_INVALID, "%d is no schedule", (int)s->kind);
    AB_TRY(check_number("the warm-up", s->warmup, err));
    AB_TRY(check_number("the least learning rate", s->min_rate, err));
    AB_TRY(check_number("the step size", (double)s->step_size, err));
    AB_TRY(check_number("gamma", s->gamma, err));
    if (s->warmup > 1 && s->warmup != floor(s->warmup))
        return ab_fail(err, ABELE_INVALID,
                       "the warm-up is a whole number of updates or a share below 1, not %g",
                       s->warmup);
    if (s->min_rate != 0 && !falls_steadily(s))
        return ab_fail(err, ABELE_INVALID,
                       "a least learning rate applies to the cosine and the linear schedule alone");
    if (s->min_rate > o->optimizer.learning_rate)
        return ab_fail(err, ABELE_INVALID, "the least learning rate, %g, is above the peak, %g",
                       s->min_rate, o->optimizer.learning_rate);
    if ((s->step_size || s->gamma != 0) && s->kind != ABELE_SCHEDULE_STEP)
        return ab_fail(err, ABELE_INVALID,
                       "a step size and gamma apply to the step schedule alone");
    return ab_changes_rate(s) ? check_optimizers(o, err) : ABELE_OK;
}

bool ab_needs_length(const abele_schedule *s) {
    return falls_steadily(s) || (s->warmup > 0 && s->warmup < 1);
}

double ab_scheduled_rate(const abele_schedule *s, double peak, ab_moment at) {
    double done = (double)at.update, all = (double)at.updates;
    double warmup = s->warmup < 1 ? round(s->warmup * all) : s->warmup;
    if (s->kind == ABELE_SCHEDULE_STEP) {
        int64_t drops = at.epoch / (s->step_size ? s->step_size : (at.epochs - 1) / 3 + 1);
        peak *= pow(s->gamma != 0 ? s->gamma : 0.1, (double)drops);
    }
    if (done < warmup) return peak * (done + 1) / warmup;
    if (!falls_steadily(s)) return peak;
    // A loader may give more batches than it said, and a weight group may have a lower peak.
    double way = done < all ? (done - warmup) / (all - warmup) : 1, least = fmin(s->min_rate, peak);
    double left = s->kind == ABELE_SCHEDULE_COSINE ? (1 + cos(M_PI * way)) / 2 : 1 - way;
    return least + (peak - least) * left;
}
