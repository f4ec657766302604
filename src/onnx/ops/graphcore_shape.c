// The operators of the domain ai.graphcore that make or rearrange a tensor by their attributes.
#include "onnx/lower/standard.h"

static ab_value *lower_reshape(ab_graph *g, ab_call *c) {
    ab_ints shape = ab_required_ints(c, "shape");
    ab_standard node = {"Reshape", 13, .in = {c->in[0], ab_int_list(g, shape.at, shape.count)}};
    return *ab_lower_standard(c, &node);
}

static ab_value *lower_slice(ab_graph *g, ab_call *c) {
    (void)g;
    ab_ints axes = ab_ints_attr(c, "axes");
    axes.given = axes.count > 0;
    ab_standard node = {"Slice", 9, .in = {c->in[0]},
                        .attrs = {ab_with_ints("starts", ab_required_ints(c, "starts")),
                                  ab_with_ints("ends", ab_required_ints(c, "ends")),
                                  ab_with_ints("axes", axes)}};
    return *ab_lower_standard(c, &node);
}

static ab_value *lower_depth_to_space(ab_graph *g, ab_call *c) {
    (void)g;
    return ab_lower_as(c, "DepthToSpace", 13);
}

static ab_value *lower_reverse(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0];
    ab_axes axes = ab_wrap_axes(g, ab_required_ints(c, "dimensions"), y->type.rank);
    for (int i = 0; i < y->type.rank; i++)
        if (axes & AB_AXIS(i)) y = ab_flip(g, y, i);
    return y;
}

// The axes that `strides` does not reach stay whole.
static ab_value *lower_subsample(ab_graph *g, ab_call *c) {
    ab_type shape = c->in[0]->type;
    ab_ints strides = ab_required_ints(c, "strides");
    AB_EXPECT(g, strides.count <= shape.rank, "'strides' is %s, but the input has rank %d",
              ab_list_text(strides).text, shape.rank);
    int64_t start[AB_MAX_RANK] = {0}, step[AB_MAX_RANK] = {0};
    for (int i = 0; i < shape.rank; i++) {
        int64_t stride = i < strides.count ? strides.at[i] : 1;
        AB_EXPECT(g, stride > 0, "'strides' is %s, but each must be at least 1",
                  ab_list_text(strides).text);
        step[i] = ab_min64(stride, ab_max64(shape.dim[i], 1));
        shape.dim[i] = ab_ceil_div(shape.dim[i], step[i]);
    }
    return ab_slice(g, c->in[0], &shape, start, step);
}

// The attribute counts as popart.DataType does, and not as ONNX does.
static abele_dtype popart_dtype_attr(ab_call *c, const char *name) {
    static const abele_dtype dtypes[] = {
        ABELE_UINT8, ABELE_INT8,    ABELE_NO_TYPE, ABELE_NO_TYPE,  ABELE_UINT16,
        ABELE_INT16, ABELE_INT32,   ABELE_INT64,   ABELE_UINT32,   ABELE_UINT64,
        ABELE_BOOL,  ABELE_FLOAT32, ABELE_FLOAT16, ABELE_BFLOAT16, ABELE_FLOAT64,
    };
    int64_t code = ab_required_attr(c, name, ABELE_ATTR_INT)->i;
    if ((uint64_t)code >= AB_LEN(dtypes) || dtypes[code] == ABELE_NO_TYPE)
        ab_raise(c->g, ABELE_UNSUPPORTED,
                 "attribute '%s' is DataType %" PRId64 ", which is not supported", name, code);
    return dtypes[code];
}

// A tensor that need not be initialised is zeros too.
static ab_value *lower_init(ab_graph *g, ab_call *c) {
    ab_type type =
        ab_listed_shape(g, popart_dtype_attr(c, "data_type"), ab_required_ints(c, "shape"));
    ab_expect_valid(g, &type);
    ab_flag_attr(c, "init_type", false);
    ab_find_attr(c, "tensor_type", ABELE_ATTR_INT);
    int64_t batch_axis = ab_int_attr(c, "batch_axis", -1);
    if (batch_axis != -1) ab_wrap_axis(g, batch_axis, type.rank);
    return ab_full(g, &type, 0);
}

const ab_operator ab_graphcore_shape_operators[] = {
    {"ai.graphcore.DepthToSpace", 0, 1, 1, 1, AB_ANY_TYPE, lower_depth_to_space, 0},
    {"ai.graphcore.Init", 0, 0, 0, 1, AB_ANY_TYPE, lower_init, 0},
    {"ai.graphcore.Reshape", 0, 1, 1, 1, AB_ANY_TYPE, lower_reshape, 0},
    {"ai.graphcore.Reverse", 0, 1, 1, 1, AB_ANY_TYPE, lower_reverse, 0},
    {"ai.graphcore.Slice", 0, 1, 1, 1, AB_ANY_TYPE, lower_slice, 0},
    {"ai.graphcore.Subsample", 0, 1, 1, 1, AB_ANY_TYPE, lower_subsample, 0},
    {0},
};
