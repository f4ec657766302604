// Recurrent layers, and the walk through time that they share.
#ifndef AB_ONNX_LOWER_RECURRENCE_H
#define AB_ONNX_LOWER_RECURRENCE_H

#include "onnx/lower/call.h"

// Emits one step on its arguments: the carried values, a slice of each scanned one, and the shared
// ones. It reads no other values. Its results are the next carried values, and then the others.
typedef void ab_step_fn(ab_graph *g, const void *context, ab_value *const *in, ab_value **out);

typedef struct {
    ab_step_fn *step;
    const void *context;
    ab_value *const *operands; // one that is scanned or shared may be NULL, but for the first
    int count, carried, scanned, results;
    bool reverse;
} ab_steps;

// Takes a step for each slice: written out if they are few, and as a scan otherwise. Returns the
// last carried values, and stacks of the other results.
ab_value **ab_take_steps(ab_graph *g, const ab_steps *steps);

typedef enum { AB_PLAIN_CELL, AB_GRU_CELL, AB_LSTM_CELL } ab_cell;

// The place of each gate of an LSTM among the columns of its weights. A GRU's update and reset
// gates have the first two.
typedef struct {
    int input, output, forget, cell;
} ab_lstm_gates;

// One direction of a layer, for T steps, B samples, I inputs and G gates of H units. A GRU's gates
// are update, reset and hidden. The numbers have one type, which is not half-precision.
typedef struct {
    ab_cell cell;
    ab_value *x, *w, *r; // [T, B, I], [I, G * H] and [H, G * H]

    // These may be NULL.
    ab_value *bias;        // [G * H]
    ab_value *hidden_bias; // [G * H], of the product with r, which a GRU may reset
    ab_value *peepholes;   // [3 * H], of the input, output and forget gates
    ab_value *lengths;     // integers [B]. One outside [0, T] ends the run.
    ab_value *h, *c;       // [B, H], before the first step

    ab_lstm_gates gates;
    bool reverse, linear_before_reset, input_forget;
    double clip; // bounds what the gates' functions are given, unless it is 0

    // Applies the standard's function f, g or h, which are 0 to 2. NULL stands for its defaults.
    ab_value *(*activate)(ab_graph *g, const void *context, int which, ab_value *x);
    const void *context;
} ab_recurrence;

typedef struct {
    ab_value *y;     // [T, B, H], and zeros after a sample's length
    ab_value *h, *c; // [B, H], after a sample's last step. Only an LSTM has c.
} ab_recurred;

// The caller has checked the shapes.
ab_recurred ab_recur(ab_graph *g, const ab_recurrence *layer);

#endif
