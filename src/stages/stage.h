// One stage's share of a graph that is cut.
//
// All that belongs to a micro-batch comes in as an input: what the stage before has sent, the state
// that the forward pass changes, and the gradients that come back. One node, the departure, ends
// the forward pass. So a program is run in two halves, and several micro-batches can wait between
// them, each with an arena of its own.
#ifndef AB_STAGES_STAGE_H
#define AB_STAGES_STAGE_H

#include "autodiff/autodiff.h"
#include "runtime/program.h"
#include "stages/cut.h"

// Tensors that lie side by side in one buffer. Each is an input or an output of the program.
typedef struct {
    size_t index, offset, bytes;
    size_t state; // of which it is a copy, if it is one
} ab_parcel_piece;

typedef struct {
    ab_parcel_piece *pieces;
    size_t count, bytes;
} ab_parcel;

// Appends a piece.
ab_parcel_piece *ab_add_piece(ab_graph *g, ab_parcel *parcel, size_t index, const ab_type *type);

typedef struct {
    // The first three are set before it is built.
    int own;
    ab_memory memory; // the session's state, with inputs of its own and one micro-batch's arena
    size_t input_count;

    ab_parcel received, snapshots, gradients_in; // inputs
    ab_parcel gradients_out;                     // outputs
    ab_parcel results[AB_MAX_STAGES];            // the outputs for callers that each stage makes

    void *outgoing; // where the departure writes `sent_bytes`; it is set before each run
    size_t sent_bytes;
    const char *departure; // the origin of that node

    // While the program is built: where the backward pass starts, and whose gradients go back.
    ab_gradients passed_on, taken_in;
} ab_stage_share;

// For each value of the whole graph, by id: whether the backward pass from `loss` to `wanted`,
// whose items may be NULL, gives it a gradient. Of values within one stage only the wanted count.
bool *ab_find_gradients(ab_graph *g, const ab_stage_cut *cut, ab_value *loss,
                        ab_value *const *wanted, size_t count);

// Leaves the nodes of stage->own in the graph. Values of earlier stages get replacements, and all
// get new ids. `has_gradient` is NULL without a backward pass.
void ab_keep_stage(ab_graph *g, const ab_stage_cut *cut, const bool *has_gradient,
                   ab_stage_share *stage);

// After the departure: the next tensor that comes back from the later stages.
ab_value *ab_await(ab_graph *g, ab_stage_share *stage, const ab_type *type);

// After the backward pass: makes outputs of the gradients of `taken_in`, and then of `more`.
void ab_hand_back(ab_graph *g, ab_stage_share *stage, ab_value *more, size_t *output_count);

#endif
