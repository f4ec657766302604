// How each primitive carries an axis of samples from its operands to its results.
#include "passes/passes.h"
#include "passes/samples.h"

// An empty axis counts as 1, so that an empty value keeps its run.
static int64_t elements_after(const ab_type *type, int axis) {
    int64_t count = 1;
    for (int i = axis + 1; i < type->rank; i++) count *= ab_max64(type->dim[i], 1);
    return count;
}

ab_sample_axis ab_find_sample_axis(const ab_samples *s, const ab_type *type, int64_t run) {
    for (int axis = 0; run > 0 && axis < type->rank; axis++) {
        int64_t after = elements_after(type, axis), inner = run / after, size = type->dim[axis];
        if (run % after == 0 && size > 0 && size % inner == 0 && size / inner % s->batch == 0)
            return (ab_sample_axis){axis, inner};
    }
    return (ab_sample_axis){-1, 0};
}

int64_t ab_leading_run(const ab_samples *s, const ab_type *type) {
    if (type->rank == 0 || type->dim[0] % s->batch != 0) return 0;
    return type->dim[0] / s->batch * elements_after(type, 0);
}

static const ab_type *result_type(const ab_node *n) {
    return n->out_count ? &n->out->type : &n->in[0]->type;
}

static int unless(bool mixes, int axis) { return mixes ? -1 : axis; }

// The axis of the results along which each position is made alike from that position of the
// operand's axis alone, given that the two have one size. Otherwise -1.
static int carried_axis(const ab_node *n, int i, int axis) {
    const ab_attr *attr = n->attr;
    int rank = n->in[i]->type.rank, aligned = axis + result_type(n)->rank - rank;
    int along = (int)attr->index, picks = n->in_count > 1 ? n->in[1]->type.rank : 0;
    if (ab_has(n, AB_POINTWISE)) return aligned;
    if (ab_has(n, AB_REDUCES)) return unless(attr->axes & AB_AXIS(axis), axis);
    switch (n->op) {
    case AB_OP_GUARD:
    case AB_OP_CHECK_INDEX:
    case AB_OP_BITCAST:
    case AB_OP_BROADCAST: return aligned;
    case AB_OP_TRANSPOSE:
        for (int k = 0; k < rank; k++)
            if (attr->order[k] == axis) return k;
        return -1;
    case AB_OP_SLICE:
    case AB_OP_UNSLICE: return unless(attr->step[axis] != 1, axis);
    case AB_OP_CONCAT:
    case AB_OP_ARGMAX:
    case AB_OP_ARGSORT:
    case AB_OP_CUMSUM: return unless(axis == along, axis);
    case AB_OP_GATHER:
        return i == 1 ? along + axis : axis < along ? axis : unless(axis == along, aligned);
    case AB_OP_SCATTER_ADD:
    case AB_OP_SCATTER_MAX:
    case AB_OP_SCATTER_MUL:
        return unless(i == 1, axis < along ? axis : unless(axis < along + picks, aligned));
    case AB_OP_MATMUL: return unless(axis == rank - 1 - i, aligned);
    case AB_OP_CONV:
    case AB_OP_CONV_DX:
    case AB_OP_SUM_POOL_DX:
    case AB_OP_SUM_POOL:
    case AB_OP_MAX_POOL: return unless(i > 0 || axis > 0, 0);
    case AB_OP_MAX_POOL_DX: return unless(axis > 0, 0);
    case AB_OP_SOFTMAX:
    case AB_OP_LOG_SOFTMAX:
    case AB_OP_CROSS_ENTROPY: return unless(i == 0 && axis == rank - 1, axis);
    case AB_OP_ATTENTION:
    case AB_OP_ATTENTION_GRADIENTS: return unless(aligned > 0, 0);
    // Only a batch norm's statistics span the samples, and its must.
    case AB_OP_NORM: return unless(!(attr->axes & AB_AXIS(aligned)) != !attr->index, aligned);
    default: return -1;
    }
}

static bool carries(const ab_node *n, int i, int from, int to) {
    return from >= 0 && to >= 0 && carried_axis(n, i, from) == to &&
           n->in[i]->type.dim[from] == result_type(n)->dim[to];
}

bool ab_picks_own_rows(const ab_samples *s, const ab_node *n) {
    if (n->op != AB_OP_GATHER || n->attr->index != 0) return false;
    int64_t run = s->runs[n->in[0]->id];
    if (!run || run != ab_leading_run(s, &n->in[0]->type) || !ab_leading_run(s, &n->in[1]->type))
        return false;
    const int64_t *indices = ab_known(s->g, n->in[1]);
    int64_t rows = n->in[0]->type.dim[0] / s->batch;
    int64_t picks = ab_elements(&n->in[1]->type) / s->batch;
    for (int64_t i = 0; indices && i < picks * s->batch; i++)
        if (indices[i] != indices[i % picks] % rows + i / picks * rows) return false;
    return indices != NULL;
}

int64_t ab_node_run(const ab_samples *s, const ab_node *n) {
    const ab_type *result = result_type(n);
    if (ab_picks_own_rows(s, n)) return ab_leading_run(s, result);
    for (int i = 0; i < n->in_count; i++) {
        int64_t run = s->runs[n->in[i]->id];
        if (n->op == AB_OP_RESHAPE) return ab_find_sample_axis(s, result, run).axis < 0 ? 0 : run;
        ab_sample_axis from = ab_find_sample_axis(s, &n->in[i]->type, run);
        int to = from.axis < 0 ? -1 : carried_axis(n, i, from.axis);
        if (carries(n, i, from.axis, to)) return from.inner * elements_after(result, to);
    }
    return 0;
}

int64_t ab_operand_run(const ab_samples *s, const ab_node *n, int i, int64_t run) {
    if (n->op == AB_OP_RESHAPE) return run;
    const ab_type *operand = &n->in[i]->type;
    ab_sample_axis to = ab_find_sample_axis(s, result_type(n), run);
    for (int axis = 0; axis < operand->rank; axis++)
        if (carries(n, i, axis, to.axis)) return to.inner * elements_after(operand, axis);
    return 0;
}

int64_t ab_result_run(const ab_samples *s, const ab_node *n, int k, int64_t run) {
    ab_sample_axis first = ab_find_sample_axis(s, &n->out->type, run);
    if (first.axis < 0 || ab_is_batch_statistic(n, k)) return 0;
    return first.inner * elements_after(&n->out[k].type, first.axis);
}
