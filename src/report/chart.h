// Line charts. The lines are SVG that stretches with the window, and the labels are HTML that does
// not.
#ifndef AB_REPORT_CHART_H
#define AB_REPORT_CHART_H

#include "report/document.h"

// Ticks are at the multiples of `step`.
typedef struct {
    double low, high, step;
    ab_figure_fn *label;
} ab_ruler;

// The least range between round ticks that holds both values.
ab_ruler ab_round_ruler(double low, double high, ab_figure_fn *label);

// From `low` to `high` exactly, with ticks at whole numbers.
ab_ruler ab_count_ruler(double low, double high);

typedef struct {
    ab_document *d;
    ab_ruler x, y;
    bool is_drawing;
} ab_chart;

// `summary` stands for the chart where it cannot be seen.
void ab_begin_chart(ab_chart *c, const char *id, const char *summary);
void ab_end_chart(ab_chart *c, const char *x_title);

// `classes` has "line", "area", "dots", "strip" or "rule", and a colour of page.css.
void ab_begin_path(ab_chart *c, const char *classes);
void ab_end_path(ab_chart *c);

// A point that is not finite breaks the line.
void ab_line_to(ab_chart *c, double x, double y);
void ab_dot_at(ab_chart *c, double x, double y);

// An item within <p class="legend">.
void ab_print_key(ab_document *d, const char *colour, const char *text, const char *value);

#endif
