// Control flow: branches and loops whose shapes do not change.
//
// A body is a small program of its own, with input and output nodes and its own numbering of
// values. It reads nothing around it and is never changed, so nodes and graphs can share it.
#ifndef AB_IR_CONTROL_H
#define AB_IR_CONTROL_H

#include "ir/graph.h"

typedef struct {
    ab_region region;
    size_t value_count;
    ab_signature results;
    bool has_while; // at any depth
} ab_body;

// The attribute of a node with AB_CONTROLS.
typedef struct {
    ab_signature results;
    const ab_body *bodies[2]; // the second is the "else" of an if
    int carried, scanned;     // how many of the first operands are, in this order
    int64_t length;
    bool reverse;
} ab_control;

static inline const ab_control *ab_control_of(const ab_node *n) { return n->attr->data; }

// ---- Bodies ----

// What a body that is being built has set aside.
typedef struct {
    ab_region outer;
    size_t outer_value_count;
    int parameter_count;
} ab_draft;

// Until ab_end_body, nodes go into a new body, and may read no value from before.
ab_draft ab_begin_body(ab_graph *g);

// The body's next input. A caller may leave out last ones that the body does not read.
ab_value *ab_parameter(ab_graph *g, ab_draft *draft, const ab_type *type);

// The next inputs, of the types of these values.
ab_value **ab_parameters_like(ab_graph *g, ab_draft *draft, ab_value *const *values, int count);

const ab_body *ab_end_body(ab_graph *g, const ab_draft *draft, ab_value *const *results, int count);

// Takes up the region that ab_begin_body set aside, and drops what was emitted since.
void ab_leave_body(ab_graph *g, const ab_draft *draft);

// Emits a body's nodes on these arguments, and returns its results.
ab_value **ab_inline_body(ab_graph *g, const ab_body *body, ab_value *const *arguments);

// ---- Nodes. Each function returns the results. ----

// Runs one of two bodies on the operands. `condition` is a bool with one element.
ab_value **ab_if(ab_graph *g, ab_value *condition, const ab_body *yes, const ab_body *no,
                 ab_value *const *operands, int count);

typedef struct {
    const ab_body *body;
    ab_value *const *operands; // the carried ones, the scanned ones, and those that all trips share
    int count, carried, scanned;
} ab_loop;

// Runs the body `length` times, on the carried values, one slice of the first axis of each scanned
// operand, and the shared ones. It gives the next carried values, and slices of further results.
// The node's results are the last carried values, those stacks, and then a stack of each carried
// value as the trips found it, for gradients. `reverse` walks all stacks from their ends.
ab_value **ab_scan(ab_graph *g, const ab_loop *loop, int64_t length, bool reverse);

// Runs the body while the first carried value, a bool scalar, holds. Nothing is scanned. The node's
// results are the last carried values, and the int64 number of trips.
ab_value **ab_while(ab_graph *g, const ab_loop *loop);

// The type of one slice of a stack.
ab_type ab_slice_type(const ab_type *stack);

// Slices of this type as a stack. There may be none.
ab_value *ab_stack(ab_graph *g, ab_value *const *slices, int64_t count, const ab_type *type);
ab_value *ab_unstack(ab_graph *g, ab_value *stack, int64_t index);

// Whether a node is or holds a while, whose trips must be counted before it has a gradient.
bool ab_holds_while(const ab_node *n);

// Does a node's work on other operands with one level of control flow less, for the data at hand:
// a while as a scan, a scan unrolled, and an if as its branch.
ab_value **ab_open(ab_graph *g, const ab_node *n, ab_value *const *in);

// Values with a backward pass of their own. The gradient of x[i] is dx[i] as it would be if each
// upstream[k], a copy that was made before all that only dx needs, were the gradient of y[k].
typedef struct {
    ab_value **y, **upstream, **x, **dx;
    int y_count, x_count;
} ab_own_gradient;

// One AB_OP_OWN_GRADIENT node, whose operands are the four lists in this order.
ab_value **ab_with_gradient(ab_graph *g, const ab_own_gradient *own);

// The shape rule of the three.
void ab_check_control(ab_graph *g, const ab_node *n, ab_type *out);

#endif
