// abele train
#include <limits.h>
#include <signal.h>
#include <string.h>

#include "commands.h"
#include "progress.h"
#include "signals.h"

typedef struct {
    const abele_model *model;
    abele_job *job;
    weight_count trained;
    display display;
    bool is_first; // among the ranks: it alone reports and saves
    bool nothing_to_learn, interrupted;
} training;

// Comes once the data has passed its checks, so that a refusal is the only message.
static void announce(const training *t, const abele_plan *plan) {
    const char *warning;
    for (size_t i = 0; (warning = abele_model_warning(t->model, i)) != NULL; i++)
        complain("warning: ", warning);
    for (size_t i = 0; i < plan->unreached_count; i++)
        complain("warning: no gradient reaches the weight ", plan->unreached[i]);
    printf("training %zu tensors, %" PRId64 " values, in %s of memory\n", t->trained.tensors,
           t->trained.values, bytes_text(planned_bytes(plan)).text);
    if (plan->from_cache) printf("the step was loaded from the cache\n");
    fflush(stdout);
}

static bool on_progress(const abele_progress *progress, void *context) {
    training *t = context;
    if (progress->event == ABELE_FIT_START) {
        catch_signals();
        if (t->is_first) announce(t, progress->plan);
        t->nothing_to_learn = progress->plan->unreached_count >= t->trained.tensors;
        if (t->is_first && progress->step)
            printf("resuming after step %" PRId64 "\n", progress->step);
    } else {
        if (t->is_first) show_progress(&t->display, progress);
        t->interrupted = caught_signal() != 0;
    }
    return !t->nothing_to_learn && !t->interrupted;
}

// The name of the output tells the format.
static abele_status save(const arguments *args, abele_session *session, const char *path,
                         abele_error *err) {
    const char *suffix = strrchr(args->output, '.');
    bool weights_alone = suffix && strcmp(suffix, ".safetensors") == 0;
    return (weights_alone ? abele_session_save_weights : abele_session_save)(session, path, err);
}

// A failure, such as a divergence, leaves the output untouched and the session at its best epoch.
static void rescue_best(const arguments *args, abele_session *session, int64_t epoch,
                        abele_error *err) {
    char path[PATH_MAX + 8];
    snprintf(path, sizeof path, "%s.best", args->output);
    if (save(args, session, path, NULL) == ABELE_OK)
        set_error(err, err->status, "%s; the best epoch, %" PRId64 ", is saved in '%s'",
                  err->message, epoch, path);
}

static abele_status fit_and_save(const arguments *args, training *t, abele_session *session,
                                 const abele_data *data, const abele_data *validation,
                                 abele_error *err) {
    abele_fit_options options = {
        .epochs = args->epochs,
        .batch_size = args->batch_size,
        .seed = args->seed,
        .target = args->target,
        .validation = args->validate ? validation : NULL,
        .callback = on_progress,
        .context = t,
        .checkpoint = checkpoint_path(args),
        .checkpoint_on_stop_only = !args->checkpoint && !args->resume,
        .checkpoint_steps = args->checkpoint_steps,
        .resume = args->resume,
        .accumulates_within = true,
        .schedule = args->schedule,
        .early_stopping = args->early_stopping,
        .reinitialize = args->reinitialize,
        .log = args->log,
        .report = args->report,
    };
    options.early_stopping.by_accuracy = args->monitor == 1;
    abele_job *job = t->job;
    abele_progress last = {0};
    abele_status status = abele_fit(session, data, &options, &last, err);
    clear_bar(&t->display);
    // Saving a pipeline takes all its ranks, which may not be there any more.
    if (status != ABELE_OK && last.best_epoch && t->is_first && args->stages <= 1)
        rescue_best(args, session, last.best_epoch, err);
    TRY(status);
    if (t->nothing_to_learn)
        return refuse(err, "no gradient reaches any of the %zu weights to be trained",
                      t->trained.tensors);
    // A signal may have reached only some of the ranks.
    TRY(abele_job_all_reduce(job, &t->interrupted, 1, ABELE_UINT8, ABELE_MAX, err));
    if (t->interrupted) {
        fflush(stdout);
        return refuse(err, "stopped after step %" PRId64 "; --resume goes on from '%s'", last.step,
                      checkpoint_path(args));
    }
    bool saves = abele_job_rank(job) < abele_session_options(session)->stages; // one pipeline
    TRY(abele_job_agree(job, saves ? save(args, session, args->output, err) : ABELE_OK, err));
    if (!t->is_first) return ABELE_OK;
    show_outcome(&last);
    printf("trained for %s and saved ", duration_text(last.seconds).text);
    put_text(stdout, args->output);
    printf("\n");
    return ABELE_OK;
}

static abele_status create_session(const arguments *args, const abele_model *model, abele_job *job,
                                   abele_session **out, abele_error *err) {
    abele_options options = training_options(args);
    options.job = job;
    options.replicas = args->replicas;
    options.accumulation = args->accumulation;
    options.reduction = ABELE_REDUCE_BY_TERMS;
    options.shard_from = args->shard_optimizer ? ABELE_DEFAULT_SHARD_FROM : 0;
    options.stages = args->stages < INT_MAX ? (int)args->stages : INT_MAX;
    abele_clipping clipping = {.max_norm = args->clip_norm};
    options.clippings = &clipping;
    options.clipping_count = args->clip_norm > 0;
    return create_trainer(model, &options, out, err);
}

abele_status train_command(const arguments *args, const abele_model *model, abele_error *err) {
    TRY(abele_model_check_operators(model, err));
    training t = {.model = model, .trained = count_trained(model), .display = new_display()};
    if (t.trained.tensors == 0)
        return refuse(err, "the model has no weight to train: all are frozen or constant; 'abele "
                           "inspect' says why, and --train PATTERN adds some");
    TRY(abele_job_join(&t.job, err));
    t.is_first = abele_job_rank(t.job) == 0;
    if (t.job) t.display.on_terminal = false; // mpirun fakes one, even for a log file
    // The training is worth more than the lines that it prints.
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    abele_session *session = NULL;
    abele_data data = {0}, validation = {0};
    abele_status status = create_session(args, model, t.job, &session, err);
    // A new head is in no file yet.
    if (status == ABELE_OK && args->weights && !args->resume)
        status = abele_session_load_weights(session, args->weights, args->classes > 0, err);
    if (status == ABELE_OK) status = abele_data_load(args->data, &data, err);
    if (status == ABELE_OK && args->validate)
        status = abele_data_load(args->validate, &validation, err);
    if (status == ABELE_OK) status = fit_and_save(args, &t, session, &data, &validation, err);
    pass_on_warning(session);
    abele_data_free(&validation);
    abele_data_free(&data);
    abele_session_free(session);
    return status;
}
