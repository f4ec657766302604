// What kernels run with, and how they are made from nodes.
#ifndef AB_CPU_KERNEL_H
#define AB_CPU_KERNEL_H

#include <stdatomic.h>

#include "cpu/float_mode.h"
#include "cpu/isa.h"
#include "cpu/team.h"
#include "runtime/device.h"

struct ab_worker {
    int index, count;       // a kernel that is not parallel sees 0 and 1
    char *scratch, *shared; // aligned, of the sizes that the kernel asked for
    ab_team *team;
    ab_device *device;  // NULL while compiling
    abele_error *fault; // a kernel that may fail is not parallel, and sets this when it does
    size_t meetings;    // how many calls of ab_meet it has made in this run
    atomic_size_t *failed_after; // how many the first thread had made when a kernel failed
    ab_float_mode caller_mode;
    bool walks_backwards; // through a packed weight, the last time. No result depends on it.
};

// A barrier. Returns false, on all threads alike, if a kernel before it has failed.
bool ab_meet(ab_worker *w);

// Runs kernels in order, on all threads of `w`, and stops after one that fails. The threads meet
// between kernels that need it, but not before the first or after the last.
void ab_run_kernels(const ab_kernel *kernels, size_t count, ab_worker *w);

static inline void ab_barrier(const ab_worker *w) {
    if (w->count > 1) ab_team_barrier(w->team, w->index);
}

typedef struct {
    int64_t begin, end;
} ab_range;

// Part `index` of `count` nearly equal parts of [0, total).
static inline ab_range ab_part(int64_t total, int64_t index, int64_t count) {
    if (count == 1) return (ab_range){0, total};
    return (ab_range){total * index / count, total * (index + 1) / count};
}

static inline ab_range ab_share(const ab_worker *w, int64_t total) {
    return ab_part(total, w->index, w->count);
}

// The same as ab_part, cut at multiples of `unit`.
static inline ab_range ab_part_in_units(int64_t total, int64_t unit, int64_t index, int64_t count) {
    if (count == 1) return (ab_range){0, total};
    ab_range units = ab_part(ab_ceil_div(total, unit), index, count);
    return (ab_range){units.begin * unit, ab_min64(units.end * unit, total)};
}

static inline ab_range ab_block_from(ab_range all, int64_t begin, int64_t size) {
    return (ab_range){begin, ab_min64(begin + size, all.end)};
}

// Adds an aligned array to the bytes of scratch that are `used`, and returns where it begins.
static inline size_t ab_take_scratch(size_t *used, int64_t count, size_t size) {
    size_t at = *used;
    *used += ab_align((size_t)count * size);
    return at;
}

// The size of the fewest equal blocks that are about `limit` at most, as a multiple of `unit`.
static inline int64_t ab_even_size(int64_t total, int64_t limit, int64_t unit) {
    return ab_round_up(ab_ceil_div(total, ab_ceil_div(total, limit)), unit);
}

// Adds to the first of `parts` matrices, which lie `apart` floats apart, the others in order.
static inline void ab_add_parts(const ab_isa *isa, ab_rows first, int64_t rows, int64_t cols,
                                int64_t parts, int64_t apart) {
    ab_rows reg[] = {first, first};
    for (int64_t k = 1; k < parts; k++) {
        reg[1].data = (float *)first.data + k * apart;
        isa->sweep[AB_OP_ADD](&(ab_instruction){.in = {0, 1, 1}},
                              &(ab_sweep_tile){rows, cols, reg});
    }
}

// What a kernel is planned from.
typedef struct {
    ab_graph *g;
    const ab_isa *isa;
    int threads;
    const ab_address *addresses;
} ab_target;

static inline ab_address ab_address_of(const ab_target *t, const ab_value *v) {
    return ab_value_address(t->addresses, v);
}

// Whether work of about this many cycles is worth a barrier and moving data between cores.
static inline bool ab_worth_threads(const ab_target *t, double cycles) {
    return t->threads > 1 && cycles > 8000;
}

// `n` is the node in the program. Where it is fused, the layer is the first node of its body.
typedef ab_kernel ab_planner(const ab_target *t, const ab_node *n);

static inline const ab_node *ab_head(const ab_node *n) { return n->body ? n->body->nodes[0] : n; }

// Whether a scatter_add is of few whole rows, which ab_plan_table can give an epilogue.
bool ab_scatters_into_table(const ab_node *n);

ab_planner ab_plan_sweep, ab_plan_join, ab_plan_check, ab_plan_axis, ab_plan_scatter, ab_plan_table;
ab_planner ab_plan_strips, ab_plan_sparse, ab_plan_control, ab_plan_custom;
ab_planner ab_plan_matmul, ab_plan_conv, ab_plan_window, ab_plan_softmax, ab_plan_attention;

abele_status ab_measure_peaks(ab_device *device, const ab_isa *isa, double *flops_per_second,
                              double *bytes_per_second, abele_error *err);

#endif
