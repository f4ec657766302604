// Building views and other rearrangements. Views that undo each other cancel as they are made,
// which is how a weight that is stored transposed reaches its kernel as it lies.
#include "ir/build.h"

#define EXPECT_AXIS(g, type, axis, count)                                                          \
    AB_EXPECT(g, (axis) >= 0 && (axis) < (count), "axis %d is outside %s", axis,                   \
              ab_type_text(type).text)

ab_type ab_broadcast_type(ab_graph *g, const ab_type *a, const ab_type *b) {
    const ab_type *shorter = a->rank < b->rank ? a : b;
    ab_type joint = a->rank < b->rank ? *b : *a;
    joint.dtype = a->dtype;
    int64_t *dim = joint.dim + (joint.rank - shorter->rank);
    for (int i = 0; i < shorter->rank; i++) {
        AB_EXPECT(g, dim[i] == shorter->dim[i] || dim[i] == 1 || shorter->dim[i] == 1,
                  "the shapes %s and %s do not broadcast", ab_shape_text(a).text,
                  ab_shape_text(b).text);
        if (dim[i] == 1) dim[i] = shorter->dim[i];
    }
    return joint;
}

ab_type ab_insert_dim(ab_graph *g, const ab_type *type, int axis, int64_t size) {
    if (type->rank >= AB_MAX_RANK)
        ab_raise(g, ABELE_UNSUPPORTED, "%s can take no more axes: the limit is %d",
                 ab_type_text(type).text, AB_MAX_RANK);
    EXPECT_AXIS(g, type, axis, type->rank + 1);
    ab_type longer = *type;
    for (int i = longer.rank++; i > axis; i--) longer.dim[i] = longer.dim[i - 1];
    longer.dim[axis] = size;
    return longer;
}

static ab_attr shaped(const ab_value *x, const ab_type *shape) {
    ab_attr attr = {.type = *shape};
    attr.type.dtype = x->type.dtype;
    return attr;
}

ab_value *ab_reshape(ab_graph *g, ab_value *x, const ab_type *shape) {
    if (ab_same_shape(&x->type, shape)) return x;
    ab_attr attr = shaped(x, shape);
    ab_value *y = AB_EMIT(g, AB_OP_RESHAPE, &attr, x);
    return x->node->op == AB_OP_RESHAPE && ab_same_shape(&x->node->in[0]->type, shape)
               ? x->node->in[0]
               : y;
}

ab_value *ab_unsqueeze(ab_graph *g, ab_value *x, int axis) {
    ab_type shape = ab_insert_dim(g, &x->type, axis, 1);
    return ab_reshape(g, x, &shape);
}

ab_value *ab_squeeze(ab_graph *g, ab_value *x, ab_axes axes) {
    ab_type shape = {0};
    for (int i = 0; i < x->type.rank; i++) {
        if (!(axes & AB_AXIS(i))) shape.dim[shape.rank++] = x->type.dim[i];
        AB_EXPECT(g, !(axes & AB_AXIS(i)) || x->type.dim[i] == 1,
                  "axis %d of %s cannot be squeezed", i, ab_type_text(&x->type).text);
    }
    return ab_reshape(g, x, &shape);
}

ab_value *ab_flatten(ab_graph *g, ab_value *x, int axis) {
    const ab_type *t = &x->type;
    EXPECT_AXIS(g, t, axis, t->rank + 1);
    ab_type shape = {t->dtype, 2, {ab_dim_product(t, 0, axis), ab_dim_product(t, axis, t->rank)}};
    return ab_reshape(g, x, &shape);
}

ab_value *ab_broadcast(ab_graph *g, ab_value *x, const ab_type *shape) {
    if (ab_same_shape(&x->type, shape)) return x;
    ab_attr attr = shaped(x, shape);
    return AB_EMIT(g, AB_OP_BROADCAST, &attr, x);
}

ab_value *ab_transpose(ab_graph *g, ab_value *x, const int *order) {
    bool twice = x->node->op == AB_OP_TRANSPOSE, moves = false;
    ab_attr attr = {0};
    for (int i = 0; i < x->type.rank; i++) {
        EXPECT_AXIS(g, &x->type, order[i], x->type.rank);
        attr.order[i] = twice ? x->node->attr->order[order[i]] : order[i];
        moves |= attr.order[i] != i;
    }
    if (twice) x = x->node->in[0];
    return moves ? AB_EMIT(g, AB_OP_TRANSPOSE, &attr, x) : x;
}

ab_value *ab_untranspose(ab_graph *g, ab_value *x, const int *order) {
    int inverse[AB_MAX_RANK] = {0};
    for (int i = 0; i < x->type.rank; i++) inverse[order[i]] = i;
    return ab_transpose(g, x, inverse);
}

ab_value *ab_move_axis(ab_graph *g, ab_value *x, int from, int to) {
    EXPECT_AXIS(g, &x->type, from, x->type.rank);
    EXPECT_AXIS(g, &x->type, to, x->type.rank);
    int order[AB_MAX_RANK] = {0};
    for (int i = 0; i < x->type.rank; i++) {
        int other = i - (i > to);
        order[i] = i == to ? from : other + (other >= from);
    }
    return ab_transpose(g, x, order);
}

static ab_value *strided_part(ab_graph *g, ab_op op, ab_value *x, const ab_type *shape,
                              const int64_t *start, const int64_t *step) {
    ab_attr attr = shaped(x, shape);
    bool whole = ab_same_shape(&x->type, shape);
    for (int i = 0; i < x->type.rank; i++) {
        attr.start[i] = start[i];
        attr.step[i] = step[i];
        whole &= start[i] == 0 && step[i] == 1;
    }
    return whole ? x : AB_EMIT(g, op, &attr, x);
}

ab_value *ab_slice(ab_graph *g, ab_value *x, const ab_type *shape, const int64_t *start,
                   const int64_t *step) {
    return strided_part(g, AB_OP_SLICE, x, shape, start, step);
}

ab_value *ab_unslice(ab_graph *g, ab_value *x, const ab_type *shape, const int64_t *start,
                     const int64_t *step) {
    return strided_part(g, AB_OP_UNSLICE, x, shape, start, step);
}

static ab_value *slice_one(ab_graph *g, ab_value *x, int axis, int64_t first, int64_t count,
                           int64_t stride) {
    EXPECT_AXIS(g, &x->type, axis, x->type.rank);
    int64_t start[AB_MAX_RANK] = {0}, step[AB_MAX_RANK] = {0};
    for (int i = 0; i < x->type.rank; i++) step[i] = 1;
    ab_type shape = x->type;
    shape.dim[axis] = count;
    start[axis] = first;
    step[axis] = stride;
    return ab_slice(g, x, &shape, start, step);
}

ab_value *ab_slice_axis(ab_graph *g, ab_value *x, int axis, int64_t start, int64_t count) {
    return slice_one(g, x, axis, start, count, 1);
}

ab_value *ab_flip(ab_graph *g, ab_value *x, int axis) {
    EXPECT_AXIS(g, &x->type, axis, x->type.rank);
    return slice_one(g, x, axis, x->type.dim[axis] - 1, x->type.dim[axis], -1);
}

ab_value *ab_concat(ab_graph *g, ab_value *const *parts, int count, int axis) {
    ab_value *joined = ab_emit(g, AB_OP_CONCAT, parts, count, &(ab_attr){.index = axis})->out;
    return count == 1 ? parts[0] : joined;
}
