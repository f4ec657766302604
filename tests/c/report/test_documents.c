// Escaping, figures, and curves of values that are hard to draw.
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "report/curves.h"
#include "report/document.h"
#include "test.h"

typedef struct {
    char path[32];
    char text[1 << 17];
} scratch;

static scratch file;

static const char *fresh_path(void) {
    snprintf(file.path, sizeof file.path, "report-XXXXXX");
    close(mkstemp(file.path));
    return file.path;
}

// Reads the file and removes it.
static const char *take_text(void) {
    FILE *stream = fopen(file.path, "rb");
    file.text[stream ? fread(file.text, 1, sizeof file.text - 1, stream) : 0] = 0;
    if (stream) fclose(stream);
    unlink(file.path);
    return file.text;
}

static void print_name(ab_document *d, const void *name) {
    ab_print(d, "<%s %d %zu %.1f%%>", (const char *)name, -1, (size_t)2, 0.25);
}

static void test_names_are_escaped(ab_test *t) {
    static const struct {
        ab_syntax syntax;
        const char *name, *want;
    } cases[] = {
        {AB_HTML, "<a b='c'>&\"%s", "&lt;a b=&#39;c&#39;&gt;&amp;&quot;%s"},
        {AB_HTML, "\u00e9\U0001F642\\", "\u00e9\U0001F642\\"},
        {AB_HTML, "\xff\n\xc0\xbc\xe2\x82", "\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD"},
        {AB_JSON, "\"\\\n<", "\\u0022\\u005c\\u000a\\u003c"},
        {AB_JSON, "\xed\xa0\x80\u00e9", "\\ufffd\\ufffd\\ufffd\u00e9"},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        char want[100];
        snprintf(want, sizeof want, "<%s -1 2 0.2%%>", cases[i].want);
        abele_status status =
            ab_write_document(fresh_path(), cases[i].syntax, print_name, cases[i].name, NULL);
        const char *got = take_text();
        AB_CHECK(t, status == ABELE_OK && strcmp(got, want) == 0, "case %zu: %s", i, got);
    }
}

static void test_figures(ab_test *t) {
    static const struct {
        ab_figure_fn *as;
        double value;
        const char *want;
    } cases[] = {
        {ab_as_count, 999, "999"},
        {ab_as_count, 1234567, "1,234,567"},
        {ab_as_number, NAN, "\u2013"},
        {ab_as_number, 12345.6, "12346"},
        {ab_as_percent, 0.1234, "12.3%"},
        {ab_as_duration, 0.99996e-3, "1 ms"},
        {ab_as_duration, 59.7, "1 min 00 s"},
        {ab_as_duration, 7500, "2 h 05 min"},
        {ab_as_bytes, 1023, "1023 B"},
        {ab_as_bytes, 1536 * 1024, "1.5 MiB"},
    };
    for (size_t i = 0; i < AB_LEN(cases); i++) {
        ab_figure got = cases[i].as(cases[i].value);
        AB_CHECK(t, strcmp(got.text, cases[i].want) == 0, "%s: %s", cases[i].want, got.text);
    }
}

// Steps have the two losses in turn.
static const char *page_of(int64_t steps, const double *losses) {
    ab_curves *curves = ab_curves_create();
    abele_progress p = {.event = ABELE_FIT_STEP, .epoch = 1, .steps = steps, .learning_rate = 0.5};
    for (p.step = 1; p.step <= steps; p.step++) {
        p.batch = (abele_metrics){losses[p.step % 2], NAN, 1};
        ab_curves_add(curves, &p, NULL);
    }
    ab_curves_save(curves, fresh_path(), 0, NULL);
    ab_curves_free(curves);
    return take_text();
}

static void test_any_loss_is_drawn(ab_test *t) {
    static const double losses[][2] = {{0, 0},           {-3, -3},      {1e308, -1e308},
                                       {1e-320, 2e-320}, {INFINITY, 1}, {NAN, 2}};
    for (size_t i = 0; i < AB_LEN(losses); i++) {
        const char *page = strstr(page_of(3, losses[i]), "<figure id=\"loss\"");
        AB_REQUIRE(t, page, "case %zu has no chart", i);
        AB_CHECK(t, strstr(page, "d=\"M") && !strstr(page, "nan") && !strstr(page, "inf"),
                 "case %zu: %.900s", i, page);
    }
    AB_CHECK(t, strstr(page_of(0, losses[0]), "no step"), "an empty run");
}

static void test_a_long_run_is_averaged(ab_test *t) {
    const char *page = page_of(100000, (double[]){1, 3});
    AB_CHECK(t, strstr(page, "mean of 256 batches") && strstr(page, "</html>"), "%.200s", page);
    AB_CHECK(t, strstr(page, "style=\"bottom:0.00%\"><span>2</span>"), "the mean is not 2");
    AB_CHECK(t, !strstr(page, "Accuracy"), "there is no accuracy to draw");
}

AB_TEST_MAIN(test_names_are_escaped, test_figures, test_any_loss_is_drawn,
             test_a_long_run_is_averaged)
