// A program: a graph that is optimised, planned and bound to kernels.
#ifndef AB_RUNTIME_PROGRAM_H
#define AB_RUNTIME_PROGRAM_H

#include "base/swap.h"
#include "plan/plan.h"
#include "runtime/device.h"

typedef struct ab_paging ab_paging;

// The memory that the programs of one session work in. It may not move while they exist.
typedef struct {
    void *arena;
    size_t arena_bytes;
    void **inputs; // set before each run
    void **states;
    size_t state_count;
    const ab_files *files; // may be NULL where nothing is offloaded
    ab_swap activation_file;
} ab_memory;

typedef struct {
    ab_address to, from;
    size_t bytes;
} ab_late_write;

// It lives in the arena of its graph.
typedef struct {
    ab_kernel *kernels;
    size_t kernel_count;
    ab_late_write *writes; // of the state that could not be written in place
    size_t write_count;
    ab_address *outputs; // by index
    ab_plan plan;
    size_t arena_bytes, live_bytes, const_bytes, scratch_bytes, shared_bytes;

    size_t entry_count;         // of `kernels`, those that only begin a call or a window
    size_t shared_kernel_count; // those that use the plan of an earlier one
    size_t code_bytes;          // all their plans

    // NULL and 0 unless something is offloaded, and otherwise as in ab_offloading.
    ab_paging *paging;
    const bool *state_in_file;
    size_t file_bytes, window_bytes, resident_state_bytes;
} ab_program;

// The bodies of one node of control flow. Its kernel points their memory at its operands and its
// workspace before each trip.
struct ab_compiled_bodies {
    ab_program programs[2];
    ab_memory memory;
};

// Compiles a graph with outputs numbered below `output_count`.
ab_program ab_compile(ab_graph *g, const ab_device *device, ab_memory *memory, size_t output_count,
                      unsigned passes);

// Its second half: plans a graph that has been through the passes, and chooses the kernels.
ab_program ab_bind_program(ab_graph *g, const ab_device *device, ab_memory *memory,
                           size_t output_count, unsigned passes);

// Runs it, after growing the arena if it is the largest so far. A run that fails writes no state.
abele_status ab_program_run(const ab_program *program, ab_device *device, ab_memory *memory,
                            abele_error *err);

#endif
