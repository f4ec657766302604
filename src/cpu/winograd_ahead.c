// What Winograd's kernel will read or write after the products at hand, which prefetch it.
#include "cpu/gemm_ahead.h"
#include "cpu/winograd.h"

static void add_rows(ab_span_list *list, ab_address matrix, int64_t pitch, ab_range rows,
                     ab_range cols) {
    enum { LINE_BYTES = AB_LINE_FLOATS * sizeof(float) };
    int64_t count = ab_length(rows), floats = ab_length(cols);
    if (count <= 0 || floats <= 0) return;
    if (floats == pitch) floats *= count, count = 1;
    const float *row = (const float *)ab_at(matrix) + rows.begin * pitch + cols.begin;
    for (; count > 0 && list->count < AB_WINOGRAD_SPANS; count--, row += pitch)
        list->spans[list->count++] =
            (ab_span){(uintptr_t)row / LINE_BYTES * LINE_BYTES, (uintptr_t)(row + floats)};
}

static void add_results(ab_span_list *list, const ab_winograd *p, ab_address result, ab_range rows,
                        ab_range cols) {
    if (!p->epilogue) {
        add_rows(list, result, p->cols, rows, cols);
    } else if (list->count + AB_MAX_SPANS <= AB_WINOGRAD_SPANS) {
        ab_span_list rest = {.spans = list->spans + list->count};
        ab_list_epilogue(&rest, p->epilogue, rows, cols);
        list->count += rest.count;
    }
}

// The pixels of the rows of tiles that begin among these.
static ab_range pixels_of(const ab_winograd *p, const ab_tiled_image *image, ab_range tiles) {
    int64_t ends[] = {tiles.begin, tiles.end};
    for (int k = 0; k < 2; k++) {
        int64_t line = ab_ceil_div(ends[k], p->tiles_across), top = line % p->tiles_down * p->side;
        if (top) top = ab_min64(ab_max64(top - image->top, 0), image->height);
        ends[k] = (line / p->tiles_down * image->height + top) * image->width;
    }
    return (ab_range){ends[0], ends[1]};
}

static ab_range next_block(ab_range block, ab_range all) {
    return (ab_range){block.end, ab_min64(block.end + ab_length(block), all.end)};
}

static void list_for_filters(ab_span_list *list, const ab_winograd *p, const ab_winograd_box *now,
                             const ab_winograd_box *part) {
    ab_range tiles = next_block(now->depth, part->depth), rows = now->rows;
    add_rows(list, p->input.at, p->rows, pixels_of(p, &p->input, tiles), rows);
    add_rows(list, p->output.at, p->cols, pixels_of(p, &p->output, tiles), now->cols);
    for (int64_t k = 0; !ab_length(tiles) && p->depth_parts == 1 && k < 9; k++) {
        ab_range tap = {k * p->rows + rows.begin, k * p->rows + rows.end};
        add_results(list, p, p->filters, tap, now->cols);
    }
}

static void list_for_image(ab_span_list *list, const ab_winograd *p, const ab_winograd_box *now,
                           const ab_winograd_box *part) {
    ab_range depth = next_block(now->depth, part->depth);
    bool forward = p->op == AB_OP_CONV;
    ab_range down = forward ? depth : now->cols, across = forward ? now->cols : depth;
    for (int64_t k = 0, tap = forward ? p->depth : p->cols;
         k < 9 && now->rows.begin == part->rows.begin; k++)
        add_rows(list, p->filters, forward ? p->cols : p->depth,
                 (ab_range){k * tap + down.begin, k * tap + down.end}, across);
    if (ab_length(depth)) return;
    add_results(list, p, p->output.at, pixels_of(p, &p->output, now->rows), now->cols);
    add_rows(list, p->input.at, p->depth,
             pixels_of(p, &p->input, next_block(now->rows, part->rows)), (ab_range){0, p->depth});
}

ab_lookahead ab_winograd_lookahead(const ab_winograd *p, const ab_winograd_box *now,
                                   const ab_winograd_box *part, ab_span *spans) {
    ab_span_list list = {.spans = spans};
    (p->op == AB_OP_CONV_DW ? list_for_filters : list_for_image)(&list, p, now, part);
    spans[list.count] = (ab_span){0};
    return (ab_lookahead){spans->begin, spans};
}
