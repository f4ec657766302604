// Exchanges of tensors between replicas that take turns on one program.
//
// A run that fails writes no state, so the replicas can rehearse. In rehearsal k each runs up to
// the program's exchange k, leaves its tensor there and stops. After one rehearsal for each
// exchange all tensors are there, and each replica runs to the end. The last replica of a rank
// trades with the other ranks as it stops, and a rank's only replica need not stop at all.
#ifndef AB_IR_EXCHANGE_H
#define AB_IR_EXCHANGE_H

#include "ir/graph.h"

// Whoever runs the program sets it before each run.
typedef struct ab_turn {
    int64_t replica; // among those of this rank
    int64_t open; // how many exchanges the run may pass; it stops at the next with ABELE_NEEDS_DATA
    bool stopped; // on return

    int64_t first, local; // this rank's replicas: the number of the first among all, and how many
    void *ranks;          // NULL if there are no others; it is passed to these two
    abele_status (*gather)(void *ranks, void *all, size_t bytes_each, abele_error *err);
    abele_status (*add_up)(void *ranks, double *sums, int64_t count, abele_error *err);
} ab_turn;

typedef struct {
    ab_value *all;     // [replicas, shape of x]
    ab_value *replica; // which of them this one is, over all ranks, an int64 scalar
} ab_gathered;

// Every replica's x. The gradient of x is the sum of what all replicas send back.
ab_gathered ab_all_gather(ab_graph *g, ab_value *x, int64_t replicas, ab_turn *turn);

// The exchanges of a graph, those of gradients included.
int64_t ab_count_exchanges(const ab_graph *g);

#endif
