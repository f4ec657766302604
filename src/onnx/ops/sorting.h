// Sorting, searching and selecting. Positions are int64.
#ifndef AB_ONNX_OPS_SORTING_H
#define AB_ONNX_OPS_SORTING_H

#include "onnx/lower/call.h"

// For each element of x, how many of `sorted` are smaller, or with `inclusive` no larger. `sorted`
// is a vector, or has a row for each row of the matrix x.
ab_value *ab_count_below(ab_graph *g, ab_value *sorted, ab_value *x, bool inclusive);

// For each row of a matrix, how many distinct rows come before it in lexical order.
ab_value *ab_rank_rows(ab_graph *g, ab_value *rows);

// Where a vector of bools is true. Only the count is decided, and `what` names it.
ab_value *ab_true_positions(ab_graph *g, ab_value *flags, const char *what);

// Positions in the type that ArgMax, ArgMin and TopK give in the dialect at hand.
ab_value *ab_index_output(ab_call *c, ab_value *positions);

#endif
