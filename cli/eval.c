// abele eval
#include <math.h>
#include <string.h>

#include "commands.h"

static const abele_tensor *find_array(const abele_data *data, const char *name) {
    for (size_t i = 0; i < data->count; i++)
        if (strcmp(data->arrays[i].name, name) == 0) return &data->arrays[i];
    return NULL;
}

static const abele_tensor *find_target(const arguments *args, const abele_data *data) {
    const abele_tensor *named = find_array(data, args->target ? args->target : "y");
    if (named || args->target || data->count < 2) return named;
    char last[32];
    snprintf(last, sizeof last, "arr_%zu", data->count - 1);
    return find_array(data, last);
}

static bool is_integer(abele_dtype dtype) { return strstr(abele_dtype_name(dtype), "int") != NULL; }

// Only whole-numbered labels for several classes leave no doubt about the loss. Where the target is
// missing, scoring says so.
static bool calls_for_cross_entropy(const abele_model *model, const abele_tensor *target) {
    abele_port output;
    if (!target) return true;
    if (!is_integer(target->dtype) || !abele_model_output(model, 0, &output)) return false;
    bool is_column = target->rank > 1 && target->shape[target->rank - 1] == 1;
    if (output.rank < 0) return target->rank == 1 || is_column; // the loss checks the scores
    return output.rank >= 2 && output.shape[output.rank - 1] != 1 &&
           (target->rank < output.rank || is_column);
}

static void put_json_number(const char *before, double value) {
    if (isfinite(value))
        printf("%s%.9g", before, value);
    else
        printf("%snull", before);
}

static void print_metrics(const arguments *args, const abele_metrics *m) {
    if (args->json) {
        put_json_number("{\"loss\": ", m->loss);
        put_json_number(", \"accuracy\": ", m->accuracy);
        printf(", \"count\": %.0f}\n", m->count);
        return;
    }
    printf("loss %.6g", m->loss);
    if (!isnan(m->accuracy)) printf("  accuracy %.2f%%", 100 * m->accuracy);
    printf("  (");
    put_text(stdout, args->loss);
    printf(", the mean of %.0f)\n", m->count);
}

static abele_status score(arguments args, const abele_model *model, const abele_data *data,
                          abele_error *err) {
    if (!args.loss && !calls_for_cross_entropy(model, find_target(&args, data)))
        return refuse(err, "the target is not the labels of several classes, so eval needs --loss: "
                           "cross-entropy, binary-cross-entropy, mse, l1, or a tensor's name");
    if (!args.loss) args.loss = "cross-entropy";
    args.optimizer = ABELE_SGD; // it keeps no state
    abele_options options = training_options(&args);
    abele_session *session = NULL;
    abele_metrics metrics;
    abele_status status = create_trainer(model, &options, &session, err);
    if (status == ABELE_OK && args.weights)
        status = abele_session_load_weights(session, args.weights, false, err);
    if (status == ABELE_OK)
        status = abele_score(session, data, args.target, args.batch_size, &metrics, err);
    if (status == ABELE_OK) print_metrics(&args, &metrics);
    pass_on_warning(session);
    abele_session_free(session);
    return status;
}

abele_status eval_command(const arguments *args, const abele_model *model, abele_error *err) {
    TRY(abele_model_check_operators(model, err));
    abele_data data = {0};
    abele_status status = abele_data_load(args->data, &data, err);
    if (status == ABELE_OK) status = score(*args, model, &data, err);
    abele_data_free(&data);
    return status;
}
