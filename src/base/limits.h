// The limits on what a file may ask for. docs/reliability.md lists them too.
#ifndef AB_BASE_LIMITS_H
#define AB_BASE_LIMITS_H

#include "abele/types.h"

// ---- Tensors ----

#define AB_MAX_RANK ABELE_MAX_RANK

// The product of a tensor's non-zero dimensions stays below this, so that no offset overflows.
#define AB_MAX_ELEMENTS ((int64_t)1 << 48)

// ---- Models ----

// Messages in messages, as in the protobuf libraries. A subgraph takes three levels.
#define AB_MAX_NESTING 100

// Calls of functions, in one another.
#define AB_MAX_CALL_DEPTH 64

// The nodes of a file, and again those that all its calls stand for.
#define AB_MAX_NODES ((size_t)1 << 20)

// The messages and strings of a file.
#define AB_MAX_PARTS ((size_t)1 << 24)

// Of one node.
#define AB_MAX_ATTRIBUTES ((size_t)1 << 10)

// ---- Budgets ----

// A fuzzer gets small budgets, so that it soon reaches their ends.
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
#define AB_BUDGET_UNIT ((size_t)1 << 10)
#else
#define AB_BUDGET_UNIT ((size_t)1 << 20)
#endif

// The names and attributes that all calls of a model stand for.
#define AB_MAX_INLINED_BYTES (256 * AB_BUDGET_UNIT)

// What `stored` bytes of deflated arrays, or of sparse tensors, may become.
static inline uint64_t ab_expansion_budget(uint64_t stored) {
    return 512 * AB_BUDGET_UNIT + 200 * stored;
}

// ---- Compiling ----

// Constant folding may take this many bytes, and visit this many elements. Each stored byte of the
// model adds to both.
#define AB_FOLDING_BYTES (128.0 * AB_BUDGET_UNIT)
#define AB_FOLDING_STEPS (32.0 * AB_BUDGET_UNIT)
#define AB_FOLDING_PER_STORED_BYTE 8
#define AB_MAX_FOLDING_BYTES (1024.0 * AB_BUDGET_UNIT)

// No loop is written out in a program that would then have more values.
#define AB_MAX_UNROLLED ((int64_t)(AB_BUDGET_UNIT < 8192 ? 8192 : AB_BUDGET_UNIT))

// The nodes of a model, once its loops are written out.
#define AB_MAX_LOWERED_NODES (2 * (size_t)AB_MAX_UNROLLED)

// An operand that is read while compiling as a list, such as a shape or the sizes of a split.
#define AB_MAX_LIST (1 << 20)

// The positions along one axis of a resize, or of a window that is gathered.
#define AB_MAX_TABLE ((int64_t)1 << 26)
// The strides of a transposed convolution cut its result into phases, and each is planned with room
// for all taps. These bound the phases, and their product with the taps.
#define AB_MAX_PHASES (1 << 16)
#define AB_MAX_PHASE_TAPS (1 << 25)

#endif
