#include "cpu/gemm_ahead.h"

enum { LINE_BYTES = AB_LINE_FLOATS * sizeof(float) };

static void add_rows(ab_span_list *list, const void *first, int64_t rows, int64_t pitch,
                     int64_t bytes) {
    if (pitch == bytes) bytes *= rows, rows = ab_min64(rows, 1);
    rows = ab_min64(rows, AB_MAX_SPANS - list->count);
    for (uintptr_t at = (uintptr_t)first; rows > 0; rows--, at += (uintptr_t)pitch)
        list->spans[list->count++] = (ab_span){at / LINE_BYTES * LINE_BYTES, at + (uintptr_t)bytes};
}

static void add_floats(ab_span_list *list, const float *first, int64_t rows, int64_t pitch,
                       int64_t count) {
    add_rows(list, first, rows, pitch * (int64_t)sizeof(float), count * (int64_t)sizeof(float));
}

static bool was_listed(const ab_sweep *s, const ab_operand *o) {
    for (const ab_operand *other = s->operands; other < o; other++)
        if (other->kind <= AB_WRITTEN && ab_at(other->at) == ab_at(o->at)) return true;
    return false;
}

void ab_list_epilogue(ab_span_list *list, const ab_sweep *s, ab_range rows, ab_range cols) {
    int last = ab_column_axis(s);
    int64_t at[AB_MAX_RANK + 2], rest = rows.begin;
    for (int i = last - 1; i > 0; rest /= s->dim[i--]) at[i] = rest % s->dim[i];
    at[0] = rest;
    at[last] = cols.begin;
    int64_t height = ab_min64(rows.end - rows.begin, s->dim[last - 1] - at[last - 1]);
    for (const ab_operand *o = s->operands; o < s->operands + s->operand_count; o++) {
        if (o->kind > AB_WRITTEN || o->stride[last] != 1 || !o->stride[last - 1] ||
            was_listed(s, o))
            continue;
        int64_t offset = 0;
        for (int i = 0; i <= last; i++) offset += at[i] * o->stride[i];
        add_rows(list, (char *)ab_at(o->at) + offset * o->size, height,
                 o->stride[last - 1] * o->size, (cols.end - cols.begin) * o->size);
    }
}

void ab_list_next_a(ab_span_list *list, const ab_gemm *p, const ab_panel *panel, ab_range rows) {
    const float *a = panel->a + panel->first_depth * p->a_step;
    if (p->a_step == 1) {
        int64_t top = panel->first_row + rows.end;
        int64_t height = ab_min64(rows.end - rows.begin, p->m - top);
        if (height > 0) add_floats(list, a + top * p->a_row, height, p->a_row, panel->depth);
    } else if (p->a_row == 1) { // a share of the next panel, which is packed all at once
        int64_t top = panel->first_row + panel->rows, width = ab_min64(AB_PANEL_ROWS, p->m - top);
        int64_t first = panel->depth * rows.begin / panel->rows;
        int64_t count = panel->depth * rows.end / panel->rows - first;
        if (width > 0) add_floats(list, a + first * p->a_step + top, count, p->a_step, width);
    }
}

void ab_list_b(ab_span_list *list, const ab_gemm *p, const float *b, const ab_panel *pass,
               ab_range cols, ab_range share, int64_t whole) {
    bool by_rows = p->b_step == 1;
    if (!by_rows && p->b_row != 1) return;
    int64_t width = cols.end - cols.begin, runs = by_rows ? pass->depth : width;
    int64_t pitch = by_rows ? p->b_row : p->b_step, end = runs * pass->blocks * share.end / whole;
    for (int64_t run = runs * pass->blocks * share.begin / whole, count; run < end; run += count) {
        count = ab_min64(end - run, runs - run % runs);
        add_floats(list, b + ab_b_offset(p, pass, run / runs, cols.begin) + run % runs * pitch,
                   count, pitch, by_rows ? width : pass->depth);
    }
}

ab_lookahead *ab_start_lookahead(ab_span_list *list) {
    if (!list->count) return NULL;
    list->spans[list->count] = (ab_span){0};
    list->cursor = (ab_lookahead){list->spans->begin, list->spans};
    return &list->cursor;
}
