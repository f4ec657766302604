#include "cpu/isa/vmath.h"

float AB_ISA(ab_softmax_row)(ab_op op, const float *x, float *y, int64_t count, float *maximum) {
    ab_vec best = ab_vsplat(-INFINITY), sums = ab_vsplat(0);
    for (int64_t j = 0; j < count; j += AB_LANES)
        best = ab_vmax(best, ab_vfirst(ab_vload_upto(x + j, count - j), count - j, -INFINITY));
    float peak = *maximum = ab_vlargest(best);
    for (int64_t j = 0; j < count; j += AB_LANES) {
        ab_vec raised = ab_vexp(ab_vload_upto(x + j, count - j) - peak);
        sums += ab_vfirst(raised, count - j, 0);
        if (op == AB_OP_SOFTMAX) ab_vstore_upto(y + j, raised, count - j);
    }
    float sum = ab_vtotal(sums);
    if (op == AB_OP_SOFTMAX) {
        float share = 1 / sum;
        for (int64_t j = 0; j < count; j += AB_LANES)
            ab_vstore_upto(y + j, ab_vload_upto(y + j, count - j) * share, count - j);
    } else if (op == AB_OP_LOG_SOFTMAX) {
        float log_sum = logf(sum);
        for (int64_t j = 0; j < count; j += AB_LANES)
            ab_vstore_upto(y + j, ab_vload_upto(x + j, count - j) - peak - log_sum, count - j);
    }
    return sum;
}
