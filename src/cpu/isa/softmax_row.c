#include "cpu/isa/vmath.h"

static void softmax(const float *x, float *y, int64_t count, float peak) {
    ab_vec sums = ab_vsplat(0);
    for (int64_t j = 0; j < count; j += AB_LANES) {
        ab_vec raised = ab_vexp(ab_vload_upto(x + j, count - j) - peak);
        sums += ab_vfirst(raised, count - j, 0);
        ab_vstore_upto(y + j, raised, count - j);
    }
    float share = 1 / ab_vtotal(sums);
    for (int64_t j = 0; j < count; j += AB_LANES)
        ab_vstore_upto(y + j, ab_vload_upto(y + j, count - j) * share, count - j);
}

// The peak's own term of 1 is summed apart, so that it does not round the small terms away.
static float log_sum_exp(const float *x, int64_t count, float peak) {
    ab_vec zero = ab_vsplat(0), ones = zero, others = zero;
    for (int64_t j = 0; j < count; j += AB_LANES) {
        ab_vec raised = ab_vfirst(ab_vexp(ab_vload_upto(x + j, count - j) - peak), count - j, 0);
        ab_vec one = ab_vselect(raised == ab_vsplat(1), raised, zero);
        ones += one;
        others += raised - one;
    }
    return log1pf(ab_vtotal(ones) - 1 + ab_vtotal(others));
}

float AB_ISA(ab_softmax_row)(ab_op op, const float *x, float *y, int64_t count, float *maximum) {
    ab_vec best = ab_vsplat(-INFINITY);
    for (int64_t j = 0; j < count; j += AB_LANES)
        best = ab_vmax(best, ab_vfirst(ab_vload_upto(x + j, count - j), count - j, -INFINITY));
    float peak = *maximum = ab_vlargest(best);
    if (op == AB_OP_SOFTMAX) {
        softmax(x, y, count, peak);
        return 0;
    }
    float log_sum = log_sum_exp(x, count, peak);
    for (int64_t j = 0; op == AB_OP_LOG_SOFTMAX && j < count; j += AB_LANES)
        ab_vstore_upto(y + j, ab_vload_upto(x + j, count - j) - peak - log_sum, count - j);
    return log_sum;
}
