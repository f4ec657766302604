// Each axis of a node's operands and results has a label, as in an einsum. Axes of one label are
// cut together.
#include "passes/cuts.h"

#include "ir/build.h"
#include "ir/view.h"

enum { WHOLE = -1, INNER_PRODUCT = AB_MAX_RANK };

static const ab_type *type_at(const ab_node *n, int slot) {
    return slot < n->in_count ? &n->in[slot]->type : &n->out[slot - n->in_count].type;
}

static int unless(bool mixes, int label) { return mixes ? WHOLE : label; }

// The labels are the axes of the gathered value, which is the result or the first operand.
static int indexing_label(const ab_node *n, int slot, int axis) {
    int along = (int)n->attr->index, table = n->op == AB_OP_GATHER ? 0 : 2;
    if (slot == 1) return along + axis;
    if (slot != table || axis < along) return axis;
    return unless(axis == along, axis + n->in[1]->type.rank - 1);
}

static int matmul_label(const ab_node *n, int slot, int axis) {
    int rank = type_at(n, slot)->rank;
    if (slot < 2 && axis == rank - 1 - slot) return INNER_PRODUCT;
    return axis + n->out->type.rank - rank;
}

static int label_of(const ab_node *n, int slot, int axis) {
    const ab_attr *attr = n->attr;
    int from_end = type_at(n, slot)->rank - 1 - axis;
    if (ab_has(n, AB_POINTWISE)) return from_end;
    if (ab_has(n, AB_REDUCES)) return axis;
    switch (n->op) {
    case AB_OP_GUARD:
    case AB_OP_CHECK_INDEX:
    case AB_OP_BITCAST:
    case AB_OP_BROADCAST: return from_end;
    case AB_OP_TRANSPOSE: return slot == 0 ? axis : attr->order[axis];
    case AB_OP_SLICE:
    case AB_OP_UNSLICE:
        return unless(attr->step[axis] != 1 || n->in[0]->type.dim[axis] != n->out->type.dim[axis],
                      axis);
    case AB_OP_CONCAT:
    case AB_OP_ARGMAX:
    case AB_OP_ARGSORT:
    case AB_OP_CUMSUM: return unless(axis == attr->index, axis);
    case AB_OP_GATHER:
    case AB_OP_SCATTER_ADD: return indexing_label(n, slot, axis);
    case AB_OP_MATMUL: return matmul_label(n, slot, axis);
    case AB_OP_CONV:
    case AB_OP_CONV_DX: return unless(slot == 1 || axis > 0, 0);
    case AB_OP_CONV_DW: return unless(slot == 2 || axis > 0, 0);
    case AB_OP_SUM_POOL:
    case AB_OP_SUM_POOL_DX:
    case AB_OP_MAX_POOL:
    case AB_OP_MAX_POOL_DX: return unless(axis > 0, 0);
    case AB_OP_SOFTMAX:
    case AB_OP_LOG_SOFTMAX: return unless(from_end == 0, axis);
    case AB_OP_CROSS_ENTROPY: return unless(slot == 0 && from_end == 0, axis);
    case AB_OP_NORM:
        return unless(attr->axes & AB_AXIS(n->out->type.rank - 1 - from_end), from_end);
    case AB_OP_ATTENTION:
    case AB_OP_ATTENTION_GRADIENTS: return unless(from_end != 3, 0);
    default: return WHOLE;
    }
}

ab_op ab_joining_op(const ab_node *n) {
    return n->op == AB_OP_LARGEST ? AB_OP_MAX : n->op == AB_OP_PRODUCT ? AB_OP_MUL : AB_OP_ADD;
}

// Each part of a scatter is a whole table, which may be more than all that is scattered.
static bool gives_parts(const ab_node *n) {
    if (n->out->type.dtype == ABELE_BOOL) return n->op == AB_OP_LARGEST;
    if (n->op == AB_OP_SCATTER_ADD)
        return 4 * ab_elements(&n->out->type) <= ab_elements(&n->in[0]->type);
    return ab_has(n, AB_REDUCES) || n->op == AB_OP_MATMUL || n->op == AB_OP_CONV_DW;
}

static int64_t elements_after(const ab_type *type, int axis) {
    return ab_dim_product(type, axis + 1, type->rank);
}

// Items keep their row-major positions.
static ab_cut reshaped(const ab_type *from, ab_cut cut, const ab_type *to) {
    int64_t run = cut.inner * elements_after(from, cut.axis);
    for (int axis = 0; axis < to->rank; axis++) {
        int64_t after = elements_after(to, axis);
        if (run % after == 0 && to->dim[axis] % (run / after * cut.count) == 0)
            return (ab_cut){cut.count, run / after, axis};
    }
    return (ab_cut){0};
}

bool ab_cut_node(const ab_node *n, int slot, ab_cut cut, ab_cut *slots) {
    int count = n->in_count + n->out_count;
    for (int i = 0; i < count; i++)
        if (ab_elements(type_at(n, i)) == 0 || type_at(n, i)->rank == AB_MAX_RANK) return false;
    if (n->op == AB_OP_RESHAPE) {
        slots[slot] = cut;
        slots[1 - slot] = reshaped(type_at(n, slot), cut, type_at(n, 1 - slot));
        return slots[1 - slot].count > 0;
    }
    int label = label_of(n, slot, cut.axis);
    if (label == WHOLE) return false;
    for (int i = 0; i < count; i++) {
        const ab_type *type = type_at(n, i);
        slots[i] = (ab_cut){0};
        for (int axis = 0; axis < type->rank; axis++)
            if (type->dim[axis] > 1 && label_of(n, i, axis) == label)
                slots[i] = (ab_cut){cut.count, cut.inner, axis};
        if (i >= n->in_count && !slots[i].count && !gives_parts(n)) return false;
    }
    return true;
}

// ---- Pieces ----

static ab_type piece_type(const ab_type *whole, ab_cut cut, int64_t items) {
    ab_type type = *whole;
    type.dim[cut.axis] = whole->dim[cut.axis] / cut.count * items;
    return type;
}

// The type of a piece with the repeats, if there are any, on an axis of their own. The items then
// lie along *axis.
static ab_type split_type(ab_graph *g, const ab_type *whole, ab_cut cut, int64_t items, int *axis) {
    int64_t repeats = whole->dim[cut.axis] / (cut.count * cut.inner);
    ab_type type = repeats > 1 ? ab_insert_dim(g, whole, cut.axis, repeats) : *whole;
    *axis = cut.axis + (repeats > 1);
    type.dim[*axis] = items * cut.inner;
    return type;
}

ab_value *ab_take_piece(ab_graph *g, ab_value *x, ab_cut cut, ab_piece piece) {
    int axis;
    ab_type split = split_type(g, &x->type, cut, cut.count, &axis);
    ab_type type = piece_type(&x->type, cut, piece.count);
    ab_value *part = ab_slice_axis(g, ab_reshape(g, x, &split), axis, piece.first * cut.inner,
                                   piece.count * cut.inner);
    return ab_reshape(g, part, &type);
}

ab_value *ab_join_pieces(ab_graph *g, const ab_type *whole, ab_cut cut, ab_value *const *pieces,
                         int count) {
    ab_value **parts = AB_ALLOC(g, ab_value *, (size_t)count);
    int axis = cut.axis;
    for (int i = 0; i < count; i++) {
        int64_t items = pieces[i]->type.dim[cut.axis] / (whole->dim[cut.axis] / cut.count);
        ab_type split = split_type(g, whole, cut, items, &axis);
        parts[i] = ab_reshape(g, pieces[i], &split);
    }
    return ab_reshape(g, ab_concat(g, parts, count, axis), whole);
}

// It draws what the whole would have drawn at its positions.
static ab_value *random_piece(ab_graph *g, const ab_node *n, ab_value *key, ab_cut cut,
                              ab_piece piece) {
    int axis;
    ab_attr attr = *n->attr;
    const ab_type *whole = &n->out->type;
    int64_t step[AB_MAX_RANK];
    ab_dense_strides(whole, NULL, step);
    for (int i = 0; i < whole->rank; i++)
        if (n->attr->step[i]) step[i] = n->attr->step[i];
    attr.type = split_type(g, whole, cut, piece.count, &axis);
    for (int i = 0; i < whole->rank; i++)
        attr.step[i < cut.axis ? i : i + axis - cut.axis] = step[i];
    if (axis > cut.axis) attr.step[cut.axis] = step[cut.axis] * cut.count * cut.inner;
    attr.start[0] += piece.first * cut.inner * step[cut.axis];
    ab_type type = piece_type(whole, cut, piece.count);
    return ab_reshape(g, AB_EMIT(g, AB_OP_RANDOM, &attr, key), &type);
}

void ab_emit_piece(ab_graph *g, const ab_node *n, ab_value *const *in, ab_cut cut, ab_piece piece,
                   ab_value **results) {
    if (n->op == AB_OP_RANDOM) {
        results[0] = random_piece(g, n, in[0], cut, piece);
        return;
    }
    ab_node *part;
    if (cut.count && n->attr->type.rank) {
        ab_attr attr = *n->attr;
        attr.type = piece_type(&attr.type, cut, piece.count);
        part = ab_emit(g, n->op, in, n->in_count, &attr);
    } else {
        part = ab_emit_like(g, n, in);
    }
    for (int k = 0; k < n->out_count; k++) results[k] = &part->out[k];
}
