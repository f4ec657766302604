// Normalisations that keep no statistics.
#include <math.h>

#include "ir/group_norm.h"
#include "onnx/lower/window.h"

static double epsilon_attr(ab_call *c) { return ab_float_attr(c, "epsilon", 1e-5F); }

// The type of the statistics. The work is done in the input's type or float32, whichever is wider.
static abele_dtype stash_type_attr(ab_call *c) {
    abele_dtype dtype = ab_dtype_attr(c, "stash_type", ABELE_FLOAT32);
    AB_EXPECT(c->g, ab_is_float(dtype), "attribute 'stash_type' must be floating-point, but is %s",
              abele_dtype_name(dtype));
    return dtype;
}

// ---- By channels ----

// With few pixels, the moments of each channel would be as much work as the image.
static bool is_image(const ab_type *type) {
    return ab_elements(type) > 0 && ab_dim_product(type, 2, type->rank) >= 4;
}

// Exporters write a group norm as an instance norm of [N, groups, the rest]. Gives the image.
static ab_value *ungrouped(ab_value *x) {
    if (x->node->op != AB_OP_RESHAPE || x->type.rank != 3) return NULL;
    const ab_type *from = &x->node->in[0]->type;
    bool fits = from->rank > 2 && is_image(from) && from->dim[0] == x->type.dim[0] &&
                from->dim[1] % x->type.dim[1] == 0;
    return fits ? x->node->in[0] : NULL;
}

static ab_value *lower_instance_norm(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 3, AB_MAX_RANK, "input");
    ab_expect_vector(g, c->in[1], x->type.dim[1], "scale");
    ab_expect_vector(g, c->in[2], x->type.dim[1], "B");
    ab_value *image = ungrouped(x);
    ab_value *scale = ab_along(g, c->in[1], 1, image ? 4 : x->type.rank);
    ab_value *bias = ab_along(g, c->in[2], 1, image ? 4 : x->type.rank);
    if (!image)
        return ab_norm(g, x, scale, bias, AB_AXES(2, x->type.rank), epsilon_attr(c), false).y;
    const int64_t *dim = x->type.dim;
    ab_type groups = {.rank = 4, .dim = {dim[0], dim[1], image->type.dim[1] / dim[1], 1}};
    return ab_reshape(g, ab_group_norm(g, image, scale, bias, &groups, 2, epsilon_attr(c)).y,
                      &x->type);
}

// Axes 1 and 2 of the result are the groups and their channels, or the other way round.
static ab_type grouped_shape(ab_graph *g, ab_call *c, bool strided) {
    const ab_type *type = &c->in[0]->type;
    ab_expect_rank(g, c->in[0], 2, AB_MAX_RANK, "X");
    int64_t groups = ab_required_attr(c, "num_groups", ABELE_ATTR_INT)->i, channels = type->dim[1];
    AB_EXPECT(g, groups > 0 && channels % groups == 0,
              "%" PRId64 " channels cannot form %" PRId64 " groups", channels, groups);
    ab_type grouped = {.rank = 4, .dim = {type->dim[0], 0, 0, ab_dim_product(type, 2, type->rank)}};
    grouped.dim[1 + strided] = groups;
    grouped.dim[2 - strided] = channels / groups;
    return grouped;
}

static ab_value *group_parameter(ab_graph *g, ab_value *x, const char *what, const ab_type *grouped,
                                 bool per_group) {
    ab_type shape = {.rank = 3, .dim = {grouped->dim[1], per_group ? 1 : grouped->dim[2], 1}};
    ab_expect_vector(g, x, ab_elements(&shape), what);
    return ab_reshape(g, x, &shape);
}

static ab_normalized group_norm(ab_graph *g, ab_call *c, bool strided, bool per_group) {
    ab_type grouped = grouped_shape(g, c, strided);
    ab_value *scale = group_parameter(g, c->in[1], "scale", &grouped, per_group);
    ab_value *bias = group_parameter(g, c->in[2], "bias", &grouped, per_group);
    if (is_image(&c->in[0]->type)) {
        grouped.dim[3] = 1;
        return ab_group_norm(g, c->in[0], scale, bias, &grouped, 2 - strided, epsilon_attr(c));
    }
    ab_value *x = ab_reshape(g, c->in[0], &grouped);
    ab_axes axes = AB_AXIS(2 - strided) | AB_AXIS(3);
    ab_normalized norm = ab_norm(g, x, scale, bias, axes, epsilon_attr(c), false);
    norm.y = ab_reshape(g, norm.y, &c->in[0]->type);
    return norm;
}

// Scale and bias have one number for each group before opset 21, and for each channel since.
static ab_value *lower_group_norm(ab_graph *g, ab_call *c) {
    stash_type_attr(c);
    return group_norm(g, c, false, c->opset < 21).y;
}

static ab_value *lower_graphcore_group_norm(ab_graph *g, ab_call *c) {
    ab_normalized norm = group_norm(g, c, c->shared->lowering->dialect & AB_STRIDED_GROUPS, false);
    ab_value *inverse = ab_inverse_deviation(g, norm.variance, epsilon_attr(c));
    c->out[1] = ab_cast(g, ab_as_vector(g, norm.mean), norm.y->type.dtype);
    c->out[2] = ab_cast(g, ab_as_vector(g, inverse), norm.y->type.dtype);
    return norm.y;
}

// The channels are the one spatial axis of a pool.
static ab_value *lower_lrn(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 2, AB_MAX_RANK, "X");
    int64_t size = ab_count_attr(c, "size", 0), channels = x->type.dim[1];
    double alpha = ab_float_attr(c, "alpha", 1e-4F), beta = ab_float_attr(c, "beta", 0.75);
    double bias = ab_float_attr(c, "bias", 1);
    if (!ab_elements(&x->type)) return x;
    int64_t before = ab_min64((size - 1) / 2, channels), after = ab_min64(size / 2, channels);
    ab_slides w = {.count = 1, .axis = {{before + 1 + after, 1, 1, before, after}}};
    ab_type planes = {.rank = 3, .dim = {x->type.dim[0], channels}};
    planes.dim[2] = ab_dim_product(&x->type, 2, x->type.rank);
    ab_value *squares = ab_move_axis(g, ab_reshape(g, ab_mul(g, x, x), &planes), 1, 2);
    ab_value *sums = ab_move_axis(g, ab_pool_slides(g, AB_OP_SUM_POOL, squares, &w), 2, 1);
    sums = ab_shift(g, ab_scale(g, ab_reshape(g, sums, &x->type), alpha / (double)size), bias);
    return ab_mul(g, x, ab_binary(g, AB_OP_POW, sums, ab_number(g, x, -beta)));
}

// ---- Over axes ----

static ab_value *lower_mean_variance_norm(ab_graph *g, ab_call *c) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    ab_value *x = c->in[0];
    ab_ints listed = ab_ints_attr(c, "axes");
    if (!listed.given) listed = (ab_ints){true, 3, all_but_channels};
    ab_axes axes = listed.count ? ab_wrap_axes(g, listed, x->type.rank) : AB_AXES(0, x->type.rank);
    double epsilon = c->opset >= 29 ? ab_float_attr(c, "epsilon", 1e-9F) : 1e-9F;
    double share = 1 / sqrt((double)ab_reduced_count(&x->type, axes));
    x = ab_sub(g, x, ab_mean(g, x, axes));
    return ab_div(g, x, ab_shift(g, ab_scale(g, ab_l2_norm(g, x, axes), share), epsilon));
}

static ab_axes trailing_axes(ab_call *c) {
    int rank = c->in[0]->type.rank;
    return AB_AXES(ab_axis_attr(c, -1, rank), rank);
}

static ab_value *lower_layer_norm(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_fits(g, c->in[1], &x->type, "Scale");
    if (c->in[2]) ab_expect_fits(g, c->in[2], &x->type, "B");
    abele_dtype stash = stash_type_attr(c);
    double epsilon = epsilon_attr(c);
    ab_normalized norm = ab_norm(g, x, c->in[1], c->in[2], trailing_axes(c), epsilon, false);
    if (c->out_count > 1) {
        c->out[1] = ab_cast(g, norm.mean, stash);
        c->out[2] = ab_cast(g, ab_inverse_deviation(g, norm.variance, epsilon), stash);
    }
    return norm.y;
}

// The result has the type of the scale.
static ab_value *lower_rms_norm(ab_graph *g, ab_call *c) {
    ab_value *x = ab_widen(g, c->in[0]), *scale = c->in[1];
    ab_expect_kind(g, scale, AB_FLOATS, "scale");
    ab_expect_fits(g, scale, &x->type, "scale");
    stash_type_attr(c);
    ab_value *power = ab_mean(g, ab_mul(g, x, x), trailing_axes(c));
    ab_value *unit = ab_mul(g, x, ab_inverse_deviation(g, power, epsilon_attr(c)));
    return ab_mul(g, ab_cast(g, unit, scale->type.dtype), scale);
}

static ab_value *divide_unless_zero(ab_graph *g, ab_value *x, ab_value *divisor) {
    return ab_div(g, x, ab_fill_where(g, ab_equals(g, divisor, 0), 1, divisor));
}

static ab_value *lower_lp_norm(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_axes axes = AB_AXIS(ab_axis_attr(c, -1, x->type.rank));
    int64_t p = ab_int_attr(c, "p", 2);
    AB_EXPECT(g, p == 1 || p == 2, "attribute 'p' must be 1 or 2, but is %" PRId64, p);
    // Scaling by the largest size keeps the sum in range, and cancels out.
    ab_value *sizes = ab_unary(g, AB_OP_ABS, ab_unary(g, AB_OP_DETACH, x));
    x = divide_unless_zero(g, x, ab_reduce(g, AB_OP_LARGEST, sizes, axes));
    ab_value *norm = p == 1 ? ab_sum(g, ab_unary(g, AB_OP_ABS, x), axes) : ab_l2_norm(g, x, axes);
    return divide_unless_zero(g, x, norm);
}

const ab_operator ab_norm_operators[] = {
    {"GroupNormalization", 18, 3, 3, 1, AB_FLOATS | AB_ALIKE, lower_group_norm, 0},
    {"InstanceNormalization", 6, 3, 3, 1, AB_FLOATS | AB_ALIKE, lower_instance_norm, 0},
    {"LRN", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_lrn, 0},
    {"LayerNormalization", 17, 2, 3, 3, AB_FLOATS | AB_ALIKE, lower_layer_norm, 0},
    {"LpNormalization", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_lp_norm, 0},
    {"MeanVarianceNormalization", 9, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_mean_variance_norm, 0},
    {"RMSNormalization", 23, 2, 2, 1, AB_FLOATS, lower_rms_norm, 0},
    {"ai.graphcore.GroupNormalization", 0, 3, 3, 3, AB_FLOATS | AB_ALIKE,
     lower_graphcore_group_norm, 0},
    {0},
};
