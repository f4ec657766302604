// The CPU device: chooses kernels, and runs a list of them on the team.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/cpu.h"
#include "cpu/float_mode.h"
#include "cpu/kernel.h"

typedef struct {
    ab_device device;
    const ab_isa *isa;
    ab_team *team;
    void *scratch, *shared;
    size_t scratch_capacity, shared_capacity;
    size_t scratch_stride;

    const ab_kernel *kernels;
    size_t count;
    atomic_size_t failed; // the kernel that did, or `count`
    abele_error fault;
} cpu_device;

static bool is_tuned(const ab_node *n) {
    return n->op != AB_OP_NORM && n->out->type.dtype == ABELE_FLOAT32;
}

static ab_planner *planner_of(const ab_node *n) {
    switch (ab_head(n)->op) {
    case AB_OP_GUARD:
    case AB_OP_CHECK_INDEX: return ab_plan_check;
    case AB_OP_UNSLICE:
    case AB_OP_CONCAT: return ab_plan_join;
    case AB_OP_GATHER:
    case AB_OP_SCATTER_ADD:
    case AB_OP_ARGMAX:
    case AB_OP_CUMSUM: return ab_plan_axis;
    case AB_OP_MATMUL: return ab_plan_matmul;
    case AB_OP_CONV:
    case AB_OP_CONV_DX:
    case AB_OP_CONV_DW: return ab_plan_conv;
    case AB_OP_SUM_POOL:
    case AB_OP_SUM_POOL_DX:
    case AB_OP_MAX_POOL:
    case AB_OP_MAX_POOL_DX: return ab_plan_window;
    case AB_OP_SOFTMAX:
    case AB_OP_LOG_SOFTMAX:
    case AB_OP_CROSS_ENTROPY: return ab_plan_softmax;
    default: return ab_plan_sweep;
    }
}

static ab_kernel choose(const ab_device *device, ab_graph *g, const ab_node *n,
                        const ab_address *addresses) {
    ab_target target = {g, ((const cpu_device *)device)->isa, device->threads, addresses};
    return planner_of(n)(&target, n);
}

// Runs the node's own kernel, on stand-ins for its values that are row-major and numbered from 0.
void ab_cpu_evaluate(ab_graph *g, const ab_node *n, void *result) {
    if (ab_elements(&n->out->type) == 0) return;
    size_t count = (size_t)n->in_count + 1;
    ab_value *values = AB_ALLOC(g, ab_value, count);
    ab_address *addresses = AB_ALLOC(g, ab_address, count);
    ab_node copy = *n;
    copy.in = AB_ALLOC(g, ab_value *, count);
    copy.out = &values[count - 1];
    for (size_t i = 0; i < count; i++) {
        ab_value *v = copy.in[i] = &values[i];
        *v = i + 1 < count ? *n->in[i]
                           : (ab_value){.type = n->out->type, .node = &copy, .data = result};
        v->id = i;
        v->storage = v;
        v->offset = 0;
        ab_dense_strides(&v->type, NULL, v->stride);
        addresses[i] = (ab_address){(void *const *)&v->data, 0};
    }
    ab_kernel kernel = planner_of(n)(&(ab_target){g, &ab_isa_plain, 1, addresses}, &copy);
    size_t scratch_bytes = ab_align(kernel.scratch_bytes),
           bytes = scratch_bytes + kernel.shared_bytes;
    char *scratch = ab_need(g, ab_buffer_alloc(bytes));
    abele_error fault = {0};
    kernel.run(kernel.plan, &(ab_worker){0, 1, scratch, scratch + scratch_bytes, NULL, &fault});
    ab_buffer_free(scratch, bytes);
    if (fault.status != ABELE_OK) ab_raise(g, fault.status, "%s", fault.message);
}

static abele_status reserve(ab_device *device, size_t scratch_bytes, size_t shared_bytes,
                            abele_error *err) {
    cpu_device *cpu = (cpu_device *)device;
    cpu->scratch_stride = ab_align(scratch_bytes);
    size_t all_scratch = cpu->scratch_stride * (size_t)device->threads;
    if (!ab_buffer_reserve(&cpu->scratch, &cpu->scratch_capacity, all_scratch) ||
        !ab_buffer_reserve(&cpu->shared, &cpu->shared_capacity, shared_bytes))
        return ab_fail(err, ABELE_NO_MEMORY, "out of memory: the kernels need %zu bytes",
                       all_scratch + shared_bytes);
    return ABELE_OK;
}

// Every thread walks the whole list. Kernels in a row that the first thread runs alone need no
// barrier between them.
static void run_kernels(cpu_device *cpu, int thread, int threads) {
    ab_float_mode mode = ab_enter_float_mode();
    ab_worker worker = {
        thread,      1,         (char *)cpu->scratch + (size_t)thread * cpu->scratch_stride,
        cpu->shared, cpu->team, &cpu->fault};
    for (size_t i = 0; i < cpu->count; i++) {
        const ab_kernel *kernel = &cpu->kernels[i];
        bool meet = i > 0 && threads > 1 && (kernel->parallel || kernel[-1].parallel);
        if (meet) ab_team_barrier(cpu->team);
        // A thread may see a later failure early. It leaves only where the others do.
        bool failed = atomic_load_explicit(&cpu->failed, memory_order_relaxed) < i;
        if (failed && meet) break;
        if (failed || (thread > 0 && !kernel->parallel)) continue;
        worker.count = kernel->parallel ? threads : 1;
        kernel->run(kernel->plan, &worker);
        if (!kernel->parallel && cpu->fault.status != ABELE_OK) cpu->failed = i;
    }
    ab_leave_float_mode(mode);
}

static void run_on_team(void *context, int thread) {
    cpu_device *cpu = context;
    run_kernels(cpu, thread, cpu->device.threads);
}

static abele_status launch(ab_device *device, const ab_kernel *kernels, size_t count,
                           abele_error *err) {
    cpu_device *cpu = (cpu_device *)device;
    bool parallel = false;
    for (size_t i = 0; i < count && !parallel; i++) parallel = kernels[i].parallel;
    if (parallel && (!cpu->team || ab_team_is_orphaned(cpu->team))) {
        ab_team_stop(cpu->team);
        cpu->team = NULL;
        AB_TRY(ab_team_start(device->threads, ab_usable_cores(), &cpu->team, err));
    }
    cpu->kernels = kernels;
    cpu->failed = cpu->count = count;
    cpu->fault.status = ABELE_OK;
    if (parallel)
        ab_team_run(cpu->team, run_on_team, cpu);
    else
        run_kernels(cpu, 0, 1);
    if (cpu->failed == count) return ABELE_OK;
    if (err) *err = cpu->fault;
    if (kernels[cpu->failed].origin) ab_error_context(err, "%s", kernels[cpu->failed].origin);
    return cpu->fault.status;
}

static void close_device(ab_device *device) {
    cpu_device *cpu = (cpu_device *)device;
    ab_team_stop(cpu->team);
    ab_buffer_free(cpu->scratch, cpu->scratch_capacity);
    ab_buffer_free(cpu->shared, cpu->shared_capacity);
    free(cpu);
}

static abele_status choose_isa(const ab_isa **isa, abele_error *err) {
    const char *wanted = getenv("ABELE_ISA");
    char names[64] = "";
    for (size_t i = 0; (*isa = ab_available_isa(i)); i++) {
        if (!wanted || !*wanted || strcmp(wanted, (*isa)->name) == 0) return ABELE_OK;
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s%s", i ? ", " : "", (*isa)->name);
    }
    return ab_fail(err, ABELE_INVALID, "ABELE_ISA is '%s', but this machine has only: %s", wanted,
                   names);
}

static abele_status choose_threads(int *threads, abele_error *err) {
    const char *text = getenv("ABELE_NUM_THREADS");
    if (*threads < 0 || *threads > AB_MAX_THREADS)
        return ab_fail(err, ABELE_INVALID, "the number of threads must be from 0 to %d, not %d",
                       AB_MAX_THREADS, *threads);
    if (*threads > 0) return ABELE_OK;
    char *end = NULL;
    long count = text && *text ? strtol(text, &end, 10) : ab_usable_cores();
    if ((end && *end) || count < 1 || count > AB_MAX_THREADS)
        return ab_fail(err, ABELE_INVALID, "ABELE_NUM_THREADS must be from 1 to %d, not '%s'",
                       AB_MAX_THREADS, text);
    *threads = (int)count;
    return ABELE_OK;
}

abele_status ab_cpu_open_with(const ab_isa *isa, int threads, ab_device **out, abele_error *err) {
    AB_TRY(choose_threads(&threads, err));
    cpu_device *cpu = calloc(1, sizeof *cpu);
    if (!cpu) return ab_no_memory(err);
    cpu->isa = isa;
    cpu->device = (ab_device){isa->name, threads, is_tuned, ab_cpu_evaluate,
                              choose,    reserve, launch,   close_device};
    *out = &cpu->device;
    return ABELE_OK;
}

abele_status ab_cpu_open(int threads, ab_device **out, abele_error *err) {
    const ab_isa *isa;
    AB_TRY(choose_isa(&isa, err));
    return ab_cpu_open_with(isa, threads, out, err);
}
