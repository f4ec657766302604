// Batch norm, and its running statistics.
#include "onnx/lower/call.h"

enum { X, SCALE, BIAS, RUNNING_MEAN, RUNNING_VARIANCE };
enum { STANDARD, GRAPHCORE }; // the second reports and keeps the unbiased variance

static bool follows_node(const ab_call *c) {
    return c->shared->lowering->dialect & AB_NORMS_AS_WRITTEN;
}

// The stored tensor that an input is, also under another name or through a detach.
static const ab_onnx_stored *stored_input(const ab_call *c, int index) {
    const ab_lowering *lowering = c->shared->lowering;
    const ab_onnx_stored *named = ab_names_get(&c->shared->stored, c->node->inputs[index]);
    if (c->g->depth > 0 || (named && ab_names_get(&lowering->tensors, named->name) == c->in[index]))
        return named;
    for (const ab_value *x = c->in[index];; x = x->node->in[0]) {
        const ab_onnx_stored *stored = x->name ? ab_names_get(&c->shared->stored, x->name) : NULL;
        if (stored) return stored;
        if (x->node->op != AB_OP_DETACH && x->node->op != AB_OP_COPY) return NULL;
    }
}

static bool is_written_for_training(ab_call *c) {
    if (c->variant == GRAPHCORE) return c->out_count > 1;
    if (c->opset >= 14) return ab_flag_attr(c, "training_mode", false);
    bool is_test = c->opset < 7 && ab_int_attr(c, "is_test", 0);
    return c->opset < 7 && !follows_node(c) ? !is_test : c->out_count > 1;
}

static bool uses_batch_statistics(ab_call *c) {
    bool as_written = is_written_for_training(c);
    ab_lower_mode mode = c->shared->lowering->mode;
    if (mode == AB_AS_WRITTEN || follows_node(c)) return as_written;
    if (mode == AB_INFERENCE) return false;
    const ab_onnx_stored *mean = stored_input(c, RUNNING_MEAN);
    const ab_onnx_stored *variance = stored_input(c, RUNNING_VARIANCE);
    return mean && variance ? mean->trained && variance->trained : as_written;
}

// A statistic of the batch, with the shape and type of the running one in input `index`.
static ab_value *like_running(ab_graph *g, const ab_call *c, int index, ab_value *statistic) {
    const ab_type *type = &c->in[index]->type;
    return ab_cast(g, ab_reshape(g, statistic, type), type->dtype);
}

// Moves the running statistic in input `index` towards that of the batch. One that several calls
// share moves with each.
static ab_value *update_statistic(ab_graph *g, ab_call *c, int index, ab_value *batch,
                                  double momentum) {
    const ab_lowering *lowering = c->shared->lowering;
    const ab_onnx_stored *stored = lowering->mode == AB_TRAINING ? stored_input(c, index) : NULL;
    bool kept = stored && stored->trained && stored->role == ABELE_STATISTIC;
    ab_value *moved = kept ? ab_names_get(&lowering->updates, stored->name) : NULL;
    ab_value *old = ab_cast(g, moved && g->depth == 0 ? moved : c->in[index], batch->type.dtype);
    batch = ab_reshape(g, ab_unary(g, AB_OP_DETACH, batch), &old->type);
    old = ab_scale(g, old, momentum);
    ab_value *now = like_running(g, c, index, ab_add(g, old, ab_scale(g, batch, 1 - momentum)));
    if (kept) ab_update_stored(c, stored->name, now);
    return now;
}

// An input with one number for each channel of `x`, in its type and ready to broadcast to it.
static ab_value *per_channel(ab_graph *g, ab_call *c, int index, const char *what,
                             const ab_value *x, bool spatial) {
    ab_value *given = c->in[index];
    ab_expect_kind(g, given, AB_FLOATS, what);
    ab_type features = ab_slice_type(&c->in[X]->type);
    if (!spatial && ab_same_shape(&given->type, &features)) given = ab_as_vector(g, given);
    ab_expect_vector(g, given, x->type.dim[1], what);
    return ab_along(g, ab_cast(g, given, x->type.dtype), 1, x->type.rank);
}

static ab_value *lower_batch_norm(ab_graph *g, ab_call *c) {
    bool is_standard = c->variant == STANDARD;
    AB_EXPECT(g, !is_standard || c->opset < 14 || c->out_count <= 3,
              "the number of outputs is %d, but must be at most 3 since opset 14", c->out_count);
    // Without 'spatial', each element of a sample is a channel.
    bool spatial = !is_standard || c->opset >= 9 || ab_flag_attr(c, "spatial", true);
    ab_value *x = ab_widen(g, c->in[X]), *y;
    ab_expect_rank(g, x, 1, AB_MAX_RANK, "X");
    if (x->type.rank == 1 || !spatial) x = ab_flatten(g, x, 1);
    ab_value *scale = per_channel(g, c, SCALE, "scale", x, spatial);
    ab_value *bias = per_channel(g, c, BIAS, "B", x, spatial);
    ab_value *mean = per_channel(g, c, RUNNING_MEAN, "input_mean", x, spatial);
    ab_value *variance = per_channel(g, c, RUNNING_VARIANCE, "input_var", x, spatial);
    double epsilon = ab_float_attr(c, "epsilon", 1e-5F);
    double momentum = ab_float_attr(c, "momentum", 0.9F);
    if (uses_batch_statistics(c)) {
        ab_axes axes = AB_AXES(0, x->type.rank) & ~AB_AXIS(1);
        ab_normalized norm = ab_norm(g, x, scale, bias, axes, epsilon, true);
        double count = (double)ab_reduced_count(&x->type, axes);
        y = norm.y;
        mean = norm.mean;
        variance = is_standard || count < 2 ? norm.variance
                                            : ab_scale(g, norm.variance, count / (count - 1));
        c->out[1] = update_statistic(g, c, RUNNING_MEAN, mean, momentum);
        c->out[2] = update_statistic(g, c, RUNNING_VARIANCE, variance, momentum);
    } else {
        ab_value *gain = ab_mul(g, scale, ab_inverse_deviation(g, variance, epsilon));
        ab_value *offset = ab_sub(g, bias, ab_mul(g, mean, gain));
        y = ab_add(g, ab_mul(g, x, gain), offset);
        c->out[1] = c->in[RUNNING_MEAN];
        c->out[2] = c->in[RUNNING_VARIANCE];
    }
    if (c->out_count > 3) {
        c->out[3] = like_running(g, c, RUNNING_MEAN, mean);
        c->out[4] = like_running(g, c, RUNNING_VARIANCE, variance);
    }
    return ab_cast(g, ab_reshape(g, y, &c->in[X]->type), c->in[X]->type.dtype);
}

const ab_operator ab_batch_norm_operators[] = {
    {"BatchNormalization", 6, 5, 5, 5, AB_FLOATS, lower_batch_norm, STANDARD},
    {"ai.graphcore.BatchNormalization", 0, 5, 5, 5, AB_FLOATS, lower_batch_norm, GRAPHCORE},
    {0},
};
