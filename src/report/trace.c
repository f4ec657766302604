// A profile in the Trace Event Format, which Perfetto and chrome://tracing open.
#include <math.h>
#include <string.h>

#include "report/profile.h"

enum { LAYER_TRACK = 1, KERNEL_TRACK };

// Whole nanoseconds, so that neighbours meet exactly.
static double nanoseconds(const ab_kernel_entry *k) {
    return fmax(round(1e9 * k->time.seconds), 1);
}

static void begin_slice(ab_document *d, int track, const char *name, const char *part, double from,
                        double to) {
    ab_print(d,
             ",\n{\"ph\":\"X\",\"pid\":1,\"tid\":%d,\"name\":\"%s\",\"cat\":\"%s\",\"ts\":%.3f,"
             "\"dur\":%.3f",
             track, name, part, from / 1e3, (to - from) / 1e3);
}

static void name_track(ab_document *d, int track, const char *name) {
    ab_print(d,
             ",\n{\"ph\":\"M\",\"pid\":1,\"tid\":%d,\"name\":\"thread_name\","
             "\"args\":{\"name\":\"%s\"}}",
             track, name);
}

static void print_live(ab_document *d, double at, size_t bytes) {
    ab_print(d,
             ",\n{\"ph\":\"C\",\"pid\":1,\"tid\":%d,\"name\":\"live memory\",\"ts\":%.3f,"
             "\"args\":{\"bytes\":%zu}}",
             KERNEL_TRACK, at / 1e3, bytes);
}

static bool continues(const ab_kernel_entry *k) {
    return k[-1].part == k->part && strcmp(k[-1].time.layer, k->time.layer) == 0;
}

void ab_print_trace(ab_document *d, const void *content) {
    const ab_profile *p = content;
    ab_print(d,
             "{\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n"
             "{\"ph\":\"M\",\"pid\":1,\"name\":\"process_name\",\"args\":{\"name\":\"%s\"}}",
             p->title ? p->title : "Abele");
    name_track(d, LAYER_TRACK, "layers");
    name_track(d, KERNEL_TRACK, "kernels");
    double now = 0;
    for (size_t i = 0; i < p->kernel_count; i++) {
        const ab_kernel_entry *k = &p->kernels[i];
        if (i == 0 || !continues(k)) {
            double end = now + nanoseconds(k);
            for (size_t j = i + 1; j < p->kernel_count && continues(&p->kernels[j]); j++)
                end += nanoseconds(&p->kernels[j]);
            begin_slice(d, LAYER_TRACK, k->time.layer, k->time.part, now, end);
            ab_print(d, "}");
        }
        begin_slice(d, KERNEL_TRACK, k->time.work, k->time.part, now, now + nanoseconds(k));
        ab_print(d, ",\"args\":{\"number\":%zu,\"layers\":\"%s\",\"flops\":%.0f,\"bytes\":%.0f}}",
                 i + 1, k->layers, k->time.flops, k->time.bytes);
        print_live(d, now, k->time.live_bytes);
        now += nanoseconds(k);
    }
    print_live(d, now, 0);
    ab_print(d, "\n]}\n");
}
