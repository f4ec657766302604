// The training loop, and scoring.
#include <math.h>
#include <string.h>
#include <time.h>

#include "base/random.h"
#include "fit/batches.h"
#include "fit/screen.h"

typedef struct {
    abele_session *session;
    abele_fit_options options;
    ab_arena arena;
    ab_batches training, validation;
    int64_t *order; // of the training samples in this epoch
    abele_progress progress;
    double start_time;
    bool stopped;
    bool fills_last_batch; // with the samples before it, as the model takes no other size
} loop;

static const abele_metrics no_metrics = {.loss = NAN, .accuracy = NAN};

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

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static void report(loop *l, abele_fit_event event) {
    abele_progress *p = &l->progress;
    p->event = event;
    p->seconds = now() - l->start_time;
    p->seconds_left = p->step ? p->seconds / (double)p->step * (double)(p->steps - p->step) : NAN;
    if (l->options.callback && !l->options.callback(p, l->options.context)) l->stopped = true;
}

// ---- Before the first step ----

static abele_status compile_batch(loop *l, ab_batches *batches, abele_mode mode, int64_t first,
                                  abele_plan *plan, abele_error *err) {
    ab_batches_select(batches, NULL, first);
    return abele_session_compile(l->session, mode, batches->inputs, batches->input_count,
                                 batches->target, plan, err);
}

static abele_status check_data(loop *l, const abele_data *data, abele_mode mode,
                               ab_batches *batches, abele_error *err) {
    bool needs_target = abele_session_options(l->session)->loss != ABELE_LOSS_TENSOR;
    AB_TRY(ab_batches_match(abele_session_model(l->session), data, l->options.target, needs_target,
                            &l->arena, batches, err));
    AB_TRY(ab_batches_cut(l->session, batches, l->options.batch_size, &l->arena, err));
    AB_TRY(compile_batch(l, batches, mode, 0, NULL, err));
    int64_t left_over = batches->samples % batches->size;
    if (left_over) {
        abele_status status =
            compile_batch(l, batches, mode, batches->samples - left_over, NULL, err);
        if (status == ABELE_UNSUPPORTED && mode == ABELE_STEP) {
            l->fills_last_batch = true;
        } else if (status != ABELE_OK) {
            ab_error_context(err, "the last batch, of %" PRId64, left_over);
            return status;
        }
    }
    return ab_screen(l->session, batches, &l->arena, err);
}

static bool is_input(const abele_model *model, const char *name) {
    abele_port port;
    for (size_t i = 0; abele_model_input(model, i, &port); i++)
        if (strcmp(port.name, name) == 0) return true;
    return false;
}

static abele_status prepare(loop *l, const char *what, const abele_data *data, abele_mode mode,
                            ab_batches *batches, abele_error *err) {
    abele_loss loss = abele_session_options(l->session)->loss;
    if (loss == ABELE_LOSS_NONE) return ab_fail(err, ABELE_INVALID, "the session has no loss");
    const char *target = l->options.target;
    if (loss == ABELE_LOSS_TENSOR && target && !is_input(abele_session_model(l->session), target))
        return ab_fail(err, ABELE_INVALID,
                       "the loss is a tensor of the model and takes no target, but '%s' is named "
                       "as one; arrays match the model's inputs by name",
                       target);
    abele_status status = check_data(l, data, mode, batches, err);
    if (status != ABELE_OK) ab_error_context(err, "%s", what);
    return status;
}

static abele_status start(loop *l, const abele_data *data, abele_error *err) {
    abele_progress *p = &l->progress;
    AB_TRY(prepare(l, "the training data", data, ABELE_STEP, &l->training, err));
    if (l->options.validation)
        AB_TRY(prepare(l, "the validation data", l->options.validation, ABELE_EVALUATE,
                       &l->validation, err));
    p->epochs = l->options.epochs ? l->options.epochs : 1;
    int64_t steps = ab_ceil_div(l->training.samples, l->training.size);
    if (p->epochs < 0 || __builtin_mul_overflow(p->epochs, steps, &p->steps))
        return ab_fail(err, ABELE_INVALID, "cannot train for %" PRId64 " epochs", p->epochs);
    l->order = AB_NEW(&l->arena, int64_t, (size_t)l->training.samples);
    if (!l->order) return ab_no_memory(err);

    abele_plan plan;
    AB_TRY(compile_batch(l, &l->training, ABELE_STEP, 0, &plan, err));
    l->start_time = now();
    p->epoch = 1;
    p->plan = &plan;
    report(l, ABELE_FIT_START);
    p->plan = NULL;
    return ABELE_OK;
}

// ---- Epochs ----

// The order depends on the seed and the epoch alone.
static void order_samples(loop *l) {
    uint64_t key = ab_random_bits(l->options.seed, (uint64_t)l->progress.epoch);
    for (int64_t i = 0; i < l->training.samples; i++) {
        uint64_t draw = ab_random_bits(key, (uint64_t)i) % (uint64_t)(i + 1);
        int64_t other = l->options.in_order ? i : (int64_t)draw;
        l->order[i] = l->order[other];
        l->order[other] = i;
    }
}

static abele_status train_epoch(loop *l, abele_error *err) {
    abele_progress *p = &l->progress;
    ab_batches *batches = &l->training;
    order_samples(l);
    for (int64_t next = 0; next < batches->samples && !l->stopped; next += batches->size) {
        int64_t first =
            l->fills_last_batch ? ab_min64(next, batches->samples - batches->size) : next;
        ab_batches_select(batches, l->order, first);
        abele_status status = abele_session_step(l->session, batches->inputs, batches->input_count,
                                                 batches->target, &p->batch, err);
        if (status == ABELE_NOT_FINITE) ab_explain_not_finite(batches, l->order + first, err);
        if (status != ABELE_OK)
            ab_error_context(err, "training stopped at step %" PRId64 " (epoch %" PRId64 ")",
                             p->step + 1, p->epoch);
        AB_TRY(status);
        p->step++;
        add_metrics(&p->training, &p->batch);
        report(l, ABELE_FIT_STEP);
    }
    return ABELE_OK;
}

static abele_status validate(loop *l, abele_error *err) {
    ab_batches *batches = &l->validation;
    for (int64_t first = 0; first < batches->samples && !l->stopped; first += batches->size) {
        ab_batches_select(batches, NULL, first);
        abele_metrics metrics;
        abele_status status = abele_session_evaluate(
            l->session, batches->inputs, batches->input_count, batches->target, &metrics, err);
        if (status != ABELE_OK)
            ab_error_context(err, "scoring the batch from sample %" PRId64, first);
        AB_TRY(status);
        add_metrics(&l->progress.validation, &metrics);
        report(l, ABELE_FIT_VALIDATING);
    }
    return ABELE_OK;
}

// Each step checks the weights that the one before has left. This does so for the last.
static abele_status check_last_step(loop *l, abele_error *err) {
    ab_batches *batches = &l->training;
    ab_batches_select(batches, l->order, 0);
    abele_metrics metrics;
    AB_TRY(abele_session_evaluate(l->session, batches->inputs, batches->input_count,
                                  batches->target, &metrics, err));
    if (metrics.count == 0 || isfinite(metrics.loss)) return ABELE_OK;
    return ab_fail(err, ABELE_NOT_FINITE, "the loss is %s after step %" PRId64 ", the last",
                   isnan(metrics.loss) ? "NaN" : "infinite", l->progress.step);
}

static abele_status train(loop *l, const abele_data *data, abele_error *err) {
    abele_progress *p = &l->progress;
    AB_TRY(start(l, data, err));
    for (int64_t done = 0; done < p->epochs && !l->stopped; done++) {
        p->epoch = done + 1;
        p->training = p->validation = no_metrics;
        AB_TRY(train_epoch(l, err));
        AB_TRY(validate(l, err));
        if (!l->stopped) report(l, ABELE_FIT_EPOCH);
    }
    return l->stopped ? ABELE_OK : check_last_step(l, err);
}

static loop new_loop(abele_session *session, const abele_fit_options *options) {
    return (loop){
        .session = session,
        .options = options ? *options : (abele_fit_options){0},
        .progress = {.batch = no_metrics, .training = no_metrics, .validation = no_metrics},
    };
}

abele_status abele_fit(abele_session *session, const abele_data *data,
                       const abele_fit_options *options, abele_progress *last, abele_error *err) {
    loop l = new_loop(session, options);
    abele_status status = train(&l, data, err);
    ab_arena_free(&l.arena);
    if (last) *last = l.progress;
    return status;
}

abele_status abele_score(abele_session *session, const abele_data *data, const char *target,
                         int64_t batch_size, abele_metrics *metrics, abele_error *err) {
    loop l = new_loop(session, &(abele_fit_options){.target = target, .batch_size = batch_size});
    abele_status status = prepare(&l, "the data", data, ABELE_EVALUATE, &l.validation, err);
    if (status == ABELE_OK) status = validate(&l, err);
    ab_arena_free(&l.arena);
    if (status == ABELE_OK) *metrics = l.progress.validation;
    return status;
}
