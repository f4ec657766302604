// The kernels that work along one axis of row-major tensors: gather, scatter, argmax and cumsum.
#include <math.h>
#include <string.h>

#include "base/element.h"
#include "cpu/kernel.h"

// The tensor with the axis is [outer, length, inner], and what is picked [outer, picks, inner].
typedef struct {
    int64_t outer, length, inner, picks, size;
    abele_dtype dtype;
    ab_address x, indices, y;
} axis_plan;

static void run_gather(const void *plan, ab_worker *w) {
    const axis_plan *p = plan;
    const int64_t *indices = ab_at(p->indices);
    int64_t bytes = p->inner * p->size;
    ab_range rows = ab_share(w, p->outer * p->picks);
    int64_t outer = rows.begin / p->picks, pick = rows.begin % p->picks;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        memcpy((char *)ab_at(p->y) + row * bytes,
               (const char *)ab_at(p->x) + (outer * p->length + indices[pick]) * bytes,
               (size_t)bytes);
        if (++pick < p->picks) continue;
        pick = 0;
        outer++;
    }
}

// Each thread owns rows of the result and adds to them in the order of the indices.
static void run_scatter_add(const void *plan, ab_worker *w) {
    const axis_plan *p = plan;
    const int64_t *indices = ab_at(p->indices);
    void *y = ab_at(p->y);
    const void *x = ab_at(p->x);
    int64_t bytes = p->inner * p->size;
    ab_range own = ab_share(w, p->outer * p->length);
    memset((char *)y + own.begin * bytes, 0, (size_t)((own.end - own.begin) * bytes));
    for (int64_t outer = own.begin / p->length; outer * p->length < own.end; outer++)
        for (int64_t pick = 0; pick < p->picks; pick++) {
            int64_t row = outer * p->length + indices[pick];
            if (row < own.begin || row >= own.end) continue;
            int64_t to = row * p->inner, from = (outer * p->picks + pick) * p->inner;
            for (int64_t end = to + p->inner; to < end; to++, from++) {
                if (p->dtype == ABELE_FLOAT32)
                    ((float *)y)[to] += ((const float *)x)[from];
                else
                    ab_store_real(y, p->dtype, to,
                                  ab_load_real(y, p->dtype, to) + ab_load_real(x, p->dtype, from));
            }
        }
}

// NaN is the largest of all.
static inline bool exceeds(const void *x, abele_dtype dtype, int64_t at, int64_t best) {
    if (dtype == ABELE_INT64) return ((const int64_t *)x)[at] > ((const int64_t *)x)[best];
    if (dtype == ABELE_UINT64) return ((const uint64_t *)x)[at] > ((const uint64_t *)x)[best];
    double a = dtype == ABELE_FLOAT32 ? ((const float *)x)[at] : ab_load_real(x, dtype, at);
    double b = dtype == ABELE_FLOAT32 ? ((const float *)x)[best] : ab_load_real(x, dtype, best);
    return !(a <= b) && !isnan(b);
}

static int64_t line_start(const axis_plan *p, int64_t line) {
    return p->inner == 1 ? line * p->length
                         : line / p->inner * p->length * p->inner + line % p->inner;
}

static void run_argmax(const void *plan, ab_worker *w) {
    const axis_plan *p = plan;
    const void *x = ab_at(p->x);
    ab_range lines = ab_share(w, p->outer * p->inner);
    for (int64_t line = lines.begin; line < lines.end; line++) {
        int64_t start = line_start(p, line), best = 0;
        for (int64_t i = 1; i < p->length; i++)
            if (exceeds(x, p->dtype, start + i * p->inner, start + best * p->inner)) best = i;
        ((int64_t *)ab_at(p->y))[line] = best;
    }
}

static void run_cumsum(const void *plan, ab_worker *w) {
    const axis_plan *p = plan;
    const void *x = ab_at(p->x);
    void *y = ab_at(p->y);
    ab_range lines = ab_share(w, p->outer * p->inner);
    for (int64_t line = lines.begin; line < lines.end; line++) {
        double real = 0;
        uint64_t integer = 0;
        for (int64_t i = 0, at = line_start(p, line); i < p->length; i++, at += p->inner) {
            if (ab_is_integer(p->dtype))
                ab_store_int(y, p->dtype, at,
                             (int64_t)(integer += (uint64_t)ab_load_int(x, p->dtype, at)));
            else
                ab_store_real(y, p->dtype, at, real += ab_load_real(x, p->dtype, at));
        }
    }
}

ab_kernel ab_plan_axis(const ab_target *t, const ab_node *n) {
    const ab_type *type = n->op == AB_OP_SCATTER_ADD ? &n->out->type : &n->in[0]->type;
    const ab_value *indices = n->in[n->in_count - 1];
    int axis = (int)n->attr->index;
    axis_plan *p = AB_ALLOC(t->g, axis_plan, 1);
    *p = (axis_plan){.outer = ab_dim_product(type, 0, axis),
                     .length = type->dim[axis],
                     .inner = ab_dim_product(type, axis + 1, type->rank),
                     .picks = ab_elements(&indices->type),
                     .size = (int64_t)abele_dtype_size(type->dtype),
                     .dtype = type->dtype,
                     .x = ab_address_of(t, n->in[0]),
                     .indices = ab_address_of(t, indices),
                     .y = ab_address_of(t, n->out)};
    int64_t work = ab_elements(n->op == AB_OP_GATHER ? &n->out->type : type);
    return (ab_kernel){.run = n->op == AB_OP_GATHER        ? run_gather
                              : n->op == AB_OP_SCATTER_ADD ? run_scatter_add
                              : n->op == AB_OP_ARGMAX      ? run_argmax
                                                           : run_cumsum,
                       .plan = p,
                       .parallel = ab_worth_threads(t, (double)work)};
}
