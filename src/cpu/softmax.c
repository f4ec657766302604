// Softmax, its logarithm and cross-entropy in float32, row by row.
#include "cpu/kernel.h"

typedef struct {
    const ab_isa *isa;
    ab_op op;
    int64_t rows, cols;
    ab_address x, labels, out[AB_MAX_RESULTS];
} softmax_plan;

static void run_softmax(const void *plan, ab_worker *w) {
    const softmax_plan *p = plan;
    const float *x = ab_at(p->x);
    float *y = ab_at(p->out[0]), peak;
    ab_range rows = ab_share(w, p->rows);
    for (int64_t i = rows.begin; i < rows.end; i++)
        p->isa->softmax(p->op, x + i * p->cols, y + i * p->cols, p->cols, &peak);
}

static void run_cross_entropy(const void *plan, ab_worker *w) {
    const softmax_plan *p = plan;
    const int64_t *labels = ab_at(p->labels);
    float *loss = ab_at(p->out[0]), *peak = ab_at(p->out[1]), *log_sum = ab_at(p->out[2]);
    ab_range rows = ab_share(w, p->rows);
    for (int64_t i = rows.begin; i < rows.end; i++) {
        const float *x = (const float *)ab_at(p->x) + i * p->cols;
        log_sum[i] = p->isa->softmax(p->op, x, NULL, p->cols, &peak[i]);
        bool counts = labels[i] >= 0 && labels[i] < p->cols;
        loss[i] = counts ? log_sum[i] - (x[labels[i]] - peak[i]) : 0;
    }
}

ab_kernel ab_plan_softmax(const ab_target *t, const ab_node *n) {
    const ab_type *type = &n->in[0]->type;
    softmax_plan *p = AB_ALLOC(t->g, softmax_plan, 1);
    *p = (softmax_plan){.isa = t->isa,
                        .op = n->op,
                        .rows = ab_dim_product(type, 0, type->rank - 1),
                        .cols = type->dim[type->rank - 1],
                        .x = ab_address_of(t, n->in[0]),
                        .labels = ab_address_of(t, n->in[n->in_count - 1])};
    for (int k = 0; k < n->out_count; k++) p->out[k] = ab_address_of(t, &n->out[k]);
    return (ab_kernel){.run = n->op == AB_OP_CROSS_ENTROPY ? run_cross_entropy : run_softmax,
                       .plan = p,
                       .parallel = ab_worth_threads(t, (double)p->rows * (double)(p->cols + 100))};
}
