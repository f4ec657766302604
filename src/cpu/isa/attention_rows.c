// What attention does to one query's scores, between its matrix products.
#include "cpu/isa/vmath.h"

// Beside a key whose bias is above VISIBLE, one whose bias is at most HIDDEN has a weight of
// exactly 0, unless their products differ by more than that gap.
#define HIDDEN (-1e35F)
#define VISIBLE (-1e30F)

static int64_t reach(const float *bias, int64_t count) {
    enum { RUN = 4 * AB_LANES };
    int64_t end = count;
    for (; end >= RUN && bias[end - RUN] <= HIDDEN; end -= RUN) {
        ab_ivec hidden = ab_vload(bias + end - RUN) <= HIDDEN;
        AB_UNROLL for (int64_t j = AB_LANES; j < RUN; j += AB_LANES) hidden &=
            ab_vload(bias + end - RUN + j) <= HIDDEN;
        if (ab_vtotal(ab_vselect(hidden, ab_vsplat(0), ab_vsplat(1))) > 0) break;
    }
    while (end > 0 && bias[end - 1] <= HIDDEN) end--;
    return end > 0 && bias[end - 1] > VISIBLE ? end : count;
}

AB_INLINE ab_vec unless_zero(const float *flags, int64_t count, ab_vec x) {
    return ab_vselect(ab_vload_upto(flags, count) != 0, x, ab_vsplat(0));
}

AB_INLINE ab_vec score_at(const ab_score_row *r, int64_t j, int64_t count) {
    ab_vec score = ab_vload_upto(r->weights + j, count) * r->scale;
    if (r->gate) score = unless_zero(r->gate + j, count, score);
    if (r->bias) score += ab_vload_upto(r->bias + j, count);
    score = ab_vfirst(score, count, -INFINITY);
    ab_vstore(r->weights + j, score);
    return score;
}

// It passes over NaN, which shows in the sum later.
AB_INLINE ab_vec larger(ab_vec best, ab_vec x) { return ab_vselect(x > best, x, best); }

static float make_scores(ab_score_row r) {
    ab_vec even = ab_vsplat(-INFINITY), odd = even;
    int64_t j = 0;
    for (; j + AB_LANES + AB_LANES <= r.count; j += AB_LANES + AB_LANES) {
        even = larger(even, score_at(&r, j, AB_LANES));
        odd = larger(odd, score_at(&r, j + AB_LANES, AB_LANES));
    }
    for (; j < r.count; j += AB_LANES) even = larger(even, score_at(&r, j, r.count - j));
    return ab_vlargest(larger(even, odd));
}

static bool are_all(const float *x, int64_t count, float number) {
    for (int64_t j = 0; j < count; j++)
        if (x[j] != number) return false;
    return true;
}

static void weigh(const ab_score_row *row) {
    float *x = row->weights, peak = make_scores(*row);
    int64_t count = row->count;
    bool zeroed = row->zeroed == AB_ZERO_BLIND_ROWS && are_all(x, count, -INFINITY);
    ab_vec sums = ab_vsplat(0);
    for (int64_t j = 0; j < count; j += AB_LANES) {
        ab_vec raised = ab_vexp_to_one(ab_vload(x + j) - peak);
        sums += raised;
        ab_vstore(x + j, raised);
    }
    float share = count ? 1 / ab_vtotal(sums) : NAN;
    int64_t j = 0;
    if (isnan(share)) {
        float fill = zeroed || row->zeroed == AB_ZERO_NAN_ROWS ? 0 : NAN;
        for (; j < ab_max64(count, 1); j += AB_LANES) ab_vstore(x + j, ab_vsplat(fill));
    }
    for (; j < count; j += AB_LANES) ab_vstore(x + j, ab_vload(x + j) * share);
    for (; j < row->padded; j += AB_LANES) ab_vstore(x + j, ab_vsplat(0));
}

static void drop(float *x, const float *kept, int64_t count) {
    for (int64_t j = 0; j < count; j += AB_LANES)
        ab_vstore(x + j, unless_zero(kept + j, count - j, ab_vload(x + j)));
}

static void differentiate(const ab_score_row *row, float *slopes, float *of_scores) {
    const ab_score_row r = *row;
    ab_vec even = ab_vsplat(0), odd = even;
    int64_t j = 0;
    for (; j + AB_LANES + AB_LANES <= r.count; j += AB_LANES + AB_LANES) {
        even = ab_vfma(ab_vload(r.weights + j), ab_vload(slopes + j), even);
        odd = ab_vfma(ab_vload(r.weights + j + AB_LANES), ab_vload(slopes + j + AB_LANES), odd);
    }
    for (; j < r.count; j += AB_LANES)
        even = ab_vfma(ab_vload(r.weights + j), ab_vload_upto(slopes + j, r.count - j), even);
    float mean = ab_vtotal(even + odd);
    bool is_unused = isnan(mean) && are_all(slopes, r.count, 0); // see ab_softmax_gradient
    for (j = 0; j < r.count; j += AB_LANES) {
        int64_t left = r.count - j;
        ab_vec slope = ab_vload(r.weights + j) * (ab_vload_upto(slopes + j, left) - mean);
        if (is_unused) slope = ab_vsplat(0);
        if (of_scores) ab_vstore_upto(of_scores + j, slope, left);
        if (r.gate) slope = unless_zero(r.gate + j, left, slope);
        ab_vstore(slopes + j, ab_vfirst(slope * r.scale, left, 0));
    }
    for (; j < r.padded; j += AB_LANES) ab_vstore(slopes + j, ab_vsplat(0));
}

const ab_attention_loops AB_ISA(ab_attention_rows) = {reach, weigh, drop, differentiate};
