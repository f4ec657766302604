// The parts that pages are made of. A page is whole without its script, which only sorts, filters
// and reveals rows, and it loads nothing.
#ifndef AB_REPORT_PAGE_H
#define AB_REPORT_PAGE_H

#include "report/document.h"

// `subject` may be NULL.
void ab_begin_page(ab_document *d, const char *kind, const char *subject);
void ab_end_page(ab_document *d);

// A headline figure, within <dl class="facts">.
void ab_print_fact(ab_document *d, const char *label, const char *value, const char *detail);

// ---- Tables ----

typedef struct {
    const char *heading;
    // Any of "text" (otherwise it holds numbers), "wide", "slim", and "minor" (left out of a narrow
    // window).
    const char *classes;
} ab_table_column;

typedef struct {
    ab_document *d;
    const ab_table_column *columns;
    size_t column_count, cell_count;
} ab_table;

// Cells follow, row by row. A long table scrolls, and has a filter.
ab_table ab_begin_table(ab_document *d, const char *id, const ab_table_column *columns,
                        size_t column_count, size_t row_count);
void ab_end_table(ab_table *t);

// The column is sorted by `key`, or by its text where that is NaN.
void ab_begin_cell(ab_table *t, double key);
void ab_end_cell(ab_table *t);

// `detail`, which may be NULL, goes under the text.
void ab_text_cell(ab_table *t, const char *text, const char *detail);
void ab_number_cell(ab_table *t, double value, ab_figure_fn *as);

#endif
