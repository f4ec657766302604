#include "train/across.h"

#include "ir/build.h"
#include "ir/custom.h"
#include "runtime/collective.h"

static abele_status add_up(const abele_call *call, abele_error *err) {
    double sums[AB_TALLIES] = {*(const double *)call->inputs->data};
    AB_TRY(ab_add_up(call->context, "summing a norm", sums, ABELE_OK, err));
    *(double *)call->outputs->data = sums[0];
    return ABELE_OK;
}

ab_value *ab_sum_over_ranks(ab_graph *g, ab_value *x, abele_job *job) {
    if (!job) return x;
    static const ab_type scalar = {.dtype = ABELE_FLOAT64};
    abele_operator *op = AB_ALLOC(g, abele_operator, 1);
    *op = (abele_operator){.name = "sum over ranks", .kernel = add_up, .context = job};
    ab_custom *custom = AB_ALLOC(g, ab_custom, 1);
    *custom = (ab_custom){.results = {1, &scalar}, .op = op};
    ab_value *wide = ab_cast(g, x, ABELE_FLOAT64);
    // The index keeps the node even if nothing here reads it.
    ab_node *n = ab_emit(g, AB_OP_CUSTOM, &wide, 1, &(ab_attr){.data = custom, .index = 1});
    return ab_cast(g, n->out, x->type.dtype);
}
