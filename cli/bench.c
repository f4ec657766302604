// abele bench and abele profile, which time a model on generated inputs.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "commands.h"

#define SECONDS_OF_TIMING 1.0
enum { FEWEST_CALLS = 5, MOST_CALLS = 10000 };

static double now(void) {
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

static abele_status time_call(abele_session *session, const example_inputs *inputs, bool step,
                              double *seconds, abele_error *err) {
    double start = now();
    TRY(step ? abele_session_step(session, inputs->tensors, inputs->count, NULL, NULL, err)
             : abele_session_run(session, inputs->tensors, inputs->count, err));
    *seconds = now() - start;
    return ABELE_OK;
}

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

static void print_inputs(const example_inputs *inputs) {
    for (const abele_tensor *input = inputs->tensors; input < inputs->tensors + inputs->count;
         input++) {
        printf("input       ");
        put_text(stdout, input->name);
        printf(" [");
        for (int i = 0; i < input->rank; i++) printf("%s%" PRId64, i ? ", " : "", input->shape[i]);
        printf("]\n");
    }
}

static abele_status measure(abele_session *session, const example_inputs *inputs, bool step,
                            abele_error *err) {
    abele_plan plan;
    double start = now();
    TRY(abele_session_compile(session, step ? ABELE_STEP : ABELE_RUN, inputs->tensors,
                              inputs->count, NULL, &plan, err));
    double compiling = now() - start, spent = 0;

    static double times[MOST_CALLS];
    TRY(time_call(session, inputs, step, &times[0], err)); // takes the memory, and is not counted
    size_t calls = 0;
    for (; calls < FEWEST_CALLS || (calls < MOST_CALLS && spent < SECONDS_OF_TIMING); calls++) {
        TRY(time_call(session, inputs, step, &times[calls], err));
        spent += times[calls];
    }
    qsort(times, calls, sizeof *times, by_value);

    double median = times[calls / 2];
    print_inputs(inputs);
    printf("machine     %s, %d threads\n", abele_session_isa(session),
           abele_session_options(session)->threads);
    printf("program     %zu kernels, %s, compiled in %s\n", plan.kernel_count,
           bytes_text(planned_bytes(&plan)).text, duration_text(compiling).text);
    printf("%-11s %s (median of %zu; fastest %s)\n", step ? "step" : "inference",
           duration_text(median).text, calls, duration_text(times[0]).text);
    printf("throughput  %.1f samples/s\n", (double)inputs->batch / median);
    return ABELE_OK;
}

// A profile leaves out the first call.
static abele_status time_kernels(abele_session *session, const example_inputs *inputs, bool step,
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

typedef abele_status timing_fn(const arguments *args, abele_session *session,
                               const example_inputs *inputs, abele_error *err);

static abele_status bench(const arguments *args, abele_session *session,
                          const example_inputs *inputs, abele_error *err) {
    TRY(measure(session, inputs, args->training, err));
    if (!args->profile) return ABELE_OK;
    TRY(time_kernels(session, inputs, args->training, err));
    return print_profile(session, err);
}

static abele_status check_target(const arguments *args, const char *path, abele_error *err) {
    if (is_same_file(args->model, path))
        return refuse(err, "a profile needs a file of its own, but '%s' is the model", path);
    return abele_check_writable(path, err);
}

static void print_path(const char *label, const char *path) {
    printf("%-11s ", label);
    put_text(stdout, path);
    printf("\n");
}

static abele_status profile(const arguments *args, abele_session *session,
                            const example_inputs *inputs, abele_error *err) {
    const char *folder_end = strrchr(args->model, '/'), *suffix = strrchr(args->output, '.');
    abele_profile_files files = {args->output, args->trace,
                                 folder_end ? folder_end + 1 : args->model};
    char beside[PATH_MAX + 16];
    if (!files.trace && suffix && strcmp(suffix, ".html") == 0) {
        snprintf(beside, sizeof beside, "%.*s.trace.json", (int)(suffix - files.page), files.page);
        files.trace = beside;
    }
    TRY(check_target(args, files.page, err));
    if (files.trace) TRY(check_target(args, files.trace, err));
    TRY(time_kernels(session, inputs, args->training, err));
    TRY(abele_session_save_profile(session, &files, err));
    print_inputs(inputs);
    print_path("page", files.page);
    if (files.trace) print_path("trace", files.trace);
    return ABELE_OK;
}

static abele_status time_model(const arguments *args, const abele_model *model, timing_fn *timing,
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

abele_status bench_command(const arguments *args, const abele_model *model, abele_error *err) {
    return time_model(args, model, bench, err);
}

abele_status profile_command(const arguments *args, const abele_model *model, abele_error *err) {
    return time_model(args, model, profile, err);
}
