// Scatters. Each thread owns rows of the result, and takes their updates in the order of the
// indices.
#include <string.h>

#include "cpu/axis.h"
#include "cpu/sweep.h"

static ab_op reduction_of(ab_op scatter) {
    return scatter == AB_OP_SCATTER_ADD   ? AB_OP_SUM
           : scatter == AB_OP_SCATTER_MAX ? AB_OP_LARGEST
                                          : AB_OP_PRODUCT;
}

static ab_accumulator load(const void *x, abele_dtype dtype, int64_t at) {
    return ab_is_integer(dtype) ? (ab_accumulator){.integer = ab_load_int(x, dtype, at)}
                                : (ab_accumulator){.real = ab_load_real(x, dtype, at)};
}

static void store(void *y, abele_dtype dtype, int64_t at, ab_accumulator value) {
    if (ab_is_integer(dtype))
        ab_store_int(y, dtype, at, value.integer);
    else
        ab_store_real(y, dtype, at, value.real);
}

static void start_rows(const ab_axis_plan *p, ab_range own) {
    int64_t first = own.begin * p->inner, end = own.end * p->inner;
    if (p->op == AB_OP_SCATTER_ADD) {
        memset((char *)ab_at(p->y) + first * p->size, 0, (size_t)((end - first) * p->size));
        return;
    }
    ab_accumulator start = ab_reduction_start(reduction_of(p->op), p->dtype);
    for (int64_t at = first; at < end; at++) store(ab_at(p->y), p->dtype, at, start);
}

static void update_row(const ab_axis_plan *p, int64_t to, int64_t from) {
    void *y = ab_at(p->y);
    const void *x = ab_at(p->x);
    int64_t count = p->inner;
    if (p->op == AB_OP_SCATTER_ADD && p->dtype == ABELE_FLOAT32) {
        for (int64_t i = 0; i < count; i++) ((float *)y)[to + i] += ((const float *)x)[from + i];
        return;
    }
    for (int64_t i = 0; i < count; i++)
        store(y, p->dtype, to + i,
              ab_reduce_pair(reduction_of(p->op), p->dtype, load(y, p->dtype, to + i),
                             load(x, p->dtype, from + i)));
}

static void run_scatter(const void *plan, ab_worker *w) {
    const ab_axis_plan *p = plan;
    const int64_t *indices = ab_at(p->indices);
    ab_range own = ab_share(w, p->outer * p->length);
    start_rows(p, own);
    for (int64_t outer = own.begin / p->length; outer * p->length < own.end; outer++)
        for (int64_t pick = 0; pick < p->picks; pick++) {
            int64_t row = outer * p->length + indices[pick];
            if (row >= own.begin && row < own.end)
                update_row(p, row * p->inner, (outer * p->picks + pick) * p->inner);
        }
}

ab_kernel ab_plan_scatter(const ab_target *t, const ab_node *n) {
    return (ab_kernel){.run = run_scatter,
                       .plan = ab_plan_along(t, n, &n->out->type),
                       .parallel = ab_worth_threads(t, (double)ab_elements(&n->out->type))};
}
