// The loop over batches, accumulated micro-batches and replicas.
#include "api/session_iterate.h"

#include <math.h>
#include <string.h>

#include "api/session_ahead.h"
#include "base/clock.h"
#include "base/element.h"
#include "base/random.h"
#include "ir/decide.h"

static const abele_stream *stream_at(const abele_iterations *it, size_t i) {
    return i < it->input_count ? &it->inputs[i] : it->target;
}

// ---- Checks ----

static abele_status check_slices(const abele_slices *slices, const char *name, abele_error *err) {
    if (slices->data && slices->first >= 0 && slices->first < slices->count) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "'%s' has no slice %" PRId64 " among its %" PRId64,
                   name ? name : "an input", slices->first, slices->data ? slices->count : 0);
}

static abele_status check_stream(const abele_iterations *it, const abele_stream *stream,
                                 abele_error *err) {
    if ((unsigned)stream->source > ABELE_FROM_UNIFORM)
        return ab_fail(err, ABELE_INVALID, "%d is no source of data", (int)stream->source);
    if (stream->source == ABELE_FROM_CALLBACK && !it->fill)
        return ab_fail(err, ABELE_INVALID, "an input comes from a callback, which is NULL");
    if (stream->source != ABELE_FROM_SLICES) return ABELE_OK;
    return check_slices(&stream->slices, stream->slice.name, err);
}

static abele_status check_anchor(abele_session *s, const abele_iterations *it,
                                 const abele_anchor *anchor, abele_error *err) {
    const char *name = anchor->slice.name;
    AB_TRY(abele_session_watch(s, name, err));
    if ((unsigned)anchor->kind > ABELE_RETURN_SUM)
        return ab_fail(err, ABELE_INVALID, "%d is no kind of anchor", (int)anchor->kind);
    if (anchor->kind == ABELE_RETURN_EVERY_N &&
        (anchor->period < 1 || it->batches % anchor->period))
        return ab_fail(err, ABELE_INVALID,
                       "the period of '%s' is %" PRId64 ", which does not divide %" PRId64
                       " batches",
                       name, anchor->period, it->batches);
    if (anchor->slices.data) return check_slices(&anchor->slices, name, err);
    if (it->take) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID, "'%s' has neither slices nor a callback to go to", name);
}

// Sets *end, and puts the session at the start.
static abele_status check_range(const ab_walk *l, int64_t *end, abele_error *err) {
    const abele_iterations *it = l->it;
    int64_t each = l->accumulation * l->replicas, total;
    if (it->batches < 1 || __builtin_mul_overflow(it->batches, each, &total))
        return ab_fail(err, ABELE_INVALID, "%" PRId64 " is no number of batches", it->batches);
    *end = it->to ? it->to : total;
    if (it->from < 0 || it->from > *end || *end > total)
        return ab_fail(err, ABELE_INVALID,
                       "micro-batches %" PRId64 " to %" PRId64 " are not among the call's %" PRId64,
                       it->from, *end, total);
    if (it->from % each == 0) ab_abandon_batch(l->s);
    int64_t position = *ab_counter(l->s, AB_STATE_POSITION);
    if (it->from % each == position) return ABELE_OK;
    return ab_fail(err, ABELE_INVALID,
                   "the call starts at micro-batch %" PRId64
                   " of a batch, but the session has made %" PRId64,
                   it->from % each, position);
}

// ---- Memory ----

// Hands out parts of a block. With none yet, it only adds up their sizes.
typedef struct {
    char *base;
    size_t used; // SIZE_MAX after an overflow
} carver;

static void *carve(carver *c, size_t count, size_t size) {
    void *part = c->base ? c->base + c->used : NULL;
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > SIZE_MAX / 2 ||
        __builtin_add_overflow(c->used, ab_align(bytes), &c->used))
        c->used = SIZE_MAX;
    return part;
}

static abele_status carve_lane(carver *c, const abele_tensor *slice, int64_t slices, ab_lane *out,
                               abele_error *err) {
    ab_lane own = {0};
    AB_TRY(ab_tensor_type(slice, &own.type, err));
    own.bytes = ab_bytes(&own.type);
    own.own = carve(c, (size_t)slices, own.bytes);
    if (out) *out = own;
    return ABELE_OK;
}

// A rehearsal needs the slices of all replicas at once.
static bool is_filled_per_replica(const abele_stream *stream) {
    return stream->source == ABELE_FROM_CALLBACK && !stream->broadcast;
}

static abele_status lay_out(ab_walk *l, carver *c, abele_error *err) {
    const abele_iterations *it = l->it;
    l->tensors = carve(c, l->stream_count, sizeof *l->tensors);
    l->streams = carve(c, l->stream_count, sizeof *l->streams);
    l->anchors = carve(c, it->anchor_count, sizeof *l->anchors);
    for (size_t i = 0; i < l->stream_count; i++) {
        const abele_stream *stream = stream_at(it, i);
        int64_t slices =
            is_filled_per_replica(stream) ? l->replicas : stream->source != ABELE_FROM_SLICES;
        AB_TRY(carve_lane(c, &stream->slice, slices, c->base ? &l->streams[i] : NULL, err));
    }
    size_t largest_state = 0;
    for (size_t i = 0; i < it->anchor_count; i++) {
        const abele_anchor *anchor = &it->anchors[i];
        int64_t slices = anchor->slices.data                ? 0
                         : anchor->kind == ABELE_RETURN_SUM ? l->replicas
                                                            : 1;
        AB_TRY(carve_lane(c, &anchor->slice, slices, c->base ? &l->anchors[i] : NULL, err));
        // A constant may turn out to be state when the program is compiled.
        const ab_held *held = ab_names_get(&l->s->held_names, anchor->slice.name);
        const ab_onnx_tensor *stored = ab_stored_tensor(l->s->model, anchor->slice.name);
        size_t bytes = held                     ? ab_bytes(&held->type)
                       : stored && stored->data ? ab_bytes(&stored->type)
                                                : 0;
        if (bytes > largest_state) largest_state = bytes;
    }
    l->scratch = carve(c, 1, largest_state);
    return ABELE_OK;
}

static abele_status take_memory(ab_walk *l, abele_error *err) {
    ab_block *block = &l->s->slices;
    carver sizes = {0};
    AB_TRY(lay_out(l, &sizes, err));
    if (!ab_buffer_reserve(&block->data, &block->bytes, sizes.used))
        return ab_fail(err, ABELE_NO_MEMORY, "out of memory: the slices need %zu bytes",
                       sizes.used);
    return lay_out(l, &(carver){block->data, 0}, err);
}

// ---- Inputs ----

static void make_up(const ab_lane *own, abele_source source, uint64_t key) {
    if (source == ABELE_FROM_ZEROS || !ab_is_float(own->type.dtype)) {
        memset(own->own, 0, own->bytes);
        return;
    }
    for (int64_t i = 0; i < ab_elements(&own->type); i++) {
        double x = 2 * ab_random_unit(key, 2 * (uint64_t)i) - 1;
        if (source == ABELE_FROM_NORMAL)
            x = cos(M_PI * x) * sqrt(-2 * log1p(-ab_random_unit(key, 2 * (uint64_t)i + 1)));
        ab_store_real(own->own, own->type.dtype, i, x);
    }
}

static abele_status fetch_inputs(ab_walk *l, int64_t n, abele_error *err) {
    const abele_iterations *it = l->it;
    for (size_t i = 0; i < l->stream_count; i++) {
        const abele_stream *stream = stream_at(it, i);
        const ab_lane *own = &l->streams[i];
        char *slice = own->own;
        if (is_filled_per_replica(stream)) slice += (size_t)(n % l->replicas) * own->bytes;
        if (stream->source == ABELE_FROM_SLICES)
            slice = ab_slice_at(&stream->slices, own, stream->broadcast ? n / l->replicas : n);
        l->tensors[i] = stream->slice;
        l->tensors[i].data = slice;
        if (stream->source == ABELE_FROM_SLICES || n < l->filled) continue;
        if (stream->source != ABELE_FROM_CALLBACK && n == it->from)
            make_up(own, stream->source, i);
        else if (stream->source == ABELE_FROM_CALLBACK &&
                 (!stream->broadcast || n % l->replicas == 0 || n == it->from))
            AB_TRY(it->fill(it->context, i, slice, err));
    }
    l->filled = ab_max64(l->filled, n + 1);
    return ABELE_OK;
}

// ---- Exchanges between replicas; see ir/exchange.h ----

// The replicas of the round that starts at micro-batch `first`.
static abele_status rehearse(ab_walk *l, const ab_request *request, int64_t first,
                             abele_error *err) {
    abele_session *s = l->s;
    const ab_graph *g = &s->programs->graph;
    if (g->decision_count)
        return ab_fail(err, ABELE_UNSUPPORTED,
                       "replicas cannot exchange tensors in a program that is compiled for %s",
                       g->decisions[0]->what);
    for (int64_t count = ab_count_exchanges(g); s->open_exchanges < count; s->open_exchanges++)
        for (int64_t ahead = 0; ahead < l->replicas; ahead++) {
            AB_TRY(fetch_inputs(l, first + ahead, err));
            AB_TRY(ab_rehearse(s, request, ahead, err));
        }
    return fetch_inputs(l, first, err);
}

// ---- Pipelines ----

typedef struct {
    ab_walk *l;
    const ab_request *request;
    int64_t next;
} supplier;

static abele_status supply(void *context, int64_t ahead, ab_request *out, abele_error *err) {
    const supplier *from = context;
    *out = *from->request;
    return fetch_inputs(from->l, from->next + ahead, err);
}

// State is seen after each round of the replicas, so no stage may be further by then.
static abele_status run_in_pipeline(ab_walk *l, const ab_request *request, int64_t n, int64_t end,
                                    abele_error *err) {
    for (size_t i = 0; i < l->it->anchor_count; i++)
        if (ab_names_get(&l->s->held_names, l->it->anchors[i].slice.name))
            end = ab_min64(end, n - n % l->replicas + l->replicas);
    AB_TRY(ab_run_ahead(l->s, end - n, supply, &(supplier){l, request, n}, err));
    return ab_run_request(l->s, request, err);
}

// ---- The loop ----

static abele_status run_micro_batch(ab_walk *l, const ab_request *request, int64_t n, int64_t end,
                                    abele_error *err) {
    abele_session *s = l->s;
    if (s->chain) return run_in_pipeline(l, request, n, end, err);
    if (n % l->replicas == 0) s->open_exchanges = 0;
    AB_TRY(fetch_inputs(l, n, err));
    s->turn.stopped = false;
    abele_status status = ab_run_request(s, request, err);
    if (!s->turn.stopped || n % l->replicas || n + l->replicas > end) return status;
    AB_TRY(rehearse(l, request, n, err));
    return ab_run_request(s, request, err);
}

static void note_time(const abele_iterations *it, int64_t index) {
    if (it->times) it->times[index] = ab_now();
}

static abele_status set_up(ab_walk *l, int64_t *end, abele_error *err) {
    const abele_iterations *it = l->it;
    if ((it->input_count && !it->inputs) || (it->anchor_count && !it->anchors))
        return ab_fail(err, ABELE_INVALID, "the array of inputs or of anchors is NULL");
    for (size_t i = 0; i < l->stream_count; i++) AB_TRY(check_stream(it, stream_at(it, i), err));
    for (size_t i = 0; i < it->anchor_count; i++)
        AB_TRY(check_anchor(l->s, it, &it->anchors[i], err));
    AB_TRY(check_range(l, end, err));
    return take_memory(l, err);
}

abele_status abele_session_iterate(abele_session *s, const abele_iterations *it, int64_t *reached,
                                   abele_error *err) {
    AB_NEED_SESSION(s, err);
    if (!it) return ab_fail(err, ABELE_INVALID, "the iterations are NULL");
    if (reached) *reached = it->from;
    ab_walk l = {.s = s,
                 .it = it,
                 .accumulation = s->options.accumulation,
                 .replicas = s->options.replicas,
                 .stream_count = it->input_count + (it->target != NULL)};
    int64_t end;
    AB_TRY(set_up(&l, &end, err));
    ab_request request = {ab_trains(s) ? ABELE_STEP : ABELE_RUN, l.tensors,
                          it->target ? &l.tensors[it->input_count] : NULL, it->input_count,
                          it->target != NULL};
    abele_status status = ABELE_OK;
    for (int64_t n = it->from; n < end && status == ABELE_OK; n++) {
        note_time(it, 2 * n);
        status = run_micro_batch(&l, &request, n, end, err);
        if (status != ABELE_OK) break;
        if (reached) *reached = n + 1;
        status = ab_finish_micro_batch(&l, n, err);
        note_time(it, 2 * n + 1);
    }
    s->open_exchanges = 0;
    ab_forget_ahead(s);
    if (status != ABELE_OK && !reached) ab_abandon_batch(s);
    return status;
}
