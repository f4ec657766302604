// Running lists of kernels, and the branches and loops that hold such lists. Where a body has a
// parallel kernel all threads walk it, and the first points it at its operands.
#include "ir/control.h"

#include <string.h>

#include "cpu/kernel.h"
#include "runtime/program.h"

// A thread may see a later failure early. Counting makes it leave only where the others do.
bool ab_meet(ab_worker *w) {
    if (w->count == 1) return w->fault->status == ABELE_OK;
    ab_team_barrier(w->team, w->index);
    return ++w->meetings <= atomic_load_explicit(w->failed_after, memory_order_relaxed);
}

static void run_alone(const ab_kernel *kernel, ab_worker *w) {
    int index = w->index, threads = w->count;
    if ((threads > 1 && index != kernel->thread) || w->fault->status != ABELE_OK) return;
    w->index = 0;
    w->count = 1;
    kernel->run(kernel->plan, w);
    w->index = index;
    w->count = threads;
    // Only the innermost kernel names itself.
    if (w->fault->status == ABELE_OK || *w->failed_after != SIZE_MAX) return;
    *w->failed_after = w->meetings;
    if (kernel->origin) ab_error_context(w->fault, "%s", kernel->origin);
}

void ab_run_kernels(const ab_kernel *kernels, size_t count, ab_worker *w) {
    for (const ab_kernel *kernel = kernels; kernel < kernels + count; kernel++) {
        if (kernel > kernels && !kernel->follows_at_once && !ab_meet(w)) return;
        if (kernel->parallel)
            kernel->run(kernel->plan, w);
        else
            run_alone(kernel, w);
    }
}

// An operand or a result. A stack is used one slice at a time.
typedef struct {
    ab_address at;
    size_t bytes; // of one slice, or of all; 0 for a result that nothing reads
    bool stack;
} port;

typedef struct {
    const ab_control *control;
    ab_compiled_bodies *bodies;
    ab_address workspace;
    port *in, *out;
    int in_count, out_count;
} control_plan;

static char *part(const port *p, int64_t trip) {
    return (char *)ab_at(p->at) + (p->stack ? (size_t)trip * p->bytes : 0);
}

// Carried values live in the node's results.
static void begin(const control_plan *p, int first_operand) {
    ab_memory *memory = &p->bodies->memory;
    memory->arena = ab_at(p->workspace);
    for (int i = first_operand; i < p->in_count; i++) {
        void *given = ab_at(p->in[i].at);
        if (i < p->control->carried) given = memcpy(ab_at(p->out[i].at), given, p->in[i].bytes);
        memory->inputs[i - first_operand] = given;
    }
}

static void copy_together(const ab_worker *w, char *to, const char *from, size_t bytes) {
    enum { UNIT = 4096 };
    ab_range units = ab_share(w, ab_ceil_div((int64_t)bytes, UNIT));
    int64_t begin = units.begin * UNIT, end = ab_min64(units.end * UNIT, (int64_t)bytes);
    if (begin < end) memcpy(to + begin, from + begin, (size_t)(end - begin));
}

// No state is written before the last loop has ended, so a run may stop between two trips.
static void offer_interrupt(ab_worker *w) {
    if (!w->device || !ab_interrupt_is_due(w->device) || w->fault->status != ABELE_OK) return;
    ab_leave_float_mode(w->caller_mode);
    if (ab_offer_interrupt(w->device, w->fault) != ABELE_OK) *w->failed_after = w->meetings;
    ab_enter_float_mode();
}

static bool run_body(const control_plan *p, int which, int64_t trip, ab_worker *w) {
    const ab_control *control = p->control;
    const ab_program *body = &p->bodies->programs[which];
    for (int i = control->carried; w->index == 0 && i < control->carried + control->scanned; i++)
        p->bodies->memory.inputs[i] = part(&p->in[i], trip);
    if (w->index == 0) offer_interrupt(w);
    if (!ab_meet(w)) return false;
    ab_run_kernels(body->kernels, body->kernel_count, w);
    if (!ab_meet(w)) return false;
    for (int k = 0; k < control->bodies[which]->results.count; k++)
        if (p->out[k].bytes)
            copy_together(w, part(&p->out[k], trip), ab_at(body->outputs[k]), p->out[k].bytes);
    return true;
}

static void run_if(const void *plan, ab_worker *w) {
    const control_plan *p = plan;
    if (w->index == 0) begin(p, 1);
    run_body(p, !*part(&p->in[0], 0), 0, w);
}

static void run_scan(const void *plan, ab_worker *w) {
    const control_plan *p = plan;
    int64_t length = p->control->length;
    if (w->index == 0) begin(p, 0);
    for (int64_t trip = 0; trip < length; trip++)
        if (!run_body(p, 0, p->control->reverse ? length - 1 - trip : trip, w)) return;
}

static void run_while(const void *plan, ab_worker *w) {
    const control_plan *p = plan;
    int64_t trips = 0;
    if (w->index == 0) begin(p, 0);
    while (ab_meet(w) && *part(&p->out[0], 0) && run_body(p, 0, 0, w)) trips++;
    const port *count = &p->out[p->out_count - 1];
    if (w->index == 0 && count->bytes) memcpy(part(count, 0), &trips, sizeof trips);
}

static port port_of(const ab_target *t, const ab_value *x, bool stack) {
    ab_type used = stack ? ab_slice_type(&x->type) : x->type;
    return (port){ab_address_of(t, x), x->unread ? 0 : ab_bytes(&used), stack};
}

ab_kernel ab_plan_control(const ab_target *t, const ab_node *n) {
    const ab_control *control = ab_control_of(n);
    control_plan *p = AB_ALLOC(t->g, control_plan, 1);
    *p = (control_plan){control,
                        n->compiled,
                        ab_address_of(t, n->workspace),
                        AB_ALLOC(t->g, port, (size_t)n->in_count),
                        AB_ALLOC(t->g, port, (size_t)n->out_count),
                        n->in_count,
                        n->out_count};
    for (int i = 0; i < n->in_count; i++)
        p->in[i] =
            port_of(t, n->in[i], i >= control->carried && i < control->carried + control->scanned);
    for (int k = 0; k < n->out_count; k++)
        p->out[k] = port_of(t, &n->out[k], n->op == AB_OP_SCAN && k >= control->carried);
    ab_kernel kernel = {.run = n->op == AB_OP_IF     ? run_if
                               : n->op == AB_OP_SCAN ? run_scan
                                                     : run_while,
                        .plan = p};
    for (const ab_program *body = n->compiled->programs; body < n->compiled->programs + 2; body++) {
        for (size_t i = 0; i < body->kernel_count; i++)
            kernel.parallel |= body->kernels[i].parallel;
        if (body->scratch_bytes > kernel.scratch_bytes) kernel.scratch_bytes = body->scratch_bytes;
        if (body->shared_bytes > kernel.shared_bytes) kernel.shared_bytes = body->shared_bytes;
    }
    return kernel;
}
