// The kernels that can end a run: guards and index checks.
#include <math.h>
#include <stdio.h>

#include "base/element.h"
#include "cpu/kernel.h"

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

ab_kernel ab_plan_check(const ab_target *t, const ab_node *n) {
    bool guard = n->op == AB_OP_GUARD;
    check_plan *p = AB_ALLOC(t->g, check_plan, 1);
    *p = (check_plan){n, ab_elements(&n->in[0]->type), ab_address_of(t, n->in[0]),
                      ab_address_of(t, guard ? n->in[1] : n->out)};
    return (ab_kernel){.run = guard ? run_guard : run_check_index, .plan = p};
}
