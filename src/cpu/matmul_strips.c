// Matmul with a right operand that "pack" has laid out in strips. A thread takes the same strips in
// each step of a recurrence, so that they stay in its cache. Where they do not fit, it walks them
// forwards and backwards in turn, and so begins with those that it has read last.
#include "cpu/sweep.h"
#include "ir/view.h"

// A pass takes this much of a strip, which stays in the second-level cache for all rows.
enum { PASS_FLOATS = 32 * 1024 };

// An epilogue gets blocks of this many columns.
enum { BLOCK_COLS = 256, BLOCK_PITCH = BLOCK_COLS + AB_LINE_FLOATS };

typedef struct {
    const ab_isa *isa;
    ab_address a, b, c;
    int64_t m, n, depth, a_row, a_step;
    int64_t strips, m_parts, n_parts;
    const ab_sweep *epilogue;
    size_t block_at, epilogue_at; // in the thread's scratch, after a dense copy of `a`
} strip_plan;

// The last strip is narrower than a tile.
static void multiply_ragged(const strip_plan *p, const ab_strip_tile *t, int64_t cols) {
    const float *a[AB_TILE_ROWS];
    float *c[AB_TILE_ROWS];
    for (int i = 0; i < t->rows; i++) {
        a[i] = t->a + i * t->a_row;
        c[i] = t->c + i * t->c_row;
    }
    p->isa->gemm_tile(&(ab_gemm_tile){.rows = t->rows,
                                      .cols = (int)cols,
                                      .accumulate = t->accumulate,
                                      .blocks = 1,
                                      .depth = t->depth,
                                      .a = a,
                                      .a_step = 1,
                                      .b = t->b,
                                      .b_row = cols,
                                      .c = c});
}

// The rows are cut into tiles of nearly equal height, since a low one is slow. The first four of
// them each prefetch a quarter of the strip that is `turn` strips on.
static void multiply_strip(const strip_plan *p, ab_rows a, int64_t rows, int64_t strip, int turn,
                           ab_rows c) {
    int64_t width = p->isa->tile_cols, cols = ab_min64(width, p->n - strip * width);
    int64_t tiles = ab_ceil_div(rows, AB_TILE_ROWS), pass = PASS_FLOATS / width;
    const float *b = (const float *)ab_at(p->b) + strip * width * p->depth;
    bool has_next = strip + turn >= 0 && strip + turn < p->n / width;
    for (int64_t k = 0; k < p->depth; k += pass) {
        ab_strip_tile t = {.accumulate = k > 0,
                           .depth = ab_min64(pass, p->depth - k),
                           .a_row = a.row,
                           .b = b + k * cols,
                           .c_row = c.row};
        for (int64_t i = 0, top = 0; i < tiles; i++, top += t.rows) {
            bool fetches = has_next && i < 4 && tiles > 1;
            t.rows = (int)(rows / tiles + (i < rows % tiles));
            t.a = (const float *)a.data + top * a.row + k;
            t.c = (float *)c.data + top * c.row;
            t.next = fetches ? t.b + (turn * p->depth + i * (t.depth / 4)) * width : t.b;
            t.next_step = fetches ? width * (int64_t)sizeof(float) : 0;
            if (cols == width)
                p->isa->gemm_strip(&t);
            else
                multiply_ragged(p, &t, cols);
        }
    }
}

static ab_rows dense_rows(const strip_plan *p, ab_range rows, char *scratch) {
    ab_rows a = {{(float *)ab_at(p->a) + rows.begin * p->a_row}, p->a_row, p->a_step};
    if (p->a_step == 1) return a;
    ab_rows copy = {{scratch}, p->depth, 1};
    p->isa->copy(&copy, &a, rows.end - rows.begin, p->depth);
    return copy;
}

static void run_strips(const void *plan, ab_worker *w) {
    const strip_plan *p = plan;
    if (w->index >= p->m_parts * p->n_parts) return;
    ab_range rows = ab_part(p->m, w->index / p->n_parts, p->m_parts);
    ab_range own = ab_part(p->strips, w->index % p->n_parts, p->n_parts);
    ab_rows a = dense_rows(p, rows, w->scratch), reg[AB_MAX_REGISTERS];
    if (p->epilogue) ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    int64_t width = p->isa->tile_cols, together = BLOCK_COLS / width;
    int64_t blocks = ab_ceil_div(own.end - own.begin, together);
    bool backwards = w->walks_backwards = !w->walks_backwards;
    for (int64_t i = 0; i < blocks; i++) {
        int64_t first = own.begin + (backwards ? blocks - 1 - i : i) * together;
        int64_t count = ab_min64(together, own.end - first);
        ab_rows block = {{w->scratch + p->block_at}, BLOCK_PITCH, 1};
        if (!p->epilogue)
            block = (ab_rows){{(float *)ab_at(p->c) + rows.begin * p->n + first * width}, p->n, 1};
        for (int64_t j = 0; j < count; j++) {
            int64_t at = backwards ? count - 1 - j : j;
            multiply_strip(p, a, rows.end - rows.begin, first + at, backwards ? -1 : 1,
                           (ab_rows){{(float *)block.data + at * width}, block.row, 1});
        }
        if (p->epilogue)
            ab_run_epilogue(p->epilogue, reg, rows,
                            (ab_range){first * width, ab_min64((first + count) * width, p->n)},
                            block);
    }
}

// Sweeps share their rows, so a thread that has whole rows here gets nothing from another's cache
// in all of a recurrence. It needs enough of them to hide the reading of the whole weight.
static void choose_parts(strip_plan *p, int64_t threads) {
    enum { ENOUGH_ROWS = 16, FEWEST_ROWS = 4 };
    int64_t by_rows = ab_max64(ab_min64(threads, p->m / ENOUGH_ROWS), 1);
    while (threads % by_rows) by_rows--;
    p->n_parts = ab_min64(p->strips, threads / by_rows);
    p->m_parts = ab_min64(threads / p->n_parts, ab_ceil_div(p->m, FEWEST_ROWS));
}

ab_kernel ab_plan_strips(const ab_target *t, const ab_node *n) {
    const ab_value *a = ab_head(n)->in[0], *b = ab_head(n)->in[1];
    strip_plan *p = AB_ALLOC(t->g, strip_plan, 1);
    *p = (strip_plan){.isa = t->isa,
                      .a = ab_address_of(t, a),
                      .b = ab_address_of(t, b),
                      .c = ab_address_of(t, n->out),
                      .m = a->type.dim[0],
                      .n = b->type.dim[1],
                      .depth = b->type.dim[0],
                      .a_row = a->stride[0],
                      .a_step = a->stride[1]};
    AB_EXPECT(
        t->g,
        ab_head(n)->attr->index == t->isa->tile_cols && ab_is_dense(&b->type, b->stride, NULL),
        "internal error: a matmul's weight is not in strips of %d columns", t->isa->tile_cols);
    p->strips = ab_ceil_div(p->n, t->isa->tile_cols);
    // With very few rows, the time goes into reading the weight.
    double cycles = (double)ab_max64(p->m, 4) * (double)(p->n * p->depth) / (2 * t->isa->lanes);
    int threads = ab_worth_threads(t, cycles) ? t->threads : 1;
    choose_parts(p, threads);
    int64_t rows = ab_ceil_div(p->m, p->m_parts);
    p->epilogue = ab_plan_epilogue(
        t, n, ab_min64(BLOCK_COLS, ab_ceil_div(p->strips, p->n_parts) * t->isa->tile_cols));
    p->block_at = p->a_step == 1 ? 0 : ab_align((size_t)(rows * p->depth) * sizeof(float));
    p->epilogue_at = p->block_at + (size_t)(rows * BLOCK_PITCH) * sizeof(float);
    return (ab_kernel){.run = run_strips,
                       .plan = p,
                       .parallel = p->m_parts * p->n_parts > 1,
                       .scratch_bytes =
                           p->epilogue_at + (p->epilogue ? p->epilogue->scratch_bytes : 0)};
}
