// Measuring the machine's peaks.
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "cpu/cpu.h"
#include "cpu/kernel.h"

enum { BURSTS = 1001, ROUNDS = 16 << 10 };
enum { RUNS = 6, LEAST_FLOATS = 64 << 20, THREAD_FLOATS = (4 << 20) + 1088 };

typedef struct {
    const ab_peak_loops *loops;
    float *array;
    int64_t floats; // for each thread
    double *speeds; // of each thread
} trial;

static int by_value(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

// The median of short bursts leaves out those in which another process had the core, and those in
// which the core's other hardware thread was idle.
static void compute(const void *plan, ab_worker *w) {
    const trial *t = plan;
    double speeds[BURSTS];
    for (int i = 0; i < BURSTS; i++) {
        float result = 0.5F;
        double start = ab_now(), flops = t->loops->multiply_and_add(ROUNDS, &result);
        speeds[i] = flops / fmax(ab_now() - start, 1e-9);
    }
    qsort(speeds, BURSTS, sizeof *speeds, by_value);
    t->speeds[w->index] = speeds[BURSTS / 2];
}

static void stream(const void *plan, ab_worker *w) {
    const trial *t = plan;
    t->loops->increment(t->array + w->index * t->floats, t->floats);
}

static abele_status launch(ab_device *device, void (*run)(const void *, ab_worker *),
                           const trial *t, abele_error *err) {
    ab_kernel kernel = {.run = run, .plan = t, .parallel = device->threads > 1};
    return device->launch(device, &kernel, 1, err);
}

static abele_status measure_flops(ab_device *device, trial t, double *out, abele_error *err) {
    t.speeds = calloc((size_t)device->threads, sizeof *t.speeds);
    if (!t.speeds) return ab_no_memory(err);
    abele_status status = launch(device, compute, &t, err);
    double sum = 0;
    for (int i = 0; i < device->threads; i++) sum += t.speeds[i];
    *out = sum * fmin(1, (double)ab_usable_cores() / device->threads);
    free(t.speeds);
    return status;
}

static abele_status measure_bytes(ab_device *device, trial t, double *out, abele_error *err) {
    t.floats = ab_ceil_div(LEAST_FLOATS / device->threads, THREAD_FLOATS) * THREAD_FLOATS;
    size_t bytes = (size_t)(t.floats * device->threads) * sizeof(float);
    t.array = ab_buffer_alloc(bytes);
    if (!t.array) return ab_no_memory(err);
    abele_status status = ABELE_OK;
    double seconds = INFINITY;
    for (int run = 0; run < RUNS && status == ABELE_OK; run++) {
        double start = ab_now();
        status = launch(device, stream, &t, err);
        seconds = fmin(seconds, ab_now() - start);
    }
    ab_buffer_free(t.array, bytes);
    *out = 2 * (double)bytes / seconds;
    return status;
}

abele_status ab_measure_peaks(ab_device *device, const ab_isa *isa, double *flops_per_second,
                              double *bytes_per_second, abele_error *err) {
    trial t = {.loops = isa->peaks};
    AB_TRY(measure_flops(device, t, flops_per_second, err));
    return bytes_per_second ? measure_bytes(device, t, bytes_per_second, err) : ABELE_OK;
}
