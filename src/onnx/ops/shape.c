// Operators that rearrange or repeat a whole tensor.
#include "onnx/lower/call.h"

static ab_value *lower_identity(ab_graph *g, ab_call *c) {
    (void)g;
    return c->in[0];
}

static ab_value *lower_reshape(ab_graph *g, ab_call *c) {
    const ab_type *from = &c->in[0]->type;
    ab_ints asked = ab_known_ints(c, 1, "shape");
    ab_type to = ab_listed_shape(g, from->dtype, asked);
    bool zero_copies = c->opset < 14 || !ab_flag_attr(c, "allowzero", false), sound = true;
    int open = -1;
    for (int i = 0; i < to.rank; i++) {
        if (to.dim[i] == 0 && zero_copies) {
            sound &= i < from->rank;
            to.dim[i] = from->dim[i];
        } else if (to.dim[i] == -1 && open < 0) {
            open = i;
            to.dim[i] = 1;
        }
    }
    sound = sound && ab_type_check(&to, NULL) == ABELE_OK;
    if (sound && open >= 0) {
        int64_t others = ab_elements(&to);
        sound = others > 0;
        if (sound) to.dim[open] = ab_elements(from) / others;
    }
    AB_EXPECT(g, sound && ab_elements(&to) == ab_elements(from), "cannot reshape %s to %s",
              ab_shape_text(from).text, ab_list_text(asked).text);
    return ab_reshape(g, c->in[0], &to);
}

static ab_value *lower_flatten(ab_graph *g, ab_call *c) {
    int rank = c->in[0]->type.rank;
    int64_t axis = ab_int_attr(c, "axis", 1);
    return ab_flatten(g, c->in[0], axis == rank ? rank : ab_wrap_axis(g, axis, rank));
}

static ab_value *lower_squeeze(ab_graph *g, ab_call *c) {
    const ab_type *type = &c->in[0]->type;
    ab_ints listed = ab_moved_ints(c, 13, 1, "axes");
    ab_axes axes = ab_wrap_axes(g, listed, type->rank);
    for (int i = 0; i < type->rank; i++) {
        if (!listed.count && type->dim[i] == 1) axes |= AB_AXIS(i);
        AB_EXPECT(g, type->dim[i] == 1 || !(axes & AB_AXIS(i)),
                  "axis %d of shape %s does not have size 1", i, ab_shape_text(type).text);
    }
    return ab_squeeze(g, c->in[0], axes);
}

static ab_value *lower_unsqueeze(ab_graph *g, ab_call *c) {
    const ab_type *from = &c->in[0]->type;
    ab_ints listed = ab_moved_ints(c, 13, 1, "axes");
    AB_EXPECT(g, listed.given, "'axes' is missing");
    if (listed.count > AB_MAX_RANK - from->rank)
        ab_raise(g, ABELE_UNSUPPORTED, "%d more axes take shape %s past rank %d", listed.count,
                 ab_shape_text(from).text, AB_MAX_RANK);
    ab_type to = {.rank = from->rank + listed.count};
    ab_axes axes = ab_wrap_axes(g, listed, to.rank);
    for (int i = 0, next = 0; i < to.rank; i++)
        to.dim[i] = axes & AB_AXIS(i) ? 1 : from->dim[next++];
    return ab_reshape(g, c->in[0], &to);
}

static ab_value *lower_transpose(ab_graph *g, ab_call *c) {
    int rank = c->in[0]->type.rank, order[AB_MAX_RANK] = {0};
    ab_ints perm = ab_ints_attr(c, "perm");
    AB_EXPECT(g, !perm.given || ab_wrap_axes(g, perm, rank) == AB_AXES(0, rank),
              "'perm' is %s, but the input has rank %d", ab_list_text(perm).text, rank);
    for (int i = 0; i < rank; i++)
        order[i] = perm.given ? ab_wrap_axis(g, perm.at[i], rank) : rank - 1 - i;
    return ab_transpose(g, c->in[0], order);
}

static ab_value *lower_expand(ab_graph *g, ab_call *c) {
    ab_value *x = c->in[0];
    ab_type asked = ab_listed_shape(g, x->type.dtype, ab_known_ints(c, 1, "shape"));
    ab_expect_valid(g, &asked);
    ab_type type = ab_broadcast_type(g, &x->type, &asked);
    return ab_broadcast(g, x, &type);
}

static ab_value *tile_axis(ab_graph *g, ab_value *x, int axis, int64_t times) {
    ab_type tiled = x->type;
    AB_EXPECT(g, times >= 0 && !__builtin_mul_overflow(tiled.dim[axis], times, &tiled.dim[axis]),
              "axis %d of shape %s cannot be repeated %" PRId64 " times", axis,
              ab_shape_text(&x->type).text, times);
    ab_expect_valid(g, &tiled);
    ab_value *blocks = ab_unsqueeze(g, ab_flatten(g, x, axis), 1);
    ab_type repeated = blocks->type;
    repeated.dim[1] = times;
    return ab_reshape(g, ab_broadcast(g, blocks, &repeated), &tiled);
}

static ab_value *lower_tile(ab_graph *g, ab_call *c) {
    ab_value *y = c->in[0];
    ab_ints repeats = ab_known_ints(c, 1, "repeats");
    AB_EXPECT(g, repeats.count == y->type.rank, "'repeats' is %s, but the input has rank %d",
              ab_list_text(repeats).text, y->type.rank);
    for (int axis = repeats.count - 1; axis >= 0; axis--)
        if (repeats.at[axis] != 1) y = tile_axis(g, y, axis, repeats.at[axis]);
    return y;
}

const ab_operator ab_shape_operators[] = {
    {"Expand", 8, 2, 2, 1, AB_ANY_TYPE, lower_expand, 0},
    {"Flatten", 1, 1, 1, 1, AB_ANY_TYPE, lower_flatten, 0},
    {"Identity", 1, 1, 1, 1, AB_ANY_TYPE | AB_TAKES_SEQUENCES, lower_identity, 0},
    {"Reshape", 5, 2, 2, 1, AB_ANY_TYPE, lower_reshape, 0},
    {"Squeeze", 1, 1, 2, 1, AB_ANY_TYPE, lower_squeeze, 0},
    {"Tile", 6, 2, 2, 1, AB_ANY_TYPE, lower_tile, 0},
    {"Transpose", 1, 1, 1, 1, AB_ANY_TYPE, lower_transpose, 0},
    {"Unsqueeze", 1, 1, 2, 1, AB_ANY_TYPE, lower_unsqueeze, 0},
    {0},
};
