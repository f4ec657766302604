// The training loop, and scoring.
#include "api/session_ranks.h"
#include "base/clock.h"
#include "fit/loop.h"
#include "fit/schedule.h"

static void add_metrics(abele_metrics *mean, const abele_metrics *batch) {
    if (batch->count <= 0) return;
    if (mean->count == 0) {
        *mean = *batch;
        return;
    }
    double count = mean->count + batch->count;
    mean->loss = (mean->loss * mean->count + batch->loss * batch->count) / count;
    mean->accuracy = (mean->accuracy * mean->count + batch->accuracy * batch->count) / count;
    mean->count = count;
}

static abele_status report(ab_fitting *l, abele_fit_event event, abele_error *err) {
    abele_progress *p = &l->progress;
    p->event = event;
    p->seconds = ab_now() - l->start_time;
    if (p->steps && p->step > p->steps) p->steps = p->step;
    p->best_epoch = l->position.best.epoch;
    p->best = p->best_epoch ? l->position.best.metrics : AB_NO_METRICS;
    p->stops_early = l->position.epochs_done < p->epochs &&
                     ab_is_out_of_patience(&l->options.early_stopping, &l->position);
    double timed = (double)(p->step - l->first_step);
    double left = p->stops_early ? 0 : (double)(p->steps - p->step);
    p->seconds_left = !p->steps ? NAN : left == 0 ? 0 : timed > 0 ? p->seconds / timed * left : NAN;
    ab_journal_add(&l->journal, p);
    if (l->options.callback && !l->options.callback(p, l->options.context)) l->stopped = true;
    return ab_any_rank(l->session, &l->stopped, err);
}

// ---- The learning rate ----

static abele_status set_rate(ab_fitting *l, size_t group, double rate, abele_error *err) {
    abele_optimizer changed = l->session->groups[group].settings;
    changed.learning_rate = rate;
    return abele_session_set_optimizer(l->session, group, &changed, err);
}

// Where the run stands before the step that follows `steps`.
static ab_moment moment(const ab_fitting *l, int64_t steps) {
    int64_t each = l->options.accumulates_within ? 1 : l->session->options.accumulation;
    return (ab_moment){steps / each, l->planned_steps / each + (l->planned_steps % each > 0),
                       l->progress.epoch - 1, l->progress.epochs};
}

static double rate_after(const ab_fitting *l, int64_t steps, size_t group) {
    double peak = l->session->groups[group].settings.learning_rate;
    return ab_scheduled_rate(&l->options.schedule, peak, moment(l, steps));
}

// Outside a step the session has its own rates, which a callback may change.
static abele_status step(ab_fitting *l, const ab_shared_batch *batch, abele_error *err) {
    abele_progress *p = &l->progress;
    size_t groups = ab_changes_rate(&l->options.schedule) ? l->session->options.group_count + 1 : 0;
    size_t changed = 0;
    abele_status status = ABELE_OK;
    p->learning_rate = rate_after(l, p->step, 0);
    for (; changed < groups && status == ABELE_OK; changed++) {
        l->peak_rates[changed] = l->session->groups[changed].settings.learning_rate;
        status = set_rate(l, changed, rate_after(l, p->step, changed), err);
    }
    if (status == ABELE_OK) status = ab_run_shares(batch, ABELE_STEP, &p->batch, err);
    while (changed-- > 0) (void)set_rate(l, changed, l->peak_rates[changed], NULL);
    if (status != ABELE_OK)
        ab_error_context(err, "training stopped at step %" PRId64 " (epoch %" PRId64 ")",
                         p->step + 1, p->epoch);
    return status;
}

// ---- Checkpoints ----

// Each step checks the weights that the one before has left. This does so where none follows.
static abele_status check_weights(ab_fitting *l, abele_error *err) {
    ab_shared_batch batch = ab_source_sample(&l->training);
    abele_metrics metrics;
    AB_TRY(ab_run_shares(&batch, ABELE_EVALUATE, &metrics, err));
    if (metrics.count == 0 || isfinite(metrics.loss)) return ABELE_OK;
    return ab_fail(err, ABELE_NOT_FINITE, "the loss is %s after step %" PRId64 ", the last",
                   isnan(metrics.loss) ? "NaN" : "infinite", l->progress.step);
}

// Weights that have diverged never take the place of a good checkpoint.
static abele_status save(ab_fitting *l, abele_error *err) {
    const abele_fit_options *o = &l->options;
    if (!o->checkpoint || (o->checkpoint_on_stop_only && !l->stopped)) return ABELE_OK;
    AB_TRY(check_weights(l, err));
    return ab_save_loop(l, err);
}

// A loader that fails, as it does on Ctrl-C, costs none of the steps that are done.
static abele_status take(ab_fitting *l, ab_source *source, int64_t done, ab_shared_batch *batch,
                         int64_t *units, abele_error *err) {
    abele_status status = ab_source_take(source, l->progress.epoch, done, batch, units, err);
    if (status == ABELE_OK) return ABELE_OK;
    l->stopped = true;
    (void)save(l, NULL);
    return status;
}

// ---- Epochs ----

static abele_status train_epoch(ab_fitting *l, abele_error *err) {
    abele_progress *p = &l->progress;
    if (!l->options.in_order)
        AB_TRY(ab_source_shuffle(&l->training, l->position.seed, p->epoch, err));
    int64_t *done = &l->position.samples_done, period = l->options.checkpoint_steps, units;
    for (ab_shared_batch batch; !l->stopped;) {
        AB_TRY(take(l, &l->training, *done, &batch, &units, err));
        if (units == 0) break;
        AB_TRY(step(l, &batch, err));
        p->step++;
        *done += units;
        add_metrics(&p->training, &p->batch);
        AB_TRY(report(l, ABELE_FIT_STEP, err));
        if (period && p->step % period == 0 && !l->stopped) AB_TRY(save(l, err));
    }
    // A loader is likely to give as many batches again.
    if (l->training.loader && !l->stopped &&
        (__builtin_mul_overflow(p->epochs - p->epoch, *done, &p->steps) ||
         __builtin_add_overflow(p->steps, p->step, &p->steps)))
        p->steps = 0;
    return ABELE_OK;
}

static abele_status validate(ab_fitting *l, abele_error *err) {
    if (!l->validation.session) return ABELE_OK;
    AB_TRY(ab_take_first_statistics(l->session, err));
    for (int64_t done = 0, units = 0; !l->stopped; done += units) {
        ab_shared_batch batch;
        AB_TRY(take(l, &l->validation, done, &batch, &units, err));
        if (units == 0) break;
        abele_metrics metrics;
        abele_status status = ab_run_shares(&batch, ABELE_EVALUATE, &metrics, err);
        if (status != ABELE_OK && l->validation.loader)
            ab_error_context(err, "scoring batch %" PRId64, done + 1);
        else if (status != ABELE_OK)
            ab_error_context(err, "scoring the batch from sample %" PRId64, done);
        AB_TRY(status);
        add_metrics(&l->progress.validation, &metrics);
        AB_TRY(report(l, ABELE_FIT_VALIDATING, err));
    }
    return ABELE_OK;
}

static abele_status end_epoch(ab_fitting *l, abele_error *err) {
    const abele_early_stopping *rule = &l->options.early_stopping;
    ab_position *at = &l->position;
    at->epochs_done++;
    at->samples_done = 0;
    ab_standing now = {at->epochs_done, l->progress.validation};
    if (ab_keeps_best(rule) && ab_judge_epoch(rule, now, at)) ab_best_keep(&l->best, l->session);
    return report(l, ABELE_FIT_EPOCH, err);
}

static abele_status announce(ab_fitting *l, abele_error *err) {
    abele_progress *p = &l->progress;
    abele_plan plan;
    ab_shared_batch batch = ab_source_sample(&l->training);
    AB_TRY(ab_compile_shares(&batch, ABELE_STEP, &plan, err));
    l->start_time = ab_now();
    p->step = l->first_step = l->position.steps_done;
    p->steps = l->planned_steps;
    p->training = l->position.training;
    p->learning_rate = rate_after(l, ab_max64(p->step - 1, 0), 0);
    p->plan = &plan;
    abele_status status = report(l, ABELE_FIT_START, err);
    p->plan = NULL;
    return status;
}

static abele_status run_epochs(ab_fitting *l, abele_error *err) {
    abele_progress *p = &l->progress;
    ab_position *at = &l->position;
    AB_TRY(announce(l, err));
    while (at->epochs_done < p->epochs && !l->stopped && !p->stops_early) {
        p->epoch = at->epochs_done + 1;
        p->validation = AB_NO_METRICS;
        if (at->samples_done == 0) p->training = AB_NO_METRICS;
        AB_TRY(train_epoch(l, err));
        AB_TRY(validate(l, err));
        if (!l->stopped) AB_TRY(end_epoch(l, err));
        AB_TRY(save(l, err));
    }
    if (p->stops_early) p->epoch = at->epochs_done;
    return l->stopped || at->best.epoch ? ABELE_OK : check_weights(l, err);
}

static abele_status train(ab_fitting *l, const abele_data *data, abele_error *err) {
    AB_TRY(ab_start_training(l, data, err));
    abele_status status = run_epochs(l, err);
    if (l->position.best.epoch) ab_best_restore(&l->best, l->session);
    return status;
}

static ab_fitting new_loop(abele_session *session, const abele_fit_options *options) {
    abele_metrics none = AB_NO_METRICS;
    return (ab_fitting){
        .session = session,
        .options = options ? *options : (abele_fit_options){0},
        .progress = {.batch = none, .training = none, .validation = none, .best = none},
    };
}

static void end_loop(ab_fitting *l) {
    ab_journal_close(&l->journal, &l->progress);
    ab_best_free(&l->best);
    ab_source_close(&l->validation);
    ab_source_close(&l->training);
    ab_arena_free(&l->arena);
}

abele_status abele_fit(abele_session *session, const abele_data *data,
                       const abele_fit_options *options, abele_progress *last, abele_error *err) {
    ab_fitting l = new_loop(session, options);
    AB_NEED_SESSION(session, err);
    int64_t failures = ab_failures(session->world);
    abele_status status = ab_share_failure(session->world, failures, train(&l, data, err), err);
    end_loop(&l);
    if (last) *last = l.progress;
    return status;
}

abele_status abele_score(abele_session *session, const abele_data *data, const char *target,
                         int64_t batch_size, abele_metrics *metrics, abele_error *err) {
    ab_fitting l =
        new_loop(session, &(abele_fit_options){.target = target, .batch_size = batch_size});
    AB_NEED_SESSION(session, err);
    int64_t failures = ab_failures(session->world);
    abele_status status = ab_start_scoring(&l, data, err);
    if (status == ABELE_OK) status = validate(&l, err);
    status = ab_share_failure(session->world, failures, status, err);
    end_loop(&l);
    if (status == ABELE_OK && metrics) *metrics = l.progress.validation;
    return status;
}
