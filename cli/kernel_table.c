// The table of abele bench --profile.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "timing.h"

// Kernels below this share of the time are summed in one line.
#define LEAST_SHARE 0.002

// Kernels that do the same work.
typedef struct {
    abele_kernel_time sum;
    size_t count;
} row;

static int by_work(const void *a, const void *b) {
    return strcmp(((const row *)a)->sum.work, ((const row *)b)->sum.work);
}

static int by_time(const void *a, const void *b) {
    double x = ((const row *)a)->sum.seconds, y = ((const row *)b)->sum.seconds;
    return (x < y) - (x > y);
}

static void add(row *to, const row *from) {
    to->sum.seconds += from->sum.seconds;
    to->sum.flops += from->sum.flops;
    to->sum.bytes += from->sum.bytes;
    to->count += from->count;
}

static void print_row(const row *r, double seconds, const abele_peaks *peaks) {
    double time = fmax(r->sum.seconds, 1e-9);
    printf("%10s %5.1f%% %6zu %5.0f%% ", duration_text(r->sum.seconds).text, 100 * time / seconds,
           r->count, 100 * r->sum.flops / time / peaks->flops_per_second);
    if (isnan(peaks->bytes_per_second))
        printf("%7s  %s", "-", r->sum.work);
    else
        printf("%6.0f%%  %s", 100 * r->sum.bytes / time / peaks->bytes_per_second, r->sum.work);
    if (r->sum.layer && r->count == 1) {
        printf("; ");
        put_text(stdout, r->sum.layer);
    }
    printf("\n");
}

abele_status print_kernel_table(abele_session *session, abele_error *err) {
    abele_peaks peaks;
    abele_profile profile;
    TRY(abele_session_peaks(session, &peaks, err));
    TRY(abele_session_profile(session, &profile, err));
    row *rows = calloc(profile.count + 1, sizeof *rows);
    if (!rows) return no_memory(err);
    for (size_t i = 0; i < profile.count; i++) rows[i] = (row){profile.kernels[i], 1};
    qsort(rows, profile.count, sizeof *rows, by_work);
    row all = {.sum.work = "all kernels"}, rest = {.sum.work = "the rest"};
    size_t count = 0;
    for (size_t i = 0; i < profile.count; i++) {
        add(&all, &rows[i]);
        if (count && by_work(&rows[count - 1], &rows[i]) == 0)
            add(&rows[count - 1], &rows[i]);
        else
            rows[count++] = rows[i];
    }
    qsort(rows, count, sizeof *rows, by_time);

    double seconds = fmax(all.sum.seconds, 1e-9);
    printf("peaks       %.1f GFLOP/s", peaks.flops_per_second / 1e9);
    if (!isnan(peaks.bytes_per_second))
        printf(", %.1f GB/s of memory", peaks.bytes_per_second / 1e9);
    printf("\n\n%10s %6s %6s %6s %7s  %s\n", "time", "share", "count", "FMA", "memory", "kernel");
    for (const row *r = rows; r < rows + count; r++) {
        if (r->sum.seconds < LEAST_SHARE * seconds)
            add(&rest, r);
        else
            print_row(r, seconds, &peaks);
    }
    if (rest.count) print_row(&rest, seconds, &peaks);
    print_row(&all, seconds, &peaks);
    free(rows);
    return ABELE_OK;
}
