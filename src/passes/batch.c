// Running a model that was exported for one sample on many. Its constants may assume a batch of 1
// anywhere, so it is lowered as written, and each primitive is then applied to every sample.
//
// A value of shape [d, ...] is held "merged", as [size * d, ...]. Most nodes leave the first axis
// alone and work on that form unchanged. Others work on the "split" form, [size, d, ...], and the
// rest run in a loop over the samples.
#include "ir/attention.h"
#include "passes/batcher.h"
#include "passes/passes.h"

bool ab_reads_samples(const ab_node *n, const bool *values, const bool *inputs) {
    bool any = n->op == AB_OP_RANDOM || (n->op == AB_OP_INPUT && inputs[n->attr->index]);
    for (int i = 0; i < n->in_count; i++) any |= values[n->in[i]->id];
    return any;
}

ab_type ab_merged_type(const ab_batcher *b, const ab_type *type) {
    ab_type merged = ab_insert_dim(b->g, type, 0, b->size);
    ab_expect_valid(b->g, &merged);
    if (type->rank == 0) return merged;
    merged = *type;
    merged.dim[0] *= b->size;
    return merged;
}

// The split form, with axes of size 1 added until one sample has `rank` axes. A value that all
// samples share is left to broadcast.
static ab_value *aligned(const ab_batcher *b, ab_value *x, int rank) {
    if (!ab_is_batched(b, x)) return ab_resolve(x);
    ab_type shape = x->type;
    while (shape.rank < rank) shape = ab_insert_dim(b->g, &shape, 0, 1);
    shape = ab_insert_dim(b->g, &shape, 0, b->size);
    return ab_reshape(b->g, ab_resolve(x), &shape);
}

ab_value *ab_split_form(const ab_batcher *b, ab_value *x) {
    ab_type shape = ab_insert_dim(b->g, &x->type, 0, b->size);
    return ab_broadcast(b->g, aligned(b, x, x->type.rank), &shape);
}

ab_value *ab_merged_form(const ab_batcher *b, ab_value *x) {
    ab_type shape = ab_merged_type(b, &x->type);
    return ab_reshape(b->g, ab_split_form(b, x), &shape);
}

// Whether broadcasting the operands to `shape` pairs each sample with itself in the merged form.
static bool broadcasts_merged(const ab_batcher *b, const ab_node *n, const ab_type *shape) {
    for (int i = 0; i < n->in_count; i++) {
        const ab_type *type = &n->in[i]->type;
        bool leading = type->rank == shape->rank && type->rank > 0;
        if (ab_is_batched(b, n->in[i]) ? !leading || type->dim[0] != shape->dim[0]
                                       : leading && type->dim[0] != 1)
            return false;
    }
    return true;
}

static bool works_merged(const ab_batcher *b, const ab_node *n) {
    for (int k = 0; n->op == AB_OP_OWN_GRADIENT && k < n->out_count; k++)
        if (!ab_is_batched(b, n->in[k]))
            ab_raise(b->g, ABELE_UNSUPPORTED,
                     "all samples share a result with a gradient of its own, so the model takes "
                     "only batches of 1");
    if (ab_ops[n->op].outputs < 0) return n->op == AB_OP_OWN_GRADIENT;
    const ab_type *first = &n->in[0]->type;
    bool only_first = true;
    for (int i = 1; i < n->in_count; i++) only_first &= !ab_is_batched(b, n->in[i]);
    if (n->op == AB_OP_SURROGATE)
        return ab_is_batched(b, n->in[0]) && !only_first && first->rank > 0;
    if (ab_has(n, AB_POINTWISE)) return broadcasts_merged(b, n, &n->out->type);
    if (ab_has(n, AB_REDUCES)) return first->rank > 0 && !(n->attr->axes & AB_AXIS(0));
    switch (n->op) {
    case AB_OP_NORM:
        return only_first && broadcasts_merged(b, n, first) &&
               (n->attr->index || !(n->attr->axes & AB_AXIS(0)));
    case AB_OP_MATMUL: return only_first && n->in[1]->type.rank == 2;
    case AB_OP_TRANSPOSE: return n->attr->order[0] == 0;
    case AB_OP_CONV:
    case AB_OP_CONV_DX:
    case AB_OP_SUM_POOL:
    case AB_OP_SUM_POOL_DX:
    case AB_OP_MAX_POOL: return only_first;
    default: return false;
    }
}

static ab_attr shifted_attr(const ab_batcher *b, const ab_node *n) {
    ab_attr attr = *n->attr;
    attr.axes <<= 1;
    if (n->op == AB_OP_CONCAT || n->op == AB_OP_ARGMAX || n->op == AB_OP_CUMSUM ||
        n->op == AB_OP_ARGSORT)
        attr.index++;
    if (attr.type.rank || ab_has(n, AB_VIEW) || n->op == AB_OP_RANDOM)
        attr.type = ab_insert_dim(b->g, &attr.type, 0, b->size);
    bool slices = n->op == AB_OP_SLICE || n->op == AB_OP_UNSLICE;
    for (int i = n->in[0]->type.rank; i >= 0 && i < AB_MAX_RANK; i--) {
        if (n->op == AB_OP_TRANSPOSE) attr.order[i] = i ? attr.order[i - 1] + 1 : 0;
        if (slices) attr.start[i] = i ? attr.start[i - 1] : 0;
        if (slices) attr.step[i] = i ? attr.step[i - 1] : 1;
    }
    return attr;
}

// Joins the leading axis of samples onto the front of what is then axis `axis`.
static ab_value *samples_into(ab_graph *g, ab_value *x, int axis) {
    x = ab_move_axis(g, x, 0, axis);
    ab_type joined = {.rank = x->type.rank - 1};
    for (int i = 0; i < joined.rank; i++)
        joined.dim[i] = ab_dim_product(&x->type, i + (i > axis), i + 1 + (i >= axis));
    return ab_reshape(g, x, &joined);
}

// Indices that differ by sample each look into their own sample's part of one long axis.
static ab_value *gather_split(const ab_batcher *b, const ab_node *n) {
    ab_graph *g = b->g;
    int axis = (int)n->attr->index;
    ab_value *x = aligned(b, n->in[0], 0), *indices = aligned(b, n->in[1], 0);
    if (!ab_is_batched(b, n->in[1]))
        return AB_EMIT(g, AB_OP_GATHER, &(ab_attr){.index = axis + 1}, x, indices);
    if (ab_is_batched(b, n->in[0])) {
        int64_t length = n->in[0]->type.dim[axis];
        ab_value *starts =
            ab_mul(g, ab_iota(g, ABELE_INT64, b->size), ab_int_scalar(g, ABELE_INT64, length));
        while (starts->type.rank < indices->type.rank) starts = ab_unsqueeze(g, starts, 1);
        indices = ab_add(g, indices, starts);
        x = samples_into(g, x, axis);
    }
    return ab_move_axis(g, AB_EMIT(g, AB_OP_GATHER, n->attr, x, indices), axis, 0);
}

// Filters that differ by sample make each sample a set of groups of one convolution.
static ab_value *conv_split(const ab_batcher *b, const ab_node *n) {
    ab_graph *g = b->g;
    ab_value *x = samples_into(g, ab_split_form(b, n->in[0]), 1);
    ab_value *w = samples_into(g, ab_split_form(b, n->in[1]), n->in[1]->type.rank - 1);
    ab_attr attr = *n->attr;
    attr.window.groups *= b->size;
    ab_type shape = ab_insert_dim(g, &n->out->type, 1, b->size);
    return ab_move_axis(g, ab_reshape(g, AB_EMIT(g, AB_OP_CONV, &attr, x, w), &shape), 1, 0);
}

// The samples join attention's own batch. A mask that is the same for all of that stays small.
static ab_value *attention_split(const ab_batcher *b, const ab_node *n) {
    ab_value *in[AB_ATTENTION_DY + 1];
    for (int i = 0; i < n->in_count; i++) {
        ab_type shape = n->in[i]->type;
        while (shape.rank < 4) shape = ab_insert_dim(b->g, &shape, 0, 1);
        in[i] = aligned(b, n->in[i], 4);
        if (ab_is_attention_mask(i) && !ab_is_batched(b, n->in[i]) && shape.dim[0] == 1) continue;
        shape.dim[0] = n->in[0]->type.dim[0];
        shape = ab_insert_dim(b->g, &shape, 0, b->size);
        in[i] = samples_into(b->g, ab_broadcast(b->g, in[i], &shape), 0);
    }
    return ab_emit_like(b->g, n, in)->out;
}

// Returns the node's first result, which the others follow.
static ab_value *emit_split(const ab_batcher *b, const ab_node *n) {
    ab_graph *g = b->g;
    if (n->op == AB_OP_RESHAPE) return ab_resolve(n->in[0]);
    if (n->op == AB_OP_GATHER) return gather_split(b, n);
    if (n->op == AB_OP_CONV) return conv_split(b, n);
    if (ab_ops[n->op].layout == AB_HEADS) return attention_split(b, n);
    if (n->op == AB_OP_NORM && n->attr->index)
        ab_raise(g, ABELE_UNSUPPORTED,
                 "this %s runs only at the batch of 1 that the model was exported with",
                 ab_ops[n->op].name);
    bool broadcasts = (ab_has(n, AB_POINTWISE) && n->op != AB_OP_SURROGATE) ||
                      n->op == AB_OP_BROADCAST || n->op == AB_OP_MATMUL;
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++)
        in[i] = broadcasts || (n->op == AB_OP_NORM && i > 0)
                    ? aligned(b, n->in[i], n->out->type.rank)
                    : ab_split_form(b, n->in[i]);
    if (n->op == AB_OP_MATMUL) return ab_matmul(g, in[0], in[1]);
    ab_attr attr = shifted_attr(b, n);
    return ab_emit(g, n->op, in, n->in_count, &attr)->out;
}

static bool needs_loop(const ab_node *n) {
    return ab_ops[n->op].outputs < 0 || n->op == AB_OP_SCATTER_ADD || n->op == AB_OP_SCATTER_MAX ||
           n->op == AB_OP_SCATTER_MUL || (ab_ops[n->op].layout == AB_IMAGES && n->op != AB_OP_CONV);
}

// Scans the operands that have samples, with the node itself as the body.
static ab_value **emit_looped(const ab_batcher *b, const ab_node *n) {
    ab_graph *g = b->g;
    ab_value **operands = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    ab_value **in = AB_ALLOC(g, ab_value *, (size_t)n->in_count);
    int *slot = AB_ALLOC(g, int, (size_t)n->in_count);
    ab_loop loop = {.operands = operands};
    for (int i = 0; i < n->in_count; i++)
        if (ab_is_batched(b, n->in[i]))
            operands[slot[i] = loop.count++] = ab_split_form(b, n->in[i]);
    loop.scanned = loop.count;
    for (int i = 0; i < n->in_count; i++)
        if (!ab_is_batched(b, n->in[i])) operands[slot[i] = loop.count++] = ab_resolve(n->in[i]);
    ab_draft draft = ab_begin_body(g);
    for (int i = 0; i < n->in_count; i++) in[i] = ab_input(g, &n->in[i]->type, (size_t)slot[i]);
    loop.body = ab_end_body(g, &draft, ab_results_of(g, ab_emit_like(g, n, in)), n->out_count);
    return ab_scan(g, &loop, b->size, false);
}

static ab_value *emit_merged(const ab_batcher *b, const ab_node *n, bool batched) {
    ab_value **in = AB_ALLOC(b->g, ab_value *, (size_t)n->in_count);
    for (int i = 0; i < n->in_count; i++) in[i] = ab_resolve(n->in[i]);
    bool names_shape = n->op == AB_OP_INPUT || n->attr->type.rank > 0;
    if (!batched || !names_shape) return ab_emit_like(b->g, n, in)->out;
    ab_attr attr = *n->attr;
    attr.type = ab_merged_type(b, &attr.type);
    return ab_emit(b->g, n->op, in, n->in_count, &attr)->out;
}

static void batch_node(ab_batcher *b, ab_node *n, const bool *batched_inputs) {
    ab_graph *g = b->g;
    bool any = ab_reads_samples(n, b->batched, batched_inputs);
    bool merged = !any || n->op == AB_OP_INPUT || (n->op != AB_OP_RANDOM && works_merged(b, n));
    if (!merged && n->op == AB_OP_ASSUME)
        ab_raise(g, ABELE_UNSUPPORTED, "a shape is random, so the model takes only batches of 1");
    ab_value **stacks = !merged && n->op == AB_OP_SCAN ? ab_batch_scan(b, n) : NULL;
    if (!merged && !stacks && needs_loop(n)) stacks = emit_looped(b, n);
    ab_value *results = merged ? emit_merged(b, n, any) : stacks ? NULL : emit_split(b, n);
    for (int k = 0; k < n->out_count; k++) {
        ab_value *y = &n->out[k];
        b->batched[y->id] = any && !ab_is_batch_statistic(n, k);
        ab_type shape = b->batched[y->id] ? ab_merged_type(b, &y->type) : y->type;
        y->replacement = ab_reshape(g, stacks ? stacks[k] : &results[k], &shape);
    }
}

ab_batcher ab_batch_region(ab_graph *g, int64_t size, const bool *batched_inputs) {
    const char *origin = g->origin;
    ab_batcher b = {g, size, AB_ALLOC(g, bool, g->value_count)};
    ab_region old = g->main;
    g->main = (ab_region){0};
    for (size_t i = 0; i < old.count; i++) {
        g->origin = old.nodes[i]->origin;
        batch_node(&b, old.nodes[i], batched_inputs);
    }
    g->origin = origin;
    return b;
}

void ab_batch(ab_graph *g, int64_t size, const bool *batched) { ab_batch_region(g, size, batched); }

ab_type ab_batched_shape(ab_graph *g, ab_value *value, int64_t size) {
    const ab_type *before = &value->type, *now = &ab_resolve(value)->type;
    if (ab_same_shape(before, now) || before->rank == 0 || before->dim[0] == 1) return *now;
    return ab_insert_dim(g, before, 0, size);
}
