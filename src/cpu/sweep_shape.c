// Cutting a sweep into tiles, and sharing the tiles among threads.
#include <stdlib.h>
#include <string.h>

#include "cpu/sweep.h"

static void swap_axes(ab_sweep *s, int a, int b) {
    int64_t dim = s->dim[a];
    s->dim[a] = s->dim[b];
    s->dim[b] = dim;
    for (ab_operand *o = s->operands; o < s->operands + s->operand_count; o++) {
        int64_t stride = o->stride[a];
        o->stride[a] = o->stride[b];
        o->stride[b] = stride;
    }
}

// Whether every operand walks the sweep's last axis and `axis` of the shape as one.
static bool continues(const ab_sweep *s, const ab_operand *given, int axis, int64_t size) {
    for (int k = 0; k < s->operand_count; k++)
        if (s->operands[k].stride[s->rank - 1] != given[k].stride[axis] * size) return false;
    return true;
}

// Drops axes of size 1 and joins neighbours, leaving two axes at least.
static void merge_axes(const ab_target *t, ab_sweep *s, const ab_type *shape, const int *order,
                       bool keep_last) {
    size_t bytes = (size_t)s->operand_count * sizeof(ab_operand);
    const ab_operand *given = ab_need(t->g, ab_arena_copy(&t->g->arena, s->operands, bytes));
    s->rank = 0;
    for (int i = 0; i < shape->rank; i++) {
        int axis = order[i];
        int64_t size = shape->dim[axis];
        bool apart = keep_last && i == shape->rank - 1;
        if (size == 1 && !apart) continue;
        if (apart || s->rank == 0 || !continues(s, given, axis, size)) s->dim[s->rank++] = 1;
        s->dim[s->rank - 1] *= size;
        for (int k = 0; k < s->operand_count; k++)
            s->operands[k].stride[s->rank - 1] = given[k].stride[axis];
    }
    while (s->rank < 2) {
        s->dim[s->rank] = 1;
        for (int k = 0; k < s->operand_count; k++) s->operands[k].stride[s->rank] = 0;
        swap_axes(s, 0, s->rank++);
    }
}

// An operand that runs across the columns is read in square tiles, along its own dense axis.
static bool bring_in_transposed_axis(ab_sweep *s) {
    for (const ab_operand *o = s->operands; o < s->operands + s->operand_count; o++) {
        if (o->kind > AB_WRITTEN || llabs(o->stride[s->rank - 1]) <= 1) continue;
        for (int axis = s->rank - 2; axis >= 0; axis--) {
            if (o->stride[axis] != 1) continue;
            swap_axes(s, axis, s->rank - 2);
            return true;
        }
    }
    return false;
}

// Where short rows of an operand lie far apart, and go on along an outer axis, few are taken at a
// time, and that axis is walked next. Returns it, or the axis of the rows.
static int find_continuing_axis(const ab_sweep *s) {
    int last = ab_column_axis(s);
    for (const ab_operand *o = s->operands; o < s->operands + s->operand_count; o++) {
        if (o->kind != AB_READ || s->accumulators || o->stride[last] != 1 || s->dim[last] > 64)
            continue;
        for (int axis = 0; axis < last - 1; axis++)
            if (o->stride[axis] == s->dim[last] && o->stride[last - 1] >= 256) return axis;
    }
    return last - 1;
}

static void choose_tile(ab_sweep *s, int64_t block_cols) {
    int last = ab_column_axis(s);
    int64_t widest =
        block_cols ? ab_min64(ab_round_up(block_cols, AB_MAX_LANES), 256) : AB_SWEEP_TILE;
    if (!block_cols) {
        if (bring_in_transposed_axis(s)) widest = 32;
        // Rows too short for a vector become the columns.
        if (s->dim[last] < 4 && s->dim[last - 1] > 4 * s->dim[last]) swap_axes(s, last - 1, last);
        if (s->dim[last - 1] < 4) widest = AB_SWEEP_TILE / 4 * (s->dim[last - 1] == 1 ? 4 : 1);
        for (const ab_operand *o = s->operands; o < s->operands + s->operand_count; o++)
            if (o->kind == AB_REDUCED && o->stride[last] && !o->stride[last - 1])
                widest = ab_min64(widest, 128); // more rows for each visit to the accumulators
    }
    int64_t across = ab_ceil_div(ab_max64(s->dim[last], 1), widest);
    s->tile_cols = block_cols
                       ? widest
                       : ab_round_up(ab_ceil_div(ab_max64(s->dim[last], 1), across), AB_MAX_LANES);
    s->tile_rows = ab_max64(1, ab_min64(AB_SWEEP_TILE / s->tile_cols, s->dim[last - 1]));
    if (!block_cols && find_continuing_axis(s) < last - 1)
        s->tile_rows = ab_min64(s->tile_rows, 16);
    memcpy(s->grid, s->dim, sizeof s->grid);
    s->grid[last - 1] = ab_ceil_div(s->dim[last - 1], s->tile_rows);
    s->grid[last] = ab_ceil_div(s->dim[last], s->tile_cols);
}

static bool is_reduced(const ab_sweep *s, int axis) {
    for (const ab_operand *o = s->operands; o < s->operands + s->operand_count; o++)
        if (o->kind == AB_REDUCED && o->stride[axis] == 0) return true;
    return false;
}

static void share_tiles(const ab_target *t, ab_sweep *s, int64_t elements, int work) {
    int64_t kept = 1, tiles = 1;
    for (int i = 0; i < s->rank; i++) {
        tiles *= s->grid[i];
        kept *= is_reduced(s, i) ? 1 : s->grid[i];
        s->grid_order[i] = i;
    }
    int continuing = find_continuing_axis(s);
    s->grid_order[continuing] = s->rank - 2;
    s->grid_order[s->rank - 2] = continuing;
    s->parallel = tiles > 1 && ab_worth_threads(t, (double)elements * work / 6);
    s->runs = s->tiles = tiles;
    s->run_tiles = s->parts = 1;
    if (!s->parallel || !s->accumulators || kept == tiles) return;
    // Accumulators for each thread let the tiles be walked in the order of memory, but must be few.
    int64_t affordable = elements / s->accumulators / 8;
    if (affordable >= ab_min64(kept, t->threads)) {
        s->parts = (int)ab_min64(affordable, t->threads);
        s->runs = s->parts;
        s->run_tiles = ab_ceil_div(tiles, s->parts);
        return;
    }
    int placed = 0;
    for (int reduced = 0; reduced < 2; reduced++)
        for (int i = 0; i < s->rank; i++)
            if (is_reduced(s, i) == reduced) s->grid_order[placed++] = i;
    s->runs = kept;
    s->run_tiles = tiles / kept;
}

void ab_shape_sweep(const ab_target *t, ab_sweep *s, const ab_type *shape, const int *order,
                    int64_t block_cols, int work) {
    merge_axes(t, s, shape, order, block_cols > 0);
    choose_tile(s, block_cols);
    share_tiles(t, s, ab_elements(shape), work);
    for (ab_operand *o = s->operands; o < s->operands + s->operand_count; o++)
        for (int i = 0; i < s->rank; i++) o->moves |= o->stride[i] != 0;
}
