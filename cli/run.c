// abele run
#include "commands.h"

abele_status run_command(const arguments *args, const abele_model *model, abele_error *err) {
    abele_session *session = NULL;
    abele_data inputs = {0}, outputs = {0};
    abele_options options = inference_options(args);
    abele_status status = abele_session_create(model, &options, &session, err);
    if (status == ABELE_OK && args->weights)
        status = abele_session_load_weights(session, args->weights, false, err);
    if (status == ABELE_OK) status = abele_data_load(args->data, &inputs, err);
    if (status == ABELE_OK)
        status = abele_predict(session, &inputs, args->batch_size, &outputs, err);
    if (status == ABELE_OK) status = abele_data_save(&outputs, args->output, err);
    pass_on_warning(session);
    abele_data_free(&outputs);
    abele_data_free(&inputs);
    abele_session_free(session);
    return status;
}
