// Running a matrix product. From the outside in, the loops are over jobs, blocks of columns, blocks
// of rows, passes over the sum, panels of rows, and register tiles.
#include <string.h>

#include "cpu/gemm_ahead.h"

typedef struct {
    const ab_gemm *p;
    const ab_worker *w;
    ab_rows *reg; // the epilogue's
    const float *b;
    int64_t first_row, first_col; // of this member of the batch, within all of `c`
    ab_range passes;
    ab_rows c;        // where row 0 and column 0 of the member would be summed
    bool keeps_block; // or else they are summed in scratch, and the epilogue writes them
    ab_panel panel;

    ab_range rows, cols; // of the block at hand
    bool finishes;       // this is its last pass, and the epilogue is due
    ab_range next_cols;  // of the block of `b` that is packed next; it may be empty
    ab_panel next_pass;
    ab_span_list ahead;
} job;

// Each tile's rows become [depth][AB_TILE_ROWS].
static void pack_columns(const ab_gemm *p, ab_panel *panel, const float *a) {
    int64_t tile = panel->depth * AB_TILE_ROWS, whole = panel->rows / AB_TILE_ROWS * AB_TILE_ROWS;
    for (int64_t d = 0; d < panel->depth; d++, a += p->a_step) {
        float *to = panel->buffer + d * AB_TILE_ROWS;
        for (int64_t i = 0; i < whole; i += AB_TILE_ROWS, to += tile)
            memcpy(to, a + i, AB_TILE_ROWS * sizeof(float));
        for (int64_t i = whole; i < panel->rows; i++) *to++ = a[i];
    }
    panel->step = AB_TILE_ROWS;
    for (int64_t i = 0; i < panel->rows; i++)
        panel->table[i] = panel->buffer + i / AB_TILE_ROWS * tile + i % AB_TILE_ROWS;
}

void ab_strided_source(const ab_gemm *p, ab_panel *panel) {
    const float *a = panel->a + panel->first_row * p->a_row + panel->first_depth * p->a_step;
    // Columns would fall on few cache sets and many pages, and each is read by several tiles.
    if (p->a_row == 1 && p->a_step > AB_TILE_ROWS && panel->depth > 16 &&
        (panel->depth > 64 || p->n > 2 * (int64_t)p->isa->tile_cols)) {
        pack_columns(p, panel, a);
        return;
    }
    panel->step = p->a_step;
    for (int64_t i = 0; i < panel->rows; i++) panel->table[i] = a + i * p->a_row;
}

static void enter_pass(const ab_gemm *p, ab_panel *panel, int64_t pass) {
    panel->first_block = p->blocks > 1 ? pass / p->depth_passes * p->pass_blocks : 0;
    panel->first_depth = (p->blocks > 1 ? pass % p->depth_passes : pass) * p->pass_depth;
    panel->blocks = ab_min64(p->pass_blocks, p->blocks - panel->first_block);
    panel->depth = ab_min64(p->pass_depth, p->depth - panel->first_depth);
}

static const float *b_of_block(const job *j, int64_t block, int64_t col) {
    return j->b + ab_b_offset(j->p, &j->panel, block, col);
}

// Packs strips as wide as a tile, each [blocks * depth][tile_cols].
static void pack_b(const job *j, ab_range cols) {
    const ab_gemm *p = j->p;
    int64_t width = p->isa->tile_cols, depth = j->panel.depth;
    for (int64_t block = 0; block < j->panel.blocks; block++)
        p->isa->pack((float *)(j->w->scratch + p->b_at) + block * depth * width,
                     j->panel.blocks * depth * width,
                     &(ab_rows){{(void *)b_of_block(j, block, cols.begin)}, p->b_row, p->b_step},
                     depth, cols.end - cols.begin);
}

// The tiles of a strip share the prefetching of the next strip, which may be in the next pass.
static void look_ahead_in_b(const job *j, ab_gemm_tile *tile, int64_t row, int64_t col,
                            int64_t cols) {
    int64_t width = j->p->isa->tile_cols, lines = ab_ceil_div(width, AB_LINE_FLOATS);
    int64_t share = j->panel.rows <= 3 * AB_TILE_ROWS ? ab_ceil_div(lines, 2) : 1;
    int64_t first = ab_ceil_div(row, AB_TILE_ROWS) * share, next = col + width;
    if (next >= cols) next += j->panel.depth * j->p->b_row - cols;
    tile->b_lines = first < lines ? (int)share : 0;
    tile->b_ahead = next - col + first * AB_LINE_FLOATS;
}

static ab_range shifted(ab_range range, int64_t by) {
    return (ab_range){range.begin + by, range.end + by};
}

// What is soonest needed comes first.
static ab_lookahead *look_ahead(job *j, ab_range group) {
    const ab_gemm *p = j->p;
    ab_range rows = shifted(group, j->panel.first_row);
    j->ahead.count = 0;
    if (j->finishes)
        ab_list_epilogue(&j->ahead, p->epilogue, shifted(rows, j->first_row),
                         shifted(j->cols, j->first_col));
    if (p->source == ab_strided_source) ab_list_next_a(&j->ahead, p, &j->panel, group);
    if (j->next_cols.begin < j->next_cols.end)
        ab_list_b(&j->ahead, p, j->b, &j->next_pass, j->next_cols, shifted(rows, -j->rows.begin),
                  j->rows.end - j->rows.begin);
    return ab_start_lookahead(&j->ahead);
}

// `group` counts rows of the panel, and `c` has each of those at the block's first column.
static void multiply_group(job *j, ab_range group, float *const *c, bool accumulate) {
    const ab_gemm *p = j->p;
    ab_range cols = j->cols;
    const ab_panel *panel = &j->panel;
    int64_t width = p->isa->tile_cols;
    const float *b = p->packs_b      ? (const float *)(j->w->scratch + p->b_at)
                     : panel->blocks ? b_of_block(j, 0, cols.begin)
                                     : j->b;
    int64_t b_strip = p->packs_b ? panel->blocks * panel->depth : 1;
    ab_gemm_tile tile = {.accumulate = accumulate,
                         .blocks = panel->blocks,
                         .depth = panel->depth,
                         .a_step = panel->step,
                         .b_row = p->packs_b ? width : p->b_row,
                         .b_strip = b_strip * width,
                         .ahead = p->looks_ahead ? look_ahead(j, group) : NULL};
    // The inner loop reuses what is dearer to fetch: a strip of a streamed `b`, or else rows of
    // `a`.
    int64_t all = cols.end - cols.begin, together = p->streams_b ? width : all;
    if (p->streams_b && p->blocks == 1 && panel->rows <= AB_FEW_ROWS) {
        tile.rows = (int)panel->rows;
        tile.cols = (int)all;
        tile.a = panel->table;
        tile.b = b;
        tile.c = c;
        p->isa->gemm_few_rows(&tile);
        return;
    }
    for (int64_t left = 0; left < all; left += together)
        for (int64_t row = group.begin; row < group.end; row += tile.rows) {
            // Two tiles of four rows are faster than one of six and one of two.
            int64_t rest = group.end - row;
            tile.rows = (int)(rest == 8 && panel->blocks == 1 ? 4 : ab_min64(AB_TILE_ROWS, rest));
            tile.cols = (int)ab_min64(together, all - left);
            tile.a = panel->table + row * panel->blocks;
            tile.b = b + left * b_strip;
            tile.c = c + row;
            tile.c_offset = left;
            if (p->b_is_far && panel->rows > AB_TILE_ROWS)
                look_ahead_in_b(j, &tile, row, left, all);
            p->isa->gemm_tile(&tile);
        }
}

static void run_panel(job *j, bool accumulate) {
    const ab_gemm *p = j->p;
    const ab_panel *panel = &j->panel;
    int64_t top = panel->first_row;
    float *c[AB_PANEL_ROWS] = {0}, *block = (float *)(j->w->scratch + p->block_at);
    for (ab_range group = {0}; group.end < panel->rows;) {
        group = (ab_range){group.end, ab_min64(group.end + p->group_rows, panel->rows)};
        // After a single pass the epilogue takes the sums at once, so all groups share their place.
        int64_t first = p->passes == 1 ? -group.begin : top - j->rows.begin;
        for (int64_t i = group.begin; i < group.end; i++)
            c[i] = j->keeps_block ? block + (first + i) * p->block_pitch
                                  : (float *)j->c.data + j->cols.begin +
                                        (p->scatters ? panel->c_offset[i] : (top + i) * j->c.row);
        multiply_group(j, group, c, accumulate);
        if (j->finishes)
            ab_run_epilogue(p->epilogue, j->reg, shifted(group, top + j->first_row),
                            shifted(j->cols, j->first_col),
                            (ab_rows){{c[group.begin]}, p->block_pitch, 1});
    }
}

static void run_pass(job *j, int64_t pass) {
    j->finishes = j->keeps_block && pass == j->passes.end - 1;
    for (int64_t top = j->rows.begin; top < j->rows.end; top += AB_PANEL_ROWS) {
        j->panel.first_row = top;
        j->panel.rows = ab_min64(AB_PANEL_ROWS, j->rows.end - top);
        j->p->source(j->p, &j->panel);
        run_panel(j, pass > j->passes.begin);
    }
}

static void run_job(job *j, int64_t m_part, int64_t n_part) {
    const ab_gemm *p = j->p;
    ab_range rows = ab_part_in_units(p->m, AB_TILE_ROWS, m_part, p->m_parts);
    ab_range cols = ab_part_in_units(p->n, p->isa->tile_cols, n_part, p->n_parts);
    for (int64_t left = cols.begin; left < cols.end; left += p->block_cols) {
        j->cols = ab_block_from(cols, left, p->block_cols);
        for (int64_t top = rows.begin; top < rows.end; top += p->block_rows) {
            j->rows = ab_block_from(rows, top, p->block_rows);
            for (int64_t pass = j->passes.begin; pass < j->passes.end; pass++) {
                bool more = pass + 1 < j->passes.end;
                j->next_cols = more || j->rows.end < rows.end
                                   ? j->cols
                                   : ab_block_from(cols, j->cols.end, p->block_cols);
                if (p->looks_ahead) enter_pass(p, &j->next_pass, more ? pass + 1 : j->passes.begin);
                enter_pass(p, &j->panel, pass);
                if (p->packs_b) pack_b(j, j->cols);
                run_pass(j, pass);
            }
        }
    }
}

void ab_add_batch_offsets(const ab_gemm *p, int64_t member, int64_t *a, int64_t *b) {
    for (int i = p->batch.rank - 1; i >= 0; member /= p->batch.dim[i--]) {
        *a += member % p->batch.dim[i] * p->a_batch[i];
        *b += member % p->batch.dim[i] * p->b_batch[i];
    }
}

static void enter_member(job *j, int64_t member, int64_t k_part) {
    const ab_gemm *p = j->p;
    j->first_row = member * p->batch_rows;
    j->first_col = member * p->batch_cols;
    int64_t a = 0, b = 0;
    ab_add_batch_offsets(p, member, &a, &b);
    j->panel.a = (const float *)ab_at(p->a) + a;
    j->b = (const float *)ab_at(p->b) + b;
    j->passes = ab_part(p->passes, k_part, p->k_parts);
    if (p->k_parts > 1)
        j->c = (ab_rows){{(float *)j->w->shared + k_part * p->m * p->n}, p->n, 1};
    else if (!p->epilogue)
        j->c =
            (ab_rows){{(float *)ab_at(p->c) + j->first_row * p->c_row + j->first_col}, p->c_row, 1};
}

// Adds up the parts of a sum that threads have shared, in a fixed order.
static void join_parts(const ab_gemm *p, const ab_worker *w, ab_rows *reg) {
    ab_range rows = ab_share(w, p->m);
    int64_t count = rows.end - rows.begin;
    ab_rows sums = {{(float *)w->shared + rows.begin * p->n}, p->n, 1};
    ab_add_parts(p->isa, sums, count, p->n, p->k_parts, p->m * p->n);
    if (p->epilogue)
        ab_run_epilogue(p->epilogue, reg, rows, (ab_range){0, p->n}, sums);
    else
        p->isa->copy(&(ab_rows){{(float *)ab_at(p->c) + rows.begin * p->c_row}, p->c_row, 1}, &sums,
                     count, p->n);
}

void ab_run_gemm(const void *plan, ab_worker *w) {
    const ab_gemm *p = plan;
    ab_rows reg[AB_MAX_REGISTERS];
    ab_span spans[AB_MAX_SPANS + 1];
    job j = {.p = p,
             .w = w,
             .reg = reg,
             .keeps_block = p->epilogue && p->k_parts == 1,
             .ahead.spans = spans};
    j.panel.buffer = (float *)(w->scratch + p->buffer_at);
    j.panel.table = (const float **)(w->scratch + p->table_at);
    if (p->epilogue) ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    int64_t cuts = p->m_parts * p->n_parts;
    ab_range jobs = ab_share(w, ab_elements(&p->batch) * cuts * p->k_parts);
    for (int64_t i = jobs.begin; i < jobs.end; i++) {
        enter_member(&j, i / cuts / p->k_parts, i / cuts % p->k_parts);
        run_job(&j, i % cuts / p->n_parts, i % p->n_parts);
    }
    if (p->k_parts == 1) return;
    ab_barrier(w);
    join_parts(p, w, reg);
}
