// The inner loops of attention, which work on a block of queries.
#ifndef AB_CPU_ATTENTION_LOOPS_H
#define AB_CPU_ATTENTION_LOOPS_H

#include "cpu/isa.h"
#include "ir/attention.h"

#define AB_QUERY_BLOCK 48
#define AB_SPARE_ROWS 7

// The right operand of a product: its columns cut into strips of `width`, each [depth][width].
typedef struct {
    const float *data;
    int64_t depth, width; // the latter is that of a tile, or of one vector for so few columns
} ab_strips;

// c = (c +) a * b, over the first rows of `b`. It may read AB_SPARE_ROWS past the last of `a`.
typedef struct {
    ab_rows c, a;
    ab_strips b;
    int64_t rows, cols, depth;
    bool accumulate;
    const float *factors; // for each row of the product, or NULL
} ab_head_product;

typedef struct {
    int64_t rows;
    float *weights, *slopes; // rows that are `pitch` apart, with room for whole vectors
    int64_t pitch;
    int64_t counts[AB_QUERY_BLOCK]; // of the keys that may have a weight
    int64_t reach;                  // the largest; results are zero from a row's count up to here
    float shares[AB_QUERY_BLOCK];   // the factors that make each row's weights sum to 1
    // Each has a step of 1, or no data. `gate` and `kept` are bools.
    ab_rows bias, gate, kept, of_scores;
    float scale;
    ab_zeroed_rows zeroed;
} ab_score_block;

// For at most half a vector of columns. After an odd number of keys, `a` has a zero.
typedef struct {
    // Interleaves rows of one vector, in place: each with the next, or with itself if `doubles`.
    void (*interleave)(float *rows, int64_t count, bool doubles);

    // The keys are the depth, and `b` has them in pairs.
    void (*mix)(const ab_head_product *product);

    // The keys are the rows. The dense `c` has them in pairs, and `b` is doubled.
    void (*accumulate)(const ab_head_product *product);
} ab_pair_loops;

typedef struct ab_attention_loops {
    void (*multiply)(const ab_head_product *product);
    const ab_pair_loops *pairs;

    // How many keys remain without the last ones that the bias leaves no weight.
    int64_t (*reach)(const float *bias, int64_t count);

    // Turns the products with the keys into weights and shares. Dropout is applied if `drops`.
    void (*weigh)(ab_score_block *block, bool drops);

    // Turns the slopes, which are the gradients of the weights after dropout, into those of the
    // products. The weights get their shares, and dropout.
    void (*differentiate)(const ab_score_block *block);
} ab_attention_loops;

#endif
