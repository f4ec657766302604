#include "report/curves.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arena.h"
#include "report/chart.h"
#include "report/page.h"

enum { MOST_SPANS = 512, MOST_DOTS = 60 };

typedef enum { LOSS, ACCURACY, RATE, MEASURES } measure;

// Neighbouring steps. A step without a value, such as one whose labels are all ignored, has no say.
typedef struct {
    double steps, sum_of_steps;
    double sum[MEASURES], count[MEASURES];
} span;

typedef struct {
    double number, step, seconds;
    double training[MEASURES], validation[MEASURES];
} epoch;

struct ab_curves {
    span spans[MOST_SPANS];
    size_t span_count;
    double span_steps; // in each but the last
    double first_step; // the steps before it were taken by a run that had no report
    abele_progress last;
    ab_arena arena;
    epoch *epochs;
    size_t epoch_count;
};

ab_curves *ab_curves_create(void) {
    ab_curves *c = calloc(1, sizeof *c);
    if (c) c->span_steps = 1;
    return c;
}

void ab_curves_free(ab_curves *c) {
    if (c) ab_arena_free(&c->arena);
    free(c);
}

// ---- The record ----

static void join(span *to, const span *from) {
    to->steps += from->steps;
    to->sum_of_steps += from->sum_of_steps;
    for (int m = 0; m < MEASURES; m++) {
        to->sum[m] += from->sum[m];
        to->count[m] += from->count[m];
    }
}

static void halve(ab_curves *c) {
    for (size_t i = 0; i < MOST_SPANS / 2; i++) {
        c->spans[i] = c->spans[2 * i];
        join(&c->spans[i], &c->spans[2 * i + 1]);
    }
    c->span_count = MOST_SPANS / 2;
    c->span_steps *= 2;
}

static void add_step(ab_curves *c, const abele_progress *p) {
    const double values[MEASURES] = {p->batch.loss, p->batch.accuracy, p->learning_rate};
    span own = {.steps = 1, .sum_of_steps = (double)p->step};
    for (int m = 0; m < MEASURES; m++) {
        own.count[m] = isfinite(values[m]) ? 1 : 0;
        own.sum[m] = isfinite(values[m]) ? values[m] : 0;
    }
    if (!c->span_count) c->first_step = (double)(p->step - 1);
    if (c->span_count && c->spans[c->span_count - 1].steps < c->span_steps) {
        join(&c->spans[c->span_count - 1], &own);
        return;
    }
    if (c->span_count == MOST_SPANS) halve(c);
    c->spans[c->span_count++] = own;
}

abele_status ab_curves_add(ab_curves *c, const abele_progress *p, abele_error *err) {
    if (p->event != ABELE_FIT_STEP && p->event != ABELE_FIT_EPOCH) return ABELE_OK;
    c->last = *p;
    if (p->event == ABELE_FIT_STEP) {
        add_step(c, p);
        return ABELE_OK;
    }
    epoch *grown = ab_arena_grow(&c->arena, c->epochs, c->epoch_count, sizeof *grown);
    if (!grown) return ab_no_memory(err);
    c->epochs = grown;
    c->epochs[c->epoch_count++] =
        (epoch){(double)p->epoch,
                (double)p->step,
                p->seconds,
                {p->training.loss, p->training.accuracy, p->learning_rate},
                {p->validation.loss, p->validation.accuracy, NAN}};
    return ABELE_OK;
}

_Static_assert(MOST_SPANS * sizeof(span) == AB_MOST_STEP_BYTES, "the header tells the size");

const void *ab_curves_steps(const ab_curves *c, size_t *size) {
    *size = c->span_count * sizeof *c->spans;
    return c->spans;
}

bool ab_curves_take_steps(ab_curves *c, const void *bytes, size_t size) {
    if (size > sizeof c->spans || size % sizeof *c->spans) return false;
    if (!size) return true;
    memcpy(c->spans, bytes, size);
    c->span_count = size / sizeof *c->spans;
    for (const span *s = c->spans; s < c->spans + c->span_count; s++)
        if (!(s->steps >= 1 && s->steps <= 0x1p62 && s->sum_of_steps >= s->steps &&
              s->sum_of_steps / s->steps <= 0x1p62))
            return false;
    const span *last = &c->spans[c->span_count - 1];
    c->span_steps = c->spans->steps;
    c->first_step = c->spans->sum_of_steps / c->span_steps - (c->span_steps + 1) / 2;
    c->last.step = llround(last->sum_of_steps / last->steps + (last->steps - 1) / 2);
    c->last.steps = c->last.step;
    return true;
}

// ---- The page ----

typedef struct {
    const ab_curves *curves;
    const epoch *kept; // or NULL
} page;

static double mean(const span *s, measure m) {
    return s->count[m] > 0 ? s->sum[m] / s->count[m] : NAN;
}

static double of_epoch(const epoch *e, measure m, bool validation) {
    return validation ? e->validation[m] : e->training[m];
}

static bool has(const ab_curves *c, measure m, bool validation) {
    for (size_t i = 0; !validation && i < c->span_count; i++)
        if (c->spans[i].count[m] > 0) return true;
    for (size_t i = 0; i < c->epoch_count; i++)
        if (isfinite(of_epoch(&c->epochs[i], m, validation))) return true;
    return false;
}

static void widen(double *range, double value) {
    if (!isfinite(value)) return;
    range[0] = fmin(range[0], value);
    range[1] = fmax(range[1], value);
}

static ab_figure as_round_percent(double fraction) {
    ab_figure out;
    snprintf(out.text, sizeof out.text, "%.4g%%", 100 * fraction);
    return out;
}

static ab_ruler ruler_of(const ab_curves *c, measure m) {
    double range[] = {m == RATE ? 0 : INFINITY, m == ACCURACY ? 1 : -INFINITY};
    if (m == ACCURACY) range[0] = 0.95;
    for (size_t i = 0; i < c->span_count; i++) widen(range, mean(&c->spans[i], m));
    for (size_t i = 0; i < c->epoch_count; i++) {
        widen(range, c->epochs[i].training[m]);
        widen(range, c->epochs[i].validation[m]);
    }
    return ab_round_ruler(range[0], range[1], m == ACCURACY ? as_round_percent : ab_as_number);
}

static void draw_epochs(ab_chart *chart, const ab_curves *c, measure m, bool validation) {
    ab_begin_path(chart, validation ? "line validation" : "line training");
    for (size_t i = 0; i < c->epoch_count; i++)
        ab_line_to(chart, c->epochs[i].step, of_epoch(&c->epochs[i], m, validation));
    ab_end_path(chart);
    if (c->epoch_count > MOST_DOTS) return;
    ab_begin_path(chart, validation ? "dots validation" : "dots training");
    for (size_t i = 0; i < c->epoch_count; i++)
        ab_dot_at(chart, c->epochs[i].step, of_epoch(&c->epochs[i], m, validation));
    ab_end_path(chart);
}

static void print_legend(ab_document *d, const page *p, measure m) {
    char batches[80] = "each batch";
    if (p->curves->span_steps > 1)
        snprintf(batches, sizeof batches, "mean of %s batches",
                 ab_as_count(p->curves->span_steps).text);
    ab_print(d, "<p class=\"legend\">");
    ab_print_key(d, "batches", batches, "");
    if (p->curves->epoch_count) ab_print_key(d, "training", "training, by epoch", "");
    if (has(p->curves, m, true)) ab_print_key(d, "validation", "validation", "");
    if (p->kept) ab_print_key(d, "rule", "best epoch", "");
    ab_print(d, "</p>\n");
}

static void print_chart(ab_document *d, const page *p, measure m) {
    static const char *const ids[] = {"loss", "accuracy", "rate"};
    static const char *const titles[] = {"Loss", "Accuracy", "Learning rate"};
    const ab_curves *c = p->curves;
    if (!has(c, m, false) && !has(c, m, true)) return;
    ab_print(d, "<h2>%s</h2>\n", titles[m]);
    if (m != RATE) print_legend(d, p, m);
    ab_chart chart = {d, ab_count_ruler(c->first_step, (double)c->last.step), ruler_of(c, m),
                      false};
    ab_begin_chart(&chart, ids[m], titles[m]);
    ab_begin_path(&chart, m == RATE ? "line training" : "line batches");
    for (const span *s = c->spans; s < c->spans + c->span_count; s++)
        ab_line_to(&chart, s->sum_of_steps / s->steps, mean(s, m));
    ab_end_path(&chart);
    if (m != RATE && p->kept) {
        ab_begin_path(&chart, "rule");
        ab_line_to(&chart, p->kept->step, chart.y.low);
        ab_line_to(&chart, p->kept->step, chart.y.high);
        ab_end_path(&chart);
    }
    if (m != RATE) draw_epochs(&chart, c, m, false);
    if (has(c, m, true)) draw_epochs(&chart, c, m, true);
    ab_end_chart(&chart, "step");
}

static void print_facts(ab_document *d, const page *p) {
    static const char *const labels[2][2] = {{"Training loss", "Training accuracy"},
                                             {"Validation loss", "Validation accuracy"}};
    const ab_curves *c = p->curves;
    const epoch *shown = p->kept ? p->kept : c->epoch_count ? &c->epochs[c->epoch_count - 1] : NULL;
    char text[160] = "";
    if (shown)
        snprintf(text, sizeof text, "epoch %s%s", ab_as_count(shown->number).text,
                 p->kept ? ", the best" : "");
    ab_print(d, "<dl class=\"facts\">\n");
    for (int validation = 0; shown && validation < 2; validation++)
        for (measure m = LOSS; m <= ACCURACY; m++) {
            double value = of_epoch(shown, m, validation);
            if (!has(c, m, validation)) continue;
            ab_print_fact(d, labels[validation][m],
                          (m == LOSS ? ab_as_number : ab_as_percent)(value).text, text);
        }
    snprintf(text, sizeof text, "%s of %s steps", ab_as_count((double)c->last.step).text,
             ab_as_count((double)c->last.steps).text);
    ab_print_fact(d, "Time", ab_as_duration(c->last.seconds).text, text);
    ab_print(d, "</dl>\n");
}

static void print_epochs(ab_document *d, const ab_curves *c) {
    static const ab_table_column measured[2][2] = {{{"Loss", ""}, {"Accuracy", ""}},
                                                   {{"Val. loss", ""}, {"Val. accuracy", ""}}};
    ab_table_column columns[8] = {{"Epoch", "slim"}, {"Step", "minor"}};
    size_t count = 2;
    bool shown[2][2];
    for (int validation = 0; validation < 2; validation++)
        for (measure m = LOSS; m <= ACCURACY; m++) {
            shown[validation][m] = has(c, m, validation);
            if (shown[validation][m]) columns[count++] = measured[validation][m];
        }
    columns[count++] = (ab_table_column){"Learning rate", "minor"};
    columns[count++] = (ab_table_column){"Elapsed", "minor"};
    ab_print(d, "<h2>Epochs</h2>\n");
    ab_table t = ab_begin_table(d, "epochs", columns, count, c->epoch_count);
    for (const epoch *e = c->epochs; e < c->epochs + c->epoch_count; e++) {
        ab_number_cell(&t, e->number, ab_as_count);
        ab_number_cell(&t, e->step, ab_as_count);
        for (int validation = 0; validation < 2; validation++)
            for (measure m = LOSS; m <= ACCURACY; m++)
                if (shown[validation][m])
                    ab_number_cell(&t, of_epoch(e, m, validation),
                                   m == LOSS ? ab_as_number : ab_as_percent);
        ab_number_cell(&t, e->training[RATE], ab_as_number);
        ab_number_cell(&t, e->seconds, ab_as_duration);
    }
    ab_end_table(&t);
}

static void print_page(ab_document *d, const void *content) {
    const page *p = content;
    ab_begin_page(d, "Training", NULL);
    if (p->curves->first_step > 0)
        ab_print(d, "<p>Resumed after step %s. The page shows what came since.</p>\n",
                 ab_as_count(p->curves->first_step).text);
    if (p->curves->span_count || p->curves->epoch_count)
        print_facts(d, p);
    else
        ab_print(d, "<p>The run has taken no step.</p>\n");
    for (measure m = LOSS; m < MEASURES; m++) print_chart(d, p, m);
    if (p->curves->epoch_count) print_epochs(d, p->curves);
    ab_end_page(d);
}

abele_status ab_curves_save(const ab_curves *c, const char *path, int64_t kept_epoch,
                            abele_error *err) {
    page p = {c, NULL};
    for (size_t i = 0; i < c->epoch_count; i++)
        if (c->epochs[i].number == (double)kept_epoch) p.kept = &c->epochs[i];
    return ab_write_document(path, AB_HTML, print_page, &p, err);
}
