// Sums over ranks within a program, for the norms of tensors that no rank holds whole.
#ifndef AB_TRAIN_ACROSS_H
#define AB_TRAIN_ACROSS_H

#include "abele/job.h"
#include "ir/graph.h"

// The sum of the ranks' scalars, with the same bits on all. Every rank must run these nodes in the
// same order. With no job it is x.
ab_value *ab_sum_over_ranks(ab_graph *g, ab_value *x, abele_job *job);

#endif
