// Rearranging blocks of images.
#include "onnx/lower/window.h"

// The axes of an image that is cut into blocks.
enum { SAMPLE, CHANNEL, ROW, ROW_WITHIN, COLUMN, COLUMN_WITHIN, AXIS_COUNT };
enum { TO_SPACE, TO_DEPTH };

static ab_value *lower_blocks(ab_graph *g, ab_call *c) {
    static const int orders[][AXIS_COUNT] = {
        {SAMPLE, ROW_WITHIN, COLUMN_WITHIN, CHANNEL, ROW, COLUMN},
        {SAMPLE, CHANNEL, ROW_WITHIN, COLUMN_WITHIN, ROW, COLUMN},
    };
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 4, 4, "input");
    bool to_space = c->variant == TO_SPACE, has_mode = c->opset >= (to_space ? 11 : 28);
    const int *order = orders[has_mode ? ab_choice_attr(c, "mode", "DCR, CRD") : 0];
    const int64_t *dim = x->type.dim;
    int64_t side = ab_count_attr(c, "blocksize", 0), area = side * side;
    AB_EXPECT(g, to_space ? dim[1] % area == 0 : dim[2] % side == 0 && dim[3] % side == 0,
              "the %s of %s cannot form blocks of %" PRId64 " by %" PRId64,
              to_space ? "channels" : "rows and columns", ab_type_text(&x->type).text, side, side);
    int64_t channels = to_space ? dim[1] / area : dim[1], shrink = to_space ? 1 : side;
    int64_t rows = dim[2] / shrink, columns = dim[3] / shrink;
    ab_type cut = {x->type.dtype, AXIS_COUNT, {dim[0], channels, rows, side, columns, side}};
    ab_expect_valid(g, &cut);
    ab_type deep = ab_type_permuted(&cut, order);
    if (to_space)
        return ab_reshape(
            g, ab_untranspose(g, ab_reshape(g, x, &deep), order),
            &(ab_type){.rank = 4, .dim = {dim[0], channels, rows * side, columns * side}});
    return ab_reshape(g, ab_transpose(g, ab_reshape(g, x, &cut), order),
                      &(ab_type){.rank = 4, .dim = {dim[0], channels * area, rows, columns}});
}

static ab_value *lower_col2im(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_expect_rank(g, x, 3, 3, "input");
    ab_ints image = ab_known_ints(c, 1, "image_shape"), block = ab_known_ints(c, 2, "block_shape");
    int count = image.count;
    AB_EXPECT(g, count > 0, "'image_shape' is empty");
    if (2 + 2 * count > AB_MAX_RANK)
        ab_raise(g, ABELE_UNSUPPORTED, "'image_shape' is %s, but at most %d axes are supported",
                 ab_list_text(image).text, AB_MAX_RANK / 2 - 1);
    int64_t sizes[AB_MAX_RANK];
    ab_take_list(g, image, "image_shape", count, 0, sizes);
    ab_slides w = ab_read_slides(c, block, "block_shape", count, AB_HAS_DILATIONS);

    // From [N, C, kernel, windows] to [N, the taps and windows of each axis, C].
    ab_type shape = {x->type.dtype, 2 + 2 * count, {x->type.dim[0], 1}};
    int order[AB_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        shape.dim[2 + i] = w.axis[i].kernel;
        shape.dim[2 + count + i] = ab_window_count(g, &w.axis[i], sizes[i]);
        order[1 + 2 * i] = 2 + i;
        order[2 + 2 * i] = 2 + count + i;
    }
    order[shape.rank - 1] = 1;
    ab_expect_valid(g, &shape);
    int64_t taps = ab_dim_product(&shape, 2, 2 + count);
    int64_t blocks = ab_dim_product(&shape, 2 + count, shape.rank);
    AB_EXPECT(g, x->type.dim[1] % taps == 0 && x->type.dim[2] == blocks,
              "'input' must have shape [N, C * %" PRId64 ", %" PRId64 "], but is %s", taps, blocks,
              ab_type_text(&x->type).text);
    shape.dim[1] = x->type.dim[1] / taps;
    ab_value *y = ab_transpose(g, ab_reshape(g, ab_widen(g, x), &shape), order);
    for (int i = 0; i < count; i++) y = ab_add_windows(g, y, 1 + i, &w.axis[i], sizes[i]);
    return ab_cast(g, ab_move_axis(g, y, 1 + count, 1), x->type.dtype);
}

static ab_value *lower_center_crop_pad(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0];
    int rank = y->type.rank;
    ab_ints axes = ab_ints_attr(c, "axes");
    ab_wrap_axes(g, axes, rank);
    ab_expect_vector(g, c->in[1], axes.given ? axes.count : rank, "shape");
    ab_ints sizes = ab_known_ints(c, 1, "shape");
    for (int i = 0; i < sizes.count; i++) {
        AB_EXPECT(g, sizes.at[i] >= 0, "'shape' is %s, but no size may be negative",
                  ab_list_text(sizes).text);
        int axis = axes.given ? ab_wrap_axis(g, axes.at[i], rank) : i;
        int64_t growth = sizes.at[i] - y->type.dim[axis];
        y = growth < 0 ? ab_slice_axis(g, y, axis, -growth / 2, sizes.at[i])
                       : ab_place_in_zeros(g, y, axis, growth / 2, sizes.at[i]);
    }
    return y;
}

const ab_operator ab_blocks_operators[] = {
    {"CenterCropPad", 18, 2, 2, 1, AB_ANY_TYPE, lower_center_crop_pad, 0},
    {"Col2Im", 18, 3, 3, 1, AB_ANY_TYPE, lower_col2im, 0},
    {"DepthToSpace", 1, 1, 1, 1, AB_ANY_TYPE, lower_blocks, TO_SPACE},
    {"SpaceToDepth", 1, 1, 1, 1, AB_ANY_TYPE, lower_blocks, TO_DEPTH},
    {0},
};
