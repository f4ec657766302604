// abele check
#include "abele/check.h"

#include "commands.h"

static const char *plural(size_t count) { return count == 1 ? "" : "s"; }

static void print_agreement(const abele_check_report *r) {
    if (r->uncertain && r->uncertain >= r->nodes)
        printf("gradients   could not be checked on this data\n");
    else if (r->gradients)
        printf("gradients   agree with finite differences, for %zu tensor%s through %zu node%s\n",
               r->gradients, plural(r->gradients), r->nodes, plural(r->nodes));
    else
        printf("gradients   none reaches a trained weight or a floating-point input\n");
    if (r->ruled)
        printf("by rule     %zu node%s with a straight-through or zero gradient\n", r->ruled,
               plural(r->ruled));
    if (r->uncertain) {
        printf("uncertain   %zu node%s%s", r->uncertain, plural(r->uncertain),
               *r->node ? ", first " : "");
        put_text(stdout, r->node);
        printf(": ");
        put_text(stdout, r->message);
        printf("\n");
    }
    if (!r->finite) printf("unchecked   the elements of the outputs that are NaN or infinite\n");
    printf("programs    the optimised one agrees with the unoptimised one\n");
}

abele_status check_command(const arguments *args, const abele_model *model, abele_error *err) {
    abele_data data = {0};
    if (args->data) TRY(abele_data_load(args->data, &data, err));
    abele_check_options options = {
        .seed = args->seed, .batch_size = args->batch_size, .training = args->training};
    abele_check_report report;
    abele_status status = abele_check(model, args->data ? &data : NULL, &options, &report, err);
    abele_data_free(&data);
    TRY(status);
    if (!report.agrees)
        return refuse(err, "%s disagrees: %s", *report.node ? report.node : "the model",
                      report.message);
    print_agreement(&report);
    return ABELE_OK;
}
