// Matmul: float32 through the blocked product, and other types through plain loops.
#include "base/element.h"
#include "cpu/gemm.h"
#include "ir/view.h"

typedef struct {
    ab_gemm shape;
    abele_dtype dtype;
} plain_matmul;

static void dot(const plain_matmul *p, int64_t a_at, int64_t b_at, int64_t c_at) {
    const ab_gemm *s = &p->shape;
    const void *a = ab_at(s->a), *b = ab_at(s->b);
    double real = 0;
    uint64_t integer = 0;
    bool is_integer = ab_is_integer(p->dtype);
    for (int64_t k = 0; k < s->depth; k++, a_at += s->a_step, b_at += s->b_row) {
        if (p->dtype == ABELE_FLOAT64)
            real += ((const double *)a)[a_at] * ((const double *)b)[b_at];
        else if (is_integer)
            integer +=
                (uint64_t)ab_load_int(a, p->dtype, a_at) * (uint64_t)ab_load_int(b, p->dtype, b_at);
        else
            real += ab_load_real(a, p->dtype, a_at) * ab_load_real(b, p->dtype, b_at);
    }
    if (is_integer)
        ab_store_int(ab_at(s->c), p->dtype, c_at, (int64_t)integer);
    else
        ab_store_real(ab_at(s->c), p->dtype, c_at, real);
}

// The same sums as `dot` gives for a row of float64, with b read along its rows.
static void add_rows(const ab_gemm *s, int64_t a_at, int64_t b_at, int64_t c_at) {
    const double *a = (const double *)ab_at(s->a) + a_at, *b = (const double *)ab_at(s->b) + b_at;
    double *restrict c = (double *)ab_at(s->c) + c_at;
    for (int64_t col = 0; col < s->n; col++) c[col] = 0;
    for (int64_t k = 0; k < s->depth; k++)
        for (int64_t col = 0; col < s->n; col++) c[col] += a[k * s->a_step] * b[k * s->b_row + col];
}

static void run_plain(const void *plan, ab_worker *w) {
    const plain_matmul *p = plan;
    const ab_gemm *s = &p->shape;
    ab_range rows = ab_share(w, ab_elements(&s->batch) * s->m);
    for (int64_t row = rows.begin; row < rows.end; row++) {
        int64_t a_at = row % s->m * s->a_row, b_at = 0;
        ab_add_batch_offsets(s, row / s->m, &a_at, &b_at);
        bool by_rows = p->dtype == ABELE_FLOAT64 && s->b_step == 1;
        if (by_rows) add_rows(s, a_at, b_at, row * s->n);
        for (int64_t col = 0; !by_rows && col < s->n; col++)
            dot(p, a_at, b_at + col * s->b_step, row * s->n + col);
    }
}

ab_kernel ab_plan_matmul(const ab_target *t, const ab_node *n) {
    const ab_node *head = ab_head(n);
    const ab_value *a = head->in[0], *b = head->in[1];
    int row = a->type.rank - 2, b_row = b->type.rank - 2;
    plain_matmul *plain = AB_ALLOC(t->g, plain_matmul, 1);
    ab_gemm *p = &plain->shape;
    *p = (ab_gemm){.m = a->type.dim[row],
                   .n = b->type.dim[b_row + 1],
                   .blocks = 1,
                   .depth = b->type.dim[b_row],
                   .a = ab_address_of(t, a),
                   .b = ab_address_of(t, b),
                   .c = ab_address_of(t, n->out),
                   .source = ab_strided_source,
                   .a_row = a->stride[row],
                   .a_step = a->stride[row + 1],
                   .b_row = b->stride[b_row],
                   .b_step = b->stride[b_row + 1],
                   .batch = a->type};
    p->batch.rank = row;
    for (int i = 0; i < row; i++) {
        p->a_batch[i] = a->stride[i];
        p->b_batch[i] = b_row ? b->stride[i] : 0;
    }
    // Matrices that share `b` and follow each other are one taller matrix.
    int64_t merged;
    while (p->batch.rank > 0 &&
           (!p->b_batch[p->batch.rank - 1] || p->batch.dim[p->batch.rank - 1] == 1) &&
           ab_merge_axes(&a->type, a->stride, p->batch.rank - 1, row + 1, &merged)) {
        p->m *= p->batch.dim[--p->batch.rank];
        p->a_row = merged;
    }
    p->c_row = p->n;
    p->batch_rows = p->m;
    plain->dtype = a->type.dtype;
    if (plain->dtype == ABELE_FLOAT32) return ab_plan_gemm(t, p, n);
    double cycles = (double)ab_elements(&n->out->type) * (double)p->depth;
    return (ab_kernel){.run = run_plain, .plan = plain, .parallel = ab_worth_threads(t, cycles)};
}
