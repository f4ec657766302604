// What attention does to a block's scores, between its matrix products. Each step takes all rows
// before the next begins, so that short rows overlap.
#include "cpu/attention_loops.h"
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

// Calls `step`, which is inlined, for each vector of a row, with the number of its lanes.
#define EACH_VECTOR(count, step, ...)                                                              \
    do {                                                                                           \
        int64_t j = 0;                                                                             \
        _Pragma("GCC unroll 2") for (; j + AB_LANES <= (count); j += AB_LANES)                     \
            step(j, AB_LANES, __VA_ARGS__);                                                        \
        if (j < (count)) step(j, (count) - j, __VA_ARGS__);                                        \
    } while (0)

static const float *floats_of(ab_rows x, int64_t i) {
    return x.data ? (const float *)x.data + i * x.row : NULL;
}

static const uint8_t *flags_of(ab_rows x, int64_t i) {
    return x.data ? (const uint8_t *)x.data + i * x.row : NULL;
}

AB_INLINE ab_vec unless_false(const uint8_t *flags, int64_t count, ab_vec x) {
    uint8_t own[AB_LANES] = {0};
    if (count < AB_LANES) {
        for (int64_t k = 0; k < count; k++) own[k] = flags[k];
        flags = own;
    }
    return (ab_vec)((ab_ivec)x & (ab_vload_bytes(flags) > 0));
}

static void pad(float *x, int64_t count, int64_t reach) {
    for (int64_t j = ab_round_up(count, AB_LANES); j < reach; j += AB_LANES)
        ab_vstore(x + j, ab_vsplat(0));
}

// ---- Weights ----

AB_INLINE void mask(int64_t j, int64_t count, float *x, float scale, const float *bias,
                    const uint8_t *gate) {
    ab_vec score = ab_vload(x + j) * scale;
    if (gate) score = unless_false(gate + j, count, score);
    ab_vstore(x + j, bias ? score + ab_vload_upto(bias + j, count) : score);
}

// It may pass over NaN, which shows in the sum later.
static float largest(const float *x, int64_t count) {
    enum { RUN = 4 };
    ab_vec best[RUN];
    AB_UNROLL for (int k = 0; k < RUN; k++) best[k] = ab_vsplat(-INFINITY);
    int64_t j = 0;
    for (; j + (int64_t)RUN * AB_LANES <= count; j += (int64_t)RUN * AB_LANES)
        AB_UNROLL for (int64_t k = 0; k < RUN; k++) best[k] =
            ab_vlarger(best[k], ab_vload(x + j + k * AB_LANES));
    ab_vec all = ab_vlarger(ab_vlarger(best[0], best[1]), ab_vlarger(best[2], best[3]));
    for (; j < count; j += AB_LANES)
        all = ab_vlarger(all, ab_vfirst(ab_vload(x + j), count - j, -INFINITY));
    AB_UNROLL for (int width = AB_LANES; width > 1; width /= 2) {
        ab_vec low, high;
        ab_vzip(all, all, &low, &high);
        all = ab_vlarger(low, high);
    }
    return all[0];
}

static bool are_all(const float *x, int64_t count, float number) {
    for (int64_t j = 0; j < count; j++)
        if (x[j] != number) return false;
    return true;
}

typedef struct {
    ab_vec rate, lowest, peak, sums;
} raising;

AB_INLINE void raise_scores(int64_t j, int64_t count, float *x, const uint8_t *kept, raising *r) {
    ab_vec raised =
        ab_vfirst(ab_vexp_term(ab_vload(x + j) - r->peak, r->rate, r->lowest), count, 0);
    r->sums += raised;
    ab_vstore(x + j, kept ? unless_false(kept + j, count, raised) : raised);
}

AB_INLINE void fill_row(int64_t j, int64_t count, float *x, const uint8_t *kept, float number) {
    ab_vec all = ab_vfirst(ab_vsplat(number), count, 0);
    ab_vstore(x + j, kept ? unless_false(kept + j, count, all) : all);
}

static void weigh(ab_score_block *b, bool drops) {
    // Without masks, an ordinary scale goes into the exponent.
    float scale = b->scale;
    bool masks = b->bias.data || b->gate.data || !(scale >= 0x1p-20F && scale <= 1);
    for (int64_t i = 0; i < b->rows; i++) {
        float *x = b->weights + i * b->pitch;
        int64_t count = b->counts[i];
        const float *bias = floats_of(b->bias, i);
        const uint8_t *gate = flags_of(b->gate, i);
        if (bias && !gate)
            EACH_VECTOR(count, mask, x, scale, bias, NULL);
        else if (masks)
            EACH_VECTOR(count, mask, x, scale, bias, gate);
        b->shares[i] = largest(x, count);
    }
    float rate = (float)((masks ? 1 : scale) * M_LOG2E);
    raising r = {.rate = ab_vsplat(rate), .lowest = ab_vsplat(-127 / rate)};
    for (int64_t i = 0; i < b->rows; i++) {
        float *x = b->weights + i * b->pitch;
        int64_t count = b->counts[i];
        const uint8_t *kept = drops ? flags_of(b->kept, i) : NULL;
        bool blind = b->shares[i] == -INFINITY && are_all(x, count, -INFINITY);
        r.peak = ab_vsplat(b->shares[i]);
        r.sums = ab_vsplat(0);
        if (kept)
            EACH_VECTOR(count, raise_scores, x, kept, &r);
        else
            EACH_VECTOR(count, raise_scores, x, NULL, &r);
        b->shares[i] = 1 / ab_vtotal(r.sums);
        pad(x, count, b->reach);
        if (isfinite(b->shares[i])) continue;
        bool zeroed = b->zeroed == AB_ZERO_NAN_ROWS || (b->zeroed == AB_ZERO_BLIND_ROWS && blind);
        EACH_VECTOR(ab_max64(count, 1), fill_row, x, count ? kept : NULL, zeroed ? 0 : NAN);
        b->shares[i] = 1;
    }
}

// ---- Gradients ----

// `sums` takes turns, so that neighbours do not wait for each other.
AB_INLINE void add_product(int64_t j, int64_t count, const float *x, float *slopes,
                           const uint8_t *kept, ab_vec *sums) {
    ab_vec slope = ab_vfirst(ab_vload(slopes + j), count, 0);
    if (kept) ab_vstore(slopes + j, slope = unless_false(kept + j, count, slope));
    ab_vec sum = ab_vfma(ab_vload(x + j), slope, sums[0]);
    sums[0] = sums[1];
    sums[1] = sum;
}

typedef struct {
    float *weights, *slopes;
    float share, mean, scale;
} sloping;

AB_INLINE void finish_slopes(int64_t j, int64_t count, sloping s, const uint8_t *kept,
                             const uint8_t *gate, float *of_scores) {
    ab_vec weight = ab_vload(s.weights + j) * s.share,
           slope = weight * (ab_vload(s.slopes + j) - s.mean);
    if (of_scores) ab_vstore_upto(of_scores + j, slope, count);
    if (gate) slope = unless_false(gate + j, count, slope);
    ab_vstore(s.slopes + j, ab_vfirst(slope * s.scale, count, 0));
    ab_vstore(s.weights + j, kept ? unless_false(kept + j, count, weight) : weight);
}

static void differentiate(const ab_score_block *b) {
    float means[AB_QUERY_BLOCK];
    for (int64_t i = 0; i < b->rows; i++) {
        float *x = b->weights + i * b->pitch, *slopes = b->slopes + i * b->pitch;
        const uint8_t *kept = flags_of(b->kept, i);
        int64_t count = b->counts[i];
        ab_vec sums[2] = {ab_vsplat(0), ab_vsplat(0)};
        if (kept)
            EACH_VECTOR(count, add_product, x, slopes, kept, sums);
        else
            EACH_VECTOR(count, add_product, x, slopes, NULL, sums);
        means[i] = ab_vtotal(sums[0] + sums[1]) * b->shares[i];
    }
    for (int64_t i = 0; i < b->rows; i++) {
        sloping s = {b->weights + i * b->pitch, b->slopes + i * b->pitch, b->shares[i], means[i],
                     b->scale};
        const uint8_t *kept = flags_of(b->kept, i), *gate = flags_of(b->gate, i);
        float *of_scores = (float *)floats_of(b->of_scores, i);
        int64_t count = b->counts[i];
        bool is_unused = isnan(s.mean) && are_all(s.slopes, count, 0); // see ab_softmax_gradient
        if (gate || of_scores)
            EACH_VECTOR(count, finish_slopes, s, kept, gate, of_scores);
        else if (kept)
            EACH_VECTOR(count, finish_slopes, s, kept, NULL, NULL);
        else
            EACH_VECTOR(count, finish_slopes, s, NULL, NULL, NULL);
        pad(s.slopes, is_unused ? 0 : count, b->reach);
        if (is_unused && of_scores) memset(of_scores, 0, (size_t)count * sizeof(float));
    }
}

void AB_ISA(ab_multiply_head)(const ab_head_product *p);
extern const ab_pair_loops AB_ISA(ab_attention_pairs);

const ab_attention_loops AB_ISA(ab_attention_rows) = {
    AB_ISA(ab_multiply_head), &AB_ISA(ab_attention_pairs), reach, weigh, differentiate};
