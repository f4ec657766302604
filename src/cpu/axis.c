// The kernels that work along one axis of row-major tensors: gather, argmax, argsort and cumsum.
#include <math.h>
#include <string.h>

#include "base/element.h"
#include "cpu/axis.h"

static void run_gather(const void *plan, ab_worker *w) {
    const ab_axis_plan *p = plan;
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

// NaN is the largest of all.
static inline bool exceeds(const void *x, abele_dtype dtype, int64_t at, int64_t best) {
    if (dtype == ABELE_INT64) return ((const int64_t *)x)[at] > ((const int64_t *)x)[best];
    if (dtype == ABELE_UINT64) return ((const uint64_t *)x)[at] > ((const uint64_t *)x)[best];
    double a = dtype == ABELE_FLOAT32 ? ((const float *)x)[at] : ab_load_real(x, dtype, at);
    double b = dtype == ABELE_FLOAT32 ? ((const float *)x)[best] : ab_load_real(x, dtype, best);
    return !(a <= b) && !isnan(b);
}

static int64_t line_start(const ab_axis_plan *p, int64_t line) {
    return p->inner == 1 ? line * p->length
                         : line / p->inner * p->length * p->inner + line % p->inner;
}

static void run_argmax(const void *plan, ab_worker *w) {
    const ab_axis_plan *p = plan;
    const void *x = ab_at(p->x);
    ab_range lines = ab_share(w, p->outer * p->inner);
    for (int64_t line = lines.begin; line < lines.end; line++) {
        int64_t start = line_start(p, line), best = 0;
        for (int64_t i = 1; i < p->length; i++)
            if (exceeds(x, p->dtype, start + i * p->inner, start + best * p->inner)) best = i;
        ((int64_t *)ab_at(p->y))[line] = best;
    }
}

// One level of a merge sort: joins each two runs of `width` positions.
static void merge_runs(const ab_axis_plan *p, int64_t start, int64_t width, const int64_t *from,
                       int64_t *to) {
    const void *x = ab_at(p->x);
    for (int64_t first = 0; first < p->length; first += 2 * width) {
        int64_t middle = ab_min64(first + width, p->length);
        int64_t end = ab_min64(middle + width, p->length);
        for (int64_t at = first, left = first, right = middle; at < end; at++) {
            bool from_right = left == middle ||
                              (right < end && exceeds(x, p->dtype, start + from[left] * p->inner,
                                                      start + from[right] * p->inner));
            to[at] = from[from_right ? right++ : left++];
        }
    }
}

static void run_argsort(const void *plan, ab_worker *w) {
    const ab_axis_plan *p = plan;
    ab_range lines = ab_share(w, p->outer * p->inner);
    for (int64_t line = lines.begin; line < lines.end; line++) {
        int64_t start = line_start(p, line), *order = (int64_t *)w->scratch;
        int64_t *spare = order + p->length;
        for (int64_t i = 0; i < p->length; i++) order[i] = i;
        for (int64_t width = 1; width < p->length; width *= 2) {
            merge_runs(p, start, width, order, spare);
            int64_t *merged = spare;
            spare = order;
            order = merged;
        }
        for (int64_t i = 0; i < p->length; i++)
            ((int64_t *)ab_at(p->y))[start + i * p->inner] = order[i];
    }
}

static void run_cumsum(const void *plan, ab_worker *w) {
    const ab_axis_plan *p = plan;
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

const ab_axis_plan *ab_plan_along(const ab_target *t, const ab_node *n, const ab_type *type) {
    const ab_value *indices = n->in[n->in_count - 1];
    int axis = (int)n->attr->index;
    ab_axis_plan *p = AB_ALLOC(t->g, ab_axis_plan, 1);
    *p = (ab_axis_plan){.op = n->op,
                        .outer = ab_dim_product(type, 0, axis),
                        .length = type->dim[axis],
                        .inner = ab_dim_product(type, axis + 1, type->rank),
                        .picks = ab_elements(&indices->type),
                        .size = (int64_t)abele_dtype_size(type->dtype),
                        .dtype = type->dtype,
                        .x = ab_address_of(t, n->in[0]),
                        .indices = ab_address_of(t, indices),
                        .y = ab_address_of(t, n->out)};
    return p;
}

ab_kernel ab_plan_axis(const ab_target *t, const ab_node *n) {
    const ab_axis_plan *p = ab_plan_along(t, n, &n->in[0]->type);
    int64_t work = ab_elements(n->op == AB_OP_GATHER ? &n->out->type : &n->in[0]->type);
    bool sorts = n->op == AB_OP_ARGSORT;
    return (ab_kernel){.run = n->op == AB_OP_GATHER   ? run_gather
                              : n->op == AB_OP_ARGMAX ? run_argmax
                              : sorts                 ? run_argsort
                                                      : run_cumsum,
                       .plan = p,
                       .parallel = ab_worth_threads(t, (double)work),
                       .scratch_bytes = sorts ? 2 * (size_t)p->length * sizeof(int64_t) : 0};
}
