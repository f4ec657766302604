#include "fit/shares.h"

#include <math.h>

#include "api/session_ahead.h"
#include "api/session_ranks.h"
#include "fit/screen.h"

typedef struct {
    int64_t first, count;
} share;

int64_t ab_share_count(const ab_shared_batch *b) {
    const abele_options *o = &b->session->options;
    return b->rounds * (b->is_own ? o->replicas : ab_all_replicas(o));
}

// The first shares are the larger, so the first replica always has samples.
static share share_at(const ab_shared_batch *b, int64_t index) {
    int64_t samples = b->is_empty ? 0 : ab_batches_size_at(b->batches, b->first);
    int64_t each = samples / ab_share_count(b), more = samples % ab_share_count(b);
    return (share){b->first + index * each + ab_min64(index, more), each + (index < more)};
}

static void select_share(const ab_shared_batch *b, share own) {
    int64_t size = b->batches->size;
    b->batches->size = own.count;
    ab_batches_select(b->batches, b->order, own.first);
    b->batches->size = size;
}

abele_status ab_compile_shares(const ab_shared_batch *b, abele_mode mode, abele_plan *plan,
                               abele_error *err) {
    const ab_batches *data = b->batches;
    share largest = share_at(b, 0), shares[] = {share_at(b, ab_share_count(b) - 1), largest};
    for (size_t i = !shares->count || shares->count == largest.count; i < AB_LEN(shares); i++) {
        select_share(b, shares[i]);
        abele_status status = abele_session_compile(b->session, mode, data->inputs,
                                                    data->input_count, data->target, plan, err);
        if (status != ABELE_OK && ab_share_count(b) > 1)
            ab_error_context(err, "a micro-batch of %" PRId64 ", one of the %" PRId64 " in a batch",
                             shares[i].count, ab_share_count(b));
        AB_TRY(status);
    }
    return ABELE_OK;
}

// The share of this rank's micro-batch number `n`.
static share own_share(const ab_shared_batch *b, int64_t n) {
    const abele_options *o = &b->session->options;
    if (b->is_own) return share_at(b, n);
    return share_at(b,
                    n / o->replicas * ab_all_replicas(o) + ab_first_replica(o) + n % o->replicas);
}

typedef struct {
    const ab_shared_batch *b;
    abele_mode mode;
    int64_t next;
} supplier;

static abele_status supply(void *context, int64_t ahead, ab_request *out, abele_error *err) {
    (void)err;
    const supplier *from = context;
    const ab_batches *data = from->b->batches;
    select_share(from->b, own_share(from->b, from->next + ahead));
    *out = (ab_request){from->mode, data->inputs, data->target, data->input_count,
                        data->target != NULL};
    return ABELE_OK;
}

// Fills a pipeline with the micro-batches from `n` on that have one size.
static abele_status run_ahead(const ab_shared_batch *b, abele_mode mode, int64_t n,
                              abele_error *err) {
    int64_t end = n, size = own_share(b, n).count, all = b->rounds * b->session->options.replicas;
    while (b->session->chain && size && end < all && own_share(b, end).count == size) end++;
    return ab_run_ahead(b->session, end - n, supply, &(supplier){b, mode, n}, err);
}

// A loss that is a tensor of the model may be a mean already, so it weighs as its samples do.
// If it is one number, they are its terms too.
enum { WEIGHT, LOSS, ACCURACY, TERMS };

static abele_status run_share(const ab_shared_batch *b, abele_mode mode, share own,
                              abele_metrics *metrics, double *sums, abele_error *err) {
    if (own.count == 0) return mode == ABELE_STEP ? ab_pass_turn(b->session, err) : ABELE_OK;
    const ab_batches *data = b->batches;
    select_share(b, own);
    abele_status status = (mode == ABELE_STEP ? abele_session_step : abele_session_evaluate)(
        b->session, data->inputs, data->input_count, data->target, metrics, err);
    if (status == ABELE_NOT_FINITE && mode == ABELE_STEP)
        ab_explain_not_finite(data, b->order, own.first, err);
    if (status != ABELE_OK || metrics->count <= 0) return status;
    if (!data->target && metrics->count == 1) metrics->count = (double)own.count;
    double weight = data->target ? metrics->count : (double)own.count;
    sums[WEIGHT] += weight;
    sums[LOSS] += weight * metrics->loss;
    sums[ACCURACY] += data->target ? weight * metrics->accuracy : 0;
    sums[TERMS] += metrics->count;
    return ABELE_OK;
}

abele_status ab_run_shares(const ab_shared_batch *b, abele_mode mode, abele_metrics *metrics,
                           abele_error *err) {
    const abele_options *o = &b->session->options;
    int64_t failures = ab_failures(o->job);
    double sums[AB_TALLIES] = {0};
    bool is_whole = b->rounds * ab_all_replicas(o) == 1;
    for (int64_t n = 0; n < b->rounds * o->replicas; n++) {
        abele_status status = run_ahead(b, mode, n, err);
        if (status == ABELE_OK) status = run_share(b, mode, own_share(b, n), metrics, sums, err);
        if (status == ABELE_OK) continue;
        if (!is_whole && mode == ABELE_STEP) ab_abandon_batch(b->session);
        return ab_share_failure(o->job, failures, status, err);
    }
    if (is_whole) return ABELE_OK;
    abele_status status = ab_add_up(o->job, "adding up the metrics", sums, ABELE_OK, err);
    if (status != ABELE_OK && mode == ABELE_STEP) ab_abandon_batch(b->session);
    AB_TRY(status);
    *metrics =
        sums[WEIGHT] > 0
            ? (abele_metrics){sums[LOSS] / sums[WEIGHT],
                              b->batches->target ? sums[ACCURACY] / sums[WEIGHT] : NAN, sums[TERMS]}
            : (abele_metrics){NAN, NAN, 0};
    return ABELE_OK;
}

abele_status ab_any_rank(abele_session *s, bool *flag, abele_error *err) {
    double sums[AB_TALLIES] = {*flag};
    AB_TRY(ab_add_up(s->world, "asking whether to go on", sums, ABELE_OK, err));
    *flag = sums[0] > 0;
    return ABELE_OK;
}
