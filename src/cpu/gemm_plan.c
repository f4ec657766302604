// Blocking a matrix product for the caches, and cutting it up for the threads.
#include <math.h>

#include "cpu/cpu.h"
#include "cpu/gemm.h"

// A pass sums over this much, so that a tile's rows of `a` stay in the first-level cache. It fixes
// the order of the sum, so it is the same on all machines.
enum { PASS_DEPTH = 256, WHOLE_DEPTH = 384, PANEL_FLOATS = 48 * 1024 };

// An epilogue runs on about this many sums at a time.
enum { GROUP_FLOATS = 1024 };

// An epilogue's block of `c` waits for all passes in scratch of this size.
enum { BLOCK_FLOATS = 256 * 1024 };

// A `b` of this size stays in the second-level caches from one run to the next.
enum { CACHED_FLOATS = 256 * 1024 };

enum { LEAST_DEPTH = 16 };

// In a smaller product, moving the operands between cores costs what the threads would save.
enum { LEAST_SHARED_CYCLES = 50000 };

static bool is_b_in_place(const ab_gemm *p) { return !p->b_block && (p->b_step == 1 || p->n == 1); }

// With few rows, packing `b` would cost as much as the product.
static bool reads_b_in_place(const ab_gemm *p, int64_t rows) {
    return is_b_in_place(p) && rows <= AB_PANEL_ROWS;
}

static bool streams_b(const ab_gemm *p, int64_t rows) {
    return reads_b_in_place(p, rows) && p->b_row > 2 * (int64_t)p->isa->tile_cols;
}

static bool streams_from_afar(const ab_gemm *p, int64_t rows) {
    return streams_b(p, rows) && p->blocks == 1 && p->depth * p->n > CACHED_FLOATS;
}

static double job_cycles(const ab_gemm *p, int64_t m_parts, int64_t n_parts, int64_t k_parts) {
    int64_t cols = p->isa->tile_cols;
    double m = (double)ab_min64(ab_round_up(ab_ceil_div(p->m, m_parts), AB_TILE_ROWS), p->m);
    double n = (double)ab_min64(ab_round_up(ab_ceil_div(p->n, n_parts), cols),
                                ab_round_up(p->n, p->isa->lanes));
    double k = ceil((double)(p->blocks * p->depth) / (double)k_parts);
    double a_floats = m * k / (double)ab_max64(p->blocks, 1); // a convolution's taps overlap
    // Whole rows of `b` stream faster than pieces of them. They are also what a thread updates, so
    // a small weight stays in its cache.
    bool in_pieces =
        n_parts > 1 && (streams_from_afar(p, p->m) || (reads_b_in_place(p, p->m) && n < 256));
    double b_floats = k * n * (in_pieces ? 1.5 : 1);
    // Prefetching runs on to the end of a page, and so takes lines of `c` from another thread.
    double c_floats = m * n * (n_parts > 1 && n < 1024 ? 1.25 : 1);
    double sums = k_parts > 1 ? 2000 + m * n : 0;
    return m * n * k / (2 * p->isa->lanes) + (a_floats + b_floats + c_floats) / 2 + sums;
}

static bool choose_parts(const ab_target *t, ab_gemm *p) {
    int64_t members = ab_elements(&p->batch);
    double best = job_cycles(p, 1, 1, 1) * (double)members;
    p->m_parts = p->n_parts = p->k_parts = 1;
    if (!ab_worth_threads(t, best) || best < LEAST_SHARED_CYCLES) return false;
    bool splits_sum = members == 1 && !p->scatters;
    for (int64_t k = 1; k <= (splits_sum ? t->threads : 1); k++)
        for (int64_t n = 1; k * n <= t->threads; n++) {
            if (k > 1 && k * LEAST_DEPTH > p->blocks * p->depth) break;
            const int64_t choices[] = {1, t->threads / (k * n)};
            for (int i = 0; i < 2; i++) {
                int64_t m = choices[i], rounds = ab_ceil_div(members * m * n * k, t->threads);
                double cycles = job_cycles(p, m, n, k) * (double)rounds;
                if (cycles >= best) continue;
                best = cycles;
                p->m_parts = m;
                p->n_parts = n;
                p->k_parts = k;
            }
        }
    return true;
}

// The size of the fewest equal parts, each a multiple of `unit`, that are within `limit`.
static int64_t even_size(int64_t total, int64_t limit, int64_t unit) {
    return ab_even_size(ab_max64(total, 1), ab_max64(limit / unit, 1) * unit, unit);
}

// Shorter passes make wider blocks, which read `a` less often. A single pass saves more than that.
static int64_t pass_limit(const ab_gemm *p) {
    return p->depth <= WHOLE_DEPTH ? WHOLE_DEPTH : PASS_DEPTH;
}

static void choose_blocks(ab_gemm *p) {
    int64_t rows = ab_ceil_div(p->m, p->m_parts), cols = p->isa->tile_cols;
    int64_t width = ab_round_up(ab_ceil_div(p->n, p->n_parts), cols);
    p->streams_b = streams_b(p, rows);
    p->b_is_far = streams_from_afar(p, rows);
    p->packs_b = !p->streams_b && (!is_b_in_place(p) || p->b_row > 2 * cols);

    // Each row of a pass is a stream for the hardware to prefetch, and it follows only a few. More
    // rows of `a` hide more of the wait, and make short passes dearer.
    int64_t limit = !p->b_is_far           ? pass_limit(p)
                    : rows <= AB_TILE_ROWS ? LEAST_DEPTH
                    : rows <= 16           ? 2 * LEAST_DEPTH
                                           : 4 * LEAST_DEPTH;
    if (p->k_parts > 1) limit = ab_min64(limit, p->blocks * p->depth / p->k_parts);
    p->pass_depth = even_size(p->depth, limit, 1);
    p->depth_passes = ab_max64(ab_ceil_div(p->depth, p->pass_depth), 1);
    p->pass_blocks = p->depth_passes > 1 ? 1 : even_size(p->blocks, limit / p->pass_depth, 1);
    p->passes = p->depth_passes * ab_max64(ab_ceil_div(p->blocks, p->pass_blocks), 1);
    // Equal shares of the sum need a number of passes that the parts divide.
    if (p->blocks == 1 && p->passes % p->k_parts) {
        p->pass_depth = ab_ceil_div(p->depth, ab_round_up(p->passes, p->k_parts));
        p->passes = p->depth_passes = ab_ceil_div(p->depth, p->pass_depth);
    }
    p->k_parts = ab_min64(p->k_parts, p->passes);

    // The packed block of `b` stays in the second-level cache, beside what passes through it.
    int64_t packed_floats = ab_second_cache_bytes() / (int64_t)sizeof(float) * 5 / 8;
    int64_t widest = ab_min64(packed_floats / (p->pass_blocks * p->pass_depth),
                              PANEL_FLOATS / ab_min64(rows, AB_PANEL_ROWS));
    p->block_cols = even_size(width, widest, cols);
    // Long rows are kept off each other's cache sets.
    p->block_pitch = ab_round_up(ab_min64(p->block_cols, p->n), AB_MAX_LANES);
    if (p->block_pitch > 256) p->block_pitch += AB_MAX_LANES;
}

ab_kernel ab_plan_gemm(const ab_target *t, ab_gemm *p, const ab_node *n) {
    ab_kernel kernel = {.run = ab_run_gemm, .plan = p};
    p->isa = t->isa;
    kernel.parallel = choose_parts(t, p);
    choose_blocks(p);
    p->epilogue = ab_plan_epilogue(t, n, ab_min64(p->block_cols, p->n));
    bool keeps_block = p->epilogue && p->k_parts == 1;
    p->block_rows = ab_round_up(ab_ceil_div(p->m, p->m_parts), AB_PANEL_ROWS);
    if (keeps_block && p->passes > 1)
        p->block_rows = even_size(p->block_rows, BLOCK_FLOATS / p->block_cols, AB_PANEL_ROWS);
    p->group_rows =
        p->streams_b
            ? AB_PANEL_ROWS
            : even_size(AB_PANEL_ROWS,
                        ab_round_up(ab_ceil_div(GROUP_FLOATS, p->block_cols), AB_TILE_ROWS),
                        AB_TILE_ROWS);
    int64_t touched = (p->m + p->n) * p->blocks * p->depth + p->m * p->n;
    p->looks_ahead =
        !p->streams_b && touched * (int64_t)sizeof(float) > ab_second_cache_bytes() / 4;

    int64_t pass = p->pass_blocks * p->pass_depth;
    size_t *used = &kernel.scratch_bytes;
    p->b_at = ab_take_scratch(used, p->packs_b ? pass * p->block_cols : 0, sizeof(float));
    p->buffer_at = ab_take_scratch(used, pass * AB_PANEL_ROWS, sizeof(float));
    p->table_at = ab_take_scratch(used, p->pass_blocks * AB_PANEL_ROWS, sizeof(float *));
    int64_t kept_rows = ab_min64(p->passes == 1 ? p->group_rows : p->block_rows, p->m);
    p->block_at =
        ab_take_scratch(used, keeps_block ? kept_rows * p->block_pitch : 0, sizeof(float));
    p->epilogue_at =
        ab_take_scratch(used, p->epilogue ? (int64_t)p->epilogue->scratch_bytes : 0, 1);
    if (p->k_parts > 1) kernel.shared_bytes = (size_t)(p->k_parts * p->m * p->n) * sizeof(float);
    return kernel;
}
