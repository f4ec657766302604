// Whether Winograd's convolution pays, and how it is cut for the threads and the caches.
#include <math.h>

#include "cpu/cpu.h"
#include "cpu/winograd.h"
#include "ir/direct.h"

// The largest blocks. A pass's transformed tiles, with one strip of the other operand, are read
// again and again, and should stay near the second-level cache. More rows share each transform of
// the other operand, and more columns each of the tiles.
enum { MOST_ROWS = 72, MOST_DEPTH = AB_WINOGRAD_CHANNELS, MOST_COLS = 256 };

// Less work than this is left to the direct sum, which rounds less.
enum { LEAST_CHANNELS = 8, LEAST_SIDE = 3, LEAST_CYCLES = 50000 };

static ab_winograd shape_of(const ab_isa *isa, const ab_geometry *s, ab_op op, int64_t side) {
    ab_tiled_image x = {.height = s->x_size[1], .width = s->x_size[2], .channels = s->channels};
    ab_tiled_image y = {.height = s->y_size[1], .width = s->y_size[2], .channels = s->outputs};
    bool back = op == AB_OP_CONV_DX;
    ab_winograd p = {.op = op,
                     .isa = isa,
                     .side = side,
                     .points = (side + 2) * (side + 2),
                     .input = back ? y : x,
                     .output = back ? x : y,
                     .row_parts = 1,
                     .depth_parts = 1,
                     .col_parts = 1,
                     .row_unit = op == AB_OP_CONV_DW ? AB_LINE_FLOATS : 1};
    p.input.top = back ? s->pad[1] - 2 : -s->pad[1];
    p.input.left = back ? s->pad[2] - 2 : -s->pad[2];
    p.tiles_down = ab_ceil_div(p.output.height, side);
    p.tiles_across = ab_ceil_div(p.output.width, side);
    int64_t tiles = s->images * p.tiles_down * p.tiles_across;
    p.rows = op == AB_OP_CONV_DW ? p.input.channels : tiles;
    p.depth = op == AB_OP_CONV_DW ? tiles : p.input.channels;
    p.cols = p.output.channels;
    return p;
}

typedef struct {
    int64_t rows, depth, cols;
} extent;

static extent largest_part(const ab_winograd *p) {
    int64_t width = p->isa->tile_cols;
    return (extent){
        ab_min64(ab_ceil_div(ab_ceil_div(p->rows, p->row_unit), p->row_parts) * p->row_unit,
                 p->rows),
        ab_ceil_div(p->depth, p->depth_parts),
        ab_min64(ab_ceil_div(ab_ceil_div(p->cols, width), p->col_parts) * width, p->cols)};
}

static extent block_of(const ab_winograd *p, extent part) {
    int64_t most = (int64_t)MOST_ROWS * 36 / p->points;
    extent block = {.rows =
                        part.rows <= most ? part.rows : ab_even_size(part.rows, most, AB_TILE_ROWS),
                    .depth = ab_even_size(part.depth, MOST_DEPTH, AB_LINE_FLOATS)};
    if (p->op == AB_OP_CONV_DW)
        block = (extent){.rows = ab_even_size(part.rows, MOST_DEPTH, AB_LINE_FLOATS),
                         .depth = ab_even_size(part.depth, MOST_DEPTH, 1)};
    bool halved = block.rows > most * 2 / 3 && (p->op != AB_OP_CONV_DW || block.depth > 16);
    block.cols = ab_even_size(part.cols, halved ? MOST_COLS / 2 : MOST_COLS, p->isa->tile_cols);
    return block;
}

// Of the largest part. A transform takes three or four cycles for each vector of points.
static double cycles_of(const ab_winograd *p) {
    extent part = largest_part(p), block = block_of(p, part);
    double rows = (double)part.rows, depth = (double)part.depth;
    double cols = (double)ab_round_up(part.cols, p->isa->tile_cols / 2);
    double passes = (double)ab_ceil_div(part.depth, block.depth);
    double products = fmax(rows, 4) * cols * (depth / 2 + 2 * passes);
    double a = 4 * rows * depth * (double)ab_ceil_div(part.cols, block.cols);
    double b =
        (p->op == AB_OP_CONV ? 3 : 4) * depth * cols *
        (double)(p->op == AB_OP_CONV_DW && passes == 1 ? 1 : ab_ceil_div(part.rows, block.rows));
    double vectors = (products + a + b + 4 * rows * cols) * (double)p->points;
    // The update of the filters is shared out evenly only where it follows a barrier.
    if (p->op == AB_OP_CONV_DW) vectors += 9 * rows * cols * (p->depth_parts > 1 ? 20 : 10);
    return vectors / p->isa->lanes + (p->depth_parts > 1 ? 2000 : 0);
}

static bool suits(const ab_geometry *s, const ab_node *head) {
    bool flat = s->x_size[0] == 1 && s->y_size[0] == 1 && s->kernel[0] == 1 && s->pad[0] == 0;
    for (int i = 1; i < 3; i++)
        if (s->kernel[i] != 3 || s->stride[i] != 1 || s->dilation[i] != 1 ||
            ab_min64(s->x_size[i], s->y_size[i]) < LEAST_SIDE)
            return false;
    return flat && s->groups == 1 && s->images > 0 && !ab_is_direct(head) &&
           ab_min64(s->channels, s->outputs) >= LEAST_CHANNELS;
}

int64_t ab_winograd_side(const ab_isa *isa, const ab_geometry *s, const ab_node *head) {
    if (!suits(s, head)) return 0;
    bool back = head->op == AB_OP_CONV_DX;
    double vectors = 9 * (double)(back ? s->outputs : s->channels) *
                     (double)ab_ceil_div(back ? s->channels : s->outputs, isa->lanes);
    double pixels = (double)(s->images * (back ? s->x_pixels : s->y_pixels));
    double best = vectors * (pixels / 2 + (head->op == AB_OP_CONV_DW ? 14 : back ? 6 : 2));
    if (best < LEAST_CYCLES) return 0;
    int64_t chosen = 0;
    for (int64_t side = 2; side <= 4; side += 2) {
        ab_winograd p = shape_of(isa, s, head->op, side);
        double cycles = cycles_of(&p);
        if (cycles > 0.95 * best) continue;
        best = cycles;
        chosen = side;
    }
    return chosen;
}

static void choose_parts(ab_winograd *p, int64_t threads) {
    ab_winograd trial = *p;
    double best = cycles_of(p);
    int64_t deepest = p->op == AB_OP_CONV_DW ? ab_min64(threads, p->depth) : 1;
    int64_t strips = ab_ceil_div(p->cols, p->isa->tile_cols);
    for (int64_t deep = 1; deep <= deepest; deep++)
        for (int64_t across = 1; across <= strips && deep * across <= threads; across++) {
            trial.depth_parts = deep;
            trial.col_parts = across;
            trial.row_parts =
                ab_min64(threads / (deep * across), ab_ceil_div(p->rows, p->row_unit));
            double cycles = cycles_of(&trial);
            if (cycles >= best) continue;
            best = cycles;
            *p = trial;
        }
}

// An odd number of cache lines, so that the points of a patch fall on different sets.
static int64_t spaced(int64_t floats) {
    return (ab_ceil_div(floats, AB_LINE_FLOATS) | 1) * AB_LINE_FLOATS;
}

static size_t floats_after(size_t at, int64_t count) {
    return at + ab_align((size_t)count * sizeof(float));
}

ab_kernel ab_plan_winograd(const ab_target *t, const ab_geometry *s, const ab_node *n,
                           int64_t side) {
    const ab_node *head = ab_head(n);
    ab_winograd *p = AB_ALLOC(t->g, ab_winograd, 1);
    *p = shape_of(t->isa, s, head->op, side);
    bool of_filters = p->op == AB_OP_CONV_DW;
    p->input.at = ab_address_of(t, head->in[0]);
    p->output.at = ab_address_of(t, of_filters ? head->in[1] : n->out);
    p->filters = ab_address_of(t, of_filters ? n->out : head->in[1]);
    choose_parts(p, t->threads);
    extent part = largest_part(p), block = block_of(p, part);
    p->block_rows = block.rows;
    p->block_depth = block.depth;
    p->block_cols = block.cols;
    // Sums that one pass completes are finished while they are still in the cache. Their `b` serves
    // all rows, and more of those at a time if it comes from further away.
    p->keeps_b = of_filters && block.depth == part.depth;
    int64_t b_bytes = p->points * block.depth * block.cols * (int64_t)sizeof(float);
    p->group_rows = !p->keeps_b                                  ? block.rows
                    : b_bytes <= ab_second_cache_bytes() * 5 / 8 ? AB_TILE_ROWS
                                                                 : 16;
    p->epilogue = ab_plan_epilogue(t, n, ab_min64(block.cols, p->cols));

    int64_t width = t->isa->tile_cols, strips = block.cols / width;
    p->a_point = spaced((of_filters ? block.depth : block.rows) * AB_WINOGRAD_CHANNELS);
    p->b_point = spaced(block.depth * width);
    p->c_point = spaced(p->group_rows * width);
    p->b_at = floats_after(0, p->points * p->a_point);
    p->c_at = floats_after(p->b_at, p->points * p->b_point * (p->keeps_b ? strips : 1));
    p->stage_at = floats_after(p->c_at, p->points * p->c_point * strips);
    p->spans_at = floats_after(
        p->stage_at, ab_max64(AB_WINOGRAD_STAGE, 16 * ab_round_up(block.cols, AB_LINE_FLOATS)) +
                         9 * AB_LINE_FLOATS);
    p->epilogue_at = p->spans_at + ab_align((AB_WINOGRAD_SPANS + 1) * sizeof(ab_span));
    ab_kernel kernel = {.run = ab_run_winograd,
                        .plan = p,
                        .parallel = p->row_parts * p->depth_parts * p->col_parts > 1,
                        .scratch_bytes =
                            p->epilogue_at + (p->epilogue ? p->epilogue->scratch_bytes : 0)};
    if (p->depth_parts > 1)
        kernel.shared_bytes = (size_t)(p->depth_parts * 9 * p->rows * p->cols) * sizeof(float);
    return kernel;
}
