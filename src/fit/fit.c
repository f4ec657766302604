// The training loop, and scoring.
#include <math.h>
#include <string.h>
#include <time.h>

#include "api/session_ranks.h"
#include "base/random.h"
#include "fit/batches.h"
#include "fit/resume.h"
#include "fit/screen.h"
#include "fit/shares.h"

typedef struct {
    abele_session *session;
    abele_fit_options options;
    ab_arena arena;
    ab_batches training, validation;
    int64_t *order; // of the training samples in this epoch
    abele_progress progress;
    ab_position position;
    const char *data_text; // what checkpoints say of the training data
    int64_t first_step;    // those that were done before this call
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

static abele_status report(loop *l, abele_fit_event event, abele_error *err) {
    abele_progress *p = &l->progress;
    p->event = event;
    p->seconds = now() - l->start_time;
    int64_t timed = p->step - l->first_step;
    p->seconds_left = timed ? p->seconds / (double)timed * (double)(p->steps - p->step) : NAN;
    if (l->options.callback && !l->options.callback(p, l->options.context)) l->stopped = true;
    return ab_any_rank(l->session, &l->stopped, err);
}

static ab_shared_batch batch_at(const loop *l, ab_batches *batches, const int64_t *order,
                                int64_t first) {
    int64_t rounds = l->options.accumulates_within ? l->session->options.accumulation : 1;
    return (ab_shared_batch){l->session, batches, order, first, rounds};
}

// ---- Before the first step ----

static abele_status compile_batch(loop *l, ab_batches *batches, abele_mode mode, int64_t first,
                                  abele_plan *plan, abele_error *err) {
    ab_shared_batch batch = batch_at(l, batches, NULL, first);
    return ab_compile_shares(&batch, mode, plan, err);
}

// The screen works with batches of one share.
static abele_status screen(loop *l, ab_batches *batches, abele_error *err) {
    int64_t size = batches->size;
    ab_shared_batch batch = batch_at(l, batches, NULL, 0);
    batches->size = ab_ceil_div(size, ab_share_count(&batch));
    abele_status status = ab_screen(l->session, batches, &l->arena, err);
    batches->size = size;
    return status;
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
    return screen(l, batches, err);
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

static double learning_rate(const loop *l) {
    return abele_session_options(l->session)->optimizer.learning_rate;
}

static abele_status count_steps(loop *l, abele_error *err) {
    abele_progress *p = &l->progress;
    const ab_position *at = &l->position;
    const ab_batches *batches = &l->training;
    p->epochs = l->options.epochs ? l->options.epochs : 1;
    if (at->samples_done > batches->samples)
        return ab_fail(err, ABELE_INVALID, "it stands at sample %" PRId64 " of %" PRId64,
                       at->samples_done, batches->samples);
    int64_t begun = at->epochs_done + (at->samples_done > 0), steps;
    if (p->epochs > 0 && begun > p->epochs)
        return ab_fail(err, ABELE_INVALID,
                       "it has reached epoch %" PRId64 ", and the epochs in all are %" PRId64,
                       begun, p->epochs);
    int64_t rest = at->samples_done ? batches->samples - at->samples_done : 0;
    if (p->epochs < 0 ||
        __builtin_mul_overflow(p->epochs - begun, ab_ceil_div(batches->samples, batches->size),
                               &steps) ||
        __builtin_add_overflow(steps, at->steps_done + ab_ceil_div(rest, batches->size), &p->steps))
        return ab_fail(err, ABELE_INVALID, "cannot train for %" PRId64 " epochs", p->epochs);
    return ABELE_OK;
}

static abele_status resume(loop *l, const ab_tensor_file *saved, abele_error *err) {
    const ab_position *at = &l->position;
    AB_TRY(ab_expect_data(saved, l->data_text, err));
    AB_TRY(count_steps(l, err));
    abele_optimizer optimizer = abele_session_options(l->session)->optimizer;
    if (optimizer.learning_rate == at->first_rate) optimizer.learning_rate = at->rate;
    AB_TRY(abele_optimizer_check(&optimizer, err));
    AB_TRY(ab_take_checkpoint(l->session, saved, err));
    return abele_session_set_optimizer(l->session, 0, &optimizer, err);
}

static abele_status in_resuming(const loop *l, abele_status status, abele_error *err) {
    if (status != ABELE_OK) ab_error_context(err, "cannot resume from '%s'", l->options.checkpoint);
    return status;
}

// Opens `saved` if the run resumes.
static abele_status find_position(loop *l, ab_tensor_file *saved, abele_error *err) {
    abele_fit_options *o = &l->options;
    if (!o->checkpoint && (o->resume || o->checkpoint_steps))
        return ab_fail(err, ABELE_INVALID, "%s needs the path of a checkpoint",
                       o->resume ? "resuming" : "a number of steps between checkpoints");
    if (o->checkpoint_steps < 0)
        return ab_fail(err, ABELE_INVALID, "cannot write a checkpoint every %" PRId64 " steps",
                       o->checkpoint_steps);
    l->position =
        (ab_position){.seed = o->seed, .first_rate = learning_rate(l), .training = no_metrics};
    if (o->checkpoint && !o->checkpoint_on_stop_only && abele_job_rank(l->session->world) == 0)
        AB_TRY(abele_check_writable(o->checkpoint, err));
    if (!o->resume) return ABELE_OK;
    AB_TRY(ab_open_checkpoint(o->checkpoint, saved, err));
    AB_TRY(in_resuming(l, ab_check_checkpoint(l->session, saved, err), err));
    AB_TRY(in_resuming(l, ab_read_position(saved, &l->position, err), err));
    if (!o->batch_size) o->batch_size = l->position.batch_size;
    return ABELE_OK;
}

static abele_status describe_data(loop *l, abele_error *err) {
    if (!l->data_text)
        l->data_text = ab_describe_data(&l->training, l->options.in_order, &l->arena);
    return l->data_text ? ABELE_OK : ab_no_memory(err);
}

static abele_status get_ready(loop *l, const abele_data *data, ab_tensor_file *saved,
                              abele_error *err) {
    const abele_fit_options *o = &l->options;
    AB_TRY(find_position(l, saved, err));
    AB_TRY(prepare(l, "the training data", data, ABELE_STEP, &l->training, err));
    if (o->validation)
        AB_TRY(
            prepare(l, "the validation data", o->validation, ABELE_EVALUATE, &l->validation, err));
    l->position.batch_size = l->training.size;
    l->order = AB_NEW(&l->arena, int64_t, (size_t)l->training.samples);
    if (!l->order) return ab_no_memory(err);
    if (o->resume || (o->checkpoint && !o->checkpoint_on_stop_only)) AB_TRY(describe_data(l, err));
    return o->resume ? in_resuming(l, resume(l, saved, err), err) : count_steps(l, err);
}

static abele_status compare_runs(loop *l, abele_error *err) {
    const abele_fit_options *o = &l->options;
    const char *settings = ab_arena_printf(
        &l->arena,
        "%" PRId64 " epochs\nthe seed %" PRIu64 "\n%s\n%s\n%s\n%" PRId64
        " steps between checkpoints\n%" PRId64 " steps done",
        l->progress.epochs, l->position.seed, o->in_order ? "no shuffling" : "shuffling",
        o->accumulates_within ? "an update a batch" : "a micro-batch a batch",
        o->checkpoint ? "a checkpoint" : "no checkpoint", o->checkpoint_steps,
        l->position.steps_done);
    return ab_compare_runs(l->session, settings, &l->training,
                           o->validation ? &l->validation : NULL, &l->arena, err);
}

static abele_status start(loop *l, const abele_data *data, abele_error *err) {
    abele_progress *p = &l->progress;
    ab_tensor_file saved = {0};
    abele_status status = get_ready(l, data, &saved, err);
    ab_tensor_file_close(&saved);
    AB_TRY(status);
    AB_TRY(compare_runs(l, err));

    abele_plan plan;
    AB_TRY(compile_batch(l, &l->training, ABELE_STEP, 0, &plan, err));
    l->start_time = now();
    p->step = l->first_step = l->position.steps_done;
    p->epoch = ab_min64(l->position.epochs_done + 1, p->epochs);
    p->training = l->position.training;
    p->plan = &plan;
    status = report(l, ABELE_FIT_START, err);
    p->plan = NULL;
    return status;
}

// ---- Checkpoints ----

// Each step checks the weights that the one before has left. This does so where none follows.
static abele_status check_weights(loop *l, abele_error *err) {
    ab_shared_batch batch = batch_at(l, &l->training, l->order, 0);
    abele_metrics metrics;
    AB_TRY(ab_run_shares(&batch, ABELE_EVALUATE, &metrics, err));
    if (metrics.count == 0 || isfinite(metrics.loss)) return ABELE_OK;
    return ab_fail(err, ABELE_NOT_FINITE, "the loss is %s after step %" PRId64 ", the last",
                   isnan(metrics.loss) ? "NaN" : "infinite", l->progress.step);
}

// Weights that have diverged never take the place of a good checkpoint.
static abele_status save(loop *l, abele_error *err) {
    if (!l->options.checkpoint || (l->options.checkpoint_on_stop_only && !l->stopped))
        return ABELE_OK;
    AB_TRY(describe_data(l, err));
    AB_TRY(check_weights(l, err));
    ab_position *at = &l->position;
    at->steps_done = l->progress.step;
    at->rate = learning_rate(l);
    at->training = at->samples_done ? l->progress.training : no_metrics;
    return ab_save_position(l->session, at, l->data_text, l->options.checkpoint, err);
}

// ---- Epochs ----

// The order depends on the seed and the epoch alone.
static void order_samples(loop *l) {
    uint64_t key = ab_random_bits(l->position.seed, (uint64_t)l->progress.epoch);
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
    int64_t *done = &l->position.samples_done, period = l->options.checkpoint_steps;
    while (*done < batches->samples && !l->stopped) {
        int64_t first =
            l->fills_last_batch ? ab_min64(*done, batches->samples - batches->size) : *done;
        ab_shared_batch batch = batch_at(l, batches, l->order, first);
        abele_status status = ab_run_shares(&batch, ABELE_STEP, &p->batch, err);
        if (status != ABELE_OK)
            ab_error_context(err, "training stopped at step %" PRId64 " (epoch %" PRId64 ")",
                             p->step + 1, p->epoch);
        AB_TRY(status);
        p->step++;
        *done += ab_batches_size_at(batches, *done);
        add_metrics(&p->training, &p->batch);
        AB_TRY(report(l, ABELE_FIT_STEP, err));
        if (period && p->step % period == 0 && !l->stopped) AB_TRY(save(l, err));
    }
    return ABELE_OK;
}

static abele_status validate(loop *l, abele_error *err) {
    ab_batches *batches = &l->validation;
    if (batches->samples) AB_TRY(ab_take_first_statistics(l->session, err));
    for (int64_t first = 0; first < batches->samples && !l->stopped; first += batches->size) {
        ab_shared_batch batch = batch_at(l, batches, NULL, first);
        abele_metrics metrics;
        abele_status status = ab_run_shares(&batch, ABELE_EVALUATE, &metrics, err);
        if (status != ABELE_OK)
            ab_error_context(err, "scoring the batch from sample %" PRId64, first);
        AB_TRY(status);
        add_metrics(&l->progress.validation, &metrics);
        AB_TRY(report(l, ABELE_FIT_VALIDATING, err));
    }
    return ABELE_OK;
}

static abele_status train(loop *l, const abele_data *data, abele_error *err) {
    abele_progress *p = &l->progress;
    ab_position *at = &l->position;
    AB_TRY(start(l, data, err));
    while (at->epochs_done < p->epochs && !l->stopped) {
        p->epoch = at->epochs_done + 1;
        p->validation = no_metrics;
        if (at->samples_done == 0) p->training = no_metrics;
        AB_TRY(train_epoch(l, err));
        AB_TRY(validate(l, err));
        if (!l->stopped) {
            at->epochs_done++;
            at->samples_done = 0;
            AB_TRY(report(l, ABELE_FIT_EPOCH, err));
        }
        AB_TRY(save(l, err));
    }
    return l->stopped ? ABELE_OK : check_weights(l, err);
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
    AB_NEED_SESSION(session, err);
    int64_t failures = ab_failures(session->world);
    abele_status status = ab_share_failure(session->world, failures, train(&l, data, err), err);
    ab_arena_free(&l.arena);
    if (last) *last = l.progress;
    return status;
}

abele_status abele_score(abele_session *session, const abele_data *data, const char *target,
                         int64_t batch_size, abele_metrics *metrics, abele_error *err) {
    loop l = new_loop(session, &(abele_fit_options){.target = target, .batch_size = batch_size});
    AB_NEED_SESSION(session, err);
    int64_t failures = ab_failures(session->world);
    abele_status status = prepare(&l, "the data", data, ABELE_EVALUATE, &l.validation, err);
    if (status == ABELE_OK)
        status = ab_compare_runs(session, "scoring", NULL, &l.validation, &l.arena, err);
    if (status == ABELE_OK) status = validate(&l, err);
    status = ab_share_failure(session->world, failures, status, err);
    ab_arena_free(&l.arena);
    if (status == ABELE_OK) *metrics = l.progress.validation;
    return status;
}
