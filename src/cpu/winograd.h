// Winograd's convolution, for 3x3 filters of stride 1. An image is cut into tiles of 2x2 or 4x4
// outputs. Tiles and filters are transformed into 16 or 36 points, at each of which the convolution
// is one matrix product, and the products are transformed back:
//
//                       rows       depth      columns
//     forward           tiles      channels   outputs
//     input's gradient  tiles      outputs    channels
//     filters' gradient channels   tiles      outputs
//
// Both operands are transformed block by block, just before they are multiplied. Transformed
// filters are four times as large, so making them again costs less than reading them from memory.
#ifndef AB_CPU_WINOGRAD_H
#define AB_CPU_WINOGRAD_H

#include "cpu/geometry.h"
#include "cpu/sweep.h"

// ---- The inner loops ----

// Square patches of pixels. Channel c of pixel (i, j) of patch k is at
// `next * k + row * i + col * j + strip * (c / tile_cols) + c % tile_cols`.
typedef struct {
    float *data;
    int64_t next, row, col, strip;
} ab_patches;

// The pixels of patch k that are inside their image have i in `rows` and j + k * shift in `cols`.
// The others are read as zeros.
typedef struct {
    ab_range rows, cols;
} ab_patch_bounds;

typedef struct {
    ab_patches from, to;
    int64_t count, channels;
    ab_patch_bounds inside; // of `from`, where that is an image
    int64_t ahead;          // for filters: the floats from each pixel to one that is read soon
} ab_transform;

typedef enum {
    AB_FROM_INPUT,
    AB_FROM_FILTER,
    AB_FROM_OUTPUT, // the transpose of AB_TO_OUTPUT
    AB_TO_OUTPUT,
    AB_TO_FILTER, // the transpose of AB_FROM_FILTER
    AB_TRANSFORM_COUNT
} ab_transform_kind;

// The most channels that are transformed together, and the floats from one tile's to the next's.
#define AB_WINOGRAD_CHANNELS 64

// c = (c +) a * b at each point. The rows of b and c are `tile_cols` apart, and are whole vectors.
typedef struct {
    int64_t points, rows, depth, cols;
    const float *a, *b;
    float *c;
    int64_t a_point, b_point, c_point; // from one point's matrix to the next
    bool transposes_a;                 // its rows are channels, and not tiles
    bool accumulate;
    ab_lookahead ahead; // it is advanced
} ab_point_products;

struct ab_winograd_loops {
    void (*transform[2][AB_TRANSFORM_COUNT])(const ab_transform *t); // for sides of 2 and 4
    void (*multiply)(ab_point_products *p);
};

// ---- The kernel ----

// Results are transformed back, and handed to the epilogue, about this many floats at a time.
#define AB_WINOGRAD_STAGE 16384

typedef struct {
    ab_address at;
    int64_t height, width, channels;
    int64_t top, left; // where the first tile's patch begins
} ab_tiled_image;

typedef struct {
    ab_op op;
    const ab_isa *isa;
    int64_t side, points;
    ab_tiled_image input, output; // of the forward convolution that this direction amounts to
    ab_address filters;
    int64_t tiles_down, tiles_across;

    int64_t rows, depth, cols;
    int64_t row_parts, depth_parts, col_parts; // each part is one thread's
    int64_t row_unit;                          // parts are cut at its multiples
    int64_t block_rows, block_depth, block_cols;
    int64_t a_point, b_point, c_point;
    int64_t group_rows; // that are multiplied and finished together
    bool keeps_b;       // all its strips, for all rows
    const ab_sweep *epilogue;
    size_t b_at, c_at, stage_at, spans_at,
        epilogue_at; // in the thread's scratch, which begins with a
} ab_winograd;

// The side of the tiles that are fastest for a convolution in float32, or 0 for none.
int64_t ab_winograd_side(const ab_isa *isa, const ab_geometry *s, const ab_node *head);

ab_kernel ab_plan_winograd(const ab_target *t, const ab_geometry *s, const ab_node *n,
                           int64_t side);

typedef struct {
    ab_range rows, depth, cols;
} ab_winograd_box;

#define AB_WINOGRAD_SPANS 3000

// What to prefetch during the products `now`, within a thread's part. `spans` has room for one more
// than AB_WINOGRAD_SPANS.
ab_lookahead ab_winograd_lookahead(const ab_winograd *p, const ab_winograd_box *now,
                                   const ab_winograd_box *part, ab_span *spans);

void ab_run_winograd(const void *plan, ab_worker *w);

#endif
