// The inner loops of products whose left operand is mostly zeros.
#ifndef AB_CPU_SPARSE_LOOPS_H
#define AB_CPU_SPARSE_LOOPS_H

#include <stdbool.h>
#include <stdint.h>

// A slab is some rows of the right operand, each this many vectors, packed.
#define AB_SLAB_VECTORS 8

// c = (c +) a * slab
typedef struct {
    int64_t rows, depth; // the latter is at most 256
    const float *a;
    int64_t a_row;
    uint8_t *columns; // of the nonzeros, one row after the other; it has room for 4 more
    int32_t *ends;    // of each row's
    const float *b;
    float *c;
    int64_t c_row;
    bool accumulate;
} ab_sparse_rows;

typedef struct ab_sparse_loops {
    void (*find_nonzeros)(const ab_sparse_rows *rows); // fills `columns` and `ends`
    void (*multiply)(const ab_sparse_rows *rows);
    bool (*is_finite)(const float *slab, int64_t depth);
} ab_sparse_loops;

#endif
