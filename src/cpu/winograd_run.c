// Running Winograd's convolution. From the outside in, a thread's loops are over blocks of columns,
// blocks of rows, passes over the depth, groups of rows, and strips of columns.
#include "cpu/winograd.h"

typedef struct {
    const ab_winograd *p;
    const ab_worker *w;
    ab_rows *reg; // the epilogue's
    float *a, *b, *c, *stage;
    float *partial; // where this thread's part of a shared sum goes, or NULL
} job;

static void apply(const ab_winograd *p, ab_transform_kind kind, const ab_transform *t) {
    p->isa->winograd->transform[p->side == 4][kind](t);
}

// A matrix for each point, whose rows are the patches. The strips of `b` and `c` lie apart.
static ab_patches tiles_at(const ab_winograd *p, float *data, int64_t point) {
    return (ab_patches){data, AB_WINOGRAD_CHANNELS, (p->side + 2) * point, point,
                        p->isa->tile_cols};
}

static ab_patches strips_at(const ab_winograd *p, float *data, int64_t point) {
    return (ab_patches){data, p->isa->tile_cols, (p->side + 2) * point, point, p->points * point};
}

// ---- Images ----

// Tiles that follow each other in one row of tiles.
typedef struct {
    int64_t count, top, left; // the last two are coordinates in the image
    int64_t pixel;            // their number in the batch
} tile_run;

static tile_run run_of(const ab_winograd *p, const ab_tiled_image *image, int64_t first,
                       int64_t end) {
    int64_t across = first % p->tiles_across, line = first / p->tiles_across;
    tile_run run = {.count = ab_min64(p->tiles_across - across, end - first),
                    .top = image->top + line % p->tiles_down * p->side,
                    .left = image->left + across * p->side};
    run.pixel = (line / p->tiles_down * image->height + run.top) * image->width + run.left;
    return run;
}

static void transform_tiles(const ab_winograd *p, ab_transform_kind kind, ab_range tiles,
                            ab_range channels, ab_patches to) {
    const ab_tiled_image *image = kind == AB_FROM_INPUT ? &p->input : &p->output;
    int64_t pitch = image->channels;
    ab_transform t = {
        .from = {NULL, p->side * pitch, image->width * pitch, pitch, p->isa->tile_cols},
        .to = to,
        .channels = ab_length(channels)};
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += t.count) {
        tile_run run = run_of(p, image, tile, tiles.end);
        t.count = run.count;
        t.from.data = (float *)ab_at(image->at) + run.pixel * pitch + channels.begin;
        t.inside = (ab_patch_bounds){{-run.top, image->height - run.top},
                                     {-run.left, image->width - run.left}};
        apply(p, kind, &t);
        t.to.data += t.count * to.next;
    }
}

// Hands over these rows of the result, seen as a matrix.
static void deliver(const job *j, ab_address result, ab_range rows, ab_range cols, ab_rows block) {
    const ab_winograd *p = j->p;
    if (p->epilogue && !j->partial) {
        ab_run_epilogue(p->epilogue, j->reg, rows, cols, block);
        return;
    }
    float *to = (j->partial ? j->partial : (float *)ab_at(result)) + rows.begin * p->cols;
    p->isa->copy(&(ab_rows){{to + cols.begin}, p->cols, 1}, &block, ab_length(rows),
                 ab_length(cols));
}

static void finish_tiles(const job *j, ab_range tiles, ab_range cols) {
    const ab_winograd *p = j->p;
    const ab_tiled_image *y = &p->output;
    int64_t pitch = ab_round_up(ab_length(cols), AB_LINE_FLOATS), width = p->isa->tile_cols;
    int64_t most = ab_max64(AB_WINOGRAD_STAGE / (p->side * p->side * pitch), 1);
    ab_transform t = {.from = strips_at(p, j->c, p->c_point), .channels = ab_length(cols)};
    for (int64_t tile = tiles.begin; tile < tiles.end; tile += t.count) {
        tile_run run = run_of(p, y, tile, ab_min64(tiles.end, tile + most));
        int64_t down = ab_min64(p->side, y->height - run.top), whole = run.count * p->side;
        int64_t across = ab_min64(whole, y->width - run.left);
        bool direct =
            !p->epilogue && down == p->side && across == whole && pitch == ab_length(cols);
        t.count = run.count;
        t.to = direct ? (ab_patches){(float *)ab_at(y->at) + run.pixel * p->cols + cols.begin,
                                     p->side * p->cols, y->width * p->cols, p->cols, width}
                      : (ab_patches){j->stage, p->side * pitch, whole * pitch, pitch, width};
        apply(p, AB_TO_OUTPUT, &t);
        t.from.data += t.count * width;
        for (int64_t i = 0, pixel = run.pixel; !direct && i < down; i++, pixel += y->width)
            deliver(j, y->at, (ab_range){pixel, pixel + across}, cols,
                    (ab_rows){{j->stage + i * t.to.row}, pitch, 1});
    }
}

// ---- Filters ----

static void transform_filters(const job *j, ab_range depth, ab_range cols, float *b) {
    const ab_winograd *p = j->p;
    int64_t tap = p->depth * p->cols, width = p->isa->tile_cols;
    float *w = ab_at(p->filters);
    ab_transform t = {
        .from = {w + depth.begin * p->cols + cols.begin, p->cols, 3 * tap, tap, width},
        .to = strips_at(p, b, p->b_point),
        .count = ab_length(depth),
        .channels = ab_length(cols),
        .ahead = width};
    if (p->op == AB_OP_CONV) {
        apply(p, AB_FROM_FILTER, &t);
        return;
    }
    // The input's gradient sees them transposed, and turned by half a circle.
    int64_t most = AB_LINE_FLOATS, staged = most * width + AB_LINE_FLOATS;
    t.from = (ab_patches){j->stage + 8 * staged, width, -3 * staged, -staged, 0};
    t.ahead = 0;
    for (int64_t d = depth.begin; d < depth.end; d += most, t.to.data += most * width) {
        t.count = ab_min64(most, depth.end - d);
        for (int64_t k = 0; k < 9; k++) {
            float *corner = w + k * tap + cols.begin * p->depth + d;
            p->isa->copy(&(ab_rows){{j->stage + k * staged}, width, 1},
                         &(ab_rows){{corner}, 1, p->depth}, t.count, t.channels);
        }
        apply(p, AB_FROM_FILTER, &t);
    }
}

static void finish_filters(const job *j, ab_range channels, ab_range cols) {
    const ab_winograd *p = j->p;
    int64_t pitch = ab_round_up(ab_length(cols), AB_LINE_FLOATS), width = p->isa->tile_cols;
    int64_t most = ab_max64(AB_WINOGRAD_STAGE / (9 * pitch), 1),
            tap = most * pitch + AB_LINE_FLOATS;
    ab_transform t = {.from = strips_at(p, j->c, p->c_point),
                      .to = {j->stage, pitch, 3 * tap, tap, width},
                      .channels = ab_length(cols)};
    for (int64_t c = channels.begin; c < channels.end; c += most, t.from.data += most * width) {
        t.count = ab_min64(most, channels.end - c);
        apply(p, AB_TO_FILTER, &t);
        for (int64_t k = 0, row = c; k < 9; k++, row += p->rows)
            deliver(j, p->filters, (ab_range){row, row + t.count}, cols,
                    (ab_rows){{j->stage + k * tap}, pitch, 1});
    }
}

// ---- Blocks ----

static void run_pass(const job *j, ab_range rows, ab_range cols, ab_range depth,
                     const ab_winograd_box *part) {
    const ab_winograd *p = j->p;
    bool of_filters = p->op == AB_OP_CONV_DW;
    transform_tiles(p, AB_FROM_INPUT, of_filters ? depth : rows, of_filters ? rows : depth,
                    tiles_at(p, j->a, p->a_point));
    ab_point_products product = {.points = p->points,
                                 .depth = ab_length(depth),
                                 .a_point = p->a_point,
                                 .b_point = p->b_point,
                                 .c_point = p->c_point,
                                 .transposes_a = of_filters,
                                 .accumulate = depth.begin > part->depth.begin};
    for (int64_t top = rows.begin; top < rows.end; top += p->group_rows) {
        ab_range group = ab_block_from(rows, top, p->group_rows);
        product.rows = ab_length(group);
        product.a = j->a + (top - rows.begin) * (of_filters ? 1 : AB_WINOGRAD_CHANNELS);
        product.ahead = ab_winograd_lookahead(p, &(ab_winograd_box){group, depth, cols}, part,
                                              (ab_span *)(j->w->scratch + p->spans_at));
        product.c = j->c;
        float *b = j->b;
        for (int64_t left = cols.begin; left < cols.end; left += p->isa->tile_cols) {
            ab_range strip = ab_block_from(cols, left, p->isa->tile_cols);
            if (of_filters && (!p->keeps_b || top == part->rows.begin))
                transform_tiles(p, AB_FROM_OUTPUT, depth, strip, strips_at(p, b, p->b_point));
            else if (!of_filters)
                transform_filters(j, depth, strip, b);
            product.cols = ab_length(strip);
            product.b = b;
            p->isa->winograd->multiply(&product);
            product.c += p->points * p->c_point;
            if (p->keeps_b) b += p->points * p->b_point;
        }
        if (depth.end == part->depth.end)
            (of_filters ? finish_filters : finish_tiles)(j, group, cols);
    }
}

static void run_part(job *j, int64_t index) {
    const ab_winograd *p = j->p;
    int64_t row_part = index / p->col_parts % p->row_parts;
    int64_t depth_part = index / p->col_parts / p->row_parts;
    ab_range cols =
        ab_part_in_units(p->cols, p->isa->tile_cols, index % p->col_parts, p->col_parts);
    ab_range rows = ab_part_in_units(p->rows, p->row_unit, row_part, p->row_parts);
    ab_range depth = ab_part(p->depth, depth_part, p->depth_parts);
    if (p->depth_parts > 1) j->partial = (float *)j->w->shared + depth_part * 9 * p->rows * p->cols;
    for (int64_t left = cols.begin; left < cols.end; left += p->block_cols)
        for (int64_t top = rows.begin; top < rows.end; top += p->block_rows)
            for (int64_t d = depth.begin; d < depth.end; d += p->block_depth)
                run_pass(j, ab_block_from(rows, top, p->block_rows),
                         ab_block_from(cols, left, p->block_cols),
                         ab_block_from(depth, d, p->block_depth),
                         &(ab_winograd_box){rows, depth, cols});
    j->partial = NULL;
}

// Adds up the parts of the filters' gradient, in a fixed order.
static void join_parts(const job *j) {
    const ab_winograd *p = j->p;
    ab_range rows = ab_share(j->w, 9 * p->rows);
    ab_rows sum = {{(float *)j->w->shared + rows.begin * p->cols}, p->cols, 1};
    ab_add_parts(p->isa, sum, ab_length(rows), p->cols, p->depth_parts, 9 * p->rows * p->cols);
    deliver(j, p->filters, rows, (ab_range){0, p->cols}, sum);
}

void ab_run_winograd(const void *plan, ab_worker *w) {
    const ab_winograd *p = plan;
    ab_rows reg[AB_MAX_REGISTERS];
    job j = {.p = p,
             .w = w,
             .reg = reg,
             .a = (float *)w->scratch,
             .b = (float *)(w->scratch + p->b_at),
             .c = (float *)(w->scratch + p->c_at),
             .stage = (float *)(w->scratch + p->stage_at)};
    if (p->epilogue) ab_begin_sweep(p->epilogue, reg, w->scratch + p->epilogue_at);
    ab_range parts = ab_share(w, p->row_parts * p->col_parts * p->depth_parts);
    for (int64_t i = parts.begin; i < parts.end; i++) run_part(&j, i);
    if (p->depth_parts == 1) return;
    ab_barrier(w);
    join_parts(&j);
}
