#include "report/page.h"

#include <math.h>

// Laying out thousands of rows takes seconds, so the script shows more as the reader scrolls.
enum { ROWS_WITHOUT_FILTER = 12, ROWS_AT_FIRST = 200 };

static const unsigned char style[] = {
#include "page.css.inc"
};

static const unsigned char script[] = {
#include "page.js.inc"
};

void ab_begin_page(ab_document *d, const char *kind, const char *subject) {
    ab_print(d, "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
                "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
                "style-src 'unsafe-inline'; script-src 'unsafe-inline'\">\n");
    ab_print(d, "<title>%s%s%s</title>\n<style>\n", kind, subject ? ": " : "",
             subject ? subject : "");
    ab_writer_put(d->writer, style, sizeof style);
    ab_print(d,
             "</style>\n<noscript><style>tr[hidden] { display: table-row; }</style></noscript>\n"
             "</head>\n<body>\n<main>\n<p class=\"kind\">Abele%s%s</p>\n<h1>%s</h1>\n",
             subject ? " \u00b7 " : "", subject ? kind : "", subject ? subject : kind);
}

void ab_end_page(ab_document *d) {
    ab_print(d, "</main>\n<script>\n");
    ab_writer_put(d->writer, script, sizeof script);
    ab_print(d, "</script>\n</body>\n</html>\n");
}

void ab_print_fact(ab_document *d, const char *label, const char *value, const char *detail) {
    ab_print(d, "<div><dt>%s</dt><dd><b>%s</b> <small>%s</small></dd></div>\n", label, value,
             detail);
}

ab_table ab_begin_table(ab_document *d, const char *id, const ab_table_column *columns,
                        size_t column_count, size_t row_count) {
    ab_print(d, "<div class=\"table%s\" tabindex=\"0\"><table id=\"%s\">\n<thead><tr>",
             row_count > ROWS_WITHOUT_FILTER ? " long" : "", id);
    for (size_t i = 0; i < column_count; i++)
        ab_print(d, "<th class=\"%s\">%s</th>", columns[i].classes, columns[i].heading);
    ab_print(d, "</tr></thead>\n<tbody>\n");
    return (ab_table){d, columns, column_count, 0};
}

void ab_end_table(ab_table *t) { ab_print(t->d, "</tbody>\n</table></div>\n"); }

void ab_begin_cell(ab_table *t, double key) {
    size_t row = t->cell_count / t->column_count, column = t->cell_count % t->column_count;
    const char *classes = t->columns[column].classes;
    if (column == 0) ab_print(t->d, "<tr%s>", row < ROWS_AT_FIRST ? "" : " hidden");
    ab_print(t->d, "<td");
    if (*classes) ab_print(t->d, " class=\"%s\"", classes);
    if (!isnan(key)) ab_print(t->d, " data-key=\"%.9g\"", key);
    ab_print(t->d, ">");
}

void ab_end_cell(ab_table *t) {
    ab_print(t->d, ++t->cell_count % t->column_count ? "</td>" : "</td></tr>\n");
}

void ab_text_cell(ab_table *t, const char *text, const char *detail) {
    ab_begin_cell(t, NAN);
    ab_print(t->d, "<bdi>%s</bdi>", text);
    if (detail && *detail) ab_print(t->d, " <small>%s</small>", detail);
    ab_end_cell(t);
}

void ab_number_cell(ab_table *t, double value, ab_figure_fn *as) {
    ab_begin_cell(t, value);
    ab_print(t->d, "%s", as(value).text);
    ab_end_cell(t);
}
