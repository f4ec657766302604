#include "ir/group_norm.h"

// It keeps the difference apart from those within a norm.
enum { RESULT_SWEEP = 3 };

ab_normalized ab_group_norm(ab_graph *g, ab_value *x, ab_value *scale, ab_value *bias,
                            const ab_type *groups, int axis, double epsilon) {
    ab_value *wide = ab_widen(g, x);
    ab_normalized each = ab_norm(g, wide, NULL, NULL, AB_AXES(2, x->type.rank), epsilon, false);
    const ab_type *channels = &each.mean->type;
    ab_value *means = ab_reshape(g, each.mean, groups);
    ab_normalized all = {.mean = ab_mean(g, means, AB_AXIS(axis))};
    ab_value *apart = ab_sub(g, means, all.mean);
    ab_value *spreads = ab_add(g, ab_reshape(g, each.variance, groups), ab_mul(g, apart, apart));
    all.variance = ab_mean(g, spreads, AB_AXIS(axis));

    ab_value *gain = ab_mul(g, ab_inverse_deviation(g, all.variance, epsilon), ab_widen(g, scale));
    ab_value *shift = ab_add(g, ab_mul(g, apart, gain), ab_widen(g, bias));
    gain = ab_reshape(g, ab_broadcast(g, gain, groups), channels);
    ab_value *y = ab_mul(g, ab_centred(g, wide, each.mean, RESULT_SWEEP), gain);
    all.y = ab_cast(g, ab_add(g, y, ab_reshape(g, shift, channels)), x->type.dtype);
    return all;
}
