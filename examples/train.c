// Trains a classifier. Each .npz file holds the model's input and the labels, named "y".
//
//     cc train.c $(pkg-config --cflags --libs abele) -o train
//     ./train digits.onnx train.npz test.npz trained.onnx
#include <abele/abele.h>
#include <stdio.h>

static bool show(const abele_progress *p, void *context) {
    (void)context;
    if (p->event == ABELE_FIT_EPOCH)
        printf("epoch %d: loss %.4f, test accuracy %.2f%%\n", (int)p->epoch, p->training.loss,
               100 * p->validation.accuracy);
    return true; // go on
}

int main(int argc, char **argv) {
    if (argc != 5) {
        fprintf(stderr, "usage: %s MODEL TRAIN.npz TEST.npz OUTPUT\n", argv[0]);
        return 2;
    }
    abele_model *model = NULL;
    abele_session *session = NULL;
    abele_data train = {0}, test = {0};
    abele_options options = {
        .loss = ABELE_LOSS_CROSS_ENTROPY,
        .optimizer = abele_optimizer_defaults(ABELE_ADAM),
    };
    abele_fit_options fit = {.epochs = 10, .validation = &test, .callback = show};

    // ABELE_OK is zero, so the first call that fails ends the chain.
    abele_error err;
    bool failed = abele_model_load(argv[1], &model, &err) ||
                  abele_data_load(argv[2], &train, &err) || abele_data_load(argv[3], &test, &err) ||
                  abele_session_create(model, &options, &session, &err) ||
                  abele_fit(session, &train, &fit, NULL, &err) ||
                  abele_session_save(session, argv[4], &err);
    if (failed) fprintf(stderr, "%s\n", err.message);

    abele_session_free(session);
    abele_data_free(&test);
    abele_data_free(&train);
    abele_model_free(model);
    return failed;
}
