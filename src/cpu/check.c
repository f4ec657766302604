// The kernels that can end a run: guards, assumptions and index checks.
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/element.h"
#include "cpu/kernel.h"
#include "ir/decide.h"

typedef struct {
    const ab_node *node;
    int64_t count;
    ab_address x, y;
} check_plan;

static void run_guard(const void *plan, ab_worker *w) {
    const check_plan *p = plan;
    const uint8_t *holds = ab_at(p->x);
    for (int64_t i = 0; i < p->count; i++) {
        if (holds[i]) continue;
        double shown = ab_load_real(ab_at(p->y), p->node->in[1]->type.dtype, i);
        char number[32] = "NaN";
        if (!isnan(shown)) snprintf(number, sizeof number, "%.9g", shown);
        const ab_attr *attr = p->node->attr;
        ab_set_error(w->fault, (abele_status)attr->index, "%s %s", (const char *)attr->data,
                     number);
        return;
    }
}

static void run_check_index(const void *plan, ab_worker *w) {
    const check_plan *p = plan;
    const int64_t *given = ab_at(p->x);
    int64_t *checked = ab_at(p->y), size = p->node->attr->index;
    for (int64_t i = 0; i < p->count; i++) {
        if (given[i] < -size || given[i] >= size) {
            ab_set_error(w->fault, ABELE_INVALID,
                         "index %" PRId64 " is outside an axis of size %" PRId64, given[i], size);
            return;
        }
        checked[i] = given[i] < 0 ? given[i] + size : given[i];
    }
}

static void run_assume(const void *plan, ab_worker *w) {
    const check_plan *p = plan;
    ab_decision *decision = (ab_decision *)p->node->attr->data;
    if (memcmp(ab_at(p->x), decision->data, decision->bytes) == 0) return;
    decision->found = ab_at(p->x);
    ab_set_error(w->fault, ABELE_NEEDS_DATA, "%s is not what the program was compiled for",
                 decision->what);
}

ab_kernel ab_plan_check(const ab_target *t, const ab_node *n) {
    const ab_value *second = n->out_count ? n->out : n->in[n->in_count - 1];
    check_plan *p = AB_ALLOC(t->g, check_plan, 1);
    *p = (check_plan){n, ab_elements(&n->in[0]->type), ab_address_of(t, n->in[0]),
                      ab_address_of(t, second)};
    return (ab_kernel){.run = n->op == AB_OP_GUARD    ? run_guard
                              : n->op == AB_OP_ASSUME ? run_assume
                                                      : run_check_index,
                       .plan = p};
}
