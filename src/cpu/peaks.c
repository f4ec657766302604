// Measuring the machine's peaks, as the best of a few short runs.
#include <math.h>

#include "base/clock.h"
#include "cpu/kernel.h"

enum { RUNS = 6, ROUNDS = 4 << 20, LEAST_FLOATS = 64 << 20, THREAD_FLOATS = (4 << 20) + 1088 };

typedef struct {
    const ab_peak_loops *loops;
    float *array;
    int64_t floats; // for each thread
    double *flops;  // of each thread
} trial;

static void compute(const void *plan, ab_worker *w) {
    const trial *t = plan;
    float *result = t->array + w->index * t->floats;
    *result = 0.5F;
    double flops = t->loops->multiply_and_add(ROUNDS, result);
    if (w->index == 0) *t->flops = flops;
}

static void stream(const void *plan, ab_worker *w) {
    const trial *t = plan;
    t->loops->increment(t->array + w->index * t->floats, t->floats);
}

static abele_status fastest(ab_device *device, ab_kernel kernel, double *seconds,
                            abele_error *err) {
    *seconds = INFINITY;
    kernel.parallel = device->threads > 1;
    for (int run = 0; run < RUNS; run++) {
        double start = ab_now();
        AB_TRY(device->launch(device, &kernel, 1, err));
        *seconds = fmin(*seconds, ab_now() - start);
    }
    return ABELE_OK;
}

abele_status ab_measure_peaks(ab_device *device, const ab_isa *isa, double *flops_per_second,
                              double *bytes_per_second, abele_error *err) {
    double flops = 0, computing = 0, streaming = 0;
    int64_t floats = ab_ceil_div(LEAST_FLOATS / device->threads, THREAD_FLOATS) * THREAD_FLOATS;
    if (!bytes_per_second) floats = AB_ALIGNMENT;
    size_t bytes = (size_t)(floats * device->threads) * sizeof(float);
    trial t = {isa->peaks, ab_buffer_alloc(bytes), floats, &flops};
    if (!t.array) return ab_no_memory(err);
    abele_status status = fastest(device, (ab_kernel){.run = compute, .plan = &t}, &computing, err);
    if (status == ABELE_OK && bytes_per_second)
        status = fastest(device, (ab_kernel){.run = stream, .plan = &t}, &streaming, err);
    ab_buffer_free(t.array, bytes);
    *flops_per_second = flops * device->threads / computing;
    if (bytes_per_second) *bytes_per_second = 2 * (double)bytes / streaming;
    return status;
}
