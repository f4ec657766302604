// Names and subgraphs: what the lowerings of control flow work with.
#ifndef AB_ONNX_LOWER_SCOPE_H
#define AB_ONNX_LOWER_SCOPE_H

#include "onnx/lower/call.h"

// The value of a name in a scope or in those around it, or NULL.
ab_value *ab_find_name(ab_graph *g, const ab_lowering *lowering, ab_scope *scope, const char *name);

// The same, but it raises.
ab_value *ab_look_up(ab_graph *g, const ab_lowering *lowering, ab_scope *scope, const char *name);

// Returns the value that the name's readers get.
ab_value *ab_define(ab_graph *g, const ab_lowering *lowering, ab_scope *scope, const char *name,
                    ab_value *value);

// A scope for a graph, which knows its initializers and nothing else yet.
ab_scope *ab_new_scope(ab_graph *g, const ab_onnx_graph *graph, ab_scope *outer);

// Raises if this many more trips of this many nodes would pass AB_MAX_LOWERED_NODES.
void ab_expect_room(ab_graph *g, const ab_shared *shared, int64_t trips, size_t nodes);

void ab_lower_node(ab_graph *g, ab_shared *shared, ab_scope *scope, const ab_onnx_node *node);

// Lowers a subgraph on these inputs, inside `outer`, and returns its outputs.
ab_value **ab_lower_within(ab_call *c, const ab_onnx_graph *graph, ab_scope *outer,
                           ab_value *const *inputs);

// "node 'name' (Op)"
const char *ab_describe_node(ab_graph *g, const ab_onnx_node *node);

// An If that gives values a backward pass of their own. See backward.c.
ab_value **ab_lower_with_backward(ab_call *c, const ab_onnx_graph *forward,
                                  const ab_onnx_graph *backward);

// ---- Subgraphs as bodies of control flow ----

// What the subgraphs of one node read of the scopes around it. A body takes these as its last
// parameters: the values, but for constants, and then the random key if it draws numbers.
typedef struct {
    const char **names;
    ab_value **values;
    size_t count;
    ab_value **passed; // the last is the key
    size_t passed_count;
    int64_t draws; // that were made before any body
    ab_value *outer_key;
} ab_closure;

ab_closure ab_capture(ab_call *c);

// How many of closure->passed the bodies that were lowered since ab_capture need.
int ab_passed_count(const ab_call *c, const ab_closure *closure);

// Within a body: adds the closure's parameters, lowers the subgraph and returns its outputs, which
// must be tensors. `trip`, an int64 scalar or NULL, sets its random numbers apart.
ab_value **ab_lower_closed(ab_call *c, const ab_onnx_graph *graph, const ab_closure *closure,
                           ab_draft *draft, ab_value *const *inputs, ab_value *trip);

// ab_attempt for work that builds bodies. One that fails leaves the lowering as it was.
bool ab_attempt_bodies(ab_call *c, void (*work)(ab_graph *g, void *context), void *context);

#endif
