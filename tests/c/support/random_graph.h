// Seeded random programs. Each is the same function of the same numbers in float32 and float64.
#ifndef AB_TEST_SUPPORT_RANDOM_GRAPH_H
#define AB_TEST_SUPPORT_RANDOM_GRAPH_H

#include "support/program.h"

// Each gives one layer's result and all its gradients.
void ab_random_matmul(ab_graph *g, ab_trial *t);
void ab_random_conv(ab_graph *g, ab_trial *t);
void ab_random_pool(ab_graph *g, ab_trial *t);
void ab_random_softmax(ab_graph *g, ab_trial *t);
void ab_random_attention(ab_graph *g, ab_trial *t);

// A convolution of 3x3 and stride 1, large enough for Winograd's kernel.
void ab_random_conv_3x3(ab_graph *g, ab_trial *t);

// A depthwise convolution of 3x3, on long rows and mostly on whole vectors.
void ab_random_depthwise_3x3(ab_graph *g, ab_trial *t);

// A convolution of 1x1 over few pixels, or over few channels.
void ab_random_conv_1x1(ab_graph *g, ab_trial *t);

// A sort, and a scatter in any mode that a gather reads, with their gradients.
void ab_random_indexing(ab_graph *g, ab_trial *t);

// A few rows times a matrix too large for the cache.
void ab_random_skinny_matmul(ab_graph *g, ab_trial *t);

// Pointwise work, views, reductions and norms, with some values and the gradients as outputs.
void ab_random_chain(ab_graph *g, ab_trial *t);

#endif
