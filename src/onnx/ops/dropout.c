// Dropout.
#include "base/element.h"
#include "onnx/lower/call.h"

// The share of elements to drop in the mode at hand, as a scalar of a type that is not half.
static ab_value *drop_ratio(ab_graph *g, ab_call *c) {
    ab_value *ratio = ab_scalar_input(c, 1, "ratio");
    ab_value *training = ab_scalar_input(c, 2, "training_mode");
    if (c->opset < 12) {
        AB_EXPECT(g, c->in_count == 1, "'ratio' is an attribute in opset %d", c->opset);
        ratio = ab_scalar(g, ABELE_FLOAT32, ab_float_attr(c, "ratio", 0.5));
    }
    if (ratio) ab_expect_kind(g, ratio, AB_FLOATS, "ratio");
    if (training) ab_expect_kind(g, training, AB_BOOLS, "training_mode");
    ratio = ratio ? ab_widen(g, ratio) : ab_scalar(g, ABELE_FLOAT32, 0.5);
    ab_lower_mode mode = c->shared->lowering->mode;
    if (mode == AB_TRAINING) return ratio;
    if (mode == AB_INFERENCE || !training) return ab_number(g, ratio, 0);
    return ab_mask(g, training, ratio);
}

// Checks the ratio, now if it is known and otherwise in the program.
static bool may_drop(ab_graph *g, ab_value *ratio) {
    const void *data = ab_known(g, ratio);
    if (data) {
        double known = ab_load_real(data, ratio->type.dtype, 0);
        AB_EXPECT(g, known >= 0 && known < 1, "'ratio' must be in [0, 1), but is %g", known);
        return known > 0;
    }
    ab_value *below_one = ab_binary(g, AB_OP_LT, ratio, ab_number(g, ratio, 1));
    ab_value *sound = ab_both(g, below_one, ab_not(g, ab_is_negative(g, ratio)));
    ab_guard(g, sound, ratio, ABELE_INVALID, "'ratio' must be in [0, 1), but is");
    return true;
}

static ab_value *lower_dropout(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0], *y = x, *ratio = drop_ratio(g, c), *kept;
    ab_find_attr(c, "seed", ABELE_ATTR_INT); // the session's seed rules
    if (may_drop(g, ratio)) {
        ab_value *draws = ab_draw(c, &x->type);
        kept = ab_binary(g, AB_OP_LE, ab_cast(g, ratio, ABELE_FLOAT32), draws);
        ab_value *one = ab_number(g, x, 1);
        ab_value *gain = ab_div(g, one, ab_sub(g, one, ab_cast(g, ratio, x->type.dtype)));
        y = ab_mask(g, kept, ab_mul(g, x, gain));
    } else {
        kept = ab_broadcast(g, ab_scalar(g, ABELE_BOOL, 1), &x->type);
    }
    c->out[1] = c->opset < 10 ? NULL : kept; // older masks have no stated values
    return y;
}

const ab_operator ab_dropout_operators[] = {
    {"Dropout", 7, 1, 3, 2, AB_FLOATS | AB_WIDENS, lower_dropout, 0},
    {0},
};
