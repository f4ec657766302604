// abele bench
#include <stdlib.h>

#include "timing.h"

enum { FEWEST_CALLS = 5 };

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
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

static abele_status bench(const arguments *args, abele_session *session,
                          const example_inputs *inputs, abele_error *err) {
    TRY(measure(session, inputs, args->training, err));
    if (!args->profile) return ABELE_OK;
    TRY(time_kernels(session, inputs, args->training, err));
    return print_kernel_table(session, err);
}

abele_status bench_command(const arguments *args, const abele_model *model, abele_error *err) {
    return time_model(args, model, bench, err);
}
