// The seam between programs and the hardware that runs them.
#ifndef AB_RUNTIME_DEVICE_H
#define AB_RUNTIME_DEVICE_H

#include "ir/work.h"
#include "passes/passes.h"

// Where a tensor will be when a kernel runs. The indirection lets programs share an arena that
// grows, and read the caller's inputs where they lie.
typedef struct {
    void *const *base;
    int64_t offset; // in bytes
} ab_address;

static inline void *ab_at(ab_address address) { return (char *)*address.base + address.offset; }

// The address of a value's first element, given those of all storages by id.
static inline ab_address ab_value_address(const ab_address *addresses, const ab_value *value) {
    ab_address address = addresses[value->storage->id];
    address.offset += value->offset * (int64_t)abele_dtype_size(value->type.dtype);
    return address;
}

typedef struct ab_worker ab_worker;

// What a kernel has taken while its device was profiling.
typedef struct {
    const ab_node *node;
    double seconds; // of all runs but the first, unless that is the only one
    size_t runs;
} ab_timing;

// One node, ready to launch. All that it points to lives in the graph's arena.
typedef struct {
    void (*run)(const void *plan, ab_worker *worker);
    const void *plan;
    bool parallel;        // every thread calls `run`; otherwise only `thread` does
    bool follows_at_once; // it needs no barrier after the kernels before it
    int thread;
    size_t scratch_bytes; // for each thread
    size_t shared_bytes;  // for all threads
    const char *origin;
    ab_timing *timing; // may be NULL
} ab_kernel;

typedef struct ab_device ab_device;

struct ab_device {
    const char *isa;
    int threads;
    int strip_cols; // of a weight that is packed for its matmul kernel
    ab_is_tuned_fn *is_tuned;
    ab_evaluate_fn *evaluate;

    // The kernel of a node that is laid out, and is no source, view, output or assignment.
    // `addresses` has, by id, the address of each value that is its own storage.
    ab_kernel (*choose)(const ab_device *device, ab_graph *g, const ab_node *n,
                        const ab_address *addresses);

    // Takes what kernels of these needs run with, so that launching them allocates nothing.
    abele_status (*reserve)(ab_device *device, size_t scratch_bytes, size_t shared_bytes,
                            abele_error *err);

    // Runs kernels in order, and stops after one that fails.
    abele_status (*launch)(ab_device *device, const ab_kernel *kernels, size_t count,
                           abele_error *err);

    void (*close)(ab_device *device);

    // The second peak is measured only if it is asked for.
    abele_status (*measure)(ab_device *device, double *flops_per_second, double *bytes_per_second,
                            abele_error *err);
    double flops_per_second, bytes_per_second; // 0 until they are measured
    bool profiles;

    bool (*interrupt)(void *context); // as in abele_options
    void *interrupt_context;
    double interrupt_due;
    bool is_running; // whatever calls now is a callback of the run
};

// Begins the time until the next offer.
void ab_put_off_interrupts(ab_device *device);

bool ab_interrupt_is_due(const ab_device *device);

// Asks the caller, if that is due. It belongs where a failure leaves no trace.
abele_status ab_offer_interrupt(ab_device *device, abele_error *err);

#endif
