// Running attention. See attention.h.
#include <string.h>

#include "cpu/attention.h"

typedef struct {
    const ab_attention_plan *p;
    const ab_worker *w;
    int64_t sample, key_head;
    ab_strips key_columns, values, keys;
    float *key_sums, *value_sums; // NULL in the forward kernel

    int64_t head, top; // of the block of queries at hand
    ab_score_block block;
} job;

static float *buffer(const job *j, ab_attention_buffer which) {
    return (float *)(j->w->scratch + j->p->buffer_at[which]);
}

static ab_rows matrix(const ab_headed *x, int64_t size, int64_t sample, int64_t head, int64_t row) {
    int64_t offset = sample * x->stride[0] + head * x->stride[1] + row * x->stride[2];
    return (ab_rows){{(char *)ab_at(x->address) + offset * size}, x->stride[2], x->stride[3]};
}

static ab_rows of_key_head(const job *j, const ab_headed *x) {
    return matrix(x, sizeof(float), j->sample, j->key_head, 0);
}

static ab_rows of_block(const job *j, const ab_headed *x) {
    return matrix(x, sizeof(float), j->sample, j->head, j->top);
}

static ab_rows dense(float *data, int64_t row) { return (ab_rows){{data}, row, 1}; }
static ab_rows transposed(ab_rows x) { return (ab_rows){{x.data}, x.step, x.row}; }

// ---- Products ----

static ab_strips pack(const job *j, ab_attention_buffer into, ab_rows x, int64_t depth,
                      int64_t cols) {
    const ab_isa *isa = j->p->isa;
    int64_t width = cols <= isa->lanes ? isa->lanes : isa->tile_cols;
    float *data = buffer(j, into);
    if (width == isa->tile_cols)
        isa->pack(data, depth * width, &x, depth, cols);
    else
        isa->copy(&(ab_rows){{data}, width, 1}, &x, depth, cols);
    return (ab_strips){data, depth, width};
}

// Packs rows of keys or values, or else of a block, to be weighed by the scores.
static ab_strips pack_rows(const job *j, ab_attention_buffer into, ab_rows x, int64_t count,
                           int64_t width) {
    ab_strips rows = pack(j, into, x, count, width);
    if (j->p->together == 2)
        j->p->isa->attention->pairs->interleave(buffer(j, into), count, into == AB_BLOCK_STRIPS);
    return rows;
}

// scores = the block of an operand * columns. Its rows are first put side by side, where they do
// not compete for the cache's sets.
static void score(const job *j, float *scores, int operand, ab_strips columns) {
    const ab_attention_plan *p = j->p;
    ab_rows a = dense(buffer(j, AB_LEFT_ROWS), columns.depth), from = of_block(j, &p->in[operand]);
    p->isa->copy(&a, &from, j->block.rows, columns.depth);
    p->isa->attention->multiply(&(ab_head_product){dense(scores, p->pitch), a, columns,
                                                   j->block.rows, j->block.reach, columns.depth,
                                                   false, NULL});
}

// The block of a result = scores * rows
static void mix(const job *j, int result, float *scores, ab_strips rows, int64_t width,
                const float *factors) {
    const ab_attention_plan *p = j->p;
    const ab_attention_loops *loops = p->isa->attention;
    (p->together == 2 ? loops->pairs->mix : loops->multiply)(
        &(ab_head_product){of_block(j, &p->out[result]), dense(scores, p->pitch), rows,
                           j->block.rows, width, j->block.reach, false, factors});
}

// sums += transposed(scores) * the block of an operand
static void add_to_sums(const job *j, float *sums, float *scores, int operand, int64_t width) {
    const ab_attention_plan *p = j->p;
    ab_strips block =
        pack_rows(j, AB_BLOCK_STRIPS, of_block(j, &p->in[operand]), j->block.rows, width);
    const ab_attention_loops *loops = p->isa->attention;
    (p->together == 2 ? loops->pairs->accumulate : loops->multiply)(
        &(ab_head_product){dense(sums, width), transposed(dense(scores, p->pitch)), block,
                           j->block.reach, width, j->block.rows, true, NULL});
}

// ---- Blocks ----

// The block's part of a mask, with a step of 1.
static ab_rows mask_rows(const job *j, int operand, ab_attention_buffer into) {
    const ab_attention_plan *p = j->p;
    if (!p->in[operand].present) return (ab_rows){0};
    bool is_bias = operand == AB_ATTENTION_BIAS;
    ab_rows from = matrix(&p->in[operand], is_bias ? sizeof(float) : 1, j->sample, j->head, j->top);
    if (from.step == 1) return from;
    ab_rows to = dense(buffer(j, into), p->pitch);
    if (is_bias) p->isa->copy(&to, &from, j->block.rows, p->keys);
    for (int64_t i = 0; !is_bias && i < j->block.rows; i++)
        for (int64_t k = 0; k < p->keys; k++)
            ((char *)to.data)[i * to.row + k] = ((char *)from.data)[i * from.row + k * from.step];
    return to;
}

static void find_reach(const job *j, ab_score_block *b) {
    const ab_attention_plan *p = j->p;
    b->reach = 1; // so that a query that sees nothing has a weight to be NaN
    for (int64_t i = 0; i < b->rows; i++) {
        int64_t count = p->keys;
        if (p->how.causal) count = ab_min64(count, ab_max64(j->top + i + p->how.past + 1, 0));
        if (b->bias.data)
            count = i > 0 && b->bias.row == 0 && !p->how.causal
                        ? b->counts[0]
                        : p->isa->attention->reach((float *)b->bias.data + i * b->bias.row, count);
        b->counts[i] = count;
        b->reach = ab_max64(b->reach, count);
    }
}

static void compute_weights(job *j) {
    ab_score_block *b = &j->block;
    b->bias = mask_rows(j, AB_ATTENTION_BIAS, AB_BIAS_ROWS);
    b->gate = mask_rows(j, AB_ATTENTION_GATE, AB_GATE_ROWS);
    b->kept = mask_rows(j, AB_ATTENTION_KEPT, AB_KEPT_ROWS);
    find_reach(j, b);
    score(j, b->weights, AB_ATTENTION_Q, j->key_columns);
    j->p->isa->attention->weigh(b, !j->p->backward);
}

static void attend(job *j) {
    compute_weights(j);
    mix(j, 0, j->block.weights, j->values, j->p->value_width, j->block.shares);
}

static void attend_backwards(job *j) {
    const ab_attention_plan *p = j->p;
    ab_score_block *b = &j->block;
    compute_weights(j);
    score(j, b->slopes, AB_ATTENTION_DY, j->values);
    if (p->out[AB_ATTENTION_BIAS].present) b->of_scores = of_block(j, &p->out[AB_ATTENTION_BIAS]);
    p->isa->attention->differentiate(b);
    for (int64_t i = 0; b->of_scores.data && i < b->rows; i++)
        memset((float *)b->of_scores.data + i * b->of_scores.row + b->counts[i], 0,
               (size_t)(p->keys - b->counts[i]) * sizeof(float));
    if (p->out[AB_ATTENTION_V].present)
        add_to_sums(j, j->value_sums, b->weights, AB_ATTENTION_DY, p->value_width);
    if (p->out[AB_ATTENTION_K].present)
        add_to_sums(j, j->key_sums, b->slopes, AB_ATTENTION_Q, p->width);
    if (p->out[AB_ATTENTION_Q].present) mix(j, AB_ATTENTION_Q, b->slopes, j->keys, p->width, NULL);
}

// ---- Jobs ----

static void enter_job(job *j, int64_t index) {
    const ab_attention_plan *p = j->p;
    j->sample = index / p->parts / p->key_heads;
    j->key_head = index / p->parts % p->key_heads;
    if (!p->backward) return;
    j->key_sums = p->parts == 1 ? buffer(j, AB_SUMS)
                                : (float *)j->w->shared + index * ab_attention_sum_floats(p);
    j->value_sums = j->key_sums + ab_round_up(p->keys, p->together) * p->width;
}

static void pack_head(job *j) {
    const ab_attention_plan *p = j->p;
    ab_rows k = of_key_head(j, &p->in[AB_ATTENTION_K]), v = of_key_head(j, &p->in[AB_ATTENTION_V]);
    j->key_columns = pack(j, AB_KEY_COLUMNS, transposed(k), p->width, p->keys);
    if (p->backward) {
        j->keys = pack_rows(j, AB_KEY_STRIPS, k, p->keys, p->width);
        j->values = pack(j, AB_VALUES, transposed(v), p->value_width, p->keys);
    } else {
        j->values = pack_rows(j, AB_VALUES, v, p->keys, p->value_width);
    }
}

// Adds up the parts of some rows of sums in a fixed order, and writes out their keys' gradients.
static void write_sums(const job *j, int result, float *sums, int64_t width, ab_range rows) {
    const ab_attention_plan *p = j->p;
    if (!p->out[result].present) return;
    int64_t cols = width * p->together, end = ab_min64(rows.end * p->together, p->keys);
    ab_rows sum = dense(sums + rows.begin * cols, cols), to = of_key_head(j, &p->out[result]);
    ab_add_parts(p->isa, sum, rows.end - rows.begin, cols, p->parts, ab_attention_sum_floats(p));
    for (int64_t k = 0, key = rows.begin * p->together; k < p->together && key < end; k++, key++)
        p->isa->copy(&(ab_rows){{(float *)to.data + key * to.row}, to.row * p->together, to.step},
                     &(ab_rows){{(float *)sum.data + k}, cols, p->together},
                     ab_ceil_div(end - key, p->together), width);
}

static void finish_job(job *j, int64_t index) {
    const ab_attention_plan *p = j->p;
    ab_range rows = ab_part(ab_ceil_div(p->keys, p->together), index % p->parts, p->parts);
    enter_job(j, index - index % p->parts);
    write_sums(j, AB_ATTENTION_K, j->key_sums, p->width, rows);
    write_sums(j, AB_ATTENTION_V, j->value_sums, p->value_width, rows);
}

static void run_job(job *j, int64_t index) {
    const ab_attention_plan *p = j->p;
    enter_job(j, index);
    if (j->key_sums) memset(j->key_sums, 0, (size_t)ab_attention_sum_floats(p) * sizeof(float));
    pack_head(j);
    int64_t blocks = ab_ceil_div(p->queries, p->block_rows);
    for (int64_t block = index % p->parts; block < p->group * blocks; block += p->parts) {
        j->head = j->key_head * p->group + block / blocks;
        j->top = block % blocks * p->block_rows;
        j->block.rows = ab_min64(p->block_rows, p->queries - j->top);
        (p->backward ? attend_backwards : attend)(j);
    }
    if (p->backward && p->parts == 1) finish_job(j, index);
}

void ab_run_attention(const void *plan, ab_worker *w) {
    const ab_attention_plan *p = plan;
    job j = {.p = p, .w = w};
    j.block = (ab_score_block){.weights = buffer(&j, AB_WEIGHTS),
                               .slopes = buffer(&j, AB_SLOPES),
                               .pitch = p->pitch,
                               .scale = (float)p->how.scale,
                               .zeroed = p->how.zeroed};
    ab_range jobs = ab_share(w, p->batch * p->key_heads * p->parts);
    for (int64_t i = jobs.begin; i < jobs.end; i++) run_job(&j, i);
    if (!p->backward || p->parts == 1) return;
    ab_barrier(w);
    for (int64_t i = jobs.begin; i < jobs.end; i++) finish_job(&j, i);
}
