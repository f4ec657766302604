// Matching a caller's tensors to a model's inputs, and lowering the model for them.
#ifndef AB_API_INPUTS_H
#define AB_API_INPUTS_H

#include "onnx/lower/lower.h"

// A tensor that a call gives to a program.
typedef struct {
    const abele_tensor *tensor;
    ab_type type;     // ABELE_NO_TYPE stands for an empty sequence
    size_t port;      // the model's input, or AB_TARGET_PORT or AB_UPSTREAM_PORT
    const char *name; // of the tensor whose upstream gradient it is
} ab_feed;

#define AB_TARGET_PORT SIZE_MAX
#define AB_UPSTREAM_PORT (SIZE_MAX - 1)

// Program input i is feed i.
typedef struct {
    ab_feed *at;
    size_t count;
} ab_feeds;

// Matches tensors to the model's inputs, by name or else by position, and lists them in the order
// of those. `out` has room for `count` feeds, and `ends` for a number for each input.
abele_status ab_match_inputs(const ab_onnx_graph *graph, const abele_tensor *given, size_t count,
                             ab_feed *out, size_t *ends, abele_error *err);

typedef struct {
    ab_lowering lowering;
    unsigned passes; // of which those that work on the forward graph apply here
    bool trains;     // the session does, so that even a fixed batch above 1 may be another size

    // On return: the model's fixed batch and the one that it runs on, or 1 and 1 if they agree.
    int64_t declared, samples;
    bool one_sample; // whether the model has a fixed batch of 1
} ab_forward;

// The type in which the program reads an input's feed: the declared element type, the given shape.
ab_type ab_input_type(const ab_onnx_graph *graph, const ab_feed *feed);

// Checks the types against the declared ones, adds the inputs to forward->lowering, and lowers.
void ab_build_forward(ab_graph *g, ab_forward *forward, ab_feeds feeds);

// A value of the lowering as users see it. `elements` may be NULL, or else stands in for its own.
ab_value *ab_as_seen(ab_graph *g, const ab_forward *forward, ab_value *lowered, ab_value *elements);

// The same for the tensor of a name. Raises if that is a sequence or an optional.
ab_value *ab_forward_tensor(ab_graph *g, ab_forward *forward, const char *name, ab_value *value);

#endif
