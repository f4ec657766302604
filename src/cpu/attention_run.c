// Running attention. See attention.h.
#include <string.h>

#include "cpu/attention.h"

// Column c of row r is at data[c / tile_cols * strip + r * row + c % tile_cols].
typedef struct {
    const float *data;
    int64_t strip, row;
} strips;

typedef struct {
    const ab_attention_plan *p;
    const ab_worker *w;
    int64_t sample, key_head;
    strips key_columns, values, keys;
    float *key_sums, *value_sums; // NULL in the forward kernel

    // The block of queries at hand. No key from `reach` on has a weight for any of them.
    int64_t head, top, rows, reach;
    int64_t counts[AB_QUERY_BLOCK]; // the same for each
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

// From row `i` of the block on.
static ab_rows of_block(const job *j, const ab_headed *x, int64_t i) {
    return matrix(x, sizeof(float), j->sample, j->head, j->top + i);
}

static ab_rows dense(float *data, int64_t row) { return (ab_rows){{data}, row, 1}; }
static ab_rows transposed(ab_rows x) { return (ab_rows){{x.data}, x.step, x.row}; }

// ---- Products ----

static strips pack(const job *j, ab_attention_buffer into, ab_rows x, int64_t depth, int64_t cols) {
    const ab_isa *isa = j->p->isa;
    int64_t width = isa->tile_cols;
    float *data = buffer(j, into);
    for (int64_t col = 0; col < cols; col += width) {
        ab_rows to = dense(data + col * depth, width);
        ab_rows from = {{(float *)x.data + col * x.step}, x.row, x.step};
        isa->copy(&to, &from, depth, ab_min64(width, cols - col));
    }
    return (strips){data, depth * width, width};
}

// The rows of the block, side by side, where they do not compete for the cache's sets.
static ab_rows pack_rows(const job *j, int operand, int64_t width) {
    ab_rows to = dense(buffer(j, AB_LEFT_ROWS), width), from = of_block(j, &j->p->in[operand], 0);
    j->p->isa->copy(&to, &from, j->rows, width);
    return to;
}

typedef struct {
    int64_t rows, cols, depth;
    bool accumulate;
} extent;

// c = (c +) a * b. The columns of `b` go in runs that stay in the first-level cache.
static void multiply(const ab_isa *isa, ab_rows c, ab_rows a, strips b, extent size) {
    enum { RUN = 64 };
    const float *a_rows[AB_TILE_ROWS];
    float *c_rows[AB_TILE_ROWS];
    ab_gemm_tile tile = {.accumulate = size.accumulate,
                         .blocks = 1,
                         .depth = size.depth,
                         .a = a_rows,
                         .a_step = a.step,
                         .b_row = b.row,
                         .c = c_rows};
    for (int64_t left = 0; left < size.cols; left += RUN) {
        const float *first = b.data + left / isa->tile_cols * b.strip;
        int64_t right = ab_min64(left + RUN, size.cols);
        for (int64_t top = 0; top < size.rows; top += AB_TILE_ROWS) {
            tile.rows = (int)ab_min64(AB_TILE_ROWS, size.rows - top);
            for (int i = 0; i < tile.rows; i++) {
                a_rows[i] = (const float *)a.data + (top + i) * a.row;
                c_rows[i] = (float *)c.data + (top + i) * c.row;
            }
            tile.b = first;
            for (int64_t col = left; col < right; col += isa->tile_cols, tile.b += b.strip) {
                tile.cols = (int)ab_min64(isa->tile_cols, right - col);
                tile.c_offset = col;
                isa->gemm_tile(&tile);
            }
        }
    }
}

// ---- Rows of scores ----

static const float *bias_row(const job *j, int64_t i) {
    const ab_headed *bias = &j->p->in[AB_ATTENTION_BIAS];
    if (!bias->present) return NULL;
    ab_rows from = of_block(j, bias, i), to = dense(buffer(j, AB_BIAS_ROW), 0);
    if (from.step == 1) return from.data;
    j->p->isa->copy(&to, &from, 1, j->counts[i]);
    return to.data;
}

// A row of bools as 0 and 1.
static const float *flag_row(const job *j, int operand, ab_attention_buffer into, int64_t i) {
    const ab_headed *flags = &j->p->in[operand];
    if (!flags->present) return NULL;
    ab_rows reg[] = {dense(buffer(j, into), 0), matrix(flags, 1, j->sample, j->head, j->top + i)};
    j->p->isa->sweep[AB_DO_LOAD_BOOL](&(ab_instruction){.in = {1}},
                                      &(ab_sweep_tile){1, j->counts[i], reg});
    return reg[0].data;
}

static ab_score_row score_row(const job *j, int64_t i) {
    return (ab_score_row){.weights = buffer(j, AB_WEIGHTS) + i * j->p->pitch,
                          .gate = flag_row(j, AB_ATTENTION_GATE, AB_GATE_ROW, i),
                          .count = j->counts[i],
                          .padded = j->reach,
                          .scale = (float)j->p->how.scale,
                          .zeroed = j->p->how.zeroed};
}

static void find_reach(job *j) {
    const ab_attention_plan *p = j->p;
    const ab_headed *bias = &p->in[AB_ATTENTION_BIAS];
    j->reach = 1; // so that a query that sees nothing has a weight to be NaN
    for (int64_t i = 0; i < j->rows; i++) {
        int64_t count = p->keys;
        if (p->how.causal) count = ab_min64(count, ab_max64(j->top + i + p->how.past + 1, 0));
        if (bias->present && bias->stride[3] == 1)
            count = i > 0 && bias->stride[2] == 0 && !p->how.causal
                        ? j->counts[0]
                        : p->isa->attention->reach(of_block(j, bias, i).data, count);
        j->counts[i] = count;
        j->reach = ab_max64(j->reach, count);
    }
}

static ab_rows compute_weights(job *j) {
    const ab_attention_plan *p = j->p;
    ab_rows weights = dense(buffer(j, AB_WEIGHTS), p->pitch);
    find_reach(j);
    multiply(p->isa, weights, pack_rows(j, AB_ATTENTION_Q, p->width), j->key_columns,
             (extent){j->rows, j->reach, p->width, false});
    for (int64_t i = 0; i < j->rows; i++) {
        ab_score_row row = score_row(j, i);
        row.bias = bias_row(j, i);
        p->isa->attention->weigh(&row);
    }
    return weights;
}

// ---- Blocks ----

static void attend(job *j) {
    const ab_attention_plan *p = j->p;
    ab_rows weights = compute_weights(j);
    for (int64_t i = 0; p->in[AB_ATTENTION_KEPT].present && i < j->rows; i++)
        p->isa->attention->drop((float *)weights.data + i * p->pitch,
                                flag_row(j, AB_ATTENTION_KEPT, AB_KEPT_ROW, i), j->counts[i]);
    multiply(p->isa, of_block(j, p->out, 0), weights, j->values,
             (extent){j->rows, p->value_width, j->reach, false});
}

// Turns the gradients of the weights into those of the products, and applies dropout to both.
static void differentiate_row(const job *j, int64_t i) {
    const ab_attention_plan *p = j->p;
    const ab_attention_loops *loops = p->isa->attention;
    const ab_headed *out = &p->out[AB_ATTENTION_BIAS];
    ab_score_row row = score_row(j, i);
    const float *kept = flag_row(j, AB_ATTENTION_KEPT, AB_KEPT_ROW, i);
    float *slopes = buffer(j, AB_SLOPES) + i * p->pitch;
    float *of_scores = out->present ? of_block(j, out, i).data : NULL;
    if (kept) loops->drop(slopes, kept, row.count);
    loops->differentiate(&row, slopes, of_scores);
    if (kept) loops->drop(row.weights, kept, row.count);
    if (of_scores) memset(of_scores + row.count, 0, (size_t)(p->keys - row.count) * sizeof(float));
}

// sums += transposed(scores) * the block of an operand
static void add_to_sums(const job *j, float *sums, ab_rows scores, int operand, int64_t width) {
    strips block = pack(j, AB_BLOCK_STRIPS, of_block(j, &j->p->in[operand], 0), j->rows, width);
    multiply(j->p->isa, dense(sums, width), transposed(scores), block,
             (extent){j->reach, width, j->rows, true});
}

static void attend_backwards(job *j) {
    const ab_attention_plan *p = j->p;
    ab_rows weights = compute_weights(j), slopes = dense(buffer(j, AB_SLOPES), p->pitch);
    multiply(p->isa, slopes, pack_rows(j, AB_ATTENTION_DY, p->value_width), j->values,
             (extent){j->rows, j->reach, p->value_width, false});
    for (int64_t i = 0; i < j->rows; i++) differentiate_row(j, i);
    if (p->out[AB_ATTENTION_V].present)
        add_to_sums(j, j->value_sums, weights, AB_ATTENTION_DY, p->value_width);
    if (p->out[AB_ATTENTION_K].present)
        add_to_sums(j, j->key_sums, slopes, AB_ATTENTION_Q, p->width);
    if (p->out[AB_ATTENTION_Q].present)
        multiply(p->isa, of_block(j, &p->out[AB_ATTENTION_Q], 0), slopes, j->keys,
                 (extent){j->rows, p->width, j->reach, false});
}

// ---- Jobs ----

static void enter_job(job *j, int64_t index) {
    const ab_attention_plan *p = j->p;
    j->sample = index / p->parts / p->key_heads;
    j->key_head = index / p->parts % p->key_heads;
    if (!p->backward) return;
    j->key_sums = p->parts == 1 ? buffer(j, AB_SUMS)
                                : (float *)j->w->shared + index * ab_attention_sum_floats(p);
    j->value_sums = j->key_sums + p->keys * p->width;
}

static void pack_head(job *j) {
    const ab_attention_plan *p = j->p;
    ab_rows k = of_key_head(j, &p->in[AB_ATTENTION_K]), v = of_key_head(j, &p->in[AB_ATTENTION_V]);
    j->key_columns = pack(j, AB_KEY_COLUMNS, transposed(k), p->width, p->keys);
    if (p->backward) {
        j->keys = pack(j, AB_KEY_STRIPS, k, p->keys, p->width);
        j->values = pack(j, AB_VALUES, transposed(v), p->value_width, p->keys);
    } else if (v.step == 1 && p->group * p->queries <= AB_TILE_ROWS) { // too few to repay packing
        j->values = (strips){v.data, p->isa->tile_cols, v.row};
    } else {
        j->values = pack(j, AB_VALUES, v, p->keys, p->value_width);
    }
}

// Adds up the parts of some keys' gradients in a fixed order, and writes them out.
static void write_sums(const job *j, int result, float *sums, int64_t width, ab_range keys) {
    const ab_attention_plan *p = j->p;
    if (!p->out[result].present) return;
    int64_t count = keys.end - keys.begin;
    ab_rows reg[2] = {dense(sums + keys.begin * width, width)},
            to = of_key_head(j, &p->out[result]);
    for (int64_t part = 1; part < p->parts; part++) {
        reg[1] = dense((float *)reg[0].data + part * ab_attention_sum_floats(p), width);
        p->isa->sweep[AB_OP_ADD](&(ab_instruction){.in = {0, 1, 1}},
                                 &(ab_sweep_tile){count, width, reg});
    }
    to.data = (float *)to.data + keys.begin * to.row;
    p->isa->copy(&to, reg, count, width);
}

static void finish_job(job *j, int64_t index) {
    const ab_attention_plan *p = j->p;
    ab_range keys = ab_part(p->keys, index % p->parts, p->parts);
    enter_job(j, index - index % p->parts);
    write_sums(j, AB_ATTENTION_K, j->key_sums, p->width, keys);
    write_sums(j, AB_ATTENTION_V, j->value_sums, p->value_width, keys);
}

static void run_job(job *j, int64_t index) {
    const ab_attention_plan *p = j->p;
    enter_job(j, index);
    if (j->key_sums) memset(j->key_sums, 0, (size_t)ab_attention_sum_floats(p) * sizeof(float));
    pack_head(j);
    int64_t blocks = ab_ceil_div(p->queries, AB_QUERY_BLOCK);
    for (int64_t block = index % p->parts; block < p->group * blocks; block += p->parts) {
        j->head = j->key_head * p->group + block / blocks;
        j->top = block % blocks * AB_QUERY_BLOCK;
        j->rows = ab_min64(AB_QUERY_BLOCK, p->queries - j->top);
        (p->backward ? attend_backwards : attend)(j);
    }
    if (p->backward && p->parts == 1) finish_job(j, index);
}

void ab_run_attention(const void *plan, ab_worker *w) {
    const ab_attention_plan *p = plan;
    job j = {.p = p, .w = w};
    ab_range jobs = ab_share(w, p->batch * p->key_heads * p->parts);
    for (int64_t i = jobs.begin; i < jobs.end; i++) run_job(&j, i);
    if (!p->backward || p->parts == 1) return;
    ab_barrier(w);
    for (int64_t i = jobs.begin; i < jobs.end; i++) finish_job(&j, i);
}
