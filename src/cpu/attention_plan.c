// Planning attention: its operands, its jobs and its buffers.
#include "cpu/attention.h"
#include "ir/view.h"

static ab_headed headed(const ab_target *t, const ab_value *x) {
    if (!x || x->unread) return (ab_headed){0};
    ab_headed tensor = {.present = true, .address = ab_address_of(t, x)};
    ab_broadcast_strides(&x->type, x->stride, 4, tensor.stride);
    return tensor;
}

// The cut that leaves the busiest thread least to do. Each job packs its keys and values, which
// costs about half as much as a block of queries.
static int64_t choose_parts(int64_t groups, int64_t blocks, int threads) {
    int64_t best = 1, least = INT64_MAX;
    for (int64_t parts = 1; parts <= ab_min64(blocks, threads); parts++) {
        int64_t cost = ab_ceil_div(groups * parts, threads) * (2 * ab_ceil_div(blocks, parts) + 1);
        // More parts need memory for their sums, so they must gain an eighth.
        if (cost >= least - least / 8) continue;
        best = parts;
        least = cost;
    }
    return best;
}

static int64_t strip_floats(const ab_attention_plan *p, int64_t depth, int64_t cols) {
    return depth * ab_ceil_div(cols, p->isa->tile_cols) * p->isa->tile_cols;
}

static int64_t gathered_floats(const ab_attention_plan *p, int mask, int64_t rows) {
    return p->in[mask].present && p->in[mask].stride[3] != 1 ? rows * p->pitch : 0;
}

// Returns the bytes of all.
static size_t place_buffers(ab_attention_plan *p) {
    int64_t rows = ab_min64(p->queries, p->block_rows) + AB_SPARE_ROWS,
            wider = ab_max64(p->width, p->value_width);
    const int64_t floats[AB_ATTENTION_BUFFERS] = {
        [AB_KEY_COLUMNS] = strip_floats(p, p->width, p->keys),
        [AB_VALUES] = p->backward ? strip_floats(p, p->value_width, p->keys)
                                  : strip_floats(p, p->keys, p->value_width),
        [AB_WEIGHTS] = rows * p->pitch,
        [AB_LEFT_ROWS] = rows * wider,
        [AB_BIAS_ROWS] = gathered_floats(p, AB_ATTENTION_BIAS, rows),
        [AB_GATE_ROWS] = gathered_floats(p, AB_ATTENTION_GATE, rows) / 4,
        [AB_KEPT_ROWS] = gathered_floats(p, AB_ATTENTION_KEPT, rows) / 4,
        [AB_KEY_STRIPS] = strip_floats(p, p->keys, p->width),
        [AB_BLOCK_STRIPS] = strip_floats(p, rows, wider),
        [AB_SLOPES] = rows * p->pitch,
        [AB_SUMS] = p->parts == 1 ? ab_attention_sum_floats(p) : 0,
    };
    size_t bytes = 0;
    for (int i = 0; i < (p->backward ? AB_ATTENTION_BUFFERS : AB_KEY_STRIPS); i++) {
        p->buffer_at[i] = bytes;
        bytes += ab_align((size_t)floats[i] * sizeof(float));
    }
    return bytes;
}

ab_kernel ab_plan_attention(const ab_target *t, const ab_node *n) {
    const int64_t *q = n->in[AB_ATTENTION_Q]->type.dim, *v = n->in[AB_ATTENTION_V]->type.dim;
    ab_attention_plan *p = AB_ALLOC(t->g, ab_attention_plan, 1);
    *p = (ab_attention_plan){.isa = t->isa,
                             .how = ab_scoring_of(n),
                             .backward = n->op == AB_OP_ATTENTION_GRADIENTS,
                             .batch = q[0],
                             .key_heads = v[1],
                             .group = q[1] / v[1],
                             .queries = q[2],
                             .keys = v[2],
                             .width = q[3],
                             .value_width = v[3],
                             .together = 2 * ab_max64(q[3], v[3]) <= t->isa->lanes ? 2 : 1,
                             // Long rows of scores must still fit the second-level cache.
                             .block_rows = v[2] > 512 ? AB_QUERY_BLOCK / 2 : AB_QUERY_BLOCK,
                             // An odd number of lines spreads the rows over the cache's sets.
                             .pitch = (ab_ceil_div(v[2], AB_LINE_FLOATS) | 1) * AB_LINE_FLOATS};
    for (int i = 0; i < n->in_count; i++) p->in[i] = headed(t, n->in[i]);
    p->in[AB_ATTENTION_BIAS] = headed(t, p->how.bias);
    p->in[AB_ATTENTION_GATE] = headed(t, p->how.gate);
    p->in[AB_ATTENTION_KEPT] = headed(t, p->how.kept);
    for (int k = 0; k < n->out_count; k++) p->out[k] = headed(t, &n->out[k]);

    double rows = (double)q[0] * (double)q[1] * (double)q[2];
    double cycles = rows * (100 + (double)p->keys * (1 + (double)(q[3] + v[3]) / 16));
    ab_kernel kernel = {
        .run = ab_run_attention, .plan = p, .parallel = ab_worth_threads(t, cycles)};
    int64_t groups = p->batch * p->key_heads;
    p->parts = choose_parts(groups, p->group * ab_ceil_div(p->queries, p->block_rows),
                            kernel.parallel ? t->threads : 1);
    kernel.scratch_bytes = place_buffers(p);
    if (p->backward && p->parts > 1)
        kernel.shared_bytes =
            (size_t)(groups * p->parts * ab_attention_sum_floats(p)) * sizeof(float);
    return kernel;
}
