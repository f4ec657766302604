#include "timing.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// Values that nearly any model takes: reals between 0 and 1, masks that let everything through,
// and zero for every index. The session converts them to the input's type.
static abele_status generate(abele_tensor *input, abele_error *err) {
    abele_dtype dtype = input->dtype;
    bool real = dtype == ABELE_FLOAT32 || dtype == ABELE_FLOAT64 || dtype == ABELE_FLOAT16 ||
                dtype == ABELE_BFLOAT16;
    bool mask = dtype == ABELE_BOOL || strcasestr(input->name, "mask");
    size_t count = (size_t)element_count(input), size = abele_dtype_size(dtype);
    if (real) input->dtype = ABELE_FLOAT32, size = sizeof(float);
    void *data = calloc(count + 1, size);
    if (!data) return no_memory(err);
    unsigned short state[3] = {1, 2, 3};
    for (size_t i = 0; i < count; i++) {
        if (real)
            ((float *)data)[i] = mask ? 1 : (float)(0.01 + 0.98 * erand48(state));
        else
            ((char *)data)[i * size] = (char)mask; // the low byte comes first
    }
    input->data = data;
    return ABELE_OK;
}

abele_status time_call(abele_session *session, const example_inputs *inputs, bool step,
                       double *seconds, abele_error *err) {
    double start = now();
    TRY(step ? abele_session_step(session, inputs->tensors, inputs->count, NULL, NULL, err)
             : abele_session_run(session, inputs->tensors, inputs->count, err));
    *seconds = now() - start;
    return ABELE_OK;
}

// A profile leaves out the first call.
abele_status time_kernels(abele_session *session, const example_inputs *inputs, bool step,
                          abele_error *err) {
    TRY(abele_session_set_profiling(session, true, err));
    double seconds, spent = 0;
    TRY(time_call(session, inputs, step, &seconds, err));
    for (size_t calls = 0; calls < MOST_CALLS && spent < SECONDS_OF_TIMING; calls++) {
        TRY(time_call(session, inputs, step, &seconds, err));
        spent += seconds;
    }
    return ABELE_OK;
}

void print_inputs(const example_inputs *inputs) {
    for (const abele_tensor *input = inputs->tensors; input < inputs->tensors + inputs->count;
         input++) {
        printf("input       ");
        put_text(stdout, input->name);
        printf(" [");
        for (int i = 0; i < input->rank; i++) printf("%s%" PRId64, i ? ", " : "", input->shape[i]);
        printf("]\n");
    }
}

abele_status time_model(const arguments *args, const abele_model *model, timing_fn *timing,
                        abele_error *err) {
    bool step = args->training;
    abele_options options = step ? training_options(args) : inference_options(args);
    // The mean of the outputs has no minimum. A step of size zero costs the same and stays finite.
    options.optimizer.learning_rate = 0;
    abele_session *session = NULL;
    example_inputs inputs = {0};
    abele_status status = abele_session_create(model, &options, &session, err);
    if (status == ABELE_OK)
        status = make_examples(args, model, step ? ABELE_DEFAULT_BATCH_SIZE : 1, &inputs, err);
    size_t made = 0;
    while (status == ABELE_OK && made < inputs.count) {
        status = generate(&inputs.tensors[made], err);
        made += status == ABELE_OK;
    }
    if (status == ABELE_OK) status = timing(args, session, &inputs, err);
    for (size_t i = 0; i < made; i++) free((void *)inputs.tensors[i].data);
    free(inputs.tensors);
    abele_session_free(session);
    return status;
}
