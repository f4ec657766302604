// The page of a profile.
#include <math.h>
#include <stdio.h>

#include "report/chart.h"
#include "report/page.h"
#include "report/profile.h"

static double ratio(double a, double b) { return a > 0 && b > 0 ? a / b : NAN; }

static double share(double part, double whole) { return whole > 0 ? part / whole : 0; }

static ab_figure as_giga(double value) {
    ab_figure out = ab_as_number(NAN);
    if (!isnan(value))
        snprintf(out.text, sizeof out.text, "%.*f", value < 1e9 ? 2 : 1, value / 1e9);
    return out;
}

static size_t peak_bytes(const ab_profile *p) {
    return p->kernel_count ? p->kernels[p->peak].time.live_bytes : 0;
}

// ---- Bars ----

static void print_bar(ab_document *d, const char *classes, const char *const *colours,
                      const double *values, size_t count, double full) {
    ab_print(d, "<div class=\"%s\">", classes);
    for (size_t i = 0; i < count; i++)
        if (values[i] > 0)
            ab_print(d, "<i class=\"%s\" style=\"width:%.2f%%\"></i>", colours[i],
                     100 * share(values[i], full));
    ab_print(d, "</div>");
}

// `values` are by the part of the step. The bar is full at `most`.
static void share_cell(ab_table *t, const double *values, double whole, double most) {
    double sum = 0;
    for (int part = 0; part < AB_STEP_PARTS; part++) sum += values[part];
    ab_begin_cell(t, share(sum, whole));
    ab_print(t->d, "<div>%s", ab_as_percent(share(sum, whole)).text);
    print_bar(t->d, "bar", ab_part_names, values, AB_STEP_PARTS, most);
    ab_print(t->d, "</div>");
    ab_end_cell(t);
}

// ---- The summary ----

static const char *step_name(const ab_profile *p) {
    static const char *const names[] = {[ABELE_RUN] = "Inference",
                                        [ABELE_EVALUATE] = "Evaluation",
                                        [ABELE_STEP] = "Training step",
                                        [ABELE_BACKWARD] = "Gradients"};
    return names[p->mode];
}

static double planned_bytes(const abele_plan *plan) {
    return (double)(plan->weight_bytes + plan->optimizer_bytes + plan->constant_bytes +
                    plan->activation_bytes + plan->scratch_bytes - plan->offloaded_bytes);
}

static void print_facts(ab_document *d, const ab_profile *p) {
    char value[80], detail[160];
    ab_print(d, "<dl class=\"facts\">\n");
    snprintf(detail, sizeof detail, "%s kernels", ab_as_count((double)p->kernel_count).text);
    ab_print_fact(d, step_name(p), ab_as_duration(p->all.seconds).text, detail);

    double speed = share(p->all.flops, p->all.seconds);
    snprintf(value, sizeof value, "%s GFLOP/s", as_giga(speed).text);
    snprintf(detail, sizeof detail, "%s of the peak",
             ab_as_percent(share(speed, p->peaks.flops_per_second)).text);
    ab_print_fact(d, "Speed", value, detail);

    snprintf(value, sizeof value, "%s GFLOP/s", as_giga(p->peaks.flops_per_second).text);
    snprintf(detail, sizeof detail, "and %s GB/s of memory",
             as_giga(p->peaks.bytes_per_second).text);
    ab_print_fact(d, "Measured peak", value, isnan(p->peaks.bytes_per_second) ? "" : detail);

    snprintf(detail, sizeof detail, "%s of tensors at the peak",
             ab_as_bytes((double)peak_bytes(p)).text);
    ab_print_fact(d, "Memory", ab_as_bytes(planned_bytes(&p->plan)).text, detail);
    ab_print(d, "</dl>\n");
}

static void print_summary(ab_document *d, const ab_profile *p) {
    ab_print(d, "<p>%s, %d thread%s. ", p->isa, p->threads, p->threads == 1 ? "" : "s");
    if (p->runs > 1)
        ab_print(d, "Times are means over %s run%s after the first.",
                 ab_as_count((double)p->runs - 1).text, p->runs == 2 ? "" : "s");
    else
        ab_print(d, "Times are those of a first run, which is slower than later ones.");
    if (p->micro_batches > 1)
        ab_print(d, " A step is %s micro-batches and their update.",
                 ab_as_count(p->micro_batches).text);
    if (p->other_share > 0)
        ab_print(d, " Programs for other shapes or modes took %s of the time, and are not shown.",
                 ab_as_percent(p->other_share).text);
    ab_print(d, "</p>\n");
    print_facts(d, p);
    print_bar(d, "bar whole", ab_part_names, p->all.part_seconds, AB_STEP_PARTS, p->all.seconds);
    ab_print(d, "\n<p class=\"legend\">");
    for (int part = 0; part < AB_STEP_PARTS; part++)
        if (p->all.part_seconds[part] > 0)
            ab_print_key(d, ab_part_names[part], ab_part_names[part],
                         ab_as_duration(p->all.part_seconds[part]).text);
    ab_print(d, "</p>\n<nav><a href=\"#by-layer\">Layers</a> <a href=\"#by-kernel\">Kernels</a> "
                "<a href=\"#memory\">Memory</a> <a href=\"#fusion\">Fused</a> "
                "<a href=\"#recomputation\">Recomputed</a></nav>\n");
}

// ---- Time ----

static void speed_cells(ab_table *t, const ab_profile *p, double flops, double bytes,
                        double seconds) {
    ab_number_cell(t, ratio(flops, seconds), as_giga);
    ab_number_cell(t, ratio(ratio(flops, seconds), p->peaks.flops_per_second), ab_as_percent);
    ab_number_cell(t, ratio(bytes, seconds), as_giga);
}

static void print_tallies(ab_document *d, const ab_profile *p, const char *id, const char *heading,
                          ab_tally *const *tallies, size_t count) {
    const ab_table_column columns[] = {
        {heading, "text wide"}, {"Time", ""},      {"Share", "text share"}, {"GFLOP/s", "minor"},
        {"Of peak", ""},        {"GB/s", "minor"}, {"Kernels", "minor"}};
    ab_table t = ab_begin_table(d, id, columns, AB_LEN(columns), count);
    for (size_t i = 0; i < count; i++) {
        const ab_tally *own = tallies[i];
        const char *operators = own->operators ? own->operators : "";
        ab_begin_cell(&t, NAN);
        ab_print(d, "<bdi>%s</bdi> <small>%s", own->name, operators);
        if (!own->kernel_count) ab_print(d, "%sfused into %s", *operators ? "; " : "", own->host);
        ab_print(d, "</small>");
        ab_end_cell(&t);
        ab_number_cell(&t, own->kernel_count ? own->seconds : NAN, ab_as_duration);
        share_cell(&t, own->part_seconds, p->all.seconds, tallies[0]->seconds);
        speed_cells(&t, p, own->flops, own->bytes, own->seconds);
        ab_number_cell(&t, (double)own->kernel_count, ab_as_count);
    }
    ab_end_table(&t);
}

static void print_kernels(ab_document *d, const ab_profile *p) {
    static const ab_table_column columns[] = {
        {"#", "slim"},        {"Kernel", "text wide"}, {"Time", ""},      {"Share", "text share"},
        {"GFLOP/s", "minor"}, {"Of peak", "minor"},    {"GB/s", "minor"}, {"Live", "minor"}};
    const ab_kernel_entry *end = p->kernels + p->kernel_count;
    double most = 0;
    for (const ab_kernel_entry *k = p->kernels; k < end; k++)
        most = fmax(most, k->calls * k->time.seconds);
    ab_table t = ab_begin_table(d, "kernels", columns, AB_LEN(columns), p->kernel_count);
    for (const ab_kernel_entry *k = p->kernels; k < end; k++) {
        double seconds[AB_STEP_PARTS] = {0};
        seconds[k->part] = k->calls * k->time.seconds;
        ab_number_cell(&t, (double)(k - p->kernels + 1), ab_as_count);
        ab_begin_cell(&t, NAN);
        ab_print(d, "<bdi>%s</bdi> <small>%s: %s</small>", k->time.layer, k->time.part,
                 k->time.work);
        ab_end_cell(&t);
        ab_number_cell(&t, seconds[k->part], ab_as_duration);
        share_cell(&t, seconds, p->all.seconds, most);
        speed_cells(&t, p, k->time.flops, k->time.bytes, k->time.seconds);
        ab_number_cell(&t, (double)k->time.live_bytes, ab_as_bytes);
    }
    ab_end_table(&t);
}

static void print_times(ab_document *d, const ab_profile *p) {
    ab_print(d,
             "<h2 id=\"by-layer\">Time by layer</h2>\n<p>A layer has the time of its gradients "
             "and of its weights' updates too. A fused kernel counts for one of its layers.</p>\n");
    print_tallies(d, p, "layers", "Layer", p->layers, p->layer_count);
    ab_print(d, "<h2 id=\"by-kernel\">Time by kernel</h2>\n<p>GFLOP/s counts matrix products, "
                "attention and convolutions as if they were computed directly. Winograd "
                "transforms, masks and skipped zeros can take it above the peak.</p>\n");
    print_tallies(d, p, "primitives", "Kind", p->primitives, p->primitive_count);
    ab_print(d, "<h3>Each kernel, in the order in which they run</h3>\n");
    print_kernels(d, p);
}

// ---- Memory ----

static void print_plan(ab_document *d, const abele_plan *plan) {
    static const char *const colours[] = {"activations", "weights", "optimizer", "constants",
                                          "scratch"};
    static const char *const labels[] = {"activations and gradients", "weights", "optimizer state",
                                         "constants", "scratch"};
    const double bytes[] = {(double)plan->activation_bytes, (double)plan->weight_bytes,
                            (double)plan->optimizer_bytes, (double)plan->constant_bytes,
                            (double)plan->scratch_bytes};
    print_bar(d, "bar whole", colours, bytes, AB_LEN(bytes),
              planned_bytes(plan) + (double)plan->offloaded_bytes);
    ab_print(d, "\n<p class=\"legend\">");
    for (size_t i = 0; i < AB_LEN(bytes); i++)
        if (bytes[i] > 0) ab_print_key(d, colours[i], labels[i], ab_as_bytes(bytes[i]).text);
    ab_print(d, "</p>\n");
    if (plan->offloaded_bytes)
        ab_print(d, "<p>A file keeps %s of that out of memory.</p>\n",
                 ab_as_bytes((double)plan->offloaded_bytes).text);
    if (plan->batch_slices > 1)
        ab_print(d, "<p>A batch is worked on in %d slices.</p>\n", (int)plan->batch_slices);
}

// Marks the kernels of one part of the step along the axis.
static void draw_strip(ab_chart *chart, const ab_profile *p, ab_step_part part) {
    char classes[32];
    snprintf(classes, sizeof classes, "strip %s", ab_part_names[part]);
    ab_begin_path(chart, classes);
    bool was_own = false;
    for (size_t i = 0; i <= p->kernel_count; i++) {
        bool is_own = i < p->kernel_count && p->kernels[i].part == part;
        if (is_own != was_own) ab_line_to(chart, (double)i, 0);
        if (!is_own) ab_line_to(chart, (double)i, NAN);
        was_own = is_own;
    }
    ab_end_path(chart);
}

static void draw_live_bytes(ab_document *d, const ab_profile *p) {
    ab_chart chart = {d, ab_count_ruler(0, (double)p->kernel_count),
                      ab_round_ruler(0, (double)peak_bytes(p), ab_as_bytes), false};
    ab_begin_chart(&chart, "live", "Live memory at each kernel");
    ab_begin_path(&chart, "area");
    double before = 0;
    ab_line_to(&chart, 0, 0);
    for (size_t i = 0; i <= p->kernel_count; i++) {
        double bytes = i < p->kernel_count ? (double)p->kernels[i].time.live_bytes : 0;
        if (bytes == before) continue;
        ab_line_to(&chart, (double)i, before);
        ab_line_to(&chart, (double)i, bytes);
        before = bytes;
    }
    ab_end_path(&chart);
    for (ab_step_part part = AB_FORWARD; part <= AB_UPDATE; part++) draw_strip(&chart, p, part);
    ab_begin_path(&chart, "rule");
    ab_line_to(&chart, (double)p->peak + 0.5, 0);
    ab_line_to(&chart, (double)p->peak + 0.5, chart.y.high);
    ab_end_path(&chart);
    ab_end_chart(&chart, "kernel");
}

static void print_tensors(ab_document *d, const ab_profile *p) {
    static const ab_table_column columns[] = {{"Tensor", "text wide"},
                                              {"Layer", "text wide minor"},
                                              {"Size", ""},
                                              {"Share", "text share"},
                                              {"Made by #", "minor"}};
    ab_table t = ab_begin_table(d, "tensors", columns, AB_LEN(columns), p->tensor_count);
    for (const ab_live_tensor *x = p->at_peak; x < p->at_peak + p->tensor_count; x++) {
        double bytes[AB_STEP_PARTS] = {0};
        bytes[x->part] = (double)x->bytes;
        char detail[sizeof(ab_short_text) + 16];
        snprintf(detail, sizeof detail, "%s, %s", x->kind, ab_type_text(x->type).text);
        ab_text_cell(&t, x->name, detail);
        ab_text_cell(&t, x->layer, NULL);
        ab_number_cell(&t, (double)x->bytes, ab_as_bytes);
        share_cell(&t, bytes, (double)peak_bytes(p), (double)p->at_peak[0].bytes);
        ab_number_cell(&t, (double)x->maker + 1, ab_as_count);
    }
    ab_end_table(&t);
}

static void print_memory(ab_document *d, const ab_profile *p) {
    ab_print(d, "<h2 id=\"memory\">Memory</h2>\n");
    print_plan(d, &p->plan);
    if (!p->tensor_count) return;
    ab_print(d, "<h3>Live memory over the step</h3>\n<p class=\"legend\">");
    for (int part = 0; part < AB_STEP_PARTS; part++)
        if (p->all.part_seconds[part] > 0)
            ab_print_key(d, ab_part_names[part], ab_part_names[part], "");
    ab_print_key(d, "rule", "peak", ab_as_bytes((double)peak_bytes(p)).text);
    ab_print(d, "</p>\n");
    draw_live_bytes(d, p);
    ab_print(d,
             "<h3>Tensors at the peak</h3>\n<p>The activations and gradients that are in memory "
             "during kernel %s, of <bdi>%s</bdi>.</p>\n",
             ab_as_count((double)p->peak + 1).text, p->kernels[p->peak].time.layer);
    print_tensors(d, p);
}

// ---- What the compiler did ----

static void print_fusion(ab_document *d, const ab_profile *p) {
    static const ab_table_column columns[] = {
        {"#", "slim"}, {"Layers and primitives", "text wide"}, {"Not stored", ""}};
    size_t count = 0, primitives = 0;
    for (size_t i = 0; i < p->kernel_count; i++) {
        if (p->kernels[i].primitive_count == 1) continue;
        count++;
        primitives += p->kernels[i].primitive_count;
    }
    ab_print(d, "<h2 id=\"fusion\">Fused</h2>\n");
    if (!count) {
        ab_print(d, "<p>Nothing was fused.</p>\n");
        return;
    }
    ab_print(d,
             "<p>%s primitives run as %s kernel%s. The values between them are never stored.</p>\n",
             ab_as_count((double)primitives).text, ab_as_count((double)count).text,
             count == 1 ? "" : "s");
    ab_table t = ab_begin_table(d, "fused", columns, AB_LEN(columns), count);
    for (size_t i = 0; i < p->kernel_count; i++) {
        const ab_kernel_entry *k = &p->kernels[i];
        if (k->primitive_count == 1) continue;
        ab_number_cell(&t, (double)i + 1, ab_as_count);
        ab_text_cell(&t, k->layers, k->primitives);
        ab_number_cell(&t, k->unstored_bytes, ab_as_bytes);
    }
    ab_end_table(&t);
}

static void print_recomputation(ab_document *d, const ab_profile *p) {
    static const ab_table_column columns[] = {
        {"#", "slim"}, {"Layers and primitives", "text wide"}, {"Time", ""}};
    size_t count = 0;
    for (size_t i = 0; i < p->kernel_count; i++) count += *p->kernels[i].recomputed != 0;
    ab_print(d, "<h2 id=\"recomputation\">Recomputed</h2>\n");
    if (!count) {
        ab_print(d, "<p>Nothing is recomputed.</p>\n");
        return;
    }
    ab_print(d, "<p>The backward pass computes these again, so that they need not be kept. Those "
                "without a time are fused into a kernel of the backward pass.</p>\n");
    ab_table t = ab_begin_table(d, "recomputed", columns, AB_LEN(columns), count);
    for (size_t i = 0; i < p->kernel_count; i++) {
        const ab_kernel_entry *k = &p->kernels[i];
        if (!*k->recomputed) continue;
        ab_number_cell(&t, (double)i + 1, ab_as_count);
        ab_text_cell(&t, k->recomputed_for, k->recomputed);
        ab_number_cell(&t, k->part == AB_RECOMPUTED ? k->calls * k->time.seconds : NAN,
                       ab_as_duration);
    }
    ab_end_table(&t);
}

void ab_print_profile_page(ab_document *d, const void *content) {
    const ab_profile *p = content;
    ab_begin_page(d, "Profile", p->title);
    if (p->kernel_count) {
        print_summary(d, p);
        print_times(d, p);
        print_memory(d, p);
        print_fusion(d, p);
        print_recomputation(d, p);
    } else {
        ab_print(d, "<p>The program runs no kernel: its outputs are inputs or constants.</p>\n");
    }
    ab_end_page(d);
}
