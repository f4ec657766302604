// Matmul that skips the zeros of its left operand: spikes, one-hot codes, counts of words. Each run
// samples that operand, and takes the usual kernel unless it is mostly zeros.
#include <string.h>

#include "base/random.h"
#include "cpu/sparse_loops.h"
#include "cpu/sweep.h"

// A slab stays in the first-level cache, and a block of the result in the second.
enum { SLAB_FLOATS = 6 * 1024, BLOCK_ROWS = 192, BLOCK_COLS = 256 };

// Skipping pays up to about two nonzeros in three. A dense operand is told by the first samples.
enum { SAMPLES = 256, FIRST_SAMPLES = 16, MOST_NONZEROS = SAMPLES * 2 / 5 };

typedef struct {
    const ab_isa *isa;
    ab_kernel dense;
    ab_address a, b, c;
    int64_t m, n, depth, a_row, a_step, b_row, b_step;
    int64_t width, pass, m_parts, n_parts, block_rows, block_pitch;
    const ab_sweep *epilogue;
    size_t columns_at, ends_at, turned_at, block_at, epilogue_at; // in scratch, after the slab
} sparse_plan;

// The same on all threads.
static bool is_sparse(const sparse_plan *p) {
    const float *a = ab_at(p->a);
    int nonzeros = 0;
    for (int i = 0; i < SAMPLES; i++) {
        uint64_t bits = ab_mix((uint64_t)i + 1);
        int64_t row = (int64_t)((bits >> 32) * (uint64_t)p->m >> 32);
        int64_t column = (int64_t)((bits & UINT32_MAX) * (uint64_t)p->depth >> 32);
        nonzeros += a[row * p->a_row + column * p->a_step] != 0;
        if (i + 1 == FIRST_SAMPLES && nonzeros > FIRST_SAMPLES * 3 / 4) return false;
    }
    return nonzeros <= MOST_NONZEROS;
}

typedef struct {
    const sparse_plan *p;
    char *scratch;
    ab_range rows, cols, sum; // of the block and the pass at hand
} job;

static void list_all_columns(const ab_sparse_rows *rows) {
    for (int64_t i = 0; i < rows->rows; i++) {
        for (int64_t k = 0; k < rows->depth; k++) rows->columns[i * rows->depth + k] = (uint8_t)k;
        rows->ends[i] = (int32_t)((i + 1) * rows->depth);
    }
}

static ab_rows dense_rows(const job *j) {
    const sparse_plan *p = j->p;
    ab_rows a = {{(float *)ab_at(p->a) + j->rows.begin * p->a_row + j->sum.begin * p->a_step},
                 p->a_row,
                 p->a_step};
    if (a.step == 1) return a;
    ab_rows turned = {{j->scratch + p->turned_at}, p->pass, 1};
    p->isa->copy(&turned, &a, j->rows.end - j->rows.begin, j->sum.end - j->sum.begin);
    return turned;
}

static void run_pass(const job *j) {
    const sparse_plan *p = j->p;
    int64_t depth = j->sum.end - j->sum.begin;
    float *slab = (float *)j->scratch;
    ab_rows a = dense_rows(j);
    ab_sparse_rows rows = {.rows = j->rows.end - j->rows.begin,
                           .depth = depth,
                           .a = a.data,
                           .a_row = a.row,
                           .columns = (uint8_t *)(j->scratch + p->columns_at),
                           .ends = (int32_t *)(j->scratch + p->ends_at),
                           .b = slab,
                           .c = (float *)(j->scratch + p->block_at),
                           .c_row = p->block_pitch,
                           .accumulate = j->sum.begin > 0};
    p->isa->sparse->find_nonzeros(&rows);
    for (int64_t left = j->cols.begin; left < j->cols.end; left += p->width, rows.c += p->width) {
        int64_t cols = ab_min64(p->width, j->cols.end - left);
        ab_rows b = {{(float *)ab_at(p->b) + j->sum.begin * p->b_row + left * p->b_step},
                     p->b_row,
                     p->b_step};
        if (cols < p->width) memset(slab, 0, (size_t)(depth * p->width) * sizeof(float));
        p->isa->copy(&(ab_rows){{slab}, p->width, 1}, &b, depth, cols);
        if (!p->isa->sparse->is_finite(slab, depth)) list_all_columns(&rows); // 0 * infinity is NaN
        p->isa->sparse->multiply(&rows);
    }
}

static void finish_block(const job *j, ab_rows *reg) {
    const sparse_plan *p = j->p;
    ab_rows block = {{j->scratch + p->block_at}, p->block_pitch, 1};
    if (p->epilogue)
        ab_run_epilogue(p->epilogue, reg, j->rows, j->cols, block);
    else
        p->isa->copy(
            &(ab_rows){{(float *)ab_at(p->c) + j->rows.begin * p->n + j->cols.begin}, p->n, 1},
            &block, j->rows.end - j->rows.begin, j->cols.end - j->cols.begin);
}

static void run_sparse(const void *plan, ab_worker *w) {
    const sparse_plan *p = plan;
    if (!is_sparse(p)) {
        p->dense.run(p->dense.plan, w);
        return;
    }
    if (w->index >= p->m_parts * p->n_parts) return;
    ab_range rows = ab_part(p->m, w->index / p->n_parts, p->m_parts);
    ab_range slabs = ab_part(ab_ceil_div(p->n, p->width), w->index % p->n_parts, p->n_parts);
    int64_t right = ab_min64(slabs.end * p->width, p->n);
    ab_rows reg[AB_MAX_REGISTERS];
    if (p->epilogue) ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    job j = {.p = p, .scratch = w->scratch};
    for (int64_t left = slabs.begin * p->width; left < right; left += BLOCK_COLS)
        for (int64_t top = rows.begin; top < rows.end; top += p->block_rows) {
            j.cols = (ab_range){left, ab_min64(left + BLOCK_COLS, right)};
            j.rows = (ab_range){top, ab_min64(top + p->block_rows, rows.end)};
            for (int64_t k = 0; k < p->depth; k += p->pass) {
                j.sum = (ab_range){k, ab_min64(k + p->pass, p->depth)};
                run_pass(&j);
            }
            finish_block(&j, reg);
        }
}

// ---- Planning ----

// A bool as a number, perhaps scaled.
static bool is_spike(const ab_value *x) {
    const ab_node *n = x->node;
    for (int k = 0; n->op == AB_OP_MUL && k < 2; k++)
        if (n->in[k]->node->op == AB_OP_CAST)
            return n->in[k]->node->in[0]->type.dtype == ABELE_BOOL;
    return n->op == AB_OP_CAST && n->in[0]->type.dtype == ABELE_BOOL;
}

// Whether it is an input or spikes, or a copy or stack of them. Other values are rarely sparse.
static bool may_be_sparse(const ab_value *x) {
    for (int copies = 0; copies < 4; copies++) {
        x = x->storage;
        const ab_node *n = x->node;
        if (n->op != AB_OP_CONCAT && n->op != AB_OP_COPY)
            return n->op == AB_OP_INPUT || is_spike(n->body ? n->body->results[x - n->out] : x);
        x = n->in[n->in_count - 1];
    }
    return false;
}

static size_t place_buffers(const ab_target *t, sparse_plan *p, const ab_node *n) {
    int64_t cols =
        ab_min64(ab_ceil_div(ab_ceil_div(p->n, p->width), p->n_parts) * p->width, BLOCK_COLS);
    p->pass = ab_even_size(p->depth, SLAB_FLOATS / p->width, 16);
    p->block_rows = ab_even_size(ab_ceil_div(p->m, p->m_parts), BLOCK_ROWS, 1);
    p->block_pitch = cols + AB_LINE_FLOATS;
    p->epilogue = ab_plan_epilogue(t, n, ab_min64(cols, p->n));
    size_t used = 0;
    ab_take_scratch(&used, p->pass * p->width, sizeof(float));
    p->columns_at = ab_take_scratch(&used, p->block_rows * p->pass + 4, 1);
    p->ends_at = ab_take_scratch(&used, p->block_rows, sizeof(int32_t));
    p->turned_at =
        ab_take_scratch(&used, p->a_step == 1 ? 0 : p->block_rows * p->pass, sizeof(float));
    p->block_at = ab_take_scratch(&used, p->block_rows * p->block_pitch, sizeof(float));
    p->epilogue_at =
        ab_take_scratch(&used, p->epilogue ? (int64_t)p->epilogue->scratch_bytes : 0, 1);
    return used;
}

ab_kernel ab_plan_sparse(const ab_target *t, const ab_node *n) {
    ab_kernel kernel = ab_plan_matmul(t, n);
    const ab_value *a = ab_head(n)->in[0], *b = ab_head(n)->in[1];
    int64_t width = (int64_t)AB_SLAB_VECTORS * t->isa->lanes;
    if (a->type.dtype != ABELE_FLOAT32 || a->type.rank != 2 || b->type.rank != 2 ||
        a->type.dim[0] < 16 || a->type.dim[1] < 32 || b->type.dim[1] < ab_max64(width, 96) ||
        ab_max64(a->type.dim[0], a->type.dim[1]) > INT32_MAX || !may_be_sparse(a))
        return kernel;
    sparse_plan *p = AB_ALLOC(t->g, sparse_plan, 1);
    *p = (sparse_plan){.isa = t->isa,
                       .dense = kernel,
                       .a = ab_address_of(t, a),
                       .b = ab_address_of(t, b),
                       .c = ab_address_of(t, n->out),
                       .m = a->type.dim[0],
                       .n = b->type.dim[1],
                       .depth = a->type.dim[1],
                       .a_row = a->stride[0],
                       .a_step = a->stride[1],
                       .b_row = b->stride[0],
                       .b_step = b->stride[1],
                       .width = width};
    // A thread lists its own rows and packs its own slabs, and wants many of each.
    int64_t threads = kernel.parallel ? t->threads : 1;
    p->n_parts = ab_min64(ab_ceil_div(p->n, width), ab_max64(threads / ab_ceil_div(p->m, 32), 1));
    p->m_parts = ab_min64(threads / p->n_parts, p->m);
    size_t scratch_bytes = place_buffers(t, p, n);
    if (scratch_bytes > kernel.scratch_bytes) kernel.scratch_bytes = scratch_bytes;
    kernel.run = run_sparse;
    kernel.plan = p;
    return kernel;
}
