#include "report/chart.h"

#include <math.h>

enum { INTERVALS = 4, MOST_TICKS = 8 };

// Beyond it, differences of values could overflow.
#define LARGEST 1e300

// 1, 2 or 5 times a power of ten.
static double round_step(double span) {
    double least = span / (INTERVALS + 1), power = pow(10, floor(log10(least)));
    return power * (least <= power ? 1 : least <= 2 * power ? 2 : least <= 5 * power ? 5 : 10);
}

ab_ruler ab_round_ruler(double low, double high, ab_figure_fn *label) {
    if (!(low <= high)) low = high = 0;
    low = fmin(fmax(low, -LARGEST), LARGEST);
    high = fmin(fmax(high, -LARGEST), LARGEST);
    // Labels have four digits, so a narrower range could not be read.
    double least = fabs(high) > 1 / LARGEST ? fabs(high) / 50 : 1;
    if (high - low < least) high = low + least;
    double step = round_step(high - low);
    if (label == ab_as_bytes) step = exp2(fmax(ceil(log2((high - low) / (INTERVALS + 1))), 0));
    return (ab_ruler){floor(low / step) * step, ceil(high / step) * step, step, label};
}

ab_ruler ab_count_ruler(double low, double high) {
    high = fmax(high, low + 1);
    return (ab_ruler){low, high, fmax(round_step(high - low), 1), ab_as_count};
}

// From 0 to 100.
static double along(const ab_ruler *r, double value) {
    return 100 * fmin(fmax((value - r->low) / (r->high - r->low), 0), 1);
}

static void print_ticks(ab_document *d, const ab_ruler *r, const char *axis, const char *side) {
    double first = ceil(r->low / r->step - 1e-6);
    for (int i = 0; i < MOST_TICKS && (first + i) * r->step <= r->high + 1e-6 * r->step; i++) {
        double value = (first + i) * r->step;
        ab_print(d, "<div class=\"%s\" style=\"%s:%.2f%%\"><span>%s</span></div>", axis, side,
                 along(r, value), r->label(value).text);
    }
}

void ab_begin_chart(ab_chart *c, const char *id, const char *summary) {
    ab_print(c->d, "<figure id=\"%s\"><div class=\"plot\" role=\"img\" aria-label=\"%s\">\n", id,
             summary);
    print_ticks(c->d, &c->x, "x", "left");
    print_ticks(c->d, &c->y, "y", "bottom");
    ab_print(c->d, "\n<svg viewBox=\"0 0 100 100\" preserveAspectRatio=\"none\">\n");
}

void ab_end_chart(ab_chart *c, const char *x_title) {
    ab_print(c->d, "</svg></div><figcaption>%s</figcaption></figure>\n", x_title);
}

void ab_begin_path(ab_chart *c, const char *classes) {
    c->is_drawing = false;
    ab_print(c->d, "<path class=\"%s\" d=\"", classes);
}

void ab_end_path(ab_chart *c) { ab_print(c->d, "\"/>\n"); }

void ab_line_to(ab_chart *c, double x, double y) {
    if (isfinite(y))
        ab_print(c->d, "%s%.3f %.2f", c->is_drawing ? "L" : "M", along(&c->x, x),
                 100 - along(&c->y, y));
    c->is_drawing = isfinite(y);
}

// A round cap on a line of no length stays round when the chart is stretched.
void ab_dot_at(ab_chart *c, double x, double y) {
    c->is_drawing = false;
    ab_line_to(c, x, y);
    if (c->is_drawing) ab_print(c->d, "h0.001");
}

void ab_print_key(ab_document *d, const char *colour, const char *text, const char *value) {
    ab_print(d, "<span><i class=\"%s\"></i>%s <b>%s</b></span>\n", colour, text, value);
}
