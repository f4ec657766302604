// Before the first step: checks, a fresh start or a checkpoint, and agreement among the ranks.
#include "api/session_ranks.h"
#include "fit/fresh.h"
#include "fit/loop.h"
#include "fit/schedule.h"
#include "fit/storage.h"
#include "onnx/model.h"

static const char validation_key[] = "validation data";

static double learning_rate(const ab_fitting *l) {
    return l->session->options.optimizer.learning_rate;
}

static ab_source new_source(const ab_fitting *l, const char *what, abele_mode mode) {
    int64_t rounds = l->options.accumulates_within ? l->session->options.accumulation : 1;
    return (ab_source){l->session, what, mode, l->options.target, .rounds = rounds};
}

static abele_status check_options(const ab_fitting *l, abele_error *err) {
    const abele_fit_options *o = &l->options;
    if (!ab_trains(l->session)) return ab_fail(err, ABELE_INVALID, "the session has no loss");
    if (o->epochs < 0)
        return ab_fail(err, ABELE_INVALID, "cannot train for %" PRId64 " epochs", o->epochs);
    if (!o->checkpoint && (o->resume || o->checkpoint_steps))
        return ab_fail(err, ABELE_INVALID, "%s needs the path of a checkpoint",
                       o->resume ? "resuming" : "a number of steps between checkpoints");
    if (o->checkpoint_steps < 0)
        return ab_fail(err, ABELE_INVALID, "cannot write a checkpoint every %" PRId64 " steps",
                       o->checkpoint_steps);
    AB_TRY(ab_check_schedule(&o->schedule, l->session, err));
    return ab_check_early_stopping(o, l->session->options.loss, err);
}

static bool is_from(const abele_data *data, const char *path) {
    ab_identity file = ab_identify(path);
    return data && data->storage && ab_same_identity(&file, &data->storage->origin);
}

// Fails if a file could not be written, or would take the place of another. It changes none.
static abele_status check_files(const ab_fitting *l, const abele_data *data, abele_error *err) {
    const abele_fit_options *o = &l->options;
    static const char *const roles[] = {"log", "report", "checkpoint"};
    const char *paths[] = {o->log, o->report, o->checkpoint};
    for (size_t i = 0; i < AB_LEN(paths); i++) {
        const char *other = NULL;
        for (size_t k = 0; k < i; k++)
            if (ab_same_target(paths[i], paths[k])) other = roles[k];
        if (is_from(o->validation, paths[i])) other = "validation data";
        if (is_from(data, paths[i])) other = "training data";
        if (ab_store_has_read(l->session->model->store, paths[i])) other = "model";
        if (other)
            return ab_fail(err, ABELE_INVALID,
                           "the %s needs a file of its own, but '%s' holds the %s", roles[i],
                           paths[i], other);
    }
    if (abele_job_rank(l->session->world) != 0) return ABELE_OK;
    if (o->checkpoint && !o->checkpoint_on_stop_only) AB_TRY(ab_check_writable(o->checkpoint, err));
    return o->report ? ab_check_writable(o->report, err) : ABELE_OK;
}

// ---- The data ----

// A batch size is that of arrays. Where all data comes from loaders, their sources refuse one.
static abele_status open_sources(ab_fitting *l, const abele_data *data, abele_error *err) {
    const abele_data *held_out = l->options.validation;
    int64_t size = l->options.batch_size, epoch = l->progress.epoch;
    bool cuts_validation = held_out && !held_out->loader, is_loaded = data && data->loader;
    l->training = new_source(l, "the training data", ABELE_STEP);
    AB_TRY(ab_source_open(&l->training, data, is_loaded && cuts_validation ? 0 : size, err));
    l->position.batch_size = is_loaded ? size : l->training.stride;
    if (!l->options.in_order) AB_TRY(ab_source_shuffle(&l->training, l->position.seed, epoch, err));
    if (held_out) {
        l->validation = new_source(l, "the validation data", ABELE_EVALUATE);
        AB_TRY(ab_source_open(&l->validation, held_out, cuts_validation ? size : 0, err));
    }
    AB_TRY(ab_source_compile(&l->training, epoch, err));
    if (!held_out) return ABELE_OK;
    // One loader in both roles has been checked, and is in the middle of an epoch.
    if (is_loaded && held_out->loader == data->loader) epoch = 0;
    return ab_source_compile(&l->validation, epoch, err);
}

static abele_status count_steps(ab_fitting *l, abele_error *err) {
    const ab_position *at = &l->position;
    const ab_source *data = &l->training;
    int64_t epochs = l->progress.epochs, begun = at->epochs_done + (at->samples_done > 0), steps;
    if (!data->loader && at->samples_done > data->extent)
        return ab_fail(err, ABELE_INVALID, "it stands at sample %" PRId64 " of %" PRId64,
                       at->samples_done, data->extent);
    if (begun > epochs)
        return ab_fail(err, ABELE_INVALID,
                       "it has reached epoch %" PRId64 ", and the epochs in all are %" PRId64,
                       begun, epochs);
    if (!data->extent && ab_needs_length(&l->options.schedule))
        return ab_fail(err, ABELE_INVALID,
                       "the schedule needs the number of steps, but the training data does not "
                       "tell how many batches it has");
    if (!data->extent) return ABELE_OK;
    int64_t rest = at->samples_done ? ab_max64(data->extent - at->samples_done, 0) : 0;
    if (__builtin_mul_overflow(epochs - begun, ab_ceil_div(data->extent, data->stride), &steps) ||
        __builtin_add_overflow(steps, at->steps_done + ab_ceil_div(rest, data->stride),
                               &l->planned_steps))
        return ab_fail(err, ABELE_INVALID, "cannot train for %" PRId64 " epochs", epochs);
    return ABELE_OK;
}

// ---- Checkpoints ----

// The best epoch is the best by this data.
static ab_note validation_note(ab_fitting *l) {
    return (ab_note){validation_key, ab_source_describe(&l->validation, true)};
}

abele_status ab_save_loop(ab_fitting *l, abele_error *err) {
    ab_position *at = &l->position;
    at->steps_done = l->progress.step;
    at->rate = learning_rate(l);
    at->training = at->samples_done ? l->progress.training : AB_NO_METRICS;
    ab_note notes[2] = {ab_journal_note(&l->journal)};
    ab_state_file more = {.notes = notes, .note_count = 1, .copies = l->best.copies};
    if (at->best.epoch) {
        notes[more.note_count++] = validation_note(l);
        more.count = l->best.count;
    }
    const char *data = ab_source_describe(&l->training, l->options.in_order);
    return ab_save_position(l->session, at, data, &more, l->options.checkpoint, err);
}

static abele_status in_resuming(const ab_fitting *l, abele_status status, abele_error *err) {
    if (status != ABELE_OK) ab_error_context(err, "cannot resume from '%s'", l->options.checkpoint);
    return status;
}

static abele_status read_position(ab_fitting *l, ab_tensor_file *saved, abele_error *err) {
    abele_fit_options *o = &l->options;
    AB_TRY(ab_open_checkpoint(o->checkpoint, saved, err));
    AB_TRY(in_resuming(l, ab_check_checkpoint(l->session, saved, err), err));
    AB_TRY(in_resuming(l, ab_read_position(saved, &l->position, err), err));
    if (!o->batch_size) o->batch_size = l->position.batch_size;
    if (!ab_keeps_best(&o->early_stopping)) l->position.best = l->position.mark = (ab_standing){0};
    return ABELE_OK;
}

static abele_status check_resumed(ab_fitting *l, const ab_tensor_file *saved, abele_error *err) {
    AB_TRY(ab_expect_data(saved, ab_source_describe(&l->training, l->options.in_order), err));
    AB_TRY(count_steps(l, err));
    if (!l->position.best.epoch) return ABELE_OK;
    AB_TRY(ab_expect_note(saved, validation_note(l), err));
    return ab_best_read(&l->best, l->session, saved, err);
}

static abele_status resume(ab_fitting *l, const ab_tensor_file *saved, abele_error *err) {
    abele_optimizer optimizer = l->session->options.optimizer;
    if (optimizer.learning_rate == l->position.first_rate)
        optimizer.learning_rate = l->position.rate;
    AB_TRY(abele_optimizer_check(&optimizer, err));
    AB_TRY(ab_take_checkpoint(l->session, saved, err));
    return abele_session_set_optimizer(l->session, 0, &optimizer, err);
}

// ---- Ranks ----

static const char *add_data(ab_fitting *l, const char *before, ab_source *data, bool in_order) {
    if (!before || !data->session) return before;
    const char *text = ab_source_describe(data, in_order);
    return text ? ab_arena_printf(&l->arena, "%s\nbatches of %" PRId64 "\n%s %s", before,
                                  data->stride, data->what, text)
                : NULL;
}

static abele_status compare_runs(ab_fitting *l, abele_error *err) {
    if (!l->session->world) return ABELE_OK;
    const abele_fit_options *o = &l->options;
    const abele_schedule *s = &o->schedule;
    const abele_early_stopping *e = &o->early_stopping;
    const char *lines = ab_arena_printf(
        &l->arena,
        "%" PRId64 " epochs\nthe seed %" PRIu64 "\n%s\n%s\n%s\n%" PRId64
        " steps between checkpoints\n%" PRId64 " steps done\n"
        "schedule %d with the warm-up %g, the least rate %g, the step size %" PRId64
        " and gamma %g\n%s\nthe patience %" PRId64 " for %g of the %s\n%s",
        l->progress.epochs, l->position.seed, o->in_order ? "no shuffling" : "shuffling",
        o->accumulates_within ? "an update a batch" : "a micro-batch a batch",
        o->checkpoint ? "a checkpoint" : "no checkpoint", o->checkpoint_steps,
        l->position.steps_done, (int)s->kind, s->warmup, s->min_rate, s->step_size, s->gamma,
        ab_keeps_best(e) ? "keeping the best epoch" : "keeping the last epoch", e->patience,
        e->min_delta, e->by_accuracy ? "accuracy" : "loss",
        o->reinitialize ? "fresh weights" : "the weights as they are");
    lines = add_data(l, add_data(l, lines, &l->training, o->in_order), &l->validation, true);
    return ab_compare_ranks(l->session->world, "the run", lines, err);
}

// ---- Starting ----

// The session changes last, when nothing is left to refuse.
static abele_status start(ab_fitting *l, const abele_data *data, ab_tensor_file *saved,
                          abele_error *err) {
    const abele_fit_options *o = &l->options;
    AB_TRY(check_options(l, err));
    AB_TRY(check_files(l, data, err));
    l->position =
        (ab_position){.seed = o->seed, .first_rate = learning_rate(l), .training = AB_NO_METRICS};
    if (o->resume) AB_TRY(read_position(l, saved, err));
    l->progress.epochs = o->epochs ? o->epochs : 1;
    l->progress.epoch = ab_min64(l->position.epochs_done + 1, l->progress.epochs);
    l->peak_rates = AB_NEW(&l->arena, double, l->session->options.group_count + 1);
    if (!l->peak_rates) return ab_no_memory(err);
    AB_TRY(open_sources(l, data, err));
    if (ab_keeps_best(&o->early_stopping)) AB_TRY(ab_best_create(l->session, &l->best, err));
    AB_TRY(o->resume ? in_resuming(l, check_resumed(l, saved, err), err) : count_steps(l, err));
    AB_TRY(compare_runs(l, err));
    abele_status status = ab_journal_open(l->session, o, o->resume ? saved : NULL,
                                          o->resume ? &l->position : NULL, &l->journal, err);
    AB_TRY(abele_job_agree(l->session->world, status, err));
    if (o->resume) return in_resuming(l, resume(l, saved, err), err);
    return o->reinitialize ? ab_reinitialize(l->session, o->seed, err) : ABELE_OK;
}

abele_status ab_start_training(ab_fitting *l, const abele_data *data, abele_error *err) {
    ab_tensor_file saved = {0};
    abele_status status = start(l, data, &saved, err);
    ab_tensor_file_close(&saved);
    return status;
}

abele_status ab_start_scoring(ab_fitting *l, const abele_data *data, abele_error *err) {
    AB_TRY(check_options(l, err));
    l->progress.epoch = 1;
    l->validation = new_source(l, "the data", ABELE_EVALUATE);
    AB_TRY(ab_source_open(&l->validation, data, l->options.batch_size, err));
    AB_TRY(ab_source_compile(&l->validation, 1, err));
    return compare_runs(l, err);
}
