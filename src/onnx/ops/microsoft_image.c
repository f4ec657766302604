// The operators of the domain com.microsoft on images whose channels come last, which optimised
// diffusion models hold.
#include "onnx/lower/standard.h"
#include "onnx/ops/activation.h"

static ab_value *channels_first(ab_graph *g, ab_value *x, const char *what) {
    ab_expect_rank(g, x, 3, AB_MAX_RANK, what);
    return ab_move_axis(g, x, x->type.rank - 1, 1);
}

static ab_value *channels_last(ab_graph *g, ab_value *x) {
    return ab_move_axis(g, x, 1, x->type.rank - 1);
}

// The filters have their channels last too.
static ab_value *lower_conv(ab_graph *g, ab_call *c) {
    c->in[0] = channels_first(g, c->in[0], "X");
    c->in[1] = channels_first(g, c->in[1], "W");
    return channels_last(g, ab_lower_as(c, "Conv", 11));
}

// Its channels come first. As [N, C] it holds one number for each channel of each sample.
static ab_value *read_skip(ab_graph *g, ab_value *skip, const ab_value *x, bool last) {
    ab_expect_kind(g, skip, AB_FLOATS, "skip");
    if (last && skip->type.rank != 2) skip = channels_first(g, skip, "skip");
    while (skip->type.rank < x->type.rank) skip = ab_unsqueeze(g, skip, skip->type.rank);
    ab_expect_fits(g, skip, &x->type, "skip");
    return ab_cast(g, skip, x->type.dtype);
}

static ab_value *per_channel(ab_graph *g, ab_call *c, int index, const ab_value *x) {
    ab_expect_kind(g, c->in[index], AB_FLOATS, c->node->inputs[index]);
    ab_expect_vector(g, c->in[index], x->type.dim[1], c->node->inputs[index]);
    return ab_cast(g, c->in[index], x->type.dtype);
}

// With a skip, the second output is the sum that is normalised.
static ab_value *lower_group_norm(ab_graph *g, ab_call *c) {
    enum { GAMMA = 1, BETA, SKIP, BIAS };
    abele_dtype dtype = c->in[0]->type.dtype;
    bool last = ab_flag_attr(c, "channels_last", true);
    ab_expect_rank(g, c->in[0], 3, AB_MAX_RANK, "X");
    ab_value *x = ab_widen(g, last ? channels_first(g, c->in[0], "X") : c->in[0]);
    if (c->in_count > BIAS)
        x = ab_add(g, x, ab_along(g, per_channel(g, c, BIAS, x), 1, x->type.rank));
    if (c->in_count > SKIP) {
        x = ab_add(g, x, read_skip(g, c->in[SKIP], x, last));
        c->out[1] = ab_cast(g, last ? channels_last(g, x) : x, dtype);
    }
    ab_standard norm = {"GroupNormalization", 21, .in = {x, per_channel(g, c, GAMMA, x)}};
    norm.in[2] = per_channel(g, c, BETA, x);
    norm.attrs[0] = ab_with_int("num_groups", ab_required_attr(c, "groups", ABELE_ATTR_INT)->i);
    norm.attrs[1] = ab_with_float("epsilon", (float)ab_float_attr(c, "epsilon", 1e-5F));
    ab_value *y = *ab_lower_standard(c, &norm);
    if (ab_flag_attr(c, "activation", false)) y = ab_swish(g, y, 1);
    return ab_cast(g, last ? channels_last(g, y) : y, dtype);
}

const ab_operator ab_microsoft_image_operators[] = {
    {"com.microsoft.GroupNorm", 0, 3, 3, 1, AB_FLOATS, lower_group_norm, 0},
    {"com.microsoft.NhwcConv", 0, 2, 3, 1, AB_FLOATS | AB_ALIKE, lower_conv, 0},
    {"com.microsoft.SkipGroupNorm", 0, 4, 5, 2, AB_FLOATS, lower_group_norm, 0},
    {0},
};
