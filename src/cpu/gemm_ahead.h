// What a matrix product will read next. Its tiles prefetch that a line at a time, so that the wait
// for memory hides behind their arithmetic.
#ifndef AB_CPU_GEMM_AHEAD_H
#define AB_CPU_GEMM_AHEAD_H

#include "cpu/gemm.h"

enum { AB_MAX_SPANS = 255 };

// Spans beyond its room are left out.
typedef struct {
    ab_lookahead cursor;
    int count;
    ab_span *spans; // with room for AB_MAX_SPANS + 1
} ab_span_list;

// The operands and results that an epilogue has in memory for these rows and columns.
void ab_list_epilogue(ab_span_list *list, const ab_sweep *s, ab_range rows, ab_range cols);

// What follows these rows of the panel in an `a` that is a matrix with strides.
void ab_list_next_a(ab_span_list *list, const ab_gemm *p, const ab_panel *panel, ab_range rows);

// The part of these columns of `b` in a pass that `share` is of `whole`.
void ab_list_b(ab_span_list *list, const ab_gemm *p, const float *b, const ab_panel *pass,
               ab_range cols, ab_range share, int64_t whole);

// Ends the list. NULL if it is empty.
ab_lookahead *ab_start_lookahead(ab_span_list *list);

#endif
