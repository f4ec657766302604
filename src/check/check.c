#include "check/check.h"

#include <stdio.h>

#include "cpu/cpu.h"

void ab_report(abele_check_report *report, const char *node, const char *format, ...) {
    abele_error text; // it makes the names from a file safe to print
    ab_set_error(&text, ABELE_OK, "%s", node ? node : "");
    snprintf(report->node, sizeof report->node, "%.*s", (int)sizeof report->node - 1, text.message);
    va_list args;
    va_start(args, format);
    ab_set_error_v(&text, ABELE_OK, format, args);
    va_end(args);
    snprintf(report->message, sizeof report->message, "%.*s", (int)sizeof report->message - 1,
             text.message);
}

static abele_status check_once(ab_subject s, const abele_data *data, ab_drawing drawing,
                               abele_check_report *report, abele_error *err) {
    *report = (abele_check_report){.agrees = true, .finite = true};
    abele_status status = ab_gather_sources(&s, data, drawing, err);
    if (status == ABELE_OK) status = ab_check_gradients(&s, report, err);
    if (status == ABELE_OK && report->agrees) status = ab_check_programs(&s, report, err);
    ab_arena_free(&s.arena);
    return status;
}

static abele_status check(const ab_subject *s, const abele_data *data, abele_check_report *report,
                          abele_error *err) {
    abele_status status = check_once(*s, data, AB_DRAW_WIDELY, report, err);
    bool suited = status == ABELE_OK ? report->finite || !report->agrees : status != ABELE_INVALID;
    if (data || suited) return status;
    status = check_once(*s, NULL, AB_DRAW_TAMELY, report, err);
    if (status == ABELE_INVALID) ab_error_context(err, "on generated inputs");
    return status;
}

abele_status abele_check(const abele_model *model, const abele_data *data,
                         const abele_check_options *options, abele_check_report *report,
                         abele_error *err) {
    if (!model || !report) return ab_fail(err, ABELE_INVALID, "the model or the report is NULL");
    if (data && data->count && !data->arrays)
        return ab_fail(err, ABELE_INVALID, "the data's list of arrays is NULL");
    ab_subject s = {.options = options ? *options : (abele_check_options){0}};
    if (s.options.batch_size < 0)
        return ab_fail(err, ABELE_INVALID, "the batch size must not be negative, but is %" PRId64,
                       s.options.batch_size);
    AB_TRY(abele_model_check_operators(model, err));
    AB_TRY(ab_cpu_open(s.options.threads, &s.device, err));
    s.device->interrupt = s.options.interrupt;
    s.device->interrupt_context = s.options.interrupt_context;
    ab_put_off_interrupts(s.device);
    abele_model *snapshot = NULL;
    abele_status status = ab_model_snapshot(model, s.options.training, &snapshot, err);
    s.model = snapshot;
    if (status == ABELE_OK) status = check(&s, data, report, err);
    if (status != ABELE_OK) *report = (abele_check_report){0};
    abele_model_free(snapshot);
    s.device->close(s.device);
    return status;
}
