// The CPU device: chooses kernels, and runs a list of them on the team.
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "cpu/cpu.h"
#include "cpu/float_mode.h"
#include "cpu/geometry.h"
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
    atomic_size_t failed_after;
    abele_error fault;
} cpu_device;

static bool is_tuned(const ab_node *n) {
    if (n->op == AB_OP_CONV_DX && ab_scatters_phases(n)) return false;
    if (n->op == AB_OP_SCATTER_ADD && !ab_scatters_into_table(n)) return false;
    for (int i = 0; ab_ops[n->op].layout == AB_HEADS && i < n->in_count; i++)
        if (ab_elements(&n->in[i]->type) == 0) return false;
    return n->op != AB_OP_NORM && n->out->type.dtype == ABELE_FLOAT32;
}

static ab_planner *planner_of(const ab_node *n) {
    switch (ab_head(n)->op) {
    case AB_OP_IF:
    case AB_OP_SCAN:
    case AB_OP_WHILE: return ab_plan_control;
    case AB_OP_CUSTOM: return ab_plan_custom;
    case AB_OP_GUARD:
    case AB_OP_ASSUME:
    case AB_OP_CHECK_INDEX: return ab_plan_check;
    case AB_OP_BITCAST:
    case AB_OP_UNSLICE:
    case AB_OP_CONCAT: return ab_plan_join;
    case AB_OP_SCATTER_ADD: return n->body ? ab_plan_table : ab_plan_scatter;
    case AB_OP_SCATTER_MAX:
    case AB_OP_SCATTER_MUL: return ab_plan_scatter;
    case AB_OP_GATHER:
    case AB_OP_ARGMAX:
    case AB_OP_ARGSORT:
    case AB_OP_CUMSUM: return ab_plan_axis;
    case AB_OP_MATMUL: return ab_head(n)->attr->index ? ab_plan_strips : ab_plan_sparse;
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
    case AB_OP_ATTENTION:
    case AB_OP_ATTENTION_GRADIENTS: return ab_plan_attention;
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
    ab_float_mode caller_mode = ab_enter_float_mode();
    kernel.run(kernel.plan, &(ab_worker){.count = 1,
                                         .scratch = scratch,
                                         .shared = scratch + scratch_bytes,
                                         .fault = &fault});
    ab_leave_float_mode(caller_mode);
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

static void time_kernels(const ab_kernel *kernels, size_t count, ab_worker *w) {
    double start = ab_now();
    for (const ab_kernel *kernel = kernels; kernel < kernels + count; kernel++) {
        ab_run_kernels(kernel, 1, w);
        if (!ab_meet(w)) return;
        if (w->index > 0 || !kernel->timing) continue;
        double end = ab_now();
        if (kernel->timing->runs == 1) kernel->timing->seconds = 0; // it met cold memory
        kernel->timing->seconds += end - start;
        kernel->timing->runs++;
        start = end;
    }
}

static void run_kernels(cpu_device *cpu, int thread, int threads) {
    ab_worker worker = {.index = thread,
                        .count = threads,
                        .scratch = (char *)cpu->scratch + (size_t)thread * cpu->scratch_stride,
                        .shared = cpu->shared,
                        .team = cpu->team,
                        .device = &cpu->device,
                        .fault = &cpu->fault,
                        .failed_after = &cpu->failed_after,
                        .caller_mode = ab_enter_float_mode()};
    (cpu->device.profiles ? time_kernels : ab_run_kernels)(cpu->kernels, cpu->count, &worker);
    ab_leave_float_mode(worker.caller_mode);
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
    cpu->count = count;
    cpu->failed_after = SIZE_MAX;
    cpu->fault.status = ABELE_OK;
    if (parallel)
        ab_team_run(cpu->team, run_on_team, cpu);
    else
        run_kernels(cpu, 0, 1);
    if (err && cpu->fault.status != ABELE_OK) *err = cpu->fault;
    return cpu->fault.status;
}

static abele_status measure(ab_device *device, double *flops_per_second, double *bytes_per_second,
                            abele_error *err) {
    return ab_measure_peaks(device, ((cpu_device *)device)->isa, flops_per_second, bytes_per_second,
                            err);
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
    cpu->device = (ab_device){.isa = isa->name,
                              .threads = threads,
                              .strip_cols = isa->tile_cols,
                              .is_tuned = is_tuned,
                              .evaluate = ab_cpu_evaluate,
                              .choose = choose,
                              .reserve = reserve,
                              .launch = launch,
                              .close = close_device,
                              .measure = measure};
    *out = &cpu->device;
    return ABELE_OK;
}

abele_status ab_cpu_open(int threads, ab_device **out, abele_error *err) {
    const ab_isa *isa;
    AB_TRY(choose_isa(&isa, err));
    return ab_cpu_open_with(isa, threads, out, err);
}
