#include "cpu/pointwise_conv.h"

#include "cpu/geometry.h"

// A block's rows of `a` for one pass, and its sums, stay in the second-level cache.
enum {
    MOST_ROWS = 200,
    MOST_DEPTH = 256,
    BLOCK_COLS = 128,
    BLOCK_PITCH = BLOCK_COLS + AB_LINE_FLOATS
};

enum { FETCHING_TILES = 4, LEAST_ROWS = FETCHING_TILES * 4 };

// Below this depth, the lighter calls of a tile repay packing again for each block of rows.
enum { SHALLOW = 64 };

typedef struct {
    ab_gemm g;
    int64_t block_rows, pass_depth, row_parts, col_parts;
    bool copies_a; // its rows would fall on few cache sets
    const ab_sweep *epilogue;
    size_t a_at, block_at, epilogue_at; // in the thread's scratch, after the strip
} pointwise_plan;

// A strip's place in `b`.
typedef struct {
    int64_t depth, col;
} corner;

static const float *b_at(const ab_gemm *g, corner at) {
    return (const float *)ab_at(g->b) + at.depth * g->b_row + at.col * g->b_step;
}

// Aims tile `i` at its quarter of the next strip, whose lines lie along its rows or its columns.
static void aim_prefetch(const pointwise_plan *p, ab_strip_tile *t, const float *next, int64_t i) {
    const ab_gemm *g = &p->g;
    int64_t width = g->isa->tile_cols;
    bool by_rows = g->b_step == 1;
    int64_t runs = by_rows ? FETCHING_TILES : ab_ceil_div(p->pass_depth, width);
    t->next = t->b;
    t->next_step = 0;
    if (!next || i >= runs) return;
    t->next = next + i * (by_rows ? t->depth / FETCHING_TILES * g->b_row : width);
    t->next_step = (by_rows ? g->b_row : g->b_step) * (int64_t)sizeof(float);
}

// The rows are cut into tiles of nearly equal height, since a low one is slow.
static void multiply_strip(const pointwise_plan *p, ab_strip_tile t, int64_t rows,
                           const float *next) {
    int64_t tiles = ab_ceil_div(rows, AB_TILE_ROWS), low = rows / tiles, higher = rows % tiles;
    for (int64_t i = 0; i < tiles; i++, t.a += t.rows * t.a_row, t.c += t.rows * t.c_row) {
        t.rows = (int)(low + (i < higher));
        aim_prefetch(p, &t, next, i);
        p->g.isa->gemm_strip(&t);
    }
}

// `end` is that of the thread's columns.
static void sum_block(const pointwise_plan *p, char *scratch, ab_range rows, ab_range cols,
                      int64_t end, ab_rows sums) {
    const ab_gemm *g = &p->g;
    int64_t width = g->isa->tile_cols;
    for (int64_t d = 0; d < g->depth; d += p->pass_depth) {
        ab_rows a = {{(float *)ab_at(g->a) + rows.begin * g->a_row + d}, g->a_row, 1};
        ab_strip_tile t = {.accumulate = d > 0,
                           .depth = ab_min64(p->pass_depth, g->depth - d),
                           .b = (float *)scratch,
                           .c_row = sums.row};
        if (p->copies_a) {
            ab_rows copy = {{scratch + p->a_at}, p->pass_depth + AB_LINE_FLOATS, 1};
            g->isa->copy(&copy, &a, ab_length(rows), t.depth);
            a = copy;
        }
        t.a = a.data;
        t.a_row = a.row;
        for (int64_t col = cols.begin; col < cols.end; col += width) {
            corner next = col + width < cols.end   ? (corner){d, col + width}
                          : d + t.depth < g->depth ? (corner){d + t.depth, cols.begin}
                                                   : (corner){0, cols.end};
            g->isa->copy(&(ab_rows){{scratch}, width, 1},
                         &(ab_rows){{(void *)b_at(g, (corner){d, col})}, g->b_row, g->b_step},
                         t.depth, ab_min64(width, cols.end - col));
            t.c = (float *)sums.data + col - cols.begin;
            multiply_strip(p, t, ab_length(rows), next.col < end ? b_at(g, next) : NULL);
        }
    }
}

static void finish_rows(const pointwise_plan *p, char *scratch, ab_rows *reg, ab_range rows,
                        ab_range own) {
    const ab_gemm *g = &p->g;
    ab_rows block = {{scratch + p->block_at}, BLOCK_PITCH, 1};
    for (int64_t left = own.begin; left < own.end; left += BLOCK_COLS) {
        ab_range cols = {left, ab_min64(left + BLOCK_COLS, own.end)};
        ab_rows c = {{(float *)ab_at(g->c) + rows.begin * g->c_row + left}, g->c_row, 1};
        bool in_place =
            !p->epilogue && ab_length(cols) % g->isa->tile_cols == 0 && g->depth <= p->pass_depth;
        sum_block(p, scratch, rows, cols, own.end, in_place ? c : block);
        if (p->epilogue)
            ab_run_epilogue(p->epilogue, reg, rows, cols, block);
        else if (!in_place)
            g->isa->copy(&c, &block, ab_length(rows), ab_length(cols));
    }
}

static void run_pointwise(const void *plan, ab_worker *w) {
    const pointwise_plan *p = plan;
    const ab_gemm *g = &p->g;
    int64_t width = g->isa->tile_cols;
    if (w->index >= p->row_parts * p->col_parts) return;
    ab_rows reg[AB_MAX_REGISTERS];
    if (p->epilogue) ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    ab_range rows = ab_part(g->m, w->index / p->col_parts, p->row_parts);
    ab_range strips = ab_part(ab_ceil_div(g->n, width), w->index % p->col_parts, p->col_parts);
    ab_range cols = {strips.begin * width, ab_min64(strips.end * width, g->n)};
    for (int64_t top = rows.begin; top < rows.end; top += p->block_rows)
        finish_rows(p, w->scratch, reg, (ab_range){top, ab_min64(top + p->block_rows, rows.end)},
                    cols);
}

// Packing a strip costs about as much as this many rows, and fetching a row as a strip.
static void choose_parts(pointwise_plan *p, int64_t strips, int64_t threads) {
    enum { PACKING_ROWS = 8 };
    int64_t best = INT64_MAX;
    for (int64_t across = 1; across <= ab_min64(strips, threads); across++) {
        int64_t down = ab_min64(threads / across, p->g.m / LEAST_ROWS);
        int64_t rows = ab_ceil_div(p->g.m, down),
                cost = ab_ceil_div(strips, across) * (rows + PACKING_ROWS) + rows;
        if (cost >= best) continue;
        best = cost;
        p->row_parts = down;
        p->col_parts = across;
    }
}

ab_kernel ab_plan_pointwise_conv(const ab_target *t, ab_gemm *product, const ab_node *n) {
    int64_t width = t->isa->tile_cols, depth = product->depth;
    bool wastes = ab_round_up(product->n, width) * 8 > product->n * 9;
    if (ab_elements(&product->batch) != 1 || product->m < LEAST_ROWS || depth == 0 || wastes ||
        product->n == 0)
        return ab_plan_gemm(t, product, n);
    pointwise_plan *p = AB_ALLOC(t->g, pointwise_plan, 1);
    p->g = *product;
    p->g.isa = t->isa;
    double cycles = (double)product->m * (double)(product->n * depth) / (2 * t->isa->lanes);
    choose_parts(p, ab_ceil_div(product->n, width), ab_worth_threads(t, cycles) ? t->threads : 1);
    int64_t rows = ab_ceil_div(product->m, p->row_parts);
    if (rows > MOST_ROWS && depth >= SHALLOW) return ab_plan_gemm(t, product, n);
    p->block_rows = rows = ab_even_size(rows, MOST_ROWS, 1);
    p->pass_depth = ab_even_size(depth, MOST_DEPTH, AB_LINE_FLOATS);
    p->copies_a = depth > p->pass_depth && depth % MOST_DEPTH == 0;
    p->epilogue = ab_plan_epilogue(t, n, ab_min64(BLOCK_COLS, product->n));
    p->a_at = (size_t)(p->pass_depth * width) * sizeof(float);
    p->block_at = p->a_at + (size_t)(p->copies_a ? rows * (p->pass_depth + AB_LINE_FLOATS) : 0) *
                                sizeof(float);
    p->epilogue_at = p->block_at + (size_t)(rows * BLOCK_PITCH) * sizeof(float);
    return (ab_kernel){.run = run_pointwise,
                       .plan = p,
                       .parallel = p->row_parts * p->col_parts > 1,
                       .scratch_bytes =
                           p->epilogue_at + (p->epilogue ? p->epilogue->scratch_bytes : 0)};
}
