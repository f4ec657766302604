// Attention and its gradients in float32. A thread packs one head of keys and values, and then
// takes the queries of that head a block at a time. It holds only that block's scores, and the
// backward kernel computes them again.
#ifndef AB_CPU_ATTENTION_H
#define AB_CPU_ATTENTION_H

#include "cpu/attention_loops.h"
#include "cpu/kernel.h"

// A tensor of [batch, heads, rows, columns], with a stride of 0 where it is broadcast.
typedef struct {
    bool present;
    ab_address address;
    int64_t stride[4];
} ab_headed;

// A thread's buffers.
typedef enum {
    AB_KEY_COLUMNS, // strips of the transposed keys
    AB_VALUES,      // strips of the values, which the backward kernel transposes
    AB_WEIGHTS,
    AB_LEFT_ROWS, // a block of queries, or of dy
    AB_BIAS_ROWS, // these three are for masks whose keys do not lie side by side
    AB_GATE_ROWS,
    AB_KEPT_ROWS,
    // For the backward kernel alone:
    AB_KEY_STRIPS,
    AB_BLOCK_STRIPS, // of a block of queries, or of dy
    AB_SLOPES,       // the gradients of the weights, and then of the products
    AB_SUMS,         // of the gradients of keys and values, unless threads share a head
    AB_ATTENTION_BUFFERS
} ab_attention_buffer;

typedef struct {
    const ab_isa *isa;
    ab_scoring how;
    bool backward;
    int64_t batch, key_heads, group; // a group is the heads of queries that share a head of keys
    int64_t queries, keys, width, value_width;
    ab_headed in[AB_ATTENTION_DY + 1], out[AB_MAX_RESULTS];
    int64_t together; // the keys that share a vector, and a row of their sums: 1 or 2
    int64_t block_rows;
    int64_t parts; // the blocks of one group are dealt in turn to this many jobs
    int64_t pitch; // of the rows of scores
    size_t buffer_at[AB_ATTENTION_BUFFERS];
} ab_attention_plan;

// How many floats hold one job's gradients of keys and values.
static inline int64_t ab_attention_sum_floats(const ab_attention_plan *p) {
    return ab_round_up(p->keys, p->together) * (p->width + p->value_width);
}

void ab_run_attention(const void *plan, ab_worker *w);

#endif
