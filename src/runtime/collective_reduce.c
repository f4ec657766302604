// Reductions. Each rank sends every part to its owner, which combines them in a fixed order. That
// moves the fewest bytes, takes any element type, and gives the same bits with any MPI.
#include <math.h>

#include "base/arena.h"
#include "base/element.h"
#include "runtime/collective.h"

static void add_floats(float *restrict sum, const float *restrict x, int64_t count) {
    enum { BLOCK = 16 }; // a fixed trip count lets the compiler use vectors
    int64_t i = 0;
    for (; i + BLOCK <= count; i += BLOCK)
        for (int k = 0; k < BLOCK; k++) sum[i + k] += x[i + k];
    for (; i < count; i++) sum[i] += x[i];
}

static double combine_reals(abele_combine how, double a, double b) {
    if (how == ABELE_SUM) return a + b;
    return isnan(b) || (how == ABELE_MIN ? b < a : b > a) ? b : a;
}

static int64_t combine_integers(const ab_reducer *r, int64_t a, int64_t b) {
    if (r->how == ABELE_SUM) return (int64_t)((uint64_t)a + (uint64_t)b);
    bool less = r->dtype == ABELE_UINT64 ? (uint64_t)b < (uint64_t)a : b < a;
    return less == (r->how == ABELE_MIN) ? b : a;
}

static void combine(const ab_reducer *r, void *to, const void *x, int64_t count) {
    abele_dtype t = r->dtype;
    if (t == ABELE_FLOAT32 && r->how == ABELE_SUM) {
        add_floats(to, x, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        if (ab_is_float(t))
            ab_store_real(to, t, i,
                          combine_reals(r->how, ab_load_real(to, t, i), ab_load_real(x, t, i)));
        else
            ab_store_int(to, t, i,
                         combine_integers(r, ab_load_int(to, t, i), ab_load_int(x, t, i)));
    }
}

typedef struct {
    char *data;
    int64_t count;
    size_t bytes;
} part;

static part part_of(const abele_job *job, const ab_reducer *r, int rank) {
    int64_t start = ab_part_start(r->count, rank, job->size);
    int64_t count = ab_part_start(r->count, rank + 1, job->size) - start;
    if (r->width) {
        start += r->skip;
        count = ab_max64(ab_min64(count - r->skip, r->width), 0);
    }
    size_t size = abele_dtype_size(r->dtype);
    return (part){r->data + (size_t)start * size, count, (size_t)count * size};
}

size_t ab_reducer_scratch(const abele_job *job, const ab_reducer *r) {
    return r->scatters ? (size_t)(job->size - 1) * ab_align(part_of(job, r, job->rank).bytes) : 0;
}

static char *arrival(const ab_reducer *r, part own, int k) {
    return r->scratch + (size_t)(k - 1) * ab_align(own.bytes);
}

// Each rank starts with its neighbour, so that no link is crowded.
static abele_status send_parts(abele_job *job, ab_reducer *r, bool own, abele_error *err) {
    for (int k = 1; k < job->size; k++) {
        int peer = (job->rank + k) % job->size;
        part p = part_of(job, r, own ? job->rank : peer);
        if (p.bytes) AB_TRY(ab_send(job, p.data, p.bytes, peer, r->tag, &r->transfers[k], err));
    }
    return ABELE_OK;
}

static abele_status receive_parts(abele_job *job, ab_reducer *r, bool own, abele_error *err) {
    for (int k = 1; k < job->size; k++) {
        int peer = (job->rank + job->size - k) % job->size;
        part p = part_of(job, r, own ? job->rank : peer);
        if (p.bytes)
            AB_TRY(ab_receive(job, own ? arrival(r, p, k) : p.data, p.bytes, peer, r->tag,
                              &r->transfers[job->size + k], err));
    }
    return ABELE_OK;
}

abele_status ab_advance(abele_job *job, ab_reducer *r, abele_error *err) {
    size_t size = (size_t)job->size;
    bool done;
    if (r->phase == AB_IDLE) {
        if (r->scatters) AB_TRY(send_parts(job, r, false, err));
        r->phase = r->scatters ? AB_OFFERED : AB_COMBINED;
    }
    if (r->phase == AB_OFFERED && r->scratch) {
        AB_TRY(receive_parts(job, r, true, err));
        r->phase = AB_COLLECTING;
    }
    if (r->phase == AB_COLLECTING) {
        AB_TRY(ab_test(job, r->transfers + size, size, &done, err));
        if (!done) return ABELE_OK;
        part own = part_of(job, r, job->rank);
        for (int k = 1; k < job->size; k++) combine(r, own.data, arrival(r, own, k), own.count);
        r->scratch = NULL;
        r->phase = AB_COMBINED;
    }
    if (r->phase == AB_COMBINED) {
        AB_TRY(ab_test(job, r->transfers, size, &done, err));
        if (!done) return ABELE_OK;
        if (r->gathers) AB_TRY(receive_parts(job, r, false, err));
        if (r->gathers) AB_TRY(send_parts(job, r, true, err));
        r->phase = AB_SPREADING;
    }
    if (r->phase == AB_SPREADING) {
        AB_TRY(ab_test(job, r->transfers, 2 * size, &done, err));
        if (done) r->phase = AB_DONE;
    }
    return ABELE_OK;
}

abele_status ab_reduce_now(abele_job *job, ab_reducer r, abele_error *err) {
    if (ab_is_alone(job)) return ABELE_OK;
    size_t bytes = ab_reducer_scratch(job, &r) + AB_ALIGNMENT;
    if (!ab_buffer_reserve(&job->scratch, &job->scratch_bytes, bytes))
        return ab_break_job(job, err, "out of memory: a reduction needs %zu bytes", bytes);
    r.scratch = job->scratch;
    r.transfers = job->transfers;
    r.tag = AB_TAG_ALL_REDUCE;
    for (double since = 0;;) {
        AB_TRY(ab_advance(job, &r, err));
        if (r.phase == AB_DONE) return ABELE_OK;
        AB_TRY(ab_idle(job, &since, err));
    }
}
