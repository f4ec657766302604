// Turns a text encoder into a classifier: a mean over the tokens that the attention mask lets
// through, a new linear head, and a few epochs at a rate that rises and then falls.
//
//     ./finetune encoder.onnx 4 train.npz test.npz classifier.onnx
//
// Each .npz file holds the encoder's inputs by name, as its tokenizer gives them, and the labels,
// named "y".
#include <abele/abele.h>
#include <stdio.h>
#include <stdlib.h>

static bool show(const abele_progress *p, void *context) {
    (void)context;
    if (p->event == ABELE_FIT_EPOCH)
        printf("epoch %d: loss %.4f, test accuracy %.2f%%\n", (int)p->epoch, p->training.loss,
               100 * p->validation.accuracy);
    return true; // go on
}

static abele_status fine_tune(const abele_model *model, const abele_data *train,
                              const abele_data *test, const char *output, abele_error *err) {
    abele_options options = {
        .loss = ABELE_LOSS_CROSS_ENTROPY,
        .optimizer = abele_optimizer_defaults(ABELE_ADAMW),
    };
    options.optimizer.learning_rate = 2e-4;
    abele_session *session;
    abele_status status = abele_session_create(model, &options, &session, err);
    if (status != ABELE_OK) return status;
    abele_fit_options fit = {
        .epochs = 3,
        .batch_size = 16,
        .schedule = {.kind = ABELE_SCHEDULE_LINEAR, .warmup = 0.1},
        .validation = test,
        .callback = show,
    };
    status = abele_fit(session, train, &fit, NULL, err);
    if (status == ABELE_OK) status = abele_session_save(session, output, err);
    abele_session_free(session);
    return status;
}

int main(int argc, char **argv) {
    if (argc != 6) {
        fprintf(stderr, "usage: %s ENCODER CLASSES TRAIN.npz TEST.npz OUTPUT\n", argv[0]);
        return 2;
    }
    abele_model *model = NULL;
    abele_data train = {0}, test = {0};
    abele_head head = {.classes = strtol(argv[2], NULL, 10), .pool = ABELE_POOL_MEAN};

    abele_error err;
    bool failed = abele_check_writable(argv[5], &err) || abele_model_load(argv[1], &model, &err) ||
                  abele_model_add_head(model, &head, &err) ||
                  abele_data_load(argv[3], &train, &err) || abele_data_load(argv[4], &test, &err) ||
                  fine_tune(model, &train, &test, argv[5], &err);
    if (failed) fprintf(stderr, "%s\n", err.message);

    abele_data_free(&test);
    abele_data_free(&train);
    abele_model_free(model);
    return failed;
}
