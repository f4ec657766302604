// Concatenating, unslicing and bit casts: strided copies into parts of one tensor.
#include <string.h>

#include "cpu/sweep.h"

typedef struct {
    ab_address whole;
    int64_t cleared_bytes;
    const ab_sweep **copies;
    size_t count;
    bool shares_whole_parts; // each is copied by one thread, since they are many, equal and small
} join_plan;

static void run_join(const void *plan, ab_worker *w) {
    const join_plan *p = plan;
    if (p->cleared_bytes) {
        ab_range own = ab_share(w, p->cleared_bytes);
        memset((char *)ab_at(p->whole) + own.begin, 0, (size_t)(own.end - own.begin));
        ab_barrier(w);
    }
    ab_worker alone = *w;
    alone.index = 0;
    alone.count = 1;
    ab_range own =
        p->shares_whole_parts ? ab_share(w, (int64_t)p->count) : (ab_range){0, (int64_t)p->count};
    for (int64_t i = own.begin; i < own.end; i++)
        ab_run_sweep(p->copies[i], p->shares_whole_parts ? &alone : w);
}

typedef struct {
    ab_address to, from;
    size_t bytes;
} bytes_plan;

static void run_bytes(const void *plan, ab_worker *w) {
    (void)w;
    const bytes_plan *p = plan;
    memcpy(ab_at(p->to), ab_at(p->from), p->bytes);
}

static ab_kernel plan_bitcast(const ab_target *t, const ab_node *n) {
    bytes_plan *p = AB_ALLOC(t->g, bytes_plan, 1);
    *p =
        (bytes_plan){ab_address_of(t, n->out), ab_address_of(t, n->in[0]), ab_bytes(&n->out->type)};
    return (ab_kernel){.run = run_bytes, .plan = p};
}

ab_kernel ab_plan_join(const ab_target *t, const ab_node *n) {
    if (n->op == AB_OP_BITCAST) return plan_bitcast(t, n);
    join_plan *p = AB_ALLOC(t->g, join_plan, 1);
    ab_kernel kernel = {.run = run_join, .plan = p};
    kernel.parallel = ab_worth_threads(t, (double)ab_elements(&n->out->type) / 2);
    p->whole = ab_address_of(t, n->out);
    ab_attr part = *n->attr;
    if (n->op == AB_OP_UNSLICE) p->cleared_bytes = (int64_t)ab_bytes(&n->out->type);
    for (int i = 0; n->op == AB_OP_CONCAT && i < AB_MAX_RANK; i++) part.step[i] = 1;
    for (int i = 0; i < n->in_count; i++) {
        if (ab_elements(&n->in[i]->type) == 0) continue;
        const ab_sweep *copy = ab_plan_copy(t, n->in[i], n->out, part.start, part.step);
        AB_PUSH(t->g, p->copies, p->count, copy);
        if (copy->scratch_bytes > kernel.scratch_bytes) kernel.scratch_bytes = copy->scratch_bytes;
        part.start[part.index] += n->in[i]->type.dim[part.index];
    }
    p->shares_whole_parts = (int)p->count >= t->threads;
    for (size_t i = 0; i < p->count; i++)
        p->shares_whole_parts &= p->copies[i]->tiles == p->copies[0]->tiles &&
                                 p->copies[i]->tiles < 4 * (int64_t)t->threads;
    return kernel;
}
