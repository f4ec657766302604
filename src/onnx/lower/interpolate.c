#include "onnx/lower/interpolate.h"

#include <math.h>

// So many taps are gathered one by one, and added in one sweep with no reduction.
#define FEW_TAPS 8

static ab_value *at_most(ab_graph *g, ab_value *x, ab_value *y) {
    return ab_binary(g, AB_OP_LE, x, y);
}

static ab_value *with_last_axis(ab_graph *g, ab_value *x) {
    return ab_unsqueeze(g, x, x->type.rank);
}

ab_value *ab_hold_within(ab_graph *g, ab_value *x, double low, double high) {
    x = ab_fill_where(g, at_most(g, x, ab_number(g, x, low)), low, x);
    return ab_fill_where(g, at_most(g, ab_number(g, x, high), x), high, x);
}

ab_value *ab_round_to(ab_graph *g, ab_value *x, abele_dtype dtype) {
    if (!ab_is_integer(dtype)) return ab_cast(g, x, dtype);
    bool has_sign = !ab_is_unsigned(dtype);
    double end = ldexp(1, 8 * (int)abele_dtype_size(dtype) - has_sign);
    x = ab_unary(g, AB_OP_ROUND, ab_cast(g, x, ABELE_FLOAT64));
    return ab_cast(g, ab_hold_within(g, x, has_sign ? -end : 0, floor(nextafter(end, 0))), dtype);
}

// ---- Weights ----

static ab_value *whole_part(ab_graph *g, ab_value *coordinates) {
    return ab_unary(g, AB_OP_FLOOR, ab_unary(g, AB_OP_DETACH, coordinates));
}

static ab_value *fraction(ab_graph *g, ab_value *coordinates) {
    return with_last_axis(g, ab_sub(g, coordinates, whole_part(g, coordinates)));
}

static ab_value *offsets(ab_graph *g, int64_t reach, abele_dtype dtype) {
    return ab_cast(g, ab_shift(g, ab_table_positions(g, 2 * reach), (double)(1 - reach)), dtype);
}

ab_value *ab_neighbours(ab_graph *g, ab_value *coordinates, int64_t reach) {
    ab_value *below = with_last_axis(g, whole_part(g, coordinates));
    return ab_add(g, below, offsets(g, reach, below->type.dtype));
}

ab_value *ab_neighbour_distances(ab_graph *g, ab_value *coordinates, int64_t reach) {
    ab_value *part = fraction(g, coordinates);
    return ab_unary(g, AB_OP_ABS, ab_sub(g, offsets(g, reach, part->type.dtype), part));
}

ab_value *ab_linear_weights(ab_graph *g, ab_value *coordinates) {
    ab_value *part = fraction(g, coordinates);
    ab_value *is_lower = ab_equals(g, ab_iota(g, ABELE_INT64, 2), 0);
    return ab_where(g, is_lower, ab_one_minus(g, part), part);
}

ab_value *ab_cubic_weight(ab_graph *g, ab_value *d, double a) {
    ab_value *square = ab_mul(g, d, d), *rest = ab_shift(g, d, -2);
    ab_value *near = ab_shift(g, ab_mul(g, ab_shift(g, ab_scale(g, d, a + 2), -a - 3), square), 1);
    ab_value *far = ab_scale(g, ab_mul(g, ab_shift(g, d, -1), ab_mul(g, rest, rest)), a);
    far = ab_mask(g, ab_is_negative(g, rest), far);
    return ab_where(g, at_most(g, d, ab_number(g, d, 1)), near, far);
}

// ---- Taps ----

// Only integers are held exactly, whatever the size and even after NaN.
ab_taps ab_edge_taps(ab_graph *g, ab_value *positions, ab_value *weight, int64_t size) {
    ab_value *index = ab_cast(g, ab_hold_within(g, positions, 0, (double)size), ABELE_INT64);
    return (ab_taps){ab_hold_within(g, index, 0, (double)(size - 1)), weight};
}

ab_taps ab_inner_taps(ab_graph *g, ab_value *positions, ab_value *weight, int64_t size) {
    ab_value *inside = ab_is_within(g, positions, 0, (double)(size - 1));
    return ab_edge_taps(g, positions, ab_mask(g, inside, weight), size);
}

ab_taps ab_linear_taps(ab_graph *g, ab_value *coordinates, int64_t size) {
    ab_value *places = ab_neighbours(g, coordinates, 1);
    return ab_inner_taps(g, places, ab_linear_weights(g, coordinates), size);
}

ab_taps ab_single_taps(ab_graph *g, ab_value *indices, abele_dtype dtype) {
    indices = with_last_axis(g, indices);
    return (ab_taps){indices, ab_broadcast(g, ab_scalar(g, dtype, 1), &indices->type)};
}

static ab_value *each_pair(ab_graph *g, ab_op op, ab_value *outer, ab_value *inner) {
    inner = ab_unsqueeze(g, inner, inner->type.rank - 1);
    ab_value *pairs = ab_binary(g, op, with_last_axis(g, outer), inner);
    ab_type shape = pairs->type;
    shape.rank--;
    shape.dim[shape.rank - 1] *= shape.dim[shape.rank];
    return ab_reshape(g, pairs, &shape);
}

ab_taps ab_pair_taps(ab_graph *g, ab_taps outer, ab_taps inner, int64_t inner_size) {
    ab_value *starts = ab_scale(g, outer.index, (double)inner_size);
    return (ab_taps){each_pair(g, AB_OP_ADD, starts, inner.index),
                     each_pair(g, AB_OP_MUL, outer.weight, inner.weight)};
}

static ab_value *weighted(ab_graph *g, ab_value *x, ab_taps taps, int axis) {
    ab_value *weight = ab_cast(g, taps.weight, x->type.dtype);
    for (int i = axis + 1; i < x->type.rank; i++) weight = with_last_axis(g, weight);
    return ab_mul(g, ab_gather(g, x, taps.index, axis), weight);
}

ab_value *ab_blend(ab_graph *g, ab_value *x, ab_taps taps, int axis) {
    int last = taps.index->type.rank - 1;
    int64_t count = taps.index->type.dim[last];
    ab_value *sum = NULL;
    for (int64_t i = 0; count <= FEW_TAPS && i < count; i++) {
        ab_taps one = {ab_slice_axis(g, taps.index, last, i, 1),
                       ab_slice_axis(g, taps.weight, last, i, 1)};
        ab_value *term = weighted(g, x, one, axis);
        sum = sum ? ab_add(g, sum, term) : term;
    }
    if (!sum) sum = ab_sum(g, weighted(g, x, taps, axis), AB_AXIS(axis + last));
    return ab_squeeze(g, sum, AB_AXIS(axis + last));
}

ab_value *ab_pixel_rows(ab_graph *g, ab_value *image) {
    int last = image->type.rank - 1;
    return ab_flatten(g, ab_move_axis(g, image, 1, last), last);
}
