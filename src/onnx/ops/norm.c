// Normalisations.
#include "onnx/lower/call.h"

static double epsilon_attr(ab_call *c) { return ab_float_attr(c, "epsilon", 1e-5F); }

// The type of the statistics. The work is done in the input's type or float32, whichever is wider.
static abele_dtype stash_type_attr(ab_call *c) {
    abele_dtype dtype = ab_dtype_attr(c, "stash_type", ABELE_FLOAT32);
    AB_EXPECT(c->g, ab_is_float(dtype), "attribute 'stash_type' must be floating-point, but is %s",
              abele_dtype_name(dtype));
    return dtype;
}

// An input with one number for each channel, in the type of `x` and ready to broadcast to it.
static ab_value *per_channel(ab_graph *g, ab_call *c, int index, const char *what,
                             const ab_value *x) {
    ab_expect_kind(g, c->in[index], AB_FLOATS, what);
    ab_expect_vector(g, c->in[index], x->type.dim[1], what);
    return ab_along(g, ab_cast(g, c->in[index], x->type.dtype), 1, x->type.rank);
}

// ---- Batch norm ----

enum { RUNNING_MEAN = 3, RUNNING_VARIANCE = 4 };

static const ab_onnx_stored *stored_input(const ab_call *c, int index) {
    return ab_names_get(&c->shared->stored, c->node->inputs[index]);
}

static bool uses_batch_statistics(ab_call *c) {
    bool as_written = c->opset < 14 ? c->out_count > 1 : ab_flag_attr(c, "training_mode", false);
    ab_lower_mode mode = c->shared->lowering->mode;
    if (mode == AB_INFERENCE) return false;
    const ab_onnx_stored *mean = stored_input(c, RUNNING_MEAN);
    const ab_onnx_stored *variance = stored_input(c, RUNNING_VARIANCE);
    if (mode == AB_AS_WRITTEN || !mean || !variance) return as_written;
    return mean->trained && variance->trained;
}

// Moves the running statistic in input `index` towards that of the batch.
static ab_value *update_statistic(ab_graph *g, ab_call *c, int index, ab_value *batch,
                                  double momentum) {
    ab_value *old = c->in[index];
    batch = ab_reshape(g, ab_unary(g, AB_OP_DETACH, batch), &old->type);
    ab_value *kept = ab_scale(g, ab_cast(g, old, batch->type.dtype), momentum);
    ab_value *now = ab_cast(g, ab_add(g, kept, ab_scale(g, batch, 1 - momentum)), old->type.dtype);
    ab_lowering *lowering = c->shared->lowering;
    const ab_onnx_stored *stored = stored_input(c, index);
    if (lowering->mode == AB_TRAINING && stored && stored->trained)
        ab_update_stored(c, stored->name, now);
    return now;
}

static ab_value *lower_batch_norm(ab_graph *g, ab_call *c) {
    if (c->opset < 9 && !ab_flag_attr(c, "spatial", true))
        ab_raise(g, ABELE_UNSUPPORTED, "attribute 'spatial' is 0, which is not supported");
    ab_value *x = ab_widen(g, c->in[0]), *y;
    ab_expect_rank(g, x, 1, AB_MAX_RANK, "X");
    if (x->type.rank == 1) x = ab_unsqueeze(g, x, 1);
    ab_value *scale = per_channel(g, c, 1, "scale", x), *bias = per_channel(g, c, 2, "B", x);
    ab_value *mean = per_channel(g, c, RUNNING_MEAN, "input_mean", x);
    ab_value *variance = per_channel(g, c, RUNNING_VARIANCE, "input_var", x);
    double epsilon = epsilon_attr(c), momentum = ab_float_attr(c, "momentum", 0.9F);
    if (uses_batch_statistics(c)) {
        ab_axes axes = AB_AXES(0, x->type.rank) & ~AB_AXIS(1);
        ab_normalized norm = ab_norm(g, x, scale, bias, axes, epsilon, true);
        y = norm.y;
        c->out[1] = update_statistic(g, c, RUNNING_MEAN, norm.mean, momentum);
        c->out[2] = update_statistic(g, c, RUNNING_VARIANCE, norm.variance, momentum);
    } else {
        ab_value *gain = ab_mul(g, scale, ab_inverse_deviation(g, variance, epsilon));
        ab_value *offset = ab_sub(g, bias, ab_mul(g, mean, gain));
        y = ab_add(g, ab_mul(g, x, gain), offset);
        c->out[1] = c->in[RUNNING_MEAN];
        c->out[2] = c->in[RUNNING_VARIANCE];
    }
    return ab_cast(g, ab_reshape(g, y, &c->in[0]->type), c->in[0]->type.dtype);
}

// ---- Norms within a sample ----

static ab_value *lower_instance_norm(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 3, AB_MAX_RANK, "input");
    ab_value *scale = per_channel(g, c, 1, "scale", x), *bias = per_channel(g, c, 2, "B", x);
    return ab_norm(g, x, scale, bias, AB_AXES(2, x->type.rank), epsilon_attr(c), false).y;
}

// Scale and bias have one number for each group before opset 21, and for each channel since.
static ab_value *group_parameter(ab_graph *g, ab_call *c, int index, const char *what,
                                 const ab_type *grouped) {
    ab_type shape = {.rank = 3, .dim = {grouped->dim[1], c->opset < 21 ? 1 : grouped->dim[2], 1}};
    ab_expect_vector(g, c->in[index], ab_elements(&shape), what);
    return ab_reshape(g, c->in[index], &shape);
}

static ab_value *lower_group_norm(ab_graph *g, ab_call *c) {
    const ab_type *type = &c->in[0]->type;
    ab_expect_rank(g, c->in[0], 2, AB_MAX_RANK, "X");
    stash_type_attr(c);
    int64_t groups = ab_required_attr(c, "num_groups", ABELE_ATTR_INT)->i, channels = type->dim[1];
    AB_EXPECT(g, groups > 0 && channels % groups == 0,
              "%" PRId64 " channels cannot form %" PRId64 " groups", channels, groups);
    int64_t positions = ab_dim_product(type, 2, type->rank);
    ab_type grouped = {.rank = 4, .dim = {type->dim[0], groups, channels / groups, positions}};
    ab_value *x = ab_reshape(g, c->in[0], &grouped);
    ab_value *scale = group_parameter(g, c, 1, "scale", &grouped);
    ab_value *bias = group_parameter(g, c, 2, "bias", &grouped);
    return ab_reshape(g, ab_norm(g, x, scale, bias, AB_AXES(2, 4), epsilon_attr(c), false).y, type);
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
    {"BatchNormalization", 7, 5, 5, 5, AB_FLOATS, lower_batch_norm, 0},
    {"GroupNormalization", 18, 3, 3, 1, AB_FLOATS | AB_ALIKE, lower_group_norm, 0},
    {"InstanceNormalization", 6, 3, 3, 1, AB_FLOATS | AB_ALIKE, lower_instance_norm, 0},
    {"LayerNormalization", 17, 2, 3, 3, AB_FLOATS | AB_ALIKE, lower_layer_norm, 0},
    {"LpNormalization", 1, 1, 1, 1, AB_FLOATS | AB_WIDENS, lower_lp_norm, 0},
    {"RMSNormalization", 23, 2, 2, 1, AB_FLOATS, lower_rms_norm, 0},
    {0},
};
