// Dropout, and the operators that draw random numbers. All follow the session's seed and step. A
// node's own seed changes its numbers, but two nodes never draw the same.
#include <math.h>
#include <string.h>

#include "base/element.h"
#include "base/random.h"
#include "onnx/ops/arithmetic.h"
#include "onnx/ops/sorting.h"

// As ab_draw. The numbers also depend on `seed`, an integer or float attribute that may be NULL.
static ab_value *draw_seeded(ab_call *c, const ab_type *shape, const ab_onnx_attr *seed) {
    if (!seed) return ab_draw(c, shape);
    uint64_t bits = (uint64_t)seed->i;
    if (seed->type == ABELE_ATTR_FLOAT) memcpy(&bits, &(double){seed->f}, sizeof bits);
    ab_value **key = &c->shared->lowering->random_key, *common = *key;
    *key = ab_add(c->g, common, ab_int_scalar(c->g, ABELE_INT64, (int64_t)ab_mix(bits)));
    ab_value *draws = ab_draw(c, shape);
    *key = common;
    return draws;
}

// ---- Dropout ----

// The share of elements to drop in the mode at hand, as a scalar of a type that is not half.
static ab_value *drop_ratio(ab_graph *g, ab_call *c) {
    ab_value *ratio = ab_scalar_input(c, 1, "ratio");
    ab_value *training = ab_scalar_input(c, 2, "training_mode");
    if (c->opset < 12) {
        AB_EXPECT(g, c->in_count == 1, "'ratio' is an attribute in opset %d", c->opset);
        ratio = ab_scalar(g, ABELE_FLOAT32, ab_float_attr(c, "ratio", 0.5));
    }
    if (c->opset < 7) training = ab_scalar(g, ABELE_BOOL, ab_int_attr(c, "is_test", 0) == 0);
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
    abele_dtype dtype = c->in[0]->type.dtype;
    ab_value *y = c->in[0], *ratio = drop_ratio(g, c), *kept;
    const ab_onnx_attr *seed = c->opset < 12 ? NULL : ab_find_attr(c, "seed", ABELE_ATTR_INT);
    if (may_drop(g, ratio)) {
        ab_value *x = ab_widen(g, y), *draws = draw_seeded(c, &x->type, seed);
        kept = ab_binary(g, AB_OP_LE, ab_cast(g, ratio, ABELE_FLOAT32), draws);
        ab_value *gain =
            ab_div(g, ab_number(g, x, 1), ab_one_minus(g, ab_cast(g, ratio, x->type.dtype)));
        y = ab_cast(g, ab_mask(g, kept, ab_mul(g, x, gain)), dtype);
    } else {
        kept = ab_broadcast(g, ab_scalar(g, ABELE_BOOL, 1), &y->type);
    }
    c->out[1] = c->opset < 10 ? ab_cast(g, kept, dtype) : kept;
    return y;
}

// ---- Distributions ----

// Numbers in [0, 1): float64 with 48 random bits if the type is float64, and float32 if not.
static ab_value *uniform(ab_graph *g, ab_call *c, const ab_type *type) {
    const ab_onnx_attr *seed = ab_find_attr(c, "seed", ABELE_ATTR_FLOAT);
    ab_value *coarse = draw_seeded(c, type, seed);
    if (type->dtype != ABELE_FLOAT64) return coarse;
    ab_value *fine = ab_cast(g, draw_seeded(c, type, seed), ABELE_FLOAT64);
    return ab_add(g, ab_cast(g, coarse, ABELE_FLOAT64), ab_scale(g, fine, 0x1p-24));
}

// That of the input, if there is one, and otherwise what the attributes give.
static ab_type drawn_type(ab_graph *g, ab_call *c) {
    ab_type type = c->in_count ? c->in[0]->type
                               : ab_listed_shape(g, ABELE_FLOAT32, ab_required_ints(c, "shape"));
    type.dtype = ab_dtype_attr(c, "dtype", type.dtype);
    ab_expect_valid(g, &type);
    AB_EXPECT(g, ab_is_float(type.dtype), "the result must be floating-point, but would be %s",
              ab_type_text(&type).text);
    return type;
}

static ab_value *lower_uniform(ab_graph *g, ab_call *c) {
    ab_type type = drawn_type(g, c);
    double low = ab_float_attr(c, "low", 0), high = ab_float_attr(c, "high", 1);
    AB_EXPECT(g, low <= high, "'low' is %g and 'high' is %g, which is no range", low, high);
    // The width of the range may be more than float32 holds.
    ab_value *half = ab_scale(g, uniform(g, c, &type), (high - low) / 2);
    ab_value *y = ab_cast(g, ab_add(g, ab_shift(g, half, low), half), type.dtype);
    return ab_fill_where(g, ab_binary(g, AB_OP_LE, ab_number(g, y, high), y), low, y);
}

// The Box-Muller transform.
static ab_value *lower_normal(ab_graph *g, ab_call *c) {
    ab_type type = drawn_type(g, c);
    ab_value *u = uniform(g, c, &type), *above_zero = ab_one_minus(g, u);
    ab_value *radius = ab_unary(g, AB_OP_SQRT, ab_scale(g, ab_unary(g, AB_OP_LOG, above_zero), -2));
    ab_value *angle = ab_scale(g, uniform(g, c, &type), 2 * M_PI);
    ab_value *y = ab_mul(g, radius, ab_unary(g, AB_OP_COS, angle));
    y = ab_scale(g, y, ab_float_attr(c, "scale", 1));
    return ab_cast(g, ab_shift(g, y, ab_float_attr(c, "mean", 0)), type.dtype);
}

static ab_value *lower_bernoulli(ab_graph *g, ab_call *c) {
    ab_value *p = ab_widen(g, c->in[0]);
    ab_guard_range(g, p, 0, 1, "input");
    ab_value *hits = ab_binary(g, AB_OP_LT, uniform(g, c, &p->type), p);
    abele_dtype dtype = ab_dtype_attr(c, "dtype", c->in[0]->type.dtype);
    return ab_with_zero_gradient(g, ab_cast(g, hits, dtype), p);
}

// Looks up uniform numbers in each row's running sum of weights.
static ab_value *lower_multinomial(ab_graph *g, ab_call *c) {
    ab_expect_rank(g, c->in[0], 2, 2, "input");
    ab_value *logits = ab_cast(g, c->in[0], ABELE_FLOAT64);
    int64_t classes = logits->type.dim[1];
    AB_EXPECT(g, classes > 0, "'input' has shape %s, with no class",
              ab_shape_text(&logits->type).text);
    ab_type samples = {ABELE_FLOAT64, 2, {logits->type.dim[0], ab_int_attr(c, "sample_size", 1)}};
    ab_expect_valid(g, &samples);
    abele_dtype dtype = ab_dtype_attr(c, "dtype", ABELE_INT32);
    AB_EXPECT(g, dtype == ABELE_INT32 || dtype == ABELE_INT64,
              "'dtype' must be int32 or int64, but is %s", abele_dtype_name(dtype));

    ab_value *peak = ab_reduce(g, AB_OP_LARGEST, logits, AB_AXIS(1));
    ab_guard(g, ab_equals(g, ab_sub(g, peak, peak), 0), peak, ABELE_INVALID,
             "the largest log-probability of a row must be finite, but is");
    ab_value *sums = ab_cumsum(g, ab_unary(g, AB_OP_EXP, ab_sub(g, logits, peak)), 1);
    ab_value *targets =
        ab_mul(g, ab_slice_axis(g, sums, 1, classes - 1, 1), uniform(g, c, &samples));
    return ab_cast(g, ab_count_below(g, sums, targets, true), dtype);
}

const ab_operator ab_random_operators[] = {
    {"Bernoulli", 15, 1, 1, 1, AB_FLOATS, lower_bernoulli, 0},
    {"Dropout", 6, 1, 3, 2, AB_FLOATS, lower_dropout, 0},
    {"Multinomial", 7, 1, 1, 1, AB_FLOATS, lower_multinomial, 0},
    {"RandomNormal", 1, 0, 0, 1, 0, lower_normal, 0},
    {"RandomNormalLike", 1, 1, 1, 1, AB_ANY_TYPE, lower_normal, 0},
    {"RandomUniform", 1, 0, 0, 1, 0, lower_uniform, 0},
    {"RandomUniformLike", 1, 1, 1, 1, AB_ANY_TYPE, lower_uniform, 0},
    {0},
};
