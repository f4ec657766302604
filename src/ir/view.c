#include "ir/view.h"

#include <stdlib.h>

bool ab_merge_axes(const ab_type *type, const int64_t *stride, int from, int to, int64_t *merged) {
    int64_t count = 1;
    *merged = 1;
    for (int i = to - 1; i >= from; i--) {
        if (type->dim[i] <= 1) continue;
        if (count == 1) *merged = stride[i];
        if (stride[i] != *merged * count) return false;
        count *= type->dim[i];
    }
    return true;
}

// Pairs off the shortest runs of axes that hold equally many elements. Each run of the operand
// must be one strided axis, which the result's run then divides.
static bool reshape_strides(const ab_type *in, const int64_t *from, const ab_type *out,
                            int64_t *to) {
    ab_dense_strides(out, NULL, to);
    if (ab_elements(in) <= 1) return true;
    for (int i = 0, j = 0; i < in->rank && j < out->rank;) {
        int first_i = i, first_j = j;
        int64_t have = in->dim[i++], want = out->dim[j++], step;
        while (have != want) {
            if (have < want)
                have *= in->dim[i++];
            else
                want *= out->dim[j++];
        }
        if (!ab_merge_axes(in, from, first_i, i, &step)) return false;
        for (int k = j - 1; k >= first_j; step *= out->dim[k--]) to[k] = step;
    }
    return true;
}

void ab_broadcast_strides(const ab_type *type, const int64_t *from, int rank, int64_t *to) {
    int added = rank - type->rank;
    for (int i = 0; i < rank; i++)
        to[i] = i < added || type->dim[i - added] == 1 ? 0 : from[i - added];
}

bool ab_view_strides(const ab_node *n, const int64_t *from, int64_t *to, int64_t *offset) {
    const ab_type *in = &n->in[0]->type, *out = &n->out->type;
    *offset = 0;
    if (n->op == AB_OP_RESHAPE) return reshape_strides(in, from, out, to);
    if (n->op == AB_OP_BROADCAST) ab_broadcast_strides(in, from, out->rank, to);
    for (int i = 0; n->op == AB_OP_TRANSPOSE && i < out->rank; i++) to[i] = from[n->attr->order[i]];
    for (int i = 0; n->op == AB_OP_SLICE && i < out->rank; i++) {
        to[i] = out->dim[i] > 1 ? from[i] * n->attr->step[i] : from[i];
        if (ab_elements(out) > 0) *offset += from[i] * n->attr->start[i];
    }
    return true;
}

bool ab_is_dense(const ab_type *type, const int64_t *stride, const int *order) {
    int64_t dense[AB_MAX_RANK];
    ab_dense_strides(type, order, dense);
    for (int i = 0; i < type->rank; i++)
        if (type->dim[i] > 1 && stride[i] != dense[i]) return ab_elements(type) == 0;
    return true;
}

void ab_stride_order(const ab_type *type, const int64_t *stride, int *order) {
    int64_t key[AB_MAX_RANK];
    for (int i = 0; i < type->rank; i++) {
        key[i] = type->dim[i] == 1 ? INT64_MAX : llabs(stride[i]);
        int at = i;
        for (; at > 0 && key[order[at - 1]] < key[i]; at--) order[at] = order[at - 1];
        order[at] = i;
    }
}

void ab_fixed_order(const ab_node *n, int operand, int *order) {
    int rank = operand < 0 ? n->out->type.rank : n->in[operand]->type.rank;
    bool filter = n->op == AB_OP_CONV_DW
                      ? operand < 0
                      : operand == 1 && (n->op == AB_OP_CONV || n->op == AB_OP_CONV_DX);
    bool channels_last = ab_ops[n->op].layout == AB_IMAGES && !filter;
    for (int i = 0; i < rank; i++)
        order[i] = !channels_last || i == 0 ? i : i + 1 < rank ? i + 1 : 1;
}

bool ab_is_broadcast(const ab_type *type, const int64_t *stride) {
    for (int i = 0; i < type->rank; i++)
        if (type->dim[i] > 1 && stride[i] == 0) return true;
    return false;
}
